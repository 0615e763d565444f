"""The coefficients that a model has on some trials, and which of them each cell uses."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Bool, Float, Int

from jaxcode.data.trials import Trials
from jaxcode.effects.cells import Cells
from jaxcode.effects.columns import belongs_to_options
from jaxcode.effects.designs import Design, Matrix
from jaxcode.effects.entries import find_effects, tabulate_entries
from jaxcode.effects.links import Link
from jaxcode.effects.predictors import Predictors, parameter_name
from jaxcode.errors import InputError, listing
from jaxcode.parameters import parameters_of
from jaxcode.tasks.task import AbstractTask

MOST_COEFFICIENTS = 1000
KEY = ["name", "subject", "condition", "term"]
GROUP_KEY = ["name", "condition", "term"]
Estimates = Float[np.ndarray, "... coefficient"]
"""As they are reported: in natural units, or with a `term` on the link's scale."""
Coordinates = Float[np.ndarray, "... coefficient"]
"""As they are fitted: 0 is the model's own value, and 1 a typical change whatever the unit."""


class Coefficients:
    """`table` has a row for each, and `index` each cell's row for each entry, or -1 for none."""

    def __init__(
        self, task: AbstractTask, trials: Trials, predictors: Predictors, per_subject: bool
    ):
        parameters, self.trials = parameters_of(task), trials
        self.effects = list(find_effects(parameters, trials, predictors))
        self.entries = tabulate_entries(parameters, self.effects)
        self.base = self.entries["base"].to_numpy()
        self.options_differ = belongs_to_options(trials, predictors.columns)
        self.cells = cells = Cells(parameters, trials, predictors, per_subject)

        free = self.entries[self.entries["free"]].sort_values(["element", "column"])
        conditions = np.empty((len(cells), len(self.entries)), object)
        for entry, number, label in free[["parameter", "name"]].itertuples():
            conditions[:, entry] = cells.split(parameters[number], predictors.split_by(label))
        affected = self._affected()
        # A unit has no coefficient for a level that it never met.
        cell, place = np.nonzero(affected[:, free.index] | ~free["is_level"].to_numpy())
        entry = free.index.to_numpy()[place]
        uses = free.iloc[place].assign(
            cell=cell,
            entry=entry,
            unit=cells.unit[cell],
            subject=cells.subject[cell],
            condition=conditions[cell, entry],
        )
        self.index = np.full(conditions.shape, -1)
        self.index[cell, entry] = uses.groupby(KEY, sort=False).ngroup().to_numpy()
        self.table = uses.drop_duplicates(KEY, ignore_index=True).copy()
        self.table["position"] = self.table.groupby("unit").cumcount()
        pairs = np.unique((self.index[cell, entry] * len(cells) + cell)[affected[cell, entry]])
        row, cell = np.divmod(pairs, len(cells))
        self.table["n_trials"] = np.bincount(row, cells.n_trials[cell], len(self.table)).clip(1)
        self.sizes = np.bincount(self.table["unit"], minlength=cells.unit[-1] + 1)
        if self.sizes.max() > MOST_COEFFICIENTS:
            raise InputError(
                f"Splitting by {listing(cells.labels)} gives more than {MOST_COEFFICIENTS:,} "
                "parameters to fit together. Split by fewer columns, or fit each subject with "
                "--per-subject."
            )

    def __len__(self) -> int:
        return len(self.table)

    def _affected(self) -> Bool[np.ndarray, "cell entry"]:
        """False where a column of a design is 0 throughout a cell."""
        parts = [np.ones((len(self.cells), np.sum(self.entries["effect"] < 0)), bool)]
        for effect in self.effects:
            used = pd.DataFrame(effect.matrix != 0).groupby(self.cells.of_trial).any()
            parts.append(np.repeat(used.to_numpy(), effect.targets.size, axis=1))
        return np.hstack(parts)

    @property
    def unit_of_trial(self) -> Int[np.ndarray, " trial"]:
        return self.cells.unit[self.cells.of_trial]

    @property
    def charges(self) -> Float[np.ndarray, " unit"]:
        """BIC charges each coefficient the log of the number of trials that it affects."""
        return np.bincount(self.table["unit"], np.log(self.table["n_trials"]), len(self.sizes))

    def typical_designs(self, cell: int | slice) -> list[Float[np.ndarray, "*cell column"]]:
        """For each effect, the mean of a cell's rows of its design."""
        return [means[cell] for means in self._mean_designs]

    @functools.cached_property
    def _mean_designs(self) -> list[Float[np.ndarray, "cell column"]]:
        means = (pd.DataFrame(e.matrix).groupby(self.cells.of_trial).mean() for e in self.effects)
        return [each.to_numpy() for each in means]

    def by_cell(
        self, values: np.ndarray, otherwise: float | None = None, cell: int | slice = slice(None)
    ) -> Float[np.ndarray, "... entry"]:
        """An entry that has no coefficient gets `otherwise`, by default its fixed value."""
        index, rest = self.index[cell], self.base if otherwise is None else otherwise
        if not len(self):
            values = np.zeros((*np.shape(values)[:-1], 1), int)
        return np.where(index >= 0, values[..., index], rest)

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    @functools.cached_property
    def link(self) -> Link:
        """From estimates to the link's scale, where those with a term already are."""
        plain = self.column("effect") < 0
        return Link(
            np.where(plain, self.column("low"), -np.inf),
            np.where(plain, self.column("high"), np.inf),
        )

    def scaling(self, inverse: bool = False) -> scipy.sparse.csr_array:
        """On the link's scale, from the standardised columns' coefficients to the user's."""
        plain = np.flatnonzero(self.column("effect") < 0)
        parts: list[tuple[np.ndarray, ...]] = [(np.ones(len(plain)), plain, plain)]
        for number, rows in self.table.drop(plain).reset_index().groupby("effect"):
            pairs = rows[[*KEY[:3], "column", "index"]]
            pairs = pairs.merge(pairs, on=KEY[:3])
            matrix = self.effects[int(str(number))].predictor.design.scaling
            matrix = np.linalg.inv(matrix) if inverse else matrix
            weights = matrix[pairs["column_x"], pairs["column_y"]]
            parts.append((weights, pairs["index_x"], pairs["index_y"]))
        weights, *places = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csr_array((weights, tuple(places)), (len(self), len(self)))

    def linked(self, coordinates: Coordinates) -> Float[np.ndarray, "... coefficient"]:
        standard = self.column("origin") + self.column("step") * coordinates
        if not self.effects:
            return standard
        return (standard.reshape(-1, len(self)) @ self.scaling().T).reshape(standard.shape)

    def estimates(self, coordinates: Coordinates) -> Estimates:
        return self.link.inverse(self.linked(coordinates))

    def coordinates(self, estimates: Estimates) -> Coordinates:
        standard = self.scaling(inverse=True) @ self.link(estimates)
        return (standard - self.column("origin")) / self.column("step")

    def own_values(self, given: Mapping[str, float]) -> Estimates:
        """The model's values, with slopes of 0, except for those `given` as 'NAME:TERM'."""
        estimates = self.column("base").astype(float)
        labels = self.table["name"] + ":" + self.table["term"]
        names = self.table["name"].map(parameter_name) + ":" + self.table["term"]
        for label, value in given.items():
            if not (rows := ((labels == label) | (names == label)).to_numpy()).any():
                known = listing(labels[self.column("effect") >= 0].unique(), 30) or "none"
                raise InputError(f"No formula has the coefficient '{label}'. They have {known}.")
            estimates[rows] = value
        return estimates

    def look_up(self, table: pd.DataFrame, otherwise: Estimates | None = None) -> Estimates:
        """From a table like a fit's `parameters`."""
        rows = rows_in(table, self.table, KEY)
        if otherwise is None:
            self.require_known(rows >= 0)
        known = np.append(table["estimate"], 0.0)[rows].astype(float)
        return known if otherwise is None else np.where(rows >= 0, known, otherwise)

    def require_known(self, known: np.ndarray, by_subject: bool = True) -> None:
        if known.all():
            return
        name, subject, condition, term = self.table[KEY].iloc[int(np.argmin(known))]
        where = [f"subject '{subject}'"] * bool(subject and by_subject)
        where += [f"'{label}'" for label in (condition, term) if label]
        raise InputError(
            f"There is no estimate of '{name}' for {' in '.join(where) or 'the group'}, which the "
            "fitted trials did not include. Leave those trials out with --where."
        )

    def designs(self) -> Iterator[tuple[pd.DataFrame, Design, Matrix, Int[np.ndarray, " row"]]]:
        """The rows of one formula, for each element, subject and condition in turn.

        With them come the design, its standardised matrix, and the trial behind each row of that.
        """
        trials_of = pd.Series(self.cells.of_trial).groupby(self.cells.of_trial).indices
        cell, entry = np.nonzero((self.index >= 0) & (self.entries["effect"].to_numpy() >= 0))
        effect = self.entries["effect"].to_numpy()[entry]
        uses = self.table.iloc[self.index[cell, entry]].assign(cell=cell, effect=effect)
        for _, used in uses.groupby(KEY[:3], sort=False):
            pairs = used[["effect", "cell"]].drop_duplicates().to_numpy()
            rows = used.drop_duplicates("term")
            matrix = np.vstack([self.effects[e].matrix[trials_of[c]] for e, c in pairs])
            design, rows = self.effects[pairs[0, 0]].predictor.design, rows.sort_values("column")
            trial = np.concatenate([trials_of[c] for _, c in pairs])
            yield rows, design, matrix @ design.scaling[:, rows["column"]], trial

    def require_distinct(self) -> None:
        """Refuse terms that one subject's or one condition's trials alone cannot tell apart."""
        for rows, design, standard, _ in self.designs():
            subject, condition = rows[["subject", "condition"]].iloc[0]
            where = f" for subject '{subject}'" * bool(subject) + f" in '{condition}'" * bool(
                condition
            )
            design.require_distinct(standard, list(rows["term"]), where)


def rows_in(
    table: pd.DataFrame, wanted: pd.DataFrame, key: list[str] = GROUP_KEY
) -> Int[np.ndarray, " wanted"]:
    """For each wanted row, the number of the table's row with the same key, or -1."""
    numbered = table[key].astype(object).assign(row=np.arange(len(table)))
    return wanted[key].astype(object).merge(numbered, how="left")["row"].fillna(-1).to_numpy(int)


def display_names(table: pd.DataFrame) -> list[str]:
    """Such as `noise (upward)` and `precision:contrast`."""
    return [
        name + f":{term}" * bool(term) + f" ({condition})" * bool(condition)
        for name, condition, term in table[GROUP_KEY].to_numpy()
    ]
