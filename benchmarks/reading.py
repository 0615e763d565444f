"""Reading a file with a row for each item, as it grows."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.common import process, row, table, timed

ITEMS = 10


def write(rows, path):
    random, trial = np.random.default_rng(0), np.arange(rows) // ITEMS
    frame = pd.DataFrame({"subject": trial // 400, "trial": trial % 400})
    frame["colour"], frame["value"] = (
        np.resize(["red", "green"], rows),
        random.uniform(10, 99, rows),
    )
    frame["choice"] = random.choice(["red", "green"], rows // ITEMS)[trial]
    frame.round(2).to_csv(path, index=False)


if __name__ == "__main__":
    if sys.argv[1:]:
        read, layout = jc.read_trials, dict(trial="trial", option="colour", value="value")
        print(json.dumps([timed(read, sys.argv[1], **layout)[1]]))
    else:
        table("Rows", "Seconds", "Peak MB")
        with tempfile.TemporaryDirectory() as folder:
            for rows in (100_000, 1_000_000):
                write(rows, path := Path(folder, "long.csv"))
                (seconds,), _, memory = process("-m", "benchmarks.reading", path)
                row(f"{rows:,}", seconds, memory)
