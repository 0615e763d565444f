"""The named models, each a few lines that pick parts."""

from typing import Any

from jaxcode.data.trials import Trials
from jaxcode.errors import InputError, listing
from jaxcode.models.comparison import (
    constant,
    efficient,
    efficient_power,
    general,
    noise,
    transform,
)
from jaxcode.models.model import RECIPES, Model, Recipe, build

__all__ = [
    "Model",
    "constant",
    "efficient",
    "efficient_power",
    "for_trials",
    "general",
    "noise",
    "transform",
]


def recipe_for(name: str, task: str) -> Recipe:
    names = [name for name, recipe in RECIPES.items() if task in recipe.tasks]
    if name not in names:
        raise InputError(f"The {task} task has no model '{name}'. It has {listing(names)}.")
    return RECIPES[name]


def for_trials(name: str, trials: Trials, **settings: Any) -> Model:
    """The model of this name, over these trials' stimuli."""
    recipe_for(name, trials.layout.task)
    return build(name, trials.range, **settings)
