"""The built-in experiment: a simulation of Prat-Carrabin and Woodford's design."""

import itertools

import numpy as np
import pandas as pd

from jaxcode import models
from jaxcode.data.reading import read_trials
from jaxcode.data.sources import MOST_TRIALS
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.results.predicting import simulate

RANGE = (10.0, 99.99)
P = 0.7
NOISE = {"downward": (20, 36, 155), "uniform": (75, 51, 175), "upward": (98, 16, 65)}
"""At the ends and the middle of the range; calibrated to the paper's figures, not its estimates."""
QUANTILES = {"downward": lambda u: 1 - np.sqrt(u), "uniform": lambda u: u, "upward": np.sqrt}


def averaging_design(subjects: int = 37, trials: int = 200, seed: int = 0) -> Trials:
    """The built-in design: five red and five green numbers a trial.

    Args:
        subjects: Each meets two of the three priors.
        trials: For each subject and prior.
        seed: For the stimuli.

    Returns:
        Trials with no responses, to simulate.

    Example:
        >>> len(jc.analysis.averaging_design(subjects=3, trials=50))
        300
    """
    if subjects < 1 or trials < 1 or 2 * subjects * trials > MOST_TRIALS:
        raise InputError(f"A design has from 1 to {MOST_TRIALS:,} trials.")
    pairs = itertools.cycle(itertools.combinations(NOISE, 2))
    priors = np.repeat(list(itertools.islice(pairs, subjects)), trials)
    shares = np.random.default_rng(seed).random((len(priors), 10))
    for name, quantile in QUANTILES.items():
        shares[priors == name] = quantile(shares[priors == name])
    columns = [f"{colour}{i}" for colour in ("red", "green") for i in range(1, 6)]
    frame = pd.DataFrame((RANGE[0] + np.ptp(RANGE) * shares).round(2), columns=columns)
    frame.insert(0, "prior", priors)
    frame.insert(0, "subject", np.repeat(np.arange(subjects) + 1, 2 * trials))
    frame.attrs["name"] = "the built-in experiment"
    return read_trials(frame, range=RANGE, responses=False)


def averaging_experiment(
    subjects: int = 37, trials: int = 200, seed: int = 0, variation: float = 1.0
) -> Trials:
    """The built-in design, answered by simulated `efficient` subjects.

    Args:
        subjects, trials, seed: As in `averaging_design`.
        variation: Scales the subjects' differences from one another.

    Returns:
        Trials that are marked as simulated.

    Example:
        >>> trials = jc.analysis.averaging_experiment(subjects=6, trials=100)
    """
    design, model = averaging_design(subjects, trials, seed), models.efficient(RANGE, 3)
    random, nodes, rows = np.random.default_rng([seed, 2]), model.parameters["name"][:3], []
    for subject in design.subjects:
        rows.append(("p", subject, "", P * random.lognormal(0, 0.1 * variation)))
        for prior, typical in NOISE.items():
            own = typical * random.lognormal(0, 0.15 * variation, 3)
            rows += [(name, subject, prior, x) for name, x in zip(nodes, own, strict=True)]
    parameters = pd.DataFrame(rows, columns=["name", "subject", "condition", "estimate"])
    return simulate(model, design, seed, parameters=parameters, by="prior")
