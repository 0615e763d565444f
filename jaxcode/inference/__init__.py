"""Fitting, prediction and results. Nothing here knows which task it serves."""
