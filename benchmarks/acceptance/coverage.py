"""A within-subject contrast covers its truth, where people differ far more than conditions do."""

import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.common import row, table

RUNS, SUBJECTS, EACH = 200, 12, 400
NOISE, EFFECT, BETWEEN, WITHIN = 20.0, 0.25, 0.6, 0.1


def check():
    frame = jc.analysis.averaging_design(SUBJECTS, EACH // 2).to_frame()
    design = jc.read_trials(frame.assign(drug=np.arange(len(frame)) % 2), responses=False)
    model, random = jc.models.constant(design.range), np.random.default_rng(0)
    values = pd.MultiIndex.from_product(
        [design.subjects, ["0", "1"]], names=["subject", "condition"]
    )
    values, truth, intervals = values.to_frame(index=False), NOISE * np.expm1(EFFECT), []
    for run in range(RUNS):
        logs = random.normal(0, BETWEEN, (SUBJECTS, 1)) + random.normal(
            [0, EFFECT], WITHIN, (SUBJECTS, 2)
        )
        values = values.assign(name="noise", estimate=NOISE * np.exp(logs.ravel()))
        trials = jc.simulate(model, design, run, parameters=values, by="drug")
        posterior = jc.sample(model, trials, "drug", seed=run)
        intervals.append([*posterior.contrasts[["lower", "upper"]].iloc[0], posterior.converged])
    lower, upper, converged = np.array(intervals).T
    covered = float(np.mean((lower < truth) & (truth < upper)))
    table("Runs", "Covered", "Median width", "Converged")
    row(RUNS, covered, float(np.median(upper - lower)), float(converged.mean()))
    return 0.92 <= covered <= 0.98
