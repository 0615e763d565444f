"""Tasks: each turns trials into a distribution of responses."""
