"""A summary of responses, at a few points that are settled before any simulation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

Responses = Float[np.ndarray, "trial *part"]
Values = Callable[[Responses], Float[np.ndarray, " trial"]]


class Summary(NamedTuple):
    """`points` has a `condition`, `x`, `check` and `axis` for each value, which may be NaN."""

    points: pd.DataFrame
    of: Callable[[Responses], Float[np.ndarray, " point"]]


class Check(NamedTuple):
    """The mean of `value`, where it is not NaN, over the trials that share a `series` and `x`."""

    name: str
    axis: str
    x: np.ndarray
    value: Values = lambda responses: responses
    series: np.ndarray | str = ""

    def groups(self, conditions: np.ndarray) -> tuple[pd.DataFrame, Int[np.ndarray, " trial"]]:
        """The points, and each trial's."""
        labels = pd.Series(conditions + ", " + self.series).str.strip(", ")
        groups = pd.DataFrame({"condition": labels, "x": self.x}).groupby(["condition", "x"])
        points = groups.size().index.to_frame(index=False).assign(check=self.name, axis=self.axis)
        return points, groups.ngroup().to_numpy()

    def summary(self, conditions: np.ndarray, weight: Float[np.ndarray, " trial"]) -> Summary:
        points, group = self.groups(conditions)

        def means(responses: Responses) -> np.ndarray:
            values = self.value(responses)
            counts = np.bincount(group, weight * ~np.isnan(values))
            return np.bincount(group, weight * np.nan_to_num(values)) / np.where(
                counts, counts, np.nan
            )

        return Summary(points, means)
