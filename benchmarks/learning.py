"""A learning decoder on one core: beside the static fit, beside direct JAX, and as sequences grow.

Name parts to run only those: fits, gradient, growth.
"""

from benchmarks.common import best_time, command, data_folder, one_core, process, row, table, timed

one_core()

import json
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.special

import jaxcode as jc
from benchmarks.peers import dense_learning
from jaxcode.likelihood.bound import BoundModel

LAYOUT = dict(task="estimation", stimulus="shown", response="estimate", scale="log", range=(0.1, 5))
OPTIONS = (
    "--task estimation --stimulus shown --response estimate --scale log --range 0.1 5 "
    "--score valid=1 --sequence sequence --model weber --prior lognormal"
)
VALUES = dict(prior_median=1.28, prior_log_sd=0.38, precision=101, learning_width=0.27, memory=14)
SHARES = dict(learning_weight=0.75, lapse=0.012)
MOTOR_NOISES = (0.1, 0.02)
"""The fitted one is 0, which no dense grid can take."""
ALLOWED = 0.11
"""0.01 for each 1,000 trials, as in a fit."""


def model_for(trials, **settings):
    model = jc.models.for_trials("weber", trials, prior="lognormal", learning="decoder", **settings)
    return model.set(**VALUES, **SHARES)


def gradient_of(model, trials):
    """The log-likelihood, the seconds of the first call, and the milliseconds of a later one."""
    bound = BoundModel(model.task, trials)
    call = jax.jit(lambda objective, task, point: objective.value_and_grad(task, point)[:2])
    return _timed(call, bound.joint_objective(), bound.linked, np.zeros(8))


def _timed(call, *arguments):
    (value, _), first = timed(lambda: jax.block_until_ready(call(*arguments)))
    return (
        -float(value),
        first,
        1000 * best_time(lambda: jax.block_until_ready(call(*arguments)), 3),
    )


def fits(folder):
    table("fit of Glasauer, whole process", "Seconds", "Peak MB")
    for name, options in {"Static": OPTIONS, "Learning": f"{OPTIONS} --learning decoder"}.items():
        row(name, *command(f"fit {data_folder() / 'glasauer2021.csv'} {options}", folder / name))


def gradient(folder):
    frame = pd.read_csv(data_folder() / "glasauer2021.csv")
    frame["valid"] *= frame["estimate"].between(0.1, 5)
    trials = jc.read_trials(frame, score="valid=1", sequence="sequence", resolution=0, **LAYOUT)
    length, ordered = np.log(50), frame.sort_values(["subject", "sequence"], kind="stable")
    unit = np.log(ordered[["shown", "estimate"]].fillna(1).clip(0.01).to_numpy() / 0.1) / length
    sequences = np.column_stack([unit, ordered["valid"]]).reshape(-1, 400, 3).swapaxes(1, 2)
    stretch = np.log(length * trials.response).sum()
    direct = jax.jit(
        jax.value_and_grad(lambda *x: stretch - dense_learning.log_likelihood(*x)), static_argnums=3
    )
    table("Gradient", "Motor noise", "Cells", "Error", "Compile s", "Run ms")
    for motor in MOTOR_NOISES:
        logs = np.log([np.log(12.8) / length, *list(VALUES.values())[1:], motor])
        logs = np.r_[logs, scipy.special.logit(list(SHARES.values()))]
        exact = stretch - float(dense_learning.log_likelihood(logs, sequences, length, 2048))

        def ours(grid, motor=motor):
            model = model_for(trials, grid=grid, wild_share=0).set(motor_noise=motor)
            return gradient_of(model, trials)

        def theirs(grid, logs=logs):
            return _timed(direct, logs, sequences, length, grid)

        for name, measure in {"jaxcode": ours, "Direct": theirs}.items():
            for grid in (32, 48, 64, 96, 128, 192, 256, 384, 512, 768):
                value, *times = measure(grid)
                if abs(value + exact) < ALLOWED:
                    break
            row(name, motor, grid, value + exact, *times)


def one_sequence(count):
    frame = pd.DataFrame({"shown": np.random.default_rng(0).uniform(0.4, 2, count)})
    design = jc.read_trials(frame.assign(estimate=frame["shown"]), resolution=0, **LAYOUT)
    print(json.dumps(gradient_of(model_for(design), design)[1:]))


def growth(folder):
    table("One sequence's gradient", "Compile s", "Run ms", "Peak MB")
    for count in (1000, 10_000, 100_000):
        times, _, memory = process("-m", "benchmarks.learning", "sequence", count)
        row(f"{count:,} trials", *times, memory)


if __name__ == "__main__":
    if sys.argv[1:2] == ["sequence"]:
        one_sequence(int(sys.argv[2]))
    for part in (fits, gradient, growth):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
