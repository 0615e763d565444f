"""The hierarchical posterior, by NUTS."""
