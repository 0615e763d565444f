"""Whole commands and an observer's gradient, beside release 0.3.0.

Set OLD_PYTHON to a Python that has that release. Name parts to run only those: fits, analyze,
gradient. After fits, name files to fit only those.
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.cases import PUBLISHED
from benchmarks.common import ROOT, command, data_folder, process, row, table

PYTHONS = {"old": os.environ["OLD_PYTHON"], "new": sys.executable}
FITTED = ("cheyette2019", "noel2021", "garcia2023", "mihali2020")
HEADER = ("0.3.0 s", "Now s", "Ratio", "0.3.0 MB", "Now MB")


def beside(name, line, folder):
    (old, old_memory), (new, memory) = (
        command(line, folder / f"out-{release}", folder / release, python)
        for release, python in PYTHONS.items()
    )
    row(name, old, new, old / new, old_memory, memory)


def fits(folder):
    table("fit", *HEADER)
    for name in [name for name in FITTED if name in sys.argv] or FITTED:
        (own := folder / name).mkdir()
        whole, fewer = data_folder() / f"{name}.csv", own / "fewer.csv"
        frame = pd.read_csv(whole, dtype=str)
        frame[frame.groupby("subject").cumcount() >= 3].to_csv(fewer, index=False)
        runs = [("first", whole), ("again", whole), ("three trials fewer", fewer)]
        # Release 0.3.0 takes minutes for each, so only the first file has all three runs.
        for run, data in runs if name == "cheyette2019" else runs[:2]:
            beside(f"{name}, {run}", f"fit {data} {PUBLISHED[name]}", own)


def analyze(folder):
    table("analyze", *HEADER)
    beside("first", "analyze", folder)


def gradient(folder):
    table("Hierarchical gradient", "Cells", "Error", "Compile s", "Run ms")
    script, data = (
        ROOT / "benchmarks/peers/observer_gradient.py",
        data_folder() / "cheyette2019.csv",
    )
    for release, python in PYTHONS.items():
        for figures in process("-P", script, data, python=python)[0]:
            row(release, *figures)


if __name__ == "__main__":
    for part in (fits, analyze, gradient):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
