"""The checks that a sampling run must pass."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.effects.coefficients import display_names
from jaxcode.errors import listing

DEEPEST = 9
"""The greatest depth of a NUTS tree."""
MOST_R_HAT, LEAST_ESS, LEAST_E_BFMI = 1.01, 400, 0.3
MOST_REJECTED = 0.5
SUPERCHAINS, MANY_CHAINS = 8, 32
Statistics = Mapping[str, Float[np.ndarray, "chain draw"]]


def count_superchains(chains: int) -> int:
    """Many chains form a few equal groups, each from one start (Margossian et al. 2024)."""
    return SUPERCHAINS if chains >= MANY_CHAINS and chains % SUPERCHAINS == 0 else chains


def mixing(draws: Float[np.ndarray, "chain draw quantity"]) -> pd.DataFrame:
    """Short chains differ by chance, so R-hat is nested: it compares any superchains instead."""
    # Importing this takes most of a second, which a fit need not spend.
    from arviz_stats.base.array import array_stats

    # One chain can be compared only with itself, so it is cut in two.
    halves = (
        draws
        if len(draws) > 1
        else draws[:, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    )
    axes: Any = {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):
        if (count := count_superchains(len(draws))) < len(draws):
            groups = np.arange(count).repeat(len(draws) // count)
            r_hat = array_stats.rhat_nested(draws, groups, **axes)
        else:
            r_hat = array_stats.rhat(halves, **axes)
        bulk = array_stats.ess(draws, **axes)
        tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    # A chain that never moved has none of them.
    table = pd.DataFrame({"r_hat": r_hat, "ess_bulk": bulk, "ess_tail": tail})
    return table.fillna({"r_hat": np.inf}).fillna(0)


def well_mixed(checks: pd.DataFrame) -> pd.Series:
    enough = (checks[["ess_bulk", "ess_tail"]] >= LEAST_ESS).all(axis="columns")
    return (checks["r_hat"] <= MOST_R_HAT) & enough


def figures(table: pd.DataFrame, stats: Statistics) -> dict[str, float]:
    """The worst of all quantities, subjects' included, and totals over every draw."""
    found = {
        "max_r_hat": float(table["r_hat"].max()),
        "min_ess_bulk": float(table["ess_bulk"].min()),
        "min_ess_tail": float(table["ess_tail"].min()),
        "divergences": int(np.sum(stats.get("diverging", 0))),
        "failed_solves": int(np.sum(stats.get("failed_solves", 0))),
    }
    if not stats:
        return found
    with np.errstate(all="ignore"):
        energy = stats["energy"]
        energy = energy.reshape(count_superchains(len(energy)), -1, energy.shape[1])
        e_bfmi = np.mean(np.diff(energy) ** 2, axis=(1, 2)) / energy.var(axis=(1, 2))
    return found | {
        "depth_limit_hits": int(np.sum(stats["n_steps"] >= 2**DEEPEST - 1)),
        "min_e_bfmi": float(e_bfmi.min()),
        "surrogate_rejection_rate": float(stats["surrogate_rejected"].mean()),
    }


def quantities(rows: pd.DataFrame) -> list[str]:
    """Rows of a posterior's table, in words."""
    named = zip(display_names(rows), rows["subject"], rows["level"], strict=True)
    return [
        f"{name} of subject {subject}" if subject else f"{level} of " * (level != "group") + name
        for name, subject, level in named
    ]


def failures(table: pd.DataFrame, checks: Mapping[str, float]) -> list[str]:
    found, poor = [], ~well_mixed(table)
    if poor.any():
        found.append(
            f"The chains have not mixed: R-hat reaches {checks['max_r_hat']:.3f} (at most "
            f"{MOST_R_HAT}), and the ESS falls to {checks['min_ess_bulk']:.0f} in the bulk and "
            f"{checks['min_ess_tail']:.0f} in the tails (at least {LEAST_ESS}), for "
            f"{listing(quantities(table[poor]), 5)}."
        )
    if divergences := checks["divergences"]:
        found.append(
            f"{divergences:,} of the transitions diverged, so part of the posterior may be "
            "missing. Share or fix a parameter that the data determine poorly."
        )
    if failed := checks["failed_solves"]:
        found.append(f"{failed:,} proposals were rejected because the model could not be solved.")
    return [f"Do not trust this posterior. {found[0]}", *found[1:]] if found else []


def inefficiencies(checks: Mapping[str, float]) -> list[str]:
    """What slowed the chains. Whether they got far enough all the same, the ESS says."""
    found = []
    if hits := checks.get("depth_limit_hits"):
        found.append(f"{hits:,} paths were cut short at the limit of {2**DEEPEST - 1} steps.")
    if (e_bfmi := checks.get("min_e_bfmi", 1)) < LEAST_E_BFMI:
        found.append(
            f"E-BFMI falls to {e_bfmi:.2f} (below {LEAST_E_BFMI}), so the chains may reach the "
            "posterior's tails too seldom."
        )
    if (rejected := checks.get("surrogate_rejection_rate", 0)) > MOST_REJECTED:
        found.append(f"The model rejected {rejected:.0%} of the moves that its surrogate proposed.")
    return found
