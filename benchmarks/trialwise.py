"""An exact observer whose precision or exposure differs on every trial, beside four levels."""

import sys

import jax
import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.common import best_time, process, row, table, timed

COUNT, LEVELS = 10_000, 4
CASES = {
    "Estimation on a circle, exposure": ("estimation", {"period": 180, "time": "x1"}, None),
    "Estimation on an interval, formula": ("estimation", {"range": (0, 200)}, "precision ~ x1"),
    "Comparison, formula": ("comparison", {}, "precision ~ x1"),
    "Comparison, each option's exposure": ("comparison", {"time": "x"}, None),
}


def case(name, continuous):
    task, layout, formula = CASES[name]
    random = np.random.default_rng(0)
    x = random.uniform(0.1, 1.5, (COUNT, 2))
    x = x if continuous else random.choice(np.linspace(0.1, 1.5, LEVELS), (COUNT, 2))
    frame = pd.DataFrame({"stimulus": random.uniform(40, 160, COUNT), "x1": x[:, 0], "x2": x[:, 1]})
    frame = frame.assign(
        red=frame["stimulus"], green=frame["stimulus"] + random.uniform(-30, 30, COUNT)
    )
    design = jc.read_trials(frame, task=task, responses=False, **layout)
    model = jc.models.for_trials("bayesian", design, precision="constant" if formula else "linear")
    truth = model.set(**{"precision:x1": 0.8}) if formula else model
    return model, jc.simulate(truth, design, formulas=formula), formula


def measure(name, continuous):
    """The seconds of a first fit and of a later one, and the milliseconds of one gradient."""
    model, trials, formula = case(name, continuous)
    (fit, first), (_, later) = (timed(jc.fit, model, trials, formulas=formula) for _ in range(2))
    hierarchy = jc.numpyro_model(fit.model, trials, formulas=formula)
    gradient = jax.jit(lambda h: h.objective.value_and_grad(h.task, 0.0 * h.group_row.ravel()))
    seconds = best_time(lambda: jax.block_until_ready(gradient(hierarchy)), 20)
    return [first, later, 1000 * seconds, int(fit.converged)]


def main():
    table("10,000 trials", "Values", "First fit, s", "Later fit, s", "Gradient, ms", "Converged")
    for name in CASES:
        few, every = (process("-m", "benchmarks.trialwise", name, flag)[0] for flag in (0, 1))
        row(name, f"{LEVELS} levels", *few)
        row("", "continuous", *every)
        row("", "ratio", *(a / b for a, b in zip(every[:3], few, strict=False)), "")


if __name__ == "__main__":
    print(measure(sys.argv[1], sys.argv[2] == "1")) if sys.argv[1:] else main()
