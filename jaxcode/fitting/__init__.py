"""Starts, the optimiser and standard errors."""
