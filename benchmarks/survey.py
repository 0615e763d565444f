"""Every command and public function on a small input and a large one, first and later.

Name parts to run only those: commands, functions, limits.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcode as jc
from benchmarks.cases import OPTIONS, case
from benchmarks.common import process, row, table, timed

SIZES = {"small": (5, 174), "large": (331, 446)}
"""Subjects, and trials for each. The large input is ten times the built-in experiment."""
COMMANDS = {
    "analyze": "analyze {data}",
    "fit": "fit {data} " + OPTIONS["comparison"],
    "fit --per-subject": "fit {data} --per-subject --map " + OPTIONS["comparison"],
    "compare": "compare {data} --model constant --model noise:noise_nodes=3",
    "select": "select {folder}/compare/evidence.csv",
    "predict": "predict {folder}/fit {data}",
    "simulate": "simulate {folder}/fit",
    "sensitivity": "sensitivity {folder}/fit",
    "recover": "recover {folder}/fit --runs 4",
    "sample": "sample {data} " + OPTIONS["comparison"],
}


def command(line, out, cache=None):
    return process("-m", "jaxcode", *line.split(), "--out", out, "--overwrite", cache=cache)[1:]


def commands(folder):
    table("Command", "Small: first s", "Small: later s", "Large: first s", "Large: peak MB")
    for size, shape in SIZES.items():
        (folder / size).mkdir()
        case("comparison", *shape)[1].to_frame().to_csv(folder / size / "t.csv", index=False)
    for name, line in COMMANDS.items():
        runs = [
            command(
                line.format(data=folder / size / "t.csv", folder=folder / size),
                folder / size / name,
                folder / name,
            )
            for size in ("small", "small", "large")
        ]
        row(name, runs[0][0], runs[1][0], *runs[2])
    row(
        "dynamics",
        *(command("dynamics", folder / "out", folder / "cache")[0] for _ in range(2)),
        "",
        "",
    )


def functions(folder):
    found, made = {}, {}
    for shape in SIZES.values():
        model, trials, by = case("comparison", *shape)
        trials.to_frame().to_csv(folder / "t.csv", index=False)
        for name, call in _calls(model, trials, by, folder, made):
            results, seconds = zip(*(timed(call) for _ in range(2)), strict=True)
            made[name] = results[0]
            found.setdefault(name, []).extend(seconds)
    table("Function", "Small: first s", "Small: later s", "Large: first s", "Large: later s")
    for name, seconds in found.items():
        row(name, *(f"{each:.2f}" for each in seconds))


def _calls(model, trials, by, folder, made):
    """`made` holds the results so far. Long studies are timed as commands."""
    yield "read_trials", lambda: jc.read_trials(folder / "t.csv")
    yield "fit", lambda: jc.fit(model, trials, by)
    fit = made["fit"]
    yield "cross_validate", lambda: jc.cross_validate(model, trials, by)
    yield "sample_prior", lambda: jc.sample_prior(model, trials, by)
    yield "save", lambda: jc.save(fit, folder / "r.nc")
    yield "load", lambda: jc.load(folder / "r.nc")
    for function in (jc.predict, jc.simulate, jc.replicate):
        yield function.__name__, lambda function=function: function(fit)
    for name in (
        *("choice_curve", "decision_weights", "performance_ratios", "magnitude_effect"),
        *("implied_prior", "thresholds", "predictive_checks", "identifiability"),
        *("local_sensitivity", "stimulus_sensitivity", "global_sensitivity"),
    ):
        yield name, lambda name=name: getattr(jc.analysis, name)(fit)
    yield "loo", lambda: jc.loo(made["sample_prior"])
    yield "plan", lambda: jc.analysis.plan(made["identifiability"])
    yield "compare", lambda: jc.compare({"one": fit, "other": fit})
    yield "select", lambda: jc.select(made["compare"].evidence)
    yield "result_page", lambda: jc.report.result_page(fit).write(folder / "page")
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
    yield from _calls_without_trials(len(trials.subjects), folder)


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


def limits(folder):
    table("fit", "Trials", "Seconds", "Peak MB")
    sizes = [("comparison", 250), ("comparison", 2500), ("estimation", 250), ("search", 250)]
    for task, subjects in sizes:
        case(task, subjects, 400)[1].to_frame().to_csv(folder / "t.csv", index=False)
        row(
            task,
            f"{400 * subjects:,}",
            *command(f"fit {folder / 't.csv'} {OPTIONS[task]}", folder / "out"),
        )


if __name__ == "__main__":
    for part in (commands, functions, limits):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
