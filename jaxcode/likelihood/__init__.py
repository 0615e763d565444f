"""A task joined to trials and predictors. `BoundModel` is the one way to evaluate it."""
