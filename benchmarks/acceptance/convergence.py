"""Sampling with default settings passes its checks on three seeds."""

import functools

import jaxcode as jc
from benchmarks.cases import case
from benchmarks.common import data_folder, row, table, timed

SPITZER = dict(items="x", labels="cat", first_label=1, first=1, response="chose_pos")
CHEYETTE = dict(
    task="estimation", stimulus="shown", response="estimate", time="duration", scale="log"
)
REAL = {
    "averaging_simulated": ({"range": (10, 99.99)}, "efficient", {}, "prior"),
    "spitzer2017": (SPITZER, "efficient", {}, None),
    "cheyette2019": (CHEYETTE, "bayesian", {"precision": "linear"}, None),
}


def check(name):
    if name == "search":
        model, trials, by = case("search", 8, 150)
    elif name == "five_subjects":
        trials, by = jc.analysis.averaging_experiment(5, 87), None
        model = jc.models.efficient(trials.range)
    elif data_folder() is None:
        print(f"{name} is skipped: JAXCODE_DATA is not set.")
        return True
    else:
        layout, model_name, settings, by = REAL[name]
        trials = jc.read_trials(data_folder() / f"{name}.csv", **layout)
        model = jc.models.for_trials(model_name, trials, **settings)
    table(name, "Draws", "R-hat", "Least ESS", "In the tails", "Divergences", "Seconds", "Passed")
    passed = []
    for seed in range(3):
        posterior, seconds = timed(jc.sample, model, trials, by, seed=seed)
        checks, passed = posterior.checks, [*passed, posterior.converged]
        figures = (
            checks["draws"],
            f"{checks['max_r_hat']:.4f}",
            checks["min_ess_bulk"],
            checks["min_ess_tail"],
            checks["divergences"],
        )
        row(f"seed {seed}", *figures, seconds, passed[-1])
    return all(passed)


CHECKS = {name: functools.partial(check, name) for name in [*REAL, "five_subjects", "search"]}
