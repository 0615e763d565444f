"""A small fit of each task on a GPU, beside the same fit on the CPU in double precision."""

import os
import sys

from benchmarks.common import row, timed

TASKS = ("comparison", "estimation", "exact comparison", "search", "trace", "times", "learning")
HEADER = (
    *("Fit", "Device", "First s", "Later s", "Error in the log-likelihood"),
    *("Largest shift, in se", "Largest error of se", "Converged"),
)
MOST = {"float64": (1e-6, 0.01, 0.01), "float32": (0.1, 0.1, 0.1)}
"""Of the three errors."""


def on_gpu(rehearse):
    import jax

    from jaxcode.execution.devices import with_room

    return with_room(16) if rehearse else jax.default_device(jax.devices("gpu")[0])


def check(task, device, folder, rehearse):
    # JAX reads these as it is imported.
    os.environ["JAX_ENABLE_X64"] = str(int("single" not in device))
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    import jaxcode as jc
    from benchmarks.cases import case

    def twice(model, trials, by):
        runs = [timed(jc.fit, model, trials, by, priors=True, starts=2) for _ in range(2)]
        return runs[0][0], runs[0][1], runs[1][1]

    if device == "cpu":
        fit, *seconds = twice(*case(task, 2 if rehearse else 10, 300))
        jc.save(fit, folder / f"{task}.nc")
        return row(task, "CPU", *seconds, "", "", "", fit.converged)
    saved = jc.load(folder / f"{task}.nc")
    with on_gpu(rehearse):
        fit, *seconds = twice(saved.model, saved.trials, saved.splits)
        log_likelihood = jc.predict(saved)["log_likelihood"].sum()
    errors = (
        float(abs(log_likelihood - saved.log_likelihood)),
        float(((fit.rows["estimate"] - saved.rows["estimate"]) / saved.rows["se"]).abs().max()),
        float((fit.rows["se"] / saved.rows["se"] - 1).abs().max()),
    )
    name, precision = fit.provenance["device"], fit.provenance["precision"]
    row(task, f"{name}, {precision}", *seconds, *errors, fit.converged)
    if not (fit.converged and all(map(float.__lt__, errors, MOST[precision]))):
        sys.exit(f"The fit of {task} in {precision} disagrees with the CPU's.")
