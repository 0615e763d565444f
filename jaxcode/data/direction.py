"""Whether answers run against the stimuli, as they do when their codes are the wrong way round."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcode.data.layout import Layout
from jaxcode.data.options import difference

CLEARLY = 3.5
"""Standard errors below chance."""


def against(
    inputs: Mapping[str, np.ndarray],
    response: Float[np.ndarray, " trial"],
    weight: Float[np.ndarray, " trial"],
    layout: Layout,
    group: Int[np.ndarray, " trial"],
) -> Float[np.ndarray, " group"]:
    """How many standard errors below chance each group's answers are. 0 if there is no telling."""
    if layout.task == "comparison":
        by_means, by_sums = (np.sign(difference(inputs, x, layout.period)) for x in (False, True))
        # Only trials on which means and sums agree have one right answer.
        evidence = np.where((by_means == by_sums) & (by_means != 0), by_means, np.nan)
    elif layout.task == "search" and layout.present is not None:
        evidence = np.where(inputs["shown"], inputs["similarity"], -1).max(0)
    else:
        return np.zeros(group.max() + 1)
    evidence = np.where(np.isnan(response), np.nan, evidence)
    answer = np.where(np.isnan(evidence), np.nan, 2 * response - 1)
    parts = pd.DataFrame({"evidence": evidence, "answer": answer, "both": evidence * answer})
    count = pd.Series(weight * ~np.isnan(answer)).groupby(group).sum()
    mean = parts.mul(weight, axis=0).groupby(group).sum().div(count, axis=0)
    sd = parts.groupby(group).std(ddof=0)
    covariance = mean["both"] - mean["evidence"] * mean["answer"]
    if layout.task == "comparison":
        # A subject who always gives one answer can be below chance without being reversed.
        agreement = np.maximum(mean["both"], covariance)
    else:
        agreement = covariance / (sd["evidence"] * sd["answer"]).where(lambda x: x > 0)
    return (-agreement * np.sqrt(count)).fillna(0).to_numpy()


def remedy(layout: Layout) -> str:
    if layout.task == "comparison":
        return "--first must name the response that means the first option is larger"
    return "--present must name the response that means the target is there"
