"""Checks the default device against the CPU for every task, and single against double precision.

With `--all`, the benchmarks against peers follow, on that device.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import jaxcode as jc
from benchmarks.cases import TASKS, case
from benchmarks.common import ROOT, process, row, table, timed


def measure(folder, name):
    saved = jc.load(folder / f"{name}.nc")
    options = {"per_subject": saved.per_subject, "priors": True, "starts": 2}
    runs = [timed(jc.fit, saved.model, saved.trials, saved.splits, **options) for _ in range(2)]
    fit, free = runs[0][0], ~saved.parameters["fixed"]
    ours, known = fit.parameters[free], saved.parameters[free]
    shift = (ours["estimate"] - known["estimate"]) / known["se"]
    error = abs(jc.predict(saved)["log_likelihood"].sum() - saved.log_likelihood)
    label = f"{fit.provenance['device']}, {fit.provenance['precision']}"
    return [
        label,
        runs[0][1],
        runs[1][1],
        float(error),
        float(np.abs(shift).median()),
        float(np.abs(ours["se"] / known["se"] - 1).median()),
        fit.converged,
    ]


def main(folder):
    import jax

    settings = (
        [{"JAX_PLATFORMS": "cpu"}]
        + [{}] * (jax.default_backend() != "cpu")
        + [{"JAX_ENABLE_X64": "0"}]
    )
    sizes = {task: (task, 10, 300) for task in TASKS} | {
        "1,000 subjects": ("comparison", 1000, 400)
    }
    table(
        "Fit",
        "Device",
        "First s",
        "Later s",
        "Log-likelihood error",
        "Median shift in estimates, in se",
        "Median relative error of se",
        "Converged",
    )
    for name, size in sizes.items():
        with jax.default_device(jax.devices("cpu")[0]):
            model, trials, by = case(*size)
            jc.save(
                jc.fit(model, trials, by, per_subject=name not in TASKS, priors=True, starts=2),
                folder / f"{name}.nc",
            )
        for environment in settings:
            found = process(
                "-m",
                "benchmarks.devices",
                folder,
                name,
                XLA_PYTHON_CLIENT_PREALLOCATE="false",
                **environment,
            )[0]
            row(name, *found)
            if "float64" in found[0] and (found[3] > 1e-6 * len(trials) or found[4] > 0.01):
                sys.exit(f"{found[0]} disagrees with the CPU on {name}.")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2])))
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
        for name in (
            "gradient",
            "pooled",
            "folds",
            "dynamics",
            "observer",
            "sampling",
            "sensitivity",
        ) * ("--all" in sys.argv):
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, check=True)
