"""Ten times the built-in experiment's subjects are sampled, with the report, within 4 GB."""

import json
import tempfile
from pathlib import Path

from benchmarks.cases import OPTIONS, case
from benchmarks.common import process, row, table


def check():
    with tempfile.TemporaryDirectory() as name:
        data, out = Path(name, "trials.csv"), Path(name, "out")
        case("comparison", 370, 400)[1].to_frame().to_csv(data, index=False)
        line = ("sample", data, *OPTIONS["comparison"].split(), "--out", out)
        _, seconds, megabytes = process("-m", "jaxcode", *line)
        converged = json.loads((out / "summary.json").read_text())["converged"]
    table("Subjects", "Seconds", "Peak MB", "Converged")
    row(370, seconds, megabytes, converged)
    return converged and megabytes * 2**20 < 4e9
