"""A task together with the recipe that built it, so that it can be saved and rebuilt."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, get_args

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from jaxcode.data.trials import Trials, require_trials
from jaxcode.errors import InputError, TooFlexibleError, listing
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
    task: str
    alias: str | None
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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` takes. Every method returns a new model.

    A fit starts from the values in `task`. A result's model also has the `fitted` task, which is
    what predicts and simulates; a parameter with several estimates is NaN in it.
    """

    task: AbstractTask
    name: str = "custom"
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    edits: tuple[tuple[str, Mapping[str, Any]], ...] = ()
    refinements: int = 0
    fitted: AbstractTask | None = None
    coefficients: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def at_values(self, trials: Trials | None = None) -> AbstractTask:
        """The task to compute with. One that was never fitted is adapted to the `trials`."""
        if self.fitted is None:
            return self.task if trials is None else self.task.adapt(trials)
        if split := dict.fromkeys(
            p.name for p in parameters_of(self.fitted) if np.isnan(np.asarray(p.value)).any()
        ):
            raise InputError(
                f"{listing(split)} has several estimates, so the model alone does not say "
                "which to use. Choose one with result.model.set(...), or pass the result."
            )
        return self.fitted

    def _changed(self, change: Callable[[AbstractTask], AbstractTask], **fields: Any) -> "Model":
        fitted = self.fitted and change(self.fitted)
        return dataclasses.replace(self, task=change(self.task), fitted=fitted, **fields)

    def edited(self, values: Mapping[str, Any], changes: Callable[[Any], dict]) -> "Model":
        edits = tuple((label, changes(x)) for label, x in values.items())
        return self._changed(
            lambda task: functools.reduce(lambda t, each: edit(t, each[0], **each[1]), edits, task),
            edits=self.edits + edits,
        )

    def fix(self, **values: Any) -> "Model":
        """Hold parameters at these values.

        Args:
            values: By name, in natural units. A vector takes one value, or one for each element.

        Returns:
            The model, with these parameters left out of every fit.

        Example:
            >>> model = jc.models.efficient((10, 100), 3).fix(p=1)
        """
        return self.edited(values, lambda value: {"value": value, "free": False})

    def free(self, *names: str) -> "Model":
        """Fit parameters that are fixed.

        Args:
            names: The parameters, or elements of them.

        Returns:
            The model, whose fits start these parameters at their present values.

        Example:
            >>> model = jc.models.efficient((10, 100), 3).fix(p=1).free("p")
        """
        return self.edited(dict.fromkeys(names), lambda _: {"free": True})

    def set(self, **values: Any) -> "Model":
        """Give parameters the values to simulate with, or to start a fit from.

        Args:
            values: By name, in natural units. 'NAME:TERM' is a formula's coefficient, on its
                link's scale.

        Returns:
            The model at these values. What was free is still free.

        Example:
            >>> model = jc.models.constant((10, 100)).set(noise=20, **{"noise:pupil": -0.4})
        """
        terms = {label: values.pop(label) for label in list(values) if ":" in label}
        if several := [label for label, value in terms.items() if np.size(value) != 1]:
            raise InputError(f"'{several[0]}' takes one value.")
        given = {**self.coefficients, **{k: float(np.ravel(x)[0]) for k, x in terms.items()}}
        edited = self.edited(values, lambda value: {"value": value})
        return dataclasses.replace(edited, coefficients=given)

    def with_priors(self, **priors: dist.Distribution) -> "Model":
        """Replace priors.

        Args:
            priors: NumPyro distributions by parameter, in natural units.

        Returns:
            The model with these priors.

        Example:
            >>> import numpyro.distributions as dist
            >>> model = jc.models.constant((10, 100)).with_priors(noise=dist.LogNormal(3, 0.5))
        """
        return self.edited(priors, lambda prior: {"prior": prior})

    def rebuild(self, **settings: Any) -> "Model":
        """The same named model, with some settings changed."""
        model = build(self.name, **(dict(self.settings) | settings))
        for label, changes in self.edits:
            model = model.edited({label: changes}, dict)
        return dataclasses.replace(model.refined(self.refinements), coefficients=self.coefficients)

    def refined(self, times: int = 1) -> "Model":
        """The model on a grid that is doubled this many times."""
        return self._changed(
            lambda task: functools.reduce(lambda t, _: t.refined() or t, range(times), task),
            refinements=self.refinements + times,
        )

    def sharing(self, capacity: int) -> "Model":
        """The same model, padded so that it shares compiled code with its relatives."""
        padded = self.is_as_built and "capacity" in RECIPES[self.name].settings
        return self.rebuild(capacity=capacity) if padded else self

    def with_default_orders(self, trials: Trials) -> "Model":
        """Open orders at their defaults, or as near as these trials' stimuli allow."""
        orders = {name: order.default for name, order in self.open_orders.items()}
        for most in range(max(orders.values(), default=0), 1, -1):
            model = self.rebuild(**{name: min(order, most) for name, order in orders.items()})
            with contextlib.suppress(TooFlexibleError):
                model.task.adapt(trials)
                return model
        return self

    @property
    def title(self) -> str:
        """The name that the command line knows it by."""
        return (self.name in RECIPES and RECIPES[self.name].alias) or self.name

    @property
    def is_as_built(self) -> bool:
        """False for a custom task, and for a named one whose parts were swapped afterwards."""
        if self.name not in RECIPES:
            return False
        (mine, shape), (built, built_shape) = map(
            jax.tree.flatten, (self.task, self.rebuild().task)
        )
        same = functools.partial(np.array_equal, equal_nan=True)
        return shape == built_shape and all(map(same, mine, built))

    @property
    def orders(self) -> dict[str, int | None]:
        names = RECIPES[self.name].orders if self.name in RECIPES else ()
        return {name: self.settings[name] for name in names}

    @property
    def open_orders(self) -> dict[str, Order]:
        names = [name for name, order in self.orders.items() if order is None]
        # Choosing rebuilds the model, which would undo a part that was swapped by hand.
        if not (names and self.is_as_built):
            return {}
        return {name: RECIPES[self.name].orders[name] for name in names}

    @property
    def parameters(self) -> pd.DataFrame:
        rows = [
            (
                label,
                float(value),
                describe_prior(p.prior) if free else "fixed",
                p.split_by_default and free,
            )
            for p in parameters_of(self.fitted or self.task)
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


def as_model(model: Model | AbstractTask, trials: Trials | None = None) -> Model:
    """A named model that was built without any trials takes the response times of these."""
    if not isinstance(model, Model | AbstractTask):
        raise InputError(
            f"A model is needed here, not a {type(model).__name__}. Build one with "
            "models.for_trials(name, trials)."
        )
    if isinstance(model, AbstractTask):
        return Model(model)
    timing = trials is not None and require_trials(trials).timing
    open_to_it = timing and model.is_as_built and "timing" in RECIPES[model.name].settings
    untimed = model.fitted is None and not model.settings.get("timing")
    return model.rebuild(timing=timing) if open_to_it and untimed else model


def describe_prior(prior: dist.Distribution) -> str:
    if isinstance(prior, dist.LeftTruncatedDistribution):
        return f"{describe_prior(prior.base_dist)} above {prior.low:.3g}"
    values = [f"{name}={np.max(getattr(prior, name)):.3g}" for name in prior.arg_constraints]
    return f"{type(prior).__name__}({', '.join(values)})"


def build(name: str, /, *arguments: Any, **settings: Any) -> Model:
    recipe = RECIPES[name]
    if any(isinstance(argument, Trials) for argument in arguments):
        raise InputError(f"To build a model from trials, use models.for_trials('{name}', trials).")
    if unknown := set(settings) - set(recipe.settings):
        raise InputError(
            f"The model '{name}' has no setting {listing(sorted(unknown))}. It has "
            f"{listing(recipe.settings, 30)}."
        )
    bound = inspect.signature(recipe.build).bind(*arguments, **settings)
    bound.apply_defaults()
    given = dict(zip(recipe.settings, bound.args, strict=False)) | bound.kwargs
    defaults = {key: order.default for key, order in recipe.orders.items() if given[key] is None}
    return Model(recipe.build(**(given | defaults)), name, given)


def named(
    task: str, alias: str | None = None, **orders: Order
) -> Callable[[Callable[Settings, AbstractTask]], Callable[Settings, Model]]:
    """Register a function that builds a task, so that it is a named model whose results load.

    Args:
        task: The kind of trials that it takes, such as 'custom'.
        alias: Another name, which models of different tasks may share.
        orders: The settings that BIC chooses when they are None.

    Returns:
        A decorator. The function then returns a `Model`.

    Example:
        >>> @jc.named("comparison")
        ... def careful(range):
        ...     return jc.models.constant(range, lapse=True).task
    """

    def register(function: Callable[Settings, AbstractTask]) -> Callable[Settings, Model]:
        name = function.__name__.replace("_", "-")
        RECIPES[name] = Recipe(function, task, alias, orders)

        @functools.wraps(function)
        def construct(*arguments: Settings.args, **settings: Settings.kwargs) -> Model:
            return build(name, *arguments, **settings)

        return construct

    return register
