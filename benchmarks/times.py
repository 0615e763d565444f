"""Response times on one core, beside PyDDM and Stan.

Set PYDDM_PYTHON to a Python with PyDDM, and CMDSTAN to a CmdStan folder. Name parts to run only
those: monkey, drifts, gradient, memory.
"""

from benchmarks.common import best_time, command, data_folder, one_core, process, row, table, timed

one_core()

import json
import os
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.peers import stan
from jaxcode.likelihood.bound import BoundModel

LAYOUT = dict(options="coherence", criterion=0, response="correct", first=1, rt="rt")
OPTIONS = "--options coherence --criterion 0 --response correct --first 1 --rt rt --model constant"
VALUES = dict(noise=0.10984, bound=2.629, collapse=2.175, non_decision=0.1483)
CONSTANT = dict(noise=0.097, bound=0.746, non_decision=0.3079)
BEST = 317.57
STEPS = [(0.005, 0.005), (0.002, 0.0005)]
"""PyDDM's, in evidence and in time: its defaults, and some that bring its error near 0.1."""


def pyddm(path, *arguments):
    line = ["-m", "benchmarks.peers.with_pyddm", path, *map(json.dumps, arguments)]
    return process(*line, python=os.environ["PYDDM_PYTHON"])


def simulated(count, values, lapse=0.02, **layout):
    frame = pd.DataFrame({"coherence": np.random.default_rng(0).uniform(0, 0.5, count)})
    design = jc.read_trials(frame, responses=False, **LAYOUT, **layout)
    shape = "collapsing" if "collapse" in values else "constant"
    model = jc.models.for_trials("constant", design, bound=shape, lapse=bool(lapse)).set(**values)
    model = model.fix(lapse=lapse) if lapse else model
    return model, jc.simulate(model, design)


def fit_in_python(path):
    jc.use_cache()
    trials = jc.read_trials(path, deadline=2, **LAYOUT)
    model = jc.models.for_trials("constant", trials, bound="collapsing").fix(lapse=0.02)
    print(json.dumps([jc.fit(model, trials).log_likelihood]))


def monkey(folder):
    frame = pd.read_csv(data_folder() / "roitman2002.csv")
    frame.query("subject == 1 and 0.1 < rt < 1.65").to_csv(path := folder / "t.csv", index=False)
    table("Collapsing fit, whole process", "Error in log-likelihood", "Seconds", "Peak MB")
    for run in ("first", "again"):
        (best,), *cost = process("-m", "benchmarks.times", "python", path, cache=folder / "cache")
        row(f"jaxcode, {run}", best - BEST, *cost)
    line = f"fit {path} {OPTIONS} --deadline 2 --bound collapsing --fix lapse=0.02"
    row("jaxcode, first, with its report", "", *command(line, folder / "out"))
    for steps in STEPS:
        (best, calls), *cost = pyddm(path, steps)
        row(f"PyDDM, steps {steps}, {calls} evaluations", best - BEST, *cost)


def drifts(folder):
    table("2,000 drifts", "Error in log-likelihood", "Compile s", "Run ms")
    for name, values in {"collapsing": VALUES, "constant": CONSTANT}.items():
        model, trials = simulated(2100, values, deadline=2)
        trials = trials.answered[:2000]
        trials.to_frame().to_csv(folder / "t.csv", index=False)
        bound, exact = (BoundModel(each.task, trials) for each in (model, model.refined(3)))
        estimates = bound.coefficients.own_values({})

        def total(bound=bound, estimates=estimates):
            return bound.pointwise(estimates, calls=100_000).sum()

        (ours, first), best = timed(total), total(exact)
        row(f"jaxcode, {name}", float(ours - best), first, 1000 * best_time(total))
        theirs, seconds = pyddm(folder / "t.csv", STEPS[0], [values.get(key, 0) for key in VALUES])[
            0
        ]
        row(f"PyDDM, {name}", float(theirs - best), "", 1000 * seconds)


def gradient(folder):
    table("Gradient over 13,000 trials", "Log-likelihood", "Compile s", "Run ms")
    model, trials = simulated(13_000, CONSTANT, lapse=0)
    bound = BoundModel(model.task, trials)
    call = jax.jit(lambda objective, task, point: objective.value_and_grad(task, point)[:2])
    arguments = (bound.joint_objective(), bound.linked, jax.numpy.zeros(3))
    (loss, _), first = timed(call, *arguments)
    seconds = best_time(lambda: jax.block_until_ready(call(*arguments)), 50)
    row("jaxcode", f"{-loss:.4f}", first, 1000 * seconds)
    if not (built := stan.compiled("wiener", folder)):
        return
    (first, time), stimulus = trials.response.T, trials.inputs["items"][0]
    data = {"count": len(time), "toward": (2 * first - 1) * stimulus, "time": time}
    still = dict(
        chains=1,
        inits=CONSTANT,
        output_dir=folder,
        iter_warmup=0,
        adapt_engaged=False,
        show_progress=False,
    )
    fit = built[0].sample(
        data, iter_sampling=20, step_size=1e-12, max_treedepth=2, save_profile=True, **still
    )
    (profile,) = pd.read_csv(next(folder.glob("*profile*.csv"))).itertuples()
    total = fit.stan_variable("total")[0]
    row("Stan", f"{total:.4f}", built[1], 1000 * profile.total_time / profile.autodiff_calls)


def memory(folder):
    table("fit of 100,000 trials, with its report", "Seconds", "Peak MB")
    trials = simulated(100_000, VALUES, deadline=1.0)[1]
    trials.to_frame().to_csv(folder / "t.csv", index=False)
    line = f"fit {folder / 't.csv'} {OPTIONS} --deadline 1 --bound collapsing"
    row("A collapsing bound and a deadline", *command(line, folder / "out"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["python"]:
        fit_in_python(sys.argv[2])
    for part in (monkey, drifts, gradient, memory):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
