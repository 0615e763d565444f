"""Folds, leave-one-out scores and group selection."""
