"""The hierarchical model in NumPyro: each subject's levels scatter around the group's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from jaxcode.errors import InputError, listing
from jaxcode.inference.bayes.sketches import BySubject, Chart, Sketch, flat_sketch
from jaxcode.inference.density import Density, Objective, weighted_sum
from jaxcode.inference.levels import group_rows
from jaxcode.inference.problem import Problem
from jaxcode.numerics.distributions import Ordered
from jaxcode.parameters import Parameter, parameters_of


class Site(NamedTuple):
    """One element of one parameter, with a group value for each of its conditions."""

    label: str
    parameter: int
    element: int
    levels: tuple[int, ...]


class Hierarchy(eqx.Module):
    """`level` is the group level at each position of each subject, and `spread` its spread."""

    density: Density
    objective: Objective
    level: Int[Array, "subject position"]
    spread: Int[Array, "subject position"]
    varies: Bool[Array, "subject position"]
    offset: Int[Array, "subject position"]
    spread_prior: Ordered
    sites: tuple[Site, ...] = eqx.field(static=True)
    spread_labels: tuple[str, ...] = eqx.field(static=True)
    n_offsets: int = eqx.field(static=True)

    def __init__(
        self,
        pooled: Problem,
        subjects: Problem,
        shared: Sequence[str] = (),
        spread_prior: dist.Distribution | None = None,
    ):
        groups, own = pooled.levels.table, subjects.levels.table
        parameters = parameters_of(pooled.task)
        slots = [(n, e) for n, p in enumerate(parameters) for e in range(len(p.labels))]
        first = groups.drop_duplicates("name")
        self.sites = tuple(
            Site(label, *slots[int(slot)], tuple(np.flatnonzero(groups["name"] == label).tolist()))
            for label, slot in zip(first["name"], first["slot"], strict=True)
        )
        owners = {site.label: parameters[site.parameter] for site in self.sites}
        names = list(dict.fromkeys(p.name for p in owners.values()))
        if unknown := set(shared) - {*owners, *names}:
            raise InputError(
                f"{listing(unknown)} cannot be shared. Those free are {listing(names)}."
            )
        alone = subjects.levels.n_units == 1
        varying = {
            label: p.name
            for label, p in owners.items()
            if not (alone or p.smoothing or {label, p.name} & set(shared))
        }
        # A vector's elements share a spread. Alone, a poorly determined one would have a funnel.
        self.spread_labels = tuple(dict.fromkeys(varying.values()))

        width = int(subjects.sizes.max())
        spread = pd.Index(self.spread_labels, dtype=object).get_indexer(own["name"].map(varying))
        level = group_rows(groups, own)
        columns = (level, spread.clip(0), spread >= 0, (np.cumsum(spread >= 0) - 1).clip(0))
        level, spread, varies, offset = (subjects.scatter(x)[:, :width] for x in columns)
        self.level, self.spread, self.offset = (jnp.int32(x) for x in (level, spread, offset))
        self.varies, self.n_offsets = jnp.asarray(varies > 0), int(varies.sum())
        self.spread_prior = Ordered(dist.Gamma(2.0, 4.0) if spread_prior is None else spread_prior)
        self.density, self.objective = subjects.density, _objective(subjects)

    def with_problem(self, subjects: Problem) -> "Hierarchy":
        """The same hierarchy, for the task at another resolution."""
        parts = (subjects.density, _objective(subjects))
        return eqx.tree_at(lambda self: (self.density, self.objective), self, parts)

    @property
    def n_levels(self) -> int:
        return sum(len(site.levels) for site in self.sites)

    def element(self, site: Site) -> Parameter:
        return parameters_of(self.density.task)[site.parameter].element(site.element)

    def scale(self, spread: Any) -> BySubject:
        return jnp.where(self.varies, jnp.append(spread, 0.0)[self.spread], 0)

    def subject_coordinates(
        self, group: Array, spread: Array, offsets: Array, sketch: Sketch
    ) -> tuple[BySubject, Array]:
        """Standard normal `offsets` become the subjects' posterior under the sketch.

        Also returns the log density that turns their standard normal prior into the true one.
        """
        centre = group[self.level]
        if not self.n_offsets:
            return centre, jnp.zeros(())
        scale, noise = self.scale(spread), jnp.where(self.varies, offsets[self.offset], 0)
        deviation, log_jacobian = Chart(sketch, centre, scale).deviations(noise)
        return centre + scale * deviation, log_jacobian + jnp.sum(noise**2 - deviation**2) / 2

    def split(self, position: Any) -> tuple[Any, Any, Any]:
        """A chain's position holds the group's coordinates, the log spreads and the offsets."""
        groups, hyper = self.n_levels, self.n_levels + len(self.spread_labels)
        return position[..., :groups], position[..., groups:hyper], position[..., hyper:]

    def subjects_at(self, position: Array, sketch: Sketch) -> BySubject:
        group, log_spread, offsets = self.split(position)
        return self.subject_coordinates(group, jnp.exp(log_spread), offsets, sketch)[0]

    def offsets_of(self, group: Array, spread: Array, own: BySubject, sketch: Sketch) -> Array:
        """The inverse of `subject_coordinates`."""
        centre, scale = group[self.level], self.scale(spread)
        noise = Chart(sketch, centre, scale).offsets(
            (own - centre) / jnp.where(self.varies, scale, 1)
        )
        return jnp.zeros(self.n_offsets).at[self.offset].add(jnp.where(self.varies, noise, 0))

    def log_likelihoods(self, own: BySubject) -> Float[Array, " subject"]:
        blocks = self.objective
        pointwise = self.density.by_block(
            own.ravel()[blocks.position], blocks.features, blocks.response
        )
        totals = jax.vmap(weighted_sum)(blocks.weights, pointwise)
        return jnp.zeros(len(own)).at[blocks.position[:, 0] // own.shape[1]].add(totals)

    def __call__(
        self,
        sketch: Sketch | None = None,
        observed: bool = True,
        on_failure: Callable | None = None,
    ) -> None:
        """The NumPyro model. It has a site for each parameter, and `spread` and `offsets`."""
        values = []
        for site in self.sites:
            element = self.element(site)
            value = numpyro.sample(site.label, element.prior.expand([len(site.levels)]))
            values.append(element.coordinate(value))
        order = np.argsort([level for site in self.sites for level in site.levels])
        group = numpyro.deterministic("group_coordinates", jnp.concatenate(values)[order])
        spread = _vector("spread", self.spread_prior.distribution, len(self.spread_labels))
        offsets = _vector("offsets", dist.Normal(), self.n_offsets)
        coordinates, correction = self.subject_coordinates(
            jnp.asarray(group), spread, offsets, sketch or flat_sketch(*self.level.shape)
        )
        numpyro.deterministic("subject_coordinates", coordinates)
        numpyro.factor("change_of_coordinates", correction)
        if observed:
            log_likelihood = _log_likelihood(coordinates.ravel(), self.density, self.objective)
            if on_failure:
                on_failure(~jnp.isfinite(jax.lax.stop_gradient(log_likelihood)))
            numpyro.factor("responses", log_likelihood)


def _objective(subjects: Problem) -> Objective:
    """All the subjects' blocks, as one function of their coordinates laid end to end."""
    position = subjects.unit_of_block[:, None] * subjects.sizes.max() + subjects.position
    blocks, no_prior = subjects.blocks, np.zeros(position.shape)
    parts: Any = (blocks.features, blocks.response, subjects.weights, np.int32(position), no_prior)
    return jax.device_put(Objective(*parts, reach=jnp.full(1, jnp.inf)))


def _vector(name: str, prior: dist.Distribution, size: int) -> Any:
    """Empty where nothing varies between subjects, which NumPyro cannot sample."""
    if size == 0:
        return numpyro.deterministic(name, jnp.zeros(0))
    return numpyro.sample(name, prior.expand([size]))


@eqx.filter_custom_jvp
def _log_likelihood(point: Array, density: Density, objective: Objective) -> Array:
    return -objective.value_and_grad(density, point)[0]


@_log_likelihood.def_jvp
def _log_likelihood_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    point, density, objective = primals
    loss, gradient, _ = objective.value_and_grad(density, point)
    return -loss, -gradient @ tangents[0]
