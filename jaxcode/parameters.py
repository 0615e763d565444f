"""A value with its constraint and its prior, in natural units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxcode.errors import InputError, listing
from jaxcode.numerics.distributions import Ordered


class Limit(NamedTuple):
    """What a model becomes as a parameter grows, and the coordinate at which it nearly has.

    Where the limit may have an optimum of its own, starts `scatter` that many times as widely.
    """

    meaning: str
    reach: float
    scatter: float = 1.0


class Parameter(eqx.Module):
    """A scalar or a vector that can be fitted. The prior's support is its constraint.

    `at` labels a vector's elements. Elements that are not `used` hold their value and appear in
    no table, which lets models of different orders share one compilation. `by="column"` splits
    those that are `split_by_default`. Parameters of one name are one parameter, except that each
    `option` of a trial may take its own level. A `smoothing` prior holds in every fit, even by
    maximum likelihood. One with a `limit` may grow without end and leave a sound model.
    """

    value: Float[Array, "*element"]
    _prior: Ordered
    at: Float[np.ndarray, "*element"]
    used: Bool[np.ndarray, "*element"]
    free: Bool[np.ndarray, "*element"]
    name: str = eqx.field(static=True)
    split_by_default: bool = eqx.field(static=True)
    option: int | None = eqx.field(static=True)
    smoothing: bool = eqx.field(static=True)
    limit: Limit | None = eqx.field(static=True)

    def __init__(
        self,
        name: str,
        value: Any,
        prior: dist.Distribution,
        *,
        at: Any = np.nan,
        used: Any = True,
        free: Any = True,
        split_by_default: bool = True,
        option: int | None = None,
        smoothing: bool = False,
        limit: Limit | None = None,
    ):
        array: Any = np.asarray(value, float)
        self.name, self.value, self._prior = name, array, Ordered(prior)
        self.at = np.full(array.shape, at, float)
        self.used = np.full(array.shape, used, bool)
        self.free = np.full(array.shape, free, bool) & self.used
        self.split_by_default, self.option = split_by_default, option
        self.smoothing, self.limit = smoothing, limit

    @property
    def prior(self) -> dist.Distribution:
        return self._prior.distribution

    def replace(self, **changes: Any) -> "Parameter":
        public = {name: value for name, value in vars(self).items() if name != "_prior"}
        return Parameter(**(public | {"prior": self.prior} | changes))

    @property
    def labels(self) -> list[str]:
        """A name for each element, such as `noise[55]`."""
        at = np.ravel(self.at)
        digits = next(
            (d for d in range(4, 17) if len({f"{x:.{d}g}" for x in at}) == len(set(at))), 4
        )
        return [self.name if np.isnan(x) else f"{self.name}[{x:.{digits}g}]" for x in at]

    @property
    def varies(self) -> bool:
        """False once every element is fixed, so that no derivative need be taken."""
        return bool(np.any(self.free | ~self.used))

    def element(self, index: int) -> "Parameter":
        """One element of a vector, with its own prior. The value may be traced."""
        prior = self.prior
        if prior.batch_shape:
            shape, names = prior.batch_shape, prior.arg_constraints
            own = {k: jnp.broadcast_to(getattr(prior, k), shape)[index] for k in names}
            prior = type(prior)(**own)
        scalar = Parameter(self.name, 0.0, prior)
        return eqx.tree_at(lambda p: p.value, scalar, jnp.ravel(self.value)[index])

    @property
    def transform(self) -> Any:
        return dist.biject_to(self.prior.support)

    @property
    def step(self) -> ArrayLike:
        """What one unit of the coordinate is on the unconstrained scale."""
        unbounded = isinstance(self.transform, dist.transforms.IdentityTransform)
        return getattr(self.prior, "scale", 1.0) if unbounded else 1.0

    @property
    def reach(self) -> float:
        """How far a fit may go for no gain. Any log or logit is held back before it overflows."""
        bounded = np.isfinite(bounds_of(self.prior)).any()
        return self.limit.reach if self.limit else 25.0 if bounded else np.inf

    def raw(self, coordinate: Any) -> Array:
        """Coordinate 0 is the current value, and 1 is a typical change whatever the data's unit."""
        return self.transform.inv(self.value) + self.step * coordinate

    def coordinate(self, value: Any) -> Array:
        return (self.transform.inv(value) - self.raw(0.0)) / self.step

    def constrain(self, coordinate: Float[Array, "*element"]) -> tuple[Array, Array]:
        """The value at a coordinate, and the coordinate's log prior density."""
        raw = jnp.where(self.free, self.raw(coordinate), 0)
        value = self.transform(raw)
        density = self.prior.log_prob(value) + self.transform.log_abs_det_jacobian(raw, value)
        return (
            jnp.where(self.free, value, self.value),
            jnp.where(self.free, density + jnp.log(self.step), 0),
        )


def positive(name: str, typical: ArrayLike, spread: float = 1.0, **options: Any) -> Parameter:
    """A parameter above zero, with a log-normal prior.

    Args:
        name: In tables, rules and formulas.
        typical: Its start, and its prior's median. A list makes a vector.
        spread: The prior's sd of its log.
        options: For `Parameter`.

    Returns:
        A `Parameter`, whose link is the log.

    Example:
        >>> scatter = jc.positive("scatter", 0.3)
    """
    prior = dist.LogNormal(float(np.log(np.ravel(typical)[0])), spread)
    return Parameter(name, typical, prior, **options)


def real(name: str, typical: ArrayLike, spread: float, **options: Any) -> Parameter:
    """An unbounded parameter, with a normal prior.

    Args:
        name: In tables, rules and formulas.
        typical: Its start, and its prior's mean. A list makes a vector.
        spread: The prior's sd.
        options: For `Parameter`.

    Returns:
        A `Parameter`, whose link is the identity.

    Example:
        >>> bias = jc.real("bias", 0.0, spread=2.0)
    """
    prior = dist.Normal(float(np.ravel(typical)[0]), float(spread))
    return Parameter(name, typical, prior, **options)


def above(name: str, least: float, typical: float, spread: float, **options: Any) -> Parameter:
    """A parameter with a lower bound, and a normal prior that is cut off there."""
    return Parameter(name, typical, dist.TruncatedNormal(typical, spread, low=least), **options)


def lapse_rate() -> Parameter:
    return Parameter("lapse", 0.03, dist.Beta(1.5, 20.0))


def bounds_of(prior: dist.Distribution) -> tuple[float, float]:
    support = prior.support
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def value_of(parameter: Parameter | None) -> Array | None:
    return None if parameter is None else parameter.value


def _is_parameter(node: object) -> bool:
    return isinstance(node, Parameter)


def parameters_of(tree: object) -> list[Parameter]:
    return [leaf for leaf in jax.tree.leaves(tree, is_leaf=_is_parameter) if _is_parameter(leaf)]


def map_parameters[Tree](change: Callable[[Parameter], Parameter], tree: Tree) -> Tree:
    return jax.tree.map(
        lambda node: change(node) if _is_parameter(node) else node, tree, is_leaf=_is_parameter
    )


def with_values[Tree](tree: Tree, values: Sequence[Array]) -> Tree:
    """The tree with new values, which may be traced, in the order of `parameters_of`."""
    return eqx.tree_at(lambda tree: [p.value for p in parameters_of(tree)], tree, list(values))


def edit[Tree](tree: Tree, label: str, **changes: Any) -> Tree:
    """Change the `value`, `free` or `prior` of a parameter, or of one element such as `m[2]`."""
    parameters = [p for p in parameters_of(tree) if np.any(p.used)]
    names = list(dict.fromkeys(p.name for p in parameters))
    elements = [x for p in parameters for x in np.array(p.labels)[np.ravel(p.used)]]
    valid = names if "prior" in changes else list(dict.fromkeys(names + elements))
    if label not in valid:
        raise InputError(f"The model has no parameter '{label}'. It has {listing(valid, 30)}.")
    return map_parameters(lambda parameter: _edited(parameter, label, changes), tree)


def _edited(parameter: Parameter, label: str, changes: dict[str, Any]) -> Parameter:
    named = np.reshape(np.array(parameter.labels) == label, parameter.used.shape)
    chosen = parameter.used & (named | (label == parameter.name))
    if not chosen.any():
        return parameter
    value, free = np.array(parameter.value), np.array(parameter.free)
    prior = changes.get("prior", parameter.prior)
    given = np.ravel(changes.get("value", value[chosen]))
    if len(given) not in (1, chosen.sum()):
        raise InputError(f"'{label}' takes 1 or {chosen.sum()} values, not {len(given)}.")
    value[chosen], free[chosen] = given, changes.get("free", free[chosen])
    low, high = bounds_of(prior)
    # A fixed value may sit on a bound; a fit cannot start from one.
    if "value" not in changes:
        stuck = chosen & free & ((value <= low) | (value >= high))
        value[stuck] = np.median(prior.sample(jax.random.key(0), (101,))) if stuck.any() else 0
    allowed = np.where(free, (low < value) & (value < high), (low <= value) & (value <= high))
    outside = chosen & ~(allowed & np.isfinite(value))
    if "value" in changes and outside.any():
        raise InputError(
            f"'{label}' must lie between {low:g} and {high:g}, and only a fixed value may equal "
            f"either; {value[outside][0]:g} does not."
        )
    return parameter.replace(value=value, free=free, prior=prior)
