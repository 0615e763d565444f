"""Hierarchical posteriors, by NUTS."""
