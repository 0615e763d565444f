"""Diffusions in PyDDM. Arguments: a file, the grid's steps, and any values to hold."""

import json
import logging
import sys
import time

import numpy as np
import pandas as pd
import pyddm
from scipy.optimize import minimize

logging.disable(logging.WARNING)
frame, steps = pd.read_csv(sys.argv[1]), json.loads(sys.argv[2])
START = (0.128, 0.81, 0.46, 0.3)
"""jaxcode's own first start."""


def log_likelihood(values, dx, dt):
    """One solve for each drift. Densities are interpolated, so the delay is not rounded."""
    noise, bound, collapse, delay = values
    shape = pyddm.BoundCollapsingExponential(B=bound, tau=collapse)
    parts = {"bound": shape if collapse else pyddm.BoundConstant(B=bound), "dx": dx, "dt": dt}
    total = 0.0
    for x, rows in GROUPS:
        longest = dt * np.ceil(rows[:, 1].max() / dt + 1)
        drift = pyddm.DriftConstant(drift=x / noise)
        model = pyddm.Model(drift=drift, overlay=pyddm.OverlayNone(), T_dur=longest, **parts)
        solution = model.solve()
        right, wrong = (
            np.interp(rows[:, 1] - delay, solution.t_domain, solution.pdf(side))
            for side in ("correct", "error")
        )
        total += np.log(0.98 * np.where(rows[:, 0], right, wrong) + 0.005).sum()
    return float(total)


GROUPS = [(x, rows[["correct", "rt"]].to_numpy()) for x, rows in frame.groupby("coherence")]
if len(sys.argv) == 3:
    options = {"fatol": 0.02, "xatol": 0.02, "initial_simplex": np.log(START) + 0.5 * np.eye(5, 4)}
    best = minimize(
        lambda x: -log_likelihood(np.exp(x), *steps),
        np.log(START),
        (),
        "Nelder-Mead",
        options=options,
    )
    print(json.dumps([-best.fun, best.nfev]))
else:
    began = time.perf_counter()
    total = log_likelihood(json.loads(sys.argv[3]), *steps)
    print(json.dumps([total, time.perf_counter() - began]))
