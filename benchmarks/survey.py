"""Every command and public function on a small input and a large one, first and later.

Name parts (commands, functions, limits) and tasks to run only those.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.cases import OPTIONS, TASKS, case, simulated_file
from benchmarks.common import command, row, table, timed

SIZES = {"small": (5, 174), "large": (43, 446)}
"""Subjects, and trials for each."""
COMMANDS = {
    "fit": "fit {data} {options}",
    "fit --per-subject": "fit {data} --per-subject --map {options}",
    "compare": "compare {data} {options} --model {rival}",
    "predict": "predict {folder}/fit {data}",
    "simulate": "simulate {folder}/fit",
    "sensitivity": "sensitivity {folder}/fit",
    "recover": "recover {folder}/fit --runs 4",
}
OF_ONE_TASK = {
    "comparison": {"analyze": "analyze {data}", "select": "select {folder}/compare/evidence.csv"},
    "search": {"dynamics": "dynamics"},
}
RIVALS = {
    "comparison": "constant",
    "estimation": "flat",
    "search": "search:precision=linear",
    "trace": "trace:precision=linear",
}
MOST_TRIALS = {"comparison": 1_000_000}


def commands(task, folder):
    table(f"{task}: command", "Small: first s", "Small: later s", "Large s", "Large: peak MB")
    for size, shape in SIZES.items():
        (folder / size).mkdir()
        simulated_file(task, *shape, folder / size / "t.csv")

    def run(name, line, size):
        words = {"options": OPTIONS[task], "rival": RIVALS[task], "folder": folder / size}
        line = line.format(data=folder / size / "t.csv", **words)
        return command(line, folder / size / name, folder / name)

    for name, line in (COMMANDS | OF_ONE_TASK.get(task, {})).items():
        first, later, large = (run(name, line, size) for size in ("small", "small", "large"))
        row(name, first[0], later[0], *large)
    row("sample", run("sample", "sample {data} {options}", "small")[0], "", "", "")


def functions(task, folder):
    found, made = {}, {}
    for size, shape in SIZES.items():
        model, trials, by = case(task, *shape)
        trials.to_frame().to_csv(folder / "t.csv", index=False)
        for name, call in _calls(model, trials, by, folder, made):
            for _ in range(2 if size == "small" else 1):
                made[name], seconds = timed(call)
                found.setdefault(name, []).append(seconds)
    table(f"{task}: function", "Small: first s", "Small: later s", "Large s")
    for name, seconds in found.items():
        row(name, *(f"{each:.2f}" for each in seconds))


def _calls(model, trials, by, folder, made):
    """`made` holds the results so far. Long studies are timed as commands."""
    yield "read_trials", lambda: jc.read_trials(folder / "t.csv", trials.layout)
    yield "fit", lambda: jc.fit(model, trials, by)
    fit = made["fit"]
    yield "cross_validate", lambda: jc.cross_validate(model, trials, by)
    yield "sample_prior", lambda: jc.sample_prior(model, trials, by, draws=200)
    yield "save", lambda: jc.save(fit, folder / "r.nc")
    yield "load", lambda: jc.load(folder / "r.nc")
    for function in (jc.predict, jc.simulate, jc.replicate):
        yield function.__name__, lambda function=function: function(fit)
    for name in (
        *("predictive_checks", "identifiability"),
        *("local_sensitivity", "stimulus_sensitivity", "global_sensitivity"),
    ):
        yield name, lambda name=name: getattr(jc.analysis, name)(fit)
    yield "loo", lambda: jc.loo(made["sample_prior"])
    yield "result_page", lambda: jc.report.result_page(fit).write(folder / "page")
    if trials.layout.task == "comparison":
        yield from _calls_on_comparisons(model, trials, by, folder, made)
        yield from _calls_without_trials(len(trials.subjects), folder)


def _calls_on_comparisons(model, trials, by, folder, made):
    """The paper's analyses, and those that only combine the calls above."""
    fit = made["fit"]
    for name in (
        *("choice_curve", "decision_weights", "performance_ratios", "magnitude_effect"),
        *("implied_prior", "thresholds"),
    ):
        yield name, lambda name=name: getattr(jc.analysis, name)(fit)
    yield "plan", lambda: jc.analysis.plan(made["identifiability"])
    yield "compare", lambda: jc.compare({"one": fit, "other": fit})
    yield "select", lambda: jc.select(made["compare"].evidence)
    yield "with_log_likelihood", lambda: len(jc.with_log_likelihood(made["sample_prior"]))
    yield "numpyro_model", lambda: jc.numpyro_model(model, trials, by)
    yield "tune", lambda: jc.tune(model, trials, "noise_nodes", [2, 3], by)
    designs = {"all": trials, "half": trials[::2]}
    yield "compare_designs", lambda: jc.analysis.compare_designs(fit, designs)
    rivals = {name: jc.models.for_trials(name, trials) for name in ("constant", "noise")}
    yield "confusion", lambda: jc.analysis.confusion(rivals, trials, runs=4)
    general = jc.fit(jc.models.for_trials("general", trials).with_default_orders(trials), trials)
    yield "law_of_perception", lambda: jc.analysis.law_of_perception(general, 1.0)
    subjects = jc.fit(model, trials, by, per_subject=True, priors=True, starts=2)
    yield "subject_summary", lambda: jc.analysis.subject_summary(subjects)
    made["compare"].evidence.to_csv(folder / "e.csv")
    yield "read_evidence", lambda: jc.read_evidence(folder / "e.csv")


def _calls_without_trials(size, folder):
    """With three stimuli or times, and about half an item, for each subject of the other calls."""
    x, similarity = np.linspace(1, 179, 3 * size), np.linspace(0, 0.9, 2 + size // 2)
    pd.DataFrame({"stimulus": x, "density": x}).to_csv(folder / "p.csv", index=False)
    observer, searcher = jc.models.bayesian((0, 180, "circular")), jc.models.search()
    yield "read_prior", lambda: jc.read_prior(folder / "p.csv")
    yield "observer_profile", lambda: jc.analysis.observer_profile(observer, x)
    yield "trajectory", lambda: jc.analysis.trajectory(searcher, similarity, points=len(x))
    yield "best_precision", lambda: jc.analysis.best_precision(searcher, similarity)
    yield "log_normaliser", lambda: np.asarray(jc.log_normaliser(3, x))
    yield "averaging_design", lambda: jc.analysis.averaging_design(size)
    yield "averaging_experiment", lambda: jc.analysis.averaging_experiment(size)


def limits(task, folder):
    count = MOST_TRIALS.get(task, 100_000)
    data = simulated_file(task, count // 400, 400, folder / "t.csv")
    table("fit", "Trials", "Seconds", "Peak MB")
    row(task, f"{count:,}", *command(f"fit {data} {OPTIONS[task]}", folder / "out"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, functions, limits)}
    for part in [name for name in parts if name in sys.argv] or parts:
        for task in [name for name in TASKS if name in sys.argv] or TASKS:
            with tempfile.TemporaryDirectory() as name:
                parts[part](task, Path(name))
