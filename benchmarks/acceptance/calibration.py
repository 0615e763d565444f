"""Simulation-based calibration: true values drawn from the prior have uniform posterior ranks."""

import numpy as np
import scipy.stats

import jaxcode as jc
from benchmarks.common import row, table

RUNS, DRAWS = 100, 99
FORMULA = "noise ~ red1 + (1 + red1 | subject)"


def check():
    design = jc.analysis.averaging_design(subjects=6, trials=20)
    model = jc.models.constant(design.range, bias=True)
    prior = jc.sample_prior(model, design, formulas=FORMULA, draws=RUNS)
    ranks, responses = [], jc.replicate(prior, design, RUNS)
    for run, truth in enumerate(prior.draws):
        trials, lengths = design.with_response(responses[run]), {"draws": 125, "max_draws": 125}
        posterior = jc.sample(model, trials, formulas=FORMULA, seed=run, **lengths)
        ranks.append((posterior.thinned(DRAWS) < truth).sum(0))
    table("Quantity", "Term", "Level", "Ranks by tenth", "p of uniformity")
    chances = []
    for index, own in prior.rows[prior.rows["subject"].isin(["", "1"])].iterrows():
        counts = np.bincount(np.array(ranks)[:, index] // 10, minlength=10)
        chances.append(float(scipy.stats.chisquare(counts).pvalue))
        row(own["name"], own["term"], own["level"], " ".join(map(str, counts)), chances[-1])
    return min(chances) > 0.01 / len(chances)
