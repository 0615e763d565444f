"""Files as the programs that run experiments save them."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import CASES, assert_same, case

import jaxcode as jc

SIDES = dict(options=("left", "right"), first="f")
PSYCHOPY = SIDES | dict(response="key_resp.keys", subject="participant")
E_PRIME = dict(options=("LeftN", "RightN"), response="Probe.RESP", first="f")
BY_ITEM = dict(trial="trial", option="colour", value="value")


def test_several_rows_a_trial_equal_one():
    clean = case("clean")
    for trials in (case("by_item", **BY_ITEM), case("by_position", trial="trial")):
        assert_same(trials, clean)
        np.testing.assert_array_equal(trials.condition("prior"), clean.condition("prior"))
        assert_same(jc.read_trials(trials.to_frame(), trials.layout), clean)


def test_a_trials_rows_may_be_apart_unequal_and_answered_once():
    frame = pd.read_csv(CASES / "by_item.csv").drop([3, 5]).sort_values("position", kind="stable")
    frame["contrast"] = frame["colour"].map({"red": 0.2, "green": 0.8})
    frame["choice"] = frame["choice"].where(frame["position"] == 5)
    trials, clean = jc.read_trials(frame, **BY_ITEM), case("clean")
    assert trials.inputs["side"][:, 0].sum() == 2 and "position" in repr(trials)
    assert_same(trials[1:], clean[1:])
    assert set(trials.condition("red_contrast")) == {"0.2"}


@pytest.mark.parametrize(
    "change, options, message",
    [
        (lambda x: x.assign(trial=x["trial"] % 20), {}, "differs from an earlier row.*block trial"),
        (lambda x: x, {"options": ("a", "b")}, "'red' is none of the options"),
        (lambda x: x.replace({"value": {24.17: "x"}}), {}, "column 'value', row 3: 'x'"),
        (lambda x: x, {"value": None}, "go together"),
        (lambda x: x.assign(trial=1), {}, "limit of 256"),
    ],
)
def test_rows_that_cannot_be_one_trial_are_refused(change, options, message):
    with pytest.raises(jc.InputError, match=message):
        jc.read_trials(change(pd.read_csv(CASES / "by_item.csv")), **BY_ITEM | options)


def test_jspsychs_json_equals_its_table(tmp_path):
    records = json.loads((CASES / "jspsych.json").read_text())
    trials = jc.read_trials(CASES / "jspsych.json", response="response", **SIDES)
    assert len(trials) == 23
    assert_same(trials, jc.read_trials(pd.DataFrame(records), response="response", **SIDES))
    records[0]["response"] = " "
    (tmp_path / "1.json").write_text(json.dumps({"trials": records}), "utf-8-sig")
    assert_same(trials, jc.read_trials(tmp_path, response="response", **SIDES))
    (tmp_path / "1.json").write_text('{"screen": 3}')
    with pytest.raises(jc.InputError, match="no list of trials"):
        jc.read_trials(tmp_path)


def test_e_primes_exports_are_read():
    one = jc.read_trials(CASES / "eprime.txt", **E_PRIME)
    assert_same(one, jc.read_trials(pd.read_table(CASES / "eprime.txt", skiprows=3), **E_PRIME))
    both = jc.read_trials(CASES / "eprime_folder", **E_PRIME)
    assert (len(one), len(both), both.subjects) == (24, 48, ["1", "2"])


def test_only_the_columns_in_use_must_agree():
    trials = jc.read_trials(CASES / "extra_column", **PSYCHOPY)
    assert (len(trials), trials.subjects) == (40, ["p1", "p2"])
    with pytest.raises(jc.InputError, match=r"p2.csv has no column 'pause_key.rt'"):
        jc.read_trials(CASES / "extra_column", rt="pause_key.rt", **PSYCHOPY)


def test_sessions_are_joined_once_they_are_declared():
    with pytest.raises(jc.InputError, match="--sessions"):
        jc.read_trials(CASES / "two_days", **PSYCHOPY)
    files = sorted((CASES / "two_days").iterdir())
    trials = jc.read_trials(files[::-1], sessions=True, **PSYCHOPY)
    assert_same(trials, jc.read_trials(pd.concat(map(pd.read_csv, files)), **PSYCHOPY))
    assert trials.condition("file")[[0, -1]].tolist() == ["p1_day1", "p1_day2"]


@pytest.mark.parametrize("shape", ["variables", "struct", "struct array"])
def test_a_matlab_file_equals_its_table(shape, tmp_path):
    frame = pd.read_csv(CASES / "clean.csv")
    columns = {name: frame.filter(like=name).to_numpy() for name in ("red", "green")}
    columns |= {name: frame[name].to_numpy(object) for name in ("choice", "prior")}
    columns["subject"] = frame["subject"].to_numpy(float)
    if shape == "struct array":
        rows = list(zip(*columns.values(), strict=True))
        columns = {"trial": np.array(rows, [(name, object) for name in columns])}
    saved = {"data": columns} if shape == "struct" else columns
    scipy.io.savemat(tmp_path / "t.mat", saved | {"screen": [800, 600], "version": 2})
    trials = jc.read_trials(tmp_path / "t.mat")
    assert_same(trials, case("clean"))
    assert "Not read: 't.mat: screen, of size 2'" in repr(trials)


def test_errors_alone_equal_estimates_on_a_circle():
    random = np.random.default_rng(0)
    stimulus, error = random.uniform(0, 180, 300), random.normal(0, 12, 300)
    frame, layout = pd.DataFrame({"error": error}), dict(task="estimation", period=180)
    errors = jc.read_trials(frame, errors=True, response="error", **layout)
    whole = jc.read_trials(frame.assign(stimulus=stimulus, choice=stimulus + error), **layout)
    one, other = (jc.predict(jc.models.for_trials("flat", t), t) for t in (errors, whole))
    np.testing.assert_allclose(one["log_likelihood"], other["log_likelihood"], atol=1e-6)
    with pytest.raises(jc.InputError, match="'flat'"):
        jc.fit(jc.models.for_trials("bayesian", errors), errors)
    plain = jc.read_trials(frame, errors=True, response="error", task="estimation")
    assert plain.range[1] == -plain.range[0] > np.abs(error).max()


def test_a_bad_row_comes_with_the_rule_that_leaves_it_out():
    frame = pd.read_csv(CASES / "clean.csv", dtype=str)
    frame.loc[4, "red2"] = "it's 5"
    with pytest.raises(jc.InputError, match=r"row 5.*add --where .red2!=it"):
        jc.read_trials(frame)
    assert len(jc.read_trials(frame, where="red2!=it's 5")) == len(frame) - 1
