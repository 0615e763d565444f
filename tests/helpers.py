from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jaxcode as jc

REFERENCE = Path(__file__).parent / "reference"
CASES = Path(__file__).parent / "cases"
SPITZER = dict(items="x", labels="cat", first_label=1, first=1, response="chose_pos")


class Line(jc.AbstractTask):
    """A task that the library knows nothing about."""

    slope: jc.Parameter
    scatter: jc.Parameter

    def __init__(self, slope=1.0):
        self.slope, self.scatter = jc.real("slope", slope, 2.0), jc.positive("scatter", 1.0)

    def respond(self, features):
        return dist.Normal(self.slope.value * features["x"], self.scatter.value), 0

    def curves(self):
        x = jax.numpy.linspace(0, 1, 5)
        return {"line": (x, self.slope.value * x)}


class Gaussian(jc.AbstractTask):
    """With a formula on `mean` it is a linear model, whose answers are known."""

    mean: jc.Parameter
    scatter: jc.Parameter

    def __init__(self):
        self.mean, self.scatter = jc.real("mean", 0.0, 2.0), jc.positive("scatter", 1.0)

    def respond(self, features):
        return dist.Normal(self.mean.value + 0 * features["x"], self.scatter.value), 0


class Probit(jc.AbstractTask):
    z: jc.Parameter

    def __init__(self):
        self.z = jc.real("z", 0.0, 2.0)

    def respond(self, features):
        z = self.z.value + 0 * next(iter(features.values()))
        return dist.Bernoulli(
            logits=jax.scipy.special.log_ndtr(z) - jax.scipy.special.log_ndtr(-z)
        ), 0


def factorial(subjects=1, each=120, seed=0):
    """A frame with a number `x`, and factors `a` and `b` that are crossed within subjects."""
    random, row = np.random.default_rng(seed), np.arange(subjects * each)
    frame = pd.DataFrame({"subject": row // each, "x": random.uniform(1, 5, len(row))})
    frame = frame.assign(a=np.array(["low", "high"])[row % 2], b=np.array([*"uvw"])[row // 2 % 3])
    return frame.assign(y=0.4 * frame["x"] + row % 2 + random.normal(0, 0.5, len(row)))


def gaussian_trials(frame):
    return jc.Trials.from_frame(frame, ["x"], "y")


def line_trials(subjects=1, each=200, spread=0.0, seed=0):
    random = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), each)
    x, slopes = random.normal(size=len(subject)), random.normal(2, spread, subjects)
    y = slopes[subject] * x + random.normal(0, 0.5, len(x))
    frame = pd.DataFrame({"subject": subject, "x": x, "y": y, "half": np.arange(len(x)) % 2})
    return jc.Trials.from_frame(frame, ["x"], "y")


def small_experiment():
    return jc.analysis.averaging_experiment(subjects=6, trials=100, seed=1)


def reference(name):
    return pd.read_csv(REFERENCE / f"{name}.csv")


def case(name, **layout):
    return jc.read_trials(CASES / f"{name}.csv", **layout)


def read_text(tmp_path, text, encoding="utf-8", **layout):
    (tmp_path / "trials.csv").write_bytes(text.encode(encoding))
    return jc.read_trials(tmp_path / "trials.csv", **layout)


def assert_same(one, other):
    np.testing.assert_array_equal(one.response, other.response)
    np.testing.assert_array_equal(one.subject, other.subject)
    for name in one.inputs:
        np.testing.assert_array_equal(one.inputs[name], other.inputs[name])


def estimates(result):
    return result.parameters.set_index("name")["estimate"]


def assert_recovered(result, **truth):
    assert result.converged, result.warnings
    table = result.parameters.set_index("name")
    for name, value in truth.items():
        estimate, se = table.loc[name, ["estimate", "se"]]
        assert abs(estimate - value) < 3.5 * se, (name, estimate, se)
        assert se < 0.3 * abs(value), (name, se)


def search_design(count, seed=0, times=(0.4, 0.8, 1.2, 2.0), subjects=1, **layout):
    random = np.random.default_rng(seed)
    similarity = random.uniform(-0.2, 0.6, (count, 4))
    similarity[:, 0] = random.uniform(0.5, 1, count)
    similarity[random.random(count) < 0.3, 3] = np.nan
    frame = pd.DataFrame(similarity, columns=["s1", "s2", "s3", "s4"]).assign(
        time=random.choice(times, count), item=random.choice([1, 1, 2], count)
    )
    frame["subject"] = np.arange(count) % subjects
    layout = {"task": "search", "items": "s", "time": "time"} | layout
    return jc.read_trials(frame, responses=False, **layout)


def estimation_trials(stimulus, response=None, columns=None, **layout):
    frame = pd.DataFrame({"stimulus": stimulus, **(columns or {})})
    frame = frame if response is None else frame.assign(choice=response)
    return jc.read_trials(frame, task="estimation", responses=response is not None, **layout)
