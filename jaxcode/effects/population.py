"""How subjects deviate from the group: the one home of random intercepts and slopes.

A subject's deviations are `root @ z` for a standard normal z, where the root depends on the
spreads (sds between subjects) and their correlations.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import scipy.linalg
from jaxtyping import Array, Float, Int

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import GROUP_KEY, Coefficients, rows_in
from jaxcode.effects.designs import Design
from jaxcode.effects.formulas import Term, term_name
from jaxcode.effects.predictors import Predictor, Predictors, parameter_name
from jaxcode.errors import InputError, listing

Numbers = np.ndarray | Array


class Deviations(NamedTuple):
    """A set of each subject's deviations, for every element that its `owner` names.

    Several `terms` have a spread each and are correlated; one term's spread serves the whole set.
    `scaling` turns the spreads' standard units into the user's.
    """

    owner: str
    terms: tuple[str, ...]
    loading: Float[np.ndarray, "column deviation"]
    scaling: Float[np.ndarray, "term term"]
    each_condition: bool = False


class Scales(NamedTuple):
    """The spreads in standard units, and the Cholesky factor of each set's correlations."""

    spreads: Float[Numbers, "*draw spread"]
    factors: Sequence[Float[Numbers, "*draw term term"]]


class Loadings(eqx.Module):
    """`spread` indexes the spreads. `factor` indexes 0, 1 and then the Cholesky factors' cells."""

    weights: Float[Numbers, "*subject coefficient z"]
    spread: Int[Numbers, "*subject z"]
    factor: Int[Numbers, "*subject z z"]

    def root(self, scales: Scales) -> Float[Numbers, "*subject coefficient z"]:
        return self.scaled(self.weights, scales)

    def scaled(self, weights: Numbers, scales: Scales) -> Float[Numbers, "*subject row z"]:
        """A matrix, times the root of the deviations' covariance."""
        root = weights * scales.spreads[self.spread][..., None, :]
        if not scales.factors:
            return root
        library = scales.spreads.__array_namespace__()
        cells = library.concat([library.asarray([0.0, 1.0]), *(f.ravel() for f in scales.factors)])
        return root @ cells[self.factor]


class Population:
    """Of the coefficients of a per-subject model. Those that are `shared` have no deviations."""

    def __init__(self, coefficients: Coefficients, predictors: Predictors, shared: Sequence[str]):
        table, trials, self.predictors = coefficients.table, coefficients.trials, predictors
        names = dict.fromkeys(map(parameter_name, table["name"]))
        if unknown := set(shared) - {*names, *table["name"]}:
            raise InputError(
                f"{listing(unknown)} cannot be shared. Those free are {listing(names)}."
            )
        common = table["smoothing"] | table["name"].isin(shared) | (len(trials.subjects) == 1)
        table = table[~(common | table["name"].map(parameter_name).isin(shared))]
        # A vector's elements share a spread. Alone, a poorly determined one would have a funnel.
        self.owners = {label: predictors.target_of(label) for label in table["name"].unique()}
        self.sets: list[Deviations] = []
        for owner, rows in table.groupby(table["name"].map(self.owners), sort=False):
            label = rows["name"].iloc[0]
            within = rows.groupby("subject")["condition"].nunique().max() > 1
            split = ":".join(predictors.split_by(label)) if within else ""
            for each in _deviations(str(owner), predictors.of(label), split, trials):
                self.sets.append(each._replace(scaling=each.scaling * rows["step"].iloc[0]))
        self.correlated = [len(each.terms) for each in self.sets if len(each.terms) > 1]
        self.n_spreads = sum(len(each.terms) for each in self.sets)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each spread, and after each correlated set's, one for each correlation."""
        rows = []
        for owner, terms, *_ in self.sets:
            rows += [(owner, term, "spread") for term in terms]
            rows += [(owner, ", ".join(p), "correlation") for p in itertools.combinations(terms, 2)]
        return pd.DataFrame(rows, columns=["name", "term", "level"]).assign(
            subject="", condition=""
        )

    def loadings(self, rows: pd.DataFrame, user_units: bool = False) -> Loadings:
        """For one subject's coefficients: on their coordinates, or else on the link's scale."""
        weights, spread, blocks = [np.zeros((len(rows), 0))], [], []
        first_spread, first_cell = 0, 2
        for each in self.sets:
            size = len(each.terms)
            for own in self._weights(each, rows, user_units):
                width = own.shape[1]
                cells = first_cell + np.arange(size**2).reshape(size, size)
                weights.append(own)
                spread += list(first_spread + np.arange(width) % size)
                blocks.append(cells if size > 1 else np.eye(width, dtype=int))
            first_spread, first_cell = first_spread + size, first_cell + size**2 * (size > 1)
        factor = scipy.linalg.block_diag(np.zeros((0, 0), int), *blocks)
        return Loadings(np.hstack(weights), np.array(spread, int), factor)

    def _weights(
        self, deviations: Deviations, rows: pd.DataFrame, user_units: bool
    ) -> Iterator[np.ndarray]:
        name, condition, column = (rows[key].to_numpy() for key in ("name", "condition", "column"))
        for label in (k for k, owner in self.owners.items() if owner == deviations.owner):
            loading, predictor = deviations.loading, self.predictors.of(label)
            if user_units and predictor:
                # What cancels exactly must come out as 0, so that it is not reported as varying.
                size = np.abs(predictor.design.scaling) @ np.abs(loading)
                loading = predictor.design.scaling @ loading
                loading = np.where(np.abs(loading) > 1e-9 * size, loading, 0)
            weights = np.where((name == label)[:, None], loading[column % len(loading)], 0)
            weights = weights * (rows["step"].to_numpy()[:, None] if user_units else 1)
            for level in (
                pd.unique(condition[name == label]) if deviations.each_condition else [None]
            ):
                own = weights if level is None else weights * (condition == level)[:, None]
                yield own if len(deviations.terms) > 1 else own[:, own.any(0)]

    def reported(self, scales: Scales) -> Float[np.ndarray, "*draw row"]:
        """The values of `table`'s rows, on the link's scale and per unit of the user's columns."""
        spreads = np.asarray(scales.spreads)
        values, remaining, start = [spreads[..., :0]], map(np.asarray, scales.factors), 0
        for each in self.sets:
            size = len(each.terms)
            factor = next(remaining) if size > 1 else np.ones((1, 1))
            root = each.scaling @ (spreads[..., start : (start := start + size), None] * factor)
            sd = np.linalg.norm(root, axis=-1)
            correlation = root @ root.mT / (sd[..., None] * sd[..., None, :])
            values += [sd, correlation[..., *np.triu_indices(size, 1)]]
        return np.concatenate(values, axis=-1)

    def standard(
        self, table: pd.DataFrame, reported: Float[np.ndarray, "draw row"]
    ) -> list[Scales]:
        """The inverse of `reported`, for draws of a table's rows. A spread that it lacks is 0."""
        rows = rows_in(table, self.table, ["name", "term", "level"])
        values, spreads, factors = np.where(rows >= 0, reported[:, rows], 0), [reported[:, :0]], []
        for each in self.sets:
            size, upper = len(each.terms), np.triu_indices(len(each.terms), 1)
            sd, between, values = np.split(values, [size, size + len(upper[0])], axis=1)
            correlation = np.tile(np.eye(size), (len(sd), 1, 1))
            correlation[:, *upper] = correlation[:, *upper[::-1]] = between
            root = np.linalg.solve(each.scaling, sd[..., None] * np.linalg.cholesky(correlation))
            spreads.append(np.linalg.norm(root, axis=2))
            if size > 1:
                factors.append(np.linalg.cholesky(root @ root.mT) / spreads[-1][..., None])
        return [Scales(sd, [f[i] for f in factors]) for i, sd in enumerate(np.hstack(spreads))]

    def draw(
        self,
        new: pd.DataFrame,
        known: pd.DataFrame,
        deviations: Float[np.ndarray, "draw known"],
        scales: Sequence[Scales],
        random: np.random.Generator,
    ) -> Float[np.ndarray, "draw new"]:
        """Deviations of `new` coefficients on the link's scale, given subjects' `known` ones."""
        drawn, known_of = np.zeros((len(scales), len(new))), known.groupby("subject").indices
        roots: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}
        for subject, wanted in new.groupby("subject", sort=False).indices.items():
            given = known_of.get(subject, np.zeros(0, int))
            rows = pd.concat([known.iloc[given], new.iloc[wanted]])
            if (pattern := (len(given), *_pattern(rows))) not in roots:
                loadings = self.loadings(rows, user_units=True)
                root = np.stack([loadings.root(each) for each in scales])
                # Rows of one length keep a column's unit out of the inverse's rank.
                length = np.linalg.norm(root[:, : len(given)], axis=2, keepdims=True).clip(1e-300)
                roots[pattern] = (
                    root,
                    np.linalg.pinv(root[:, : len(given)] / length, 1e-9) / length.mT,
                )
            root, inverse = roots[pattern]
            z = random.standard_normal((len(scales), root.shape[2], 1))
            z += inverse @ (deviations[:, given, None] - root[:, : len(given)] @ z)
            drawn[:, wanted] = (root[:, len(given) :] @ z)[..., 0]
        return drawn

    def stacked(self, coefficients: Coefficients, user_units: bool = False) -> Loadings:
        """Every subject's loadings, padded with zeros to one shape."""
        cache: dict[tuple, Loadings] = {}
        each = []
        for _, rows in coefficients.table.groupby("unit"):
            if (pattern := _pattern(rows)) not in cache:
                cache[pattern] = self.loadings(rows, user_units)
            each.append(cache[pattern])

        def stack(*arrays: np.ndarray) -> np.ndarray:
            shape = np.max([x.shape for x in arrays], axis=0)
            return np.stack([np.pad(x, [(0, n) for n in shape - x.shape]) for x in arrays])

        return jax.tree.map(stack, *each)


def _pattern(rows: pd.DataFrame) -> tuple:
    return tuple(zip(*(rows[key] for key in GROUP_KEY), strict=True))


def _deviations(
    owner: str, predictor: Predictor | None, split: str, trials: Trials
) -> Iterator[Deviations]:
    """`split` names the columns that split the parameter, if subjects meet several levels."""
    if predictor is None:
        sets = [Deviations(owner, ("",), np.eye(1), np.eye(1))]
    elif not predictor.bars:
        sets = list(_default_deviations(owner, predictor, trials))
    else:
        frame = predictor.read(trials)
        for bar in predictor.bars:
            loading = predictor.loading(bar.matrix(frame) @ bar.scaling, frame)
            yield Deviations(owner, tuple(bar.names), np.asarray(loading), bar.scaling)
        return
    yield from sets
    for each in sets if split else ():
        term = ":".join(filter(None, [*each.terms, split]))
        yield each._replace(terms=(term,), each_condition=True)


def _default_deviations(owner: str, predictor: Predictor, trials: Trials) -> Iterator[Deviations]:
    """One for the subject, and one for each level or slope that varies within subjects."""
    frame, design = predictor.read(trials), predictor.design
    subject = np.resize(trials.subject_index, len(frame))
    first = np.unique(subject, return_index=True)[1][subject]
    within = {v for v, values in design.values(frame).items() if (values != values[first]).any()}
    terms: list[Term] = [(), *(tuple(v for v in term if v in within) for term in design.terms)]
    for term in {frozenset(term): term for term in terms}.values():
        columns = Design(design.formula, [term], frame, reduced=False)
        levels = math.prod(map(len, columns.levels.values()))
        # A design with no intercept has no room for a centred slope.
        for centred in (True, False):
            matrix = columns.matrix(frame, centred)
            size = np.sqrt(levels * np.mean(matrix**2))
            if (loading := predictor.loading(matrix / size, frame)) is not None:
                yield Deviations(owner, (term_name(term) * bool(term),), loading, np.eye(1) / size)
                break
