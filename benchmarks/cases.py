"""A simulated experiment of any size for each task."""

import numpy as np
import pandas as pd

import jaxcode as jc

TASKS = ("comparison", "estimation", "search", "trace")
OPTIONS = {
    "comparison": "--model efficient:noise_nodes=3 --by prior --range 10 99.99",
    "estimation": "--task estimation --period 180 --model bayesian",
    "search": "--task search --items s --time time --model search",
    "trace": "--task trace --items s --time time --model trace",
}
PUBLISHED = {
    "averaging_simulated": "--range 10 99.99 --model efficient --by prior",
    "spitzer2017": "--items x --labels cat --first-label 1 --response chose_pos --first 1 "
    "--model efficient",
    "cheyette2019": "--task estimation --stimulus shown --response estimate --time duration "
    "--scale log --model bayesian --precision linear",
    "noel2021": "--task estimation --stimulus target --response response --period 180 "
    "--model bayesian --by block",
    "garcia2023": "--options n2 n1 --response chose_n2 --first 1 --scale log --model bayesian "
    "--by precision:option --lapse",
    "mihali2020": "--task search --items x --target target --period 6.283185 --response response "
    "--where task=localize --model search",
}
"""The options for each file in `JAXCODE_DATA`."""


def case(task, subjects, each, seed=0):
    """A model to fit, trials from subjects who differ by about 15%, and the column to split by."""
    random, count = np.random.default_rng(seed), subjects * each
    if task == "comparison":
        trials = jc.analysis.averaging_experiment(subjects, each // 2, seed)
        return jc.models.efficient(trials.range, 3), trials, "prior"
    frame = pd.DataFrame({"subject": np.repeat(np.arange(subjects), each)})
    name, settings, truth = "bayesian", {}, {"precision": 12, "p": 0.5}
    if task in ("estimation", "learning"):
        frame["stimulus"] = random.uniform(0, 180, count).round(2)
        layout = {"task": "estimation", "period": 180}
        settings = {"learning": "decoder"} if task == "learning" else {}
    elif task in ("exact comparison", "times"):
        frame["a"] = random.uniform(20, 80, count).round()
        frame["b"] = frame["a"] + random.integers(-15, 16, count)
        layout, truth = {"options": ("a", "b")}, {}
        if task == "times":
            name, layout, settings = "constant", layout | {"rt": "rt"}, {"bound": "collapsing"}
    else:
        frame[["s1", "s2", "s3", "s4"]] = random.uniform(
            [0.5, 0, 0, 0], [1, 0.6, 0.6, 0.6], (count, 4)
        ).round(3)
        frame["time"], frame["item"] = random.choice([0.4, 0.7, 1.1, 2.0], count), 1
        name, truth = task, {"alpha": 1.5, "beta": 150}
        layout = {"task": task, "items": "s", "time": "time"}
    design = jc.read_trials(frame, responses=False, **layout)
    model = jc.models.for_trials(name, design, **settings)
    typical = model.set(**truth).parameters.query("prior != 'fixed'")[["name", "value"]]
    table = typical.merge(pd.Series(design.subjects, name="subject"), how="cross")
    table["estimate"] = table["value"] * random.lognormal(0, 0.15, len(table)).clip(0.6, 1.6)
    return model, jc.simulate(model, design, seed, parameters=table), None


def simulated_file(task, subjects, each, path):
    case(task, subjects, each)[1].to_frame().to_csv(path, index=False)
    return path
