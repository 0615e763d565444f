"""The checks that a sampling run must pass."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from arviz_stats.base.array import array_stats
from jaxtyping import Float

from jaxcode.errors import listing

MOST_R_HAT, MOST_SUBJECT_R_HAT, LEAST_ESS = 1.01, 1.05, 400


def mixing(draws: Float[np.ndarray, "chain draw quantity"]) -> pd.DataFrame:
    # One chain can be compared only with itself, so it is cut in two.
    halves = (
        draws
        if len(draws) > 1
        else draws[:, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    )
    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(halves, chain_axis=0, draw_axis=1)
        ess = array_stats.ess(draws, chain_axis=0, draw_axis=1)
    # A chain that never moved has neither.
    return pd.DataFrame({"r_hat": r_hat, "ess_bulk": ess}).fillna({"r_hat": np.inf, "ess_bulk": 0})


def well_mixed(checks: pd.DataFrame) -> pd.Series:
    return (checks["r_hat"] <= MOST_R_HAT) & (checks["ess_bulk"] >= LEAST_ESS)


def failures(
    table: pd.DataFrame, names: Sequence[str], stats: Mapping[str, np.ndarray]
) -> list[str]:
    group, labels, found = table["level"] != "subject", np.array(names), []
    if (poor := group & ~well_mixed(table)).any():
        found.append(
            f"The chains have not mixed: R-hat reaches {table['r_hat'][group].max():.3f} (at most "
            f"{MOST_R_HAT}) and the bulk ESS falls to {table['ess_bulk'][group].min():.0f} (at "
            f"least {LEAST_ESS}), for {listing(dict.fromkeys(labels[poor]), 5)}."
        )
    if (poor := ~group & (table["r_hat"] > MOST_SUBJECT_R_HAT)).any():
        who = listing(table["subject"][poor].unique(), 5)
        found.append(f"The chains disagree about the subjects {who}: R-hat is above 1.05.")
    if divergences := int(stats["diverging"].sum()):
        found.append(
            f"{divergences:,} transitions diverged, so part of the posterior may be missing. "
            "Share or fix a parameter that the data determine poorly, or narrow its prior."
        )
    if failed := int(stats["failed_solves"].sum()):
        found.append(f"{failed:,} proposals were rejected because the model could not be solved.")
    return [f"Do not trust this posterior. {found[0]}", *found[1:]] if found else []
