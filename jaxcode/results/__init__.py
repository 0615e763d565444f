"""Fits and posteriors, what they predict, and their file."""
