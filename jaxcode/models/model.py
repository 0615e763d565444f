"""A task together with the recipe that built it, so that it can be saved and rebuilt."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, get_args

import equinox as eqx
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from jaxcode.errors import InputError, listing
from jaxcode.parameters import edit, parameters_of
from jaxcode.tasks.task import AbstractTask

Settings = ParamSpec("Settings")


@dataclasses.dataclass(frozen=True)
class Order:
    """A setting that BIC chooses when it is None, and its value where no choice may be made."""

    candidates: range
    default: int


@dataclasses.dataclass(frozen=True)
class Recipe:
    build: Callable[..., AbstractTask]
    tasks: tuple[str, ...]
    orders: Mapping[str, Order]

    @property
    def settings(self) -> list[str]:
        """The builder's arguments, with the keys of a `**settings: Unpack[...]` spelt out."""
        names = []
        for name, argument in inspect.signature(self.build).parameters.items():
            gathers = argument.kind is argument.VAR_KEYWORD
            names += get_args(argument.annotation)[0].__annotations__ if gathers else [name]
        return names


RECIPES: dict[str, Recipe] = {}


class Model(eqx.Module):
    """What `fit` takes. Every method returns a new model."""

    task: AbstractTask
    name: str = eqx.field(static=True, default="custom")
    settings: Mapping[str, Any] = eqx.field(static=True, default_factory=dict)
    edits: tuple[tuple[str, Mapping[str, Any]], ...] = ()

    def _edit(self, values: Mapping[str, Any], changes: Callable[[Any], dict]) -> "Model":
        task, edits = self.task, tuple((label, changes(x)) for label, x in values.items())
        for label, change in edits:
            task = edit(task, label, **change)
        return dataclasses.replace(self, task=task, edits=self.edits + edits)

    def fix(self, **values: Any) -> "Model":
        """Hold parameters at these values."""
        return self._edit(values, lambda value: {"value": value, "free": False})

    def set(self, **values: Any) -> "Model":
        """Give parameters the values to simulate with, or to start a fit from."""
        return self._edit(values, lambda value: {"value": value})

    def with_priors(self, **priors: dist.Distribution) -> "Model":
        """Replace priors with NumPyro distributions, in natural units."""
        return self._edit(priors, lambda prior: {"prior": prior})

    def rebuild(self, **settings: Any) -> "Model":
        """The same named model, with some settings changed."""
        model = build(self.name, **(dict(self.settings) | settings))
        for label, changes in self.edits:
            model = model._edit({label: changes}, dict)
        return model

    @property
    def open_orders(self) -> dict[str, Order]:
        orders = RECIPES[self.name].orders if self.name in RECIPES else {}
        return {name: order for name, order in orders.items() if self.settings[name] is None}

    @property
    def parameters(self) -> pd.DataFrame:
        rows = [
            (label, float(value), describe_prior(p.prior) if free else "fixed", p.usual and free)
            for p in parameters_of(self.task)
            for label, value, used, free in zip(
                p.labels, np.ravel(p.value), np.ravel(p.used), np.ravel(p.free), strict=True
            )
            if used
        ]
        table = pd.DataFrame(rows, columns=["name", "value", "prior", "split by --by"])
        return table.drop_duplicates("name", ignore_index=True)

    def __repr__(self) -> str:
        chosen = "".join(f", {name} chosen by BIC" for name in self.open_orders)
        return f"Model '{self.name}'{chosen}\n{self.parameters.to_string(index=False)}"


def as_model(model: Model | AbstractTask) -> Model:
    return model if isinstance(model, Model) else Model(model)


def describe_prior(prior: dist.Distribution) -> str:
    values = [f"{name}={np.mean(getattr(prior, name)):.3g}" for name in prior.arg_constraints]
    return f"{type(prior).__name__}({', '.join(values)})"


def build(name: str, /, *arguments: Any, **settings: Any) -> Model:
    recipe = RECIPES[name]
    if unknown := set(settings) - set(recipe.settings):
        raise InputError(
            f"The model '{name}' has no setting {listing(sorted(unknown))}. It has "
            f"{listing(recipe.settings[1:], 30)}."
        )
    bound = inspect.signature(recipe.build).bind(*arguments, **settings)
    bound.apply_defaults()
    given = dict(zip(recipe.settings, bound.args, strict=False)) | bound.kwargs
    defaults = {key: order.default for key, order in recipe.orders.items() if given[key] is None}
    return Model(recipe.build(**(given | defaults)), name, given)


def named(
    *tasks: str, **orders: Order
) -> Callable[[Callable[Settings, AbstractTask]], Callable[Settings, Model]]:
    """Register a function that builds a task as a named model of these tasks."""

    def register(function: Callable[Settings, AbstractTask]) -> Callable[Settings, Model]:
        name = function.__name__.replace("_", "-")
        RECIPES[name] = Recipe(function, tasks, orders)

        @functools.wraps(function)
        def construct(*arguments: Settings.args, **settings: Settings.kwargs) -> Model:
            return build(name, *arguments, **settings)

        return construct

    return register
