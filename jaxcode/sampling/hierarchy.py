"""The hierarchical model in NumPyro: each subject's coefficients scatter around the group's."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float, Int
from numpyro.infer.util import potential_energy

from jaxcode.effects.coefficients import rows_in
from jaxcode.effects.population import Loadings, Population, Scales
from jaxcode.execution.devices import inside_users_program, place
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.linked import LinkedTask
from jaxcode.likelihood.objective import Objective, weighted_sum
from jaxcode.numerics.distributions import Ordered
from jaxcode.parameters import Parameter, parameters_of
from jaxcode.sampling.approximation import (
    Approximation,
    BySubject,
    Reparameterisation,
    Standard,
    flat_approximation,
)

Position = Float[Array, " position"]
"""The group's coordinates, the spreads (see `_unbent`), the correlations, and then the offsets."""
LKJ_CONCENTRATION = 2.0
KNEE = 0.2


class Site(NamedTuple):
    """The group's `rows` for one element: its levels, or else its slopes."""

    name: str
    parameter: int
    element: int
    is_level: bool
    rows: tuple[int, ...]


class Hierarchy(eqx.Module):
    """`group_row` is the group's coefficient at each position of each subject.

    `entry_row` is that at each of the group's own entries, which takes `entry_share` of its prior.
    `offset` is the place of each `active` deviation among the offsets. The likelihood may be
    computed in `single_precision`, which takes half as long.
    """

    task: LinkedTask
    objective: Objective
    group_row: Int[Array, "subject position"]
    entry_row: Int[Array, "cell entry"]
    entry_share: Float[Array, "cell entry"]
    loadings: Loadings
    active: Bool[Array, "subject z"]
    offset: Int[Array, "subject z"]
    spread_prior: Ordered
    sites: tuple[Site, ...] = eqx.field(static=True)
    correlated: tuple[int, ...] = eqx.field(static=True)
    n_spreads: int = eqx.field(static=True)
    n_offsets: int = eqx.field(static=True)
    single_precision: bool = eqx.field(static=True)

    def __init__(
        self,
        pooled: BoundModel,
        subjects: BoundModel,
        population: Population,
        spread_prior: dist.Distribution | None = None,
    ):
        group, sites = pooled.coefficients.table, []
        for (name, is_level), rows in group.groupby(["name", "is_level"], sort=False):
            number = int(rows["parameter"].iloc[0])
            element = parameters_of(pooled.task)[number].labels.index(name)
            label = name if is_level else f"{name}_slopes"
            sites.append(Site(label, number, element, bool(is_level), tuple(rows.index.tolist())))
        self.sites, self.correlated = tuple(sites), tuple(population.correlated)
        rows = subjects.scatter(rows_in(group, subjects.coefficients.table))
        self.group_row = place(rows[:, : subjects.coefficients.sizes.max()].astype(np.int32))
        index = pooled.coefficients.index
        share = pooled.coefficients.by_cell(1 / np.bincount(index[index >= 0]), 0.0)
        self.entry_row, self.entry_share = place((index.clip(0).astype(np.int32), share))
        loadings = population.stacked(subjects.coefficients)
        active = np.diagonal(loadings.factor, axis1=1, axis2=2) > 0
        offset = (np.cumsum(active) - 1).clip(0).reshape(active.shape)
        self.loadings, self.active, self.offset = place((loadings, active, offset))
        self.n_spreads, self.n_offsets = population.n_spreads, int(active.sum())
        self.spread_prior = Ordered(dist.Gamma(2.0, 4.0) if spread_prior is None else spread_prior)
        self.task, self.objective = subjects.linked, subjects.joint_objective()
        self.single_precision = False

    def with_model(self, subjects: BoundModel, single_precision: bool = False) -> "Hierarchy":
        """The same hierarchy, for the task at another resolution."""
        other = copy.copy(self)
        vars(other).update(task=subjects.linked, objective=subjects.joint_objective())
        vars(other).update(single_precision=single_precision)
        return other

    @property
    def _sizes(self) -> list[int]:
        pairs = [size * (size - 1) // 2 for size in self.correlated]
        return [sum(len(site.rows) for site in self.sites), self.n_spreads, *pairs]

    @property
    def n_hyper(self) -> int:
        """The length of a position without its offsets."""
        return sum(self._sizes)

    @property
    def share(self) -> float:
        """Of the room that a CPU core has, for the likelihood of all the trials."""
        blocks, size = self.objective.weights.shape
        return blocks * self.task.batching.share(size)

    @property
    def milliseconds(self) -> float:
        blocks, size = self.objective.weights.shape
        return blocks * self.task.batching.milliseconds(size)

    @property
    def flat(self) -> Approximation:
        return flat_approximation(*self.loadings.weights.shape)

    def _element(self, site: Site) -> Parameter:
        return parameters_of(self.task.task)[site.parameter].element(site.element)

    def split(self, position: Position) -> tuple[Array, Scales, Array]:
        """The group's coordinates, the spreads and correlations, and the offsets."""
        group, spreads, *pairs, offsets = jnp.split(position, np.cumsum(self._sizes), axis=-1)
        factors = [jnp.asarray(dist.transforms.CorrCholeskyTransform()(x)) for x in pairs]
        spreads = dist.biject_to(self.spread_prior.distribution.support)(self._unbent(spreads)[0])
        return group, Scales(spreads, factors), offsets

    def _unbent(self, spreads: Array) -> tuple[Array, Array]:
        """NumPyro's unconstrained spreads from a position's, and the log Jacobians.

        A spread's log has a long lower tail, through which a chain can only creep. So only below
        the `KNEE` does a position follow the log, and above it the spread itself.
        """
        if hasattr(self.spread_prior.distribution.support, "upper_bound"):
            return spreads, jnp.zeros_like(spreads)
        straight = jax.nn.softplus(x := spreads / KNEE)
        return jnp.log(KNEE * straight), x - straight - jnp.log(straight)

    def around(
        self, group: Array, scales: Scales, approximation: Approximation
    ) -> Reparameterisation:
        scaled = self.loadings.scaled
        curvature = scaled(scaled(jnp.asarray(approximation.loaded), scales).mT, scales)
        matrices = map(jnp.asarray, (self.loadings.root(scales), curvature))
        return Reparameterisation(approximation, group[self.group_row], *matrices)

    def deviations(self, change: Reparameterisation, offsets: Array) -> tuple[Standard, Array]:
        """Standard normal `offsets` become z's posterior under the approximation.

        Also returns the log density that turns their standard normal prior into the true one.
        """
        if not self.n_offsets:
            return jnp.zeros(self.active.shape), jnp.zeros(())
        noise = jnp.where(self.active, offsets[self.offset], 0)
        z, log_jacobian = change.deviations(noise)
        return z, log_jacobian.sum() + jnp.sum(noise**2 - z**2) / 2

    def offsets(self, change: Reparameterisation, z: Standard) -> Array:
        """The inverse of `deviations`."""
        noise = jnp.where(self.active, change.offsets(z), 0)
        return jnp.zeros(self.n_offsets).at[self.offset].add(noise)

    def subjects_at(self, position: Position, approximation: Approximation) -> BySubject:
        group, scales, offsets = self.split(position)
        change = self.around(group, scales, approximation)
        return change.coordinates(self.deviations(change, offsets)[0])

    def converted(
        self, position: Position, old: Approximation, new: Approximation
    ) -> tuple[Position, Float[Array, " subject"]]:
        """The same point under another approximation, and how unlikely that finds each subject."""
        group, scales, offsets = self.split(position)
        z = self.deviations(self.around(group, scales, old), offsets)[0]
        noise = (change := self.around(group, scales, new)).offsets(z)
        misfit = jnp.sum(noise**2, 1) / 2 + change.deviations(noise)[1]
        return position.at[self.n_hyper :].set(self.offsets(change, z)), misfit

    def evaluate[Values](
        self, method: Callable[[Objective, LinkedTask, Array], Values], subjects: BySubject
    ) -> Values:
        arguments = (self.objective, self.task, jnp.ravel(subjects))
        if not self.single_precision:
            return method(*arguments)
        narrow = jax.tree.map(_in_32_bits, arguments)
        with jax.enable_x64(False):
            values = method(*narrow)
        return jax.tree.map(lambda x: x.astype(float), values)

    def log_likelihoods(self, subjects: BySubject) -> Float[Array, " subject"]:
        by_block = self.evaluate(Objective.log_likelihoods, subjects)
        subject = self.objective.position[:, 0] // subjects.shape[1]
        return jnp.zeros(len(subjects)).at[subject].add(by_block)

    def potential(self, position: Position, approximation: Approximation) -> Array:
        """The negative log density of a position."""
        group, spreads, *pairs, offsets = jnp.split(position, np.cumsum(self._sizes))
        spreads, log_jacobians = self._unbent(spreads)
        values = {"spread": spreads, "offsets": offsets}
        values |= {f"correlation_{number}": each for number, each in enumerate(pairs, 1)}
        # This is the density of the group's sites, in one pass and not one for each.
        log_priors = jax.vmap(self.task.constrain)(group[self.entry_row])[1]
        log_prior = weighted_sum(self.entry_share, log_priors) + log_jacobians.sum()
        return potential_energy(self._around, (group, approximation), {}, values) - log_prior

    def __call__(
        self,
        approximation: Approximation | None = None,
        observed: bool = True,
    ) -> None:
        """The NumPyro model. Slopes and spreads are in standard units."""
        values = []
        for site in self.sites:
            element, count = self._element(site), len(site.rows)
            value = _vector(site.name, element.prior if site.is_level else dist.Normal(), count)
            values.append(element.coordinate(value) if site.is_level else value)
        order = np.argsort([row for site in self.sites for row in site.rows])
        group = jnp.asarray(
            numpyro.deterministic("group_coordinates", jnp.concatenate(values)[order])
        )
        self._around(group, approximation, observed)

    @inside_users_program()
    def _around(
        self, group: Array, approximation: Approximation | None, observed: bool = True
    ) -> None:
        spreads = _vector("spread", self.spread_prior.distribution, self.n_spreads)
        factors = [
            jnp.asarray(
                numpyro.sample(f"correlation_{number}", dist.LKJCholesky(size, LKJ_CONCENTRATION))
            )
            for number, size in enumerate(self.correlated, 1)
        ]
        change = self.around(group, Scales(spreads, factors), approximation or self.flat)
        z, correction = self.deviations(change, _vector("offsets", dist.Normal(), self.n_offsets))
        numpyro.deterministic("subject_coordinates", coordinates := change.coordinates(z))
        numpyro.factor("change_of_coordinates", correction)
        if observed:
            numpyro.factor("responses", _log_likelihood(coordinates, self))


def _vector(name: str, prior: dist.Distribution, size: int) -> Array:
    """Empty where nothing varies between subjects, which NumPyro cannot sample."""
    if size == 0:
        return jnp.asarray(numpyro.deterministic(name, jnp.zeros(0)))
    return jnp.asarray(numpyro.sample(name, prior.expand([size])))


def _in_32_bits(x: Array) -> Array:
    return jnp.astype(x, jnp.result_type(x).name.replace("64", "32"))


@eqx.filter_custom_jvp
def _log_likelihood(subjects: BySubject, hierarchy: Hierarchy) -> Array:
    return hierarchy.evaluate(Objective.log_likelihoods, subjects).sum()


@_log_likelihood.def_jvp
@inside_users_program()
def _log_likelihood_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    subjects, hierarchy = primals
    _, gradient, by_block = hierarchy.evaluate(Objective.value_and_grad, subjects)
    return by_block.sum(), -gradient @ tangents[0].ravel()
