"""The named models, each a few lines that pick parts."""

import importlib
import pkgutil
from typing import Any

from jaxcode.data.tables import histogram_prior
from jaxcode.data.trials import Trials, require_trials
from jaxcode.errors import InputError, listing
from jaxcode.models.comparison import (
    constant,
    efficient,
    efficient_power,
    general,
    noise,
    transform,
)
from jaxcode.models.model import RECIPES, Model, build
from jaxcode.models.observers import bayesian, bayesian_comparison, flat, free, weber
from jaxcode.models.search import search, trace

__all__ = [
    "RECIPES",
    "Model",
    "bayesian",
    "bayesian_comparison",
    "constant",
    "efficient",
    "efficient_power",
    "flat",
    "for_trials",
    "free",
    "general",
    "noise",
    "search",
    "trace",
    "transform",
    "weber",
]

# Any file in this folder may name models, and need be listed nowhere.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def resolve(name: str, task: str) -> str:
    """The model that a name means in this task."""
    own = {name: recipe for name, recipe in RECIPES.items() if recipe.task == task}
    names = {recipe.alias or name: name for name, recipe in own.items()}
    if name not in own and name not in names:
        fault = f"The {task} task has no model '{name}'" if name else "Name a model with --model"
        raise InputError(f"{fault}. The task's models are {listing(names) or 'yet to be named'}.")
    return names.get(name, name)


def for_trials(name: str, trials: Trials, /, **settings: Any) -> Model:
    """A named model, with its range, times and kind of answer taken from some trials.

    Args:
        name: As on the command line, or '' for the task's usual model.
        trials: From `read_trials`.
        settings: The model's own, which win over those of the trials.

    Returns:
        A `Model`, which prints its parameters and priors.

    Example:
        >>> model = jc.models.for_trials("efficient", trials, noise_nodes=3, lapse=True)
    """
    name = resolve(name, require_trials(trials).layout.task)
    if settings.get("prior") == "histogram":
        settings["prior"] = histogram_prior(trials)
    implied = {key: x for key, x in trials.facts.items() if key in RECIPES[name].settings}
    return build(name, **(implied | settings))
