"""Ten-fold cross-validation of a free prior and encoder on 1,000 circular trials."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.common import process, row, table, timed
from jaxcode.comparing.crossvalidation import STARTS
from jaxcode.execution.devices import count_cores
from jaxcode.fitting.starts import draw_starts

LAYOUT = {"task": "estimation", "period": 180}


def main(folder):
    stimuli = pd.DataFrame({"stimulus": np.random.default_rng(0).integers(0, 180, 1000)})
    design = jc.read_trials(stimuli, responses=False, **LAYOUT)
    truth = jc.models.for_trials("bayesian", design, resolution=1).set(precision=15, p=0.2)
    stimuli.assign(choice=jc.simulate(truth, design).response).to_csv(folder / "t.csv", index=False)
    table("Whole process", "Held-out score", "Seconds", "Peak MB")
    for name in ("first run", "compilations reused"):
        line = ("-m", "benchmarks.observer", folder / "t.csv")
        (score,), seconds, memory = process(*line, cache=folder / "cache")
        row(f"jaxcode, {name}", f"{score:.1f}", seconds, memory)
    if python := os.environ.get("TORCH_PYTHON"):
        np.save(folder / "starts.npy", draw_starts(0, STARTS, 35, 35))
        line = ("benchmarks.peers.dense_grid", folder / "t.csv", folder / "starts.npy")
        (score,), seconds, memory = process("-m", *line, count_cores(), python=python)
        row("PyTorch, a process on each core", f"{score:.1f}", seconds, memory)
    else:
        print("PyTorch is skipped: TORCH_PYTHON does not name a Python that has it.")
    found, seconds = [timed(cross_validate, folder / "t.csv") for _ in range(2)][-1]
    row("jaxcode, a second call in one process", f"{found:.1f}", seconds, "")


def cross_validate(path):
    trials = jc.read_trials(path, **LAYOUT)
    return jc.cross_validate(jc.models.for_trials("free", trials), trials).score


if __name__ == "__main__":
    if len(sys.argv) > 1:
        jc.use_cache()
        print([cross_validate(sys.argv[1])])
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
