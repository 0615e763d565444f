"""Ten-fold cross-validation of a free prior and encoder on 1,000 circular trials."""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.common import process, row, table, timed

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
    if importlib.util.find_spec("torch"):
        (score,), seconds, memory = process("-m", "benchmarks.peers.dense_grid", folder / "t.csv")
        row("PyTorch, dense grid", f"{score:.1f}", seconds, memory)
    else:
        print("PyTorch is skipped: it is not installed.")
    found, seconds = [timed(cross_validate, folder / "t.csv") for _ in range(2)][-1]
    row("jaxcode, a second call in one process", f"{found:.1f}", seconds, "")


def cross_validate(path):
    trials = jc.read_trials(path, **LAYOUT)
    return jc.cross_validate(jc.models.for_trials("free", trials), trials).score


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print([cross_validate(sys.argv[1])])
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
