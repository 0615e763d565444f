"""Design matrices: learnt from the fitted trials, and applied again to new ones."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcode.effects.formulas import MOST_COLUMNS, Formula, Term, Variable, term_name
from jaxcode.effects.functions import Constants, compute
from jaxcode.errors import listing

Matrix = Float[np.ndarray, "row column"]
MOST_CELLS = 50_000_000
COLLINEAR = 1e-7


class Design:
    """Columns in the user's units, with the `scaling` that standardises them.

    A column that `is_level` is the intercept, or a level of the factor that stands in for it.
    The others are slopes. `matrix(frame) @ scaling` has them centred, with an sd of 1.
    A design that is not `reduced` keeps every level of every factor, and is not checked.
    """

    def __init__(
        self, formula: Formula, terms: Sequence[Term], frame: pd.DataFrame, reduced: bool = True
    ):
        self.formula, self.terms = formula, terms
        self.constants: Constants = {}
        self.variables = list(dict.fromkeys(variable for term in terms for variable in term))
        factors = frame.select_dtypes("category")
        self.levels = {
            v: list(factors[v.name].cat.categories) for v in self.variables if v.name in factors
        }
        values = self.values(frame)
        self.picks, level_term = self._choose_columns(values, reduced)
        if len(frame) * len(self.picks) > MOST_CELLS:
            formula.refuse(f"trials times columns come to more than the limit of {MOST_CELLS:,}")
        self.names = [self._name(pick, values) for pick in self.picks]
        self.is_level: Bool[np.ndarray, " column"] = np.array(
            [tuple(pick) == level_term for pick in self.picks]
        )
        self.scaling = self._standardise(frame) if reduced else np.eye(len(self.picks))

    def matrix(self, frame: pd.DataFrame, centred: bool = False) -> Matrix:
        values = self.values(frame)
        if centred:
            values |= {v: x - x.mean(0) for v, x in values.items() if v not in self.levels}
        ones = np.ones(len(frame))
        parts = [[values[v][:, i] for v, i in p.items()] for p in self.picks]
        return np.column_stack([functools.reduce(np.multiply, part, ones) for part in parts])

    def values(self, frame: pd.DataFrame) -> dict[Variable, Matrix]:
        values = {}
        for variable in self.variables:
            if variable not in self.levels:
                values[variable] = compute(variable, frame, self.constants, self.formula)
                continue
            labels, levels = frame[variable.name].to_numpy(object), self.levels[variable]
            if ((level := pd.Index(levels).get_indexer(labels)) < 0).any():
                self.formula.refuse(
                    f"'{variable.name}' was never fitted at the level '{labels[level < 0][0]}', "
                    f"only at {listing(levels)}. Leave those trials out with --where"
                )
            values[variable] = level[:, None] == np.arange(len(levels))
        return values

    def _choose_columns(
        self, values: dict[Variable, Matrix], reduced: bool
    ) -> tuple[list[dict[Variable, int]], Term | None]:
        """As in R, a factor loses its first level where an earlier term already covers that."""
        picks, covered, level_term = [], set(), None
        for term in self.terms:
            factors, whole = {v for v in term if v in self.levels}, frozenset(term)
            shortened = {v for v in factors if reduced and whole - {v} in covered}
            if lone := [v.name for v in shortened if len(self.levels[v]) == 1]:
                self.formula.refuse(f"'{lone[0]}' is the same on every trial")
            ranges = [range(v in shortened, values[v].shape[1]) for v in term]
            if len(picks) + math.prod(map(len, ranges)) > MOST_COLUMNS:
                self.formula.refuse(
                    f"'{term_name(term)}' brings the columns past the limit of {MOST_COLUMNS}"
                )
            complete, repeats = not shortened, whole - factors in covered
            if complete and not repeats and whole == factors:
                level_term = term
            choices = list(itertools.product(*ranges))[reduced and complete and repeats :]
            picks += [dict(zip(term, choice, strict=True)) for choice in choices]
            covered |= {whole, whole - factors} if complete else {whole}
        return picks, level_term

    def _name(self, pick: dict[Variable, int], values: dict[Variable, Matrix]) -> str:
        def part(variable: Variable, index: int) -> str:
            if variable in self.levels:
                return f"{variable.name}[{self.levels[variable][index]}]"
            return variable.name + f"[{index + 1}]" * (values[variable].shape[1] > 1)

        return ":".join(itertools.starmap(part, pick.items())) or "Intercept"

    def _standardise(self, frame: pd.DataFrame) -> Float[np.ndarray, "column column"]:
        matrix = self.matrix(frame)
        scaling = self._scaling(matrix)
        self.require_distinct(standard := matrix @ scaling, self.names)
        if not self.is_level.any():
            return scaling
        # Interactions are made of centred numbers too, so that no prior depends on an origin.
        centred = self.matrix(frame, centred=True)
        change = express(centred @ self._scaling(centred), standard)
        return scaling if change is None else scaling @ change

    def _scaling(self, matrix: Matrix) -> Float[np.ndarray, "column column"]:
        mean = matrix.mean(0) * ~self.is_level * self.is_level.any()
        sd = np.where(self.is_level, 1, np.sqrt(np.mean((matrix - mean) ** 2, axis=0)))
        constant = sd <= 1e-12 * np.abs(mean)
        scaling = np.eye(len(sd)) - np.outer(self.is_level, mean)
        return scaling / np.where(constant, np.inf, sd)

    def require_distinct(self, standard: Matrix, names: list[str], where: str = "") -> None:
        """Refuse the first of these standardised columns that the earlier ones add up to."""
        width = len(names)
        padded = np.vstack([standard, np.zeros((width, width))])
        triangle = np.asarray(np.linalg.qr(padded, mode="r"))
        dependent = np.abs(np.diag(triangle)) < COLLINEAR * np.sqrt(len(standard))
        if not dependent.any():
            return
        first = int(np.argmax(dependent))
        weights = np.linalg.solve(triangle[:first, :first], triangle[:first, first])
        fault = f"is collinear with {listing(np.array(names[:first])[np.abs(weights) > 1e-6])}"
        if np.ptp(standard[:, first]) < COLLINEAR:
            fault = "is the same on every trial"
        priors = ", or add the weak priors (--map)" * bool(where)
        self.formula.refuse(f"'{names[first]}' {fault}{where}. Drop a term{priors}")


def express(wanted: Matrix, basis: Matrix) -> Float[np.ndarray, "basis wanted"] | None:
    """The weights that make some columns from others, if any do. Both are near 1 in size."""
    weights = np.linalg.lstsq(basis, wanted)[0]
    weights[np.abs(weights) < 1e-10] = 0
    return weights if np.abs(basis @ weights - wanted).max() < 1e-6 else None
