"""A parameter's own value in each of its conditions, from its coefficients."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.data.trials import Trials, join_labels
from jaxcode.effects.columns import read_columns
from jaxcode.effects.links import Link
from jaxcode.effects.predictors import Predictors


@dataclasses.dataclass(frozen=True)
class Conditions:
    """The combinations of one element's factors that occur among the fitted trials."""

    label: str
    predictors: Predictors
    trials: Trials

    @functools.cached_property
    def _factors(self) -> dict[str, str]:
        predictor = self.predictors.of(self.label)
        splits = {column: column for column in self.predictors.split_by(self.label)}
        return splits | (predictor.factors if predictor else {})

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        predictor = self.predictors.of(self.label)
        numbers = predictor.numbers if predictor else {}
        return read_columns(self.trials, self._factors, numbers, "--by")

    @functools.cached_property
    def _of_row(self) -> np.ndarray:
        if not self._factors:
            return np.zeros(len(self.frame), int)
        return self.frame.groupby(list(self._factors), observed=True).ngroup().to_numpy()

    @functools.cached_property
    def typical(self) -> pd.DataFrame:
        """A row for each condition, with numbers at their means over all the trials."""
        first = np.unique(self._of_row, return_index=True)[1]
        return self.frame.iloc[first].assign(**self.frame.select_dtypes(float).mean())

    @functools.cached_property
    def levels(self) -> pd.DataFrame:
        """Each condition's level of each factor."""
        levels = self.typical[list(self._factors)].astype(object).reset_index(drop=True)
        return levels.rename(columns=self._factors)

    @functools.cached_property
    def names(self) -> list[str]:
        return list(_joined(self.levels, list(self.levels)))

    @functools.cached_property
    def shares(self) -> Float[np.ndarray, "subject condition"]:
        """Each subject's share of each condition's trials."""
        counts, size = np.zeros((len(self.trials.subjects), len(self.names))), len(self.frame)
        subject, weight = (
            np.resize(x, size) for x in (self.trials.subject_index, self.trials.weight)
        )
        np.add.at(counts, (subject, self._of_row), weight)
        return counts / counts.sum(0)

    @property
    def link(self) -> Link:
        return predictor.link if (predictor := self.predictors.of(self.label)) else Link()

    def matrix(self, frame: pd.DataFrame, rows: pd.DataFrame) -> Float[np.ndarray, "case row"]:
        """Values are `link.inverse(matrix @ estimates)`, for the estimates in these rows.

        A case that needs a coefficient which the rows lack is NaN.
        """
        predictor = self.predictors.of(self.label)
        design = predictor.design.matrix(frame) if predictor else np.ones((len(frame), 1))
        column = pd.Index(predictor.design.names if predictor else [""]).get_indexer(rows["term"])
        condition = _joined(frame, list(self.predictors.split_by(self.label)))
        matrix = design[:, column] * (condition[:, None] == rows["condition"].to_numpy())
        complete = np.count_nonzero(matrix, axis=1) == np.count_nonzero(design, axis=1)
        return np.where(complete[:, None], matrix, np.nan)


def _joined(frame: pd.DataFrame, columns: list[str]) -> np.ndarray:
    return join_labels({name: frame[name].to_numpy(object) for name in columns}, len(frame))
