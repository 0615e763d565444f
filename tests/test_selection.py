import json

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCE

import jaxcode as jc
from jaxcode.numerics.frequencies import dirichlet_exceedance


@pytest.mark.parametrize("method, tolerance", [("exact", 0.005), ("variational", 1e-4)])
@pytest.mark.parametrize("name", ["mixed", "weak"])
def test_selection_matches_the_reference(name, method, tolerance):
    known = json.loads((REFERENCE / "group_selection.json").read_text())
    known = known.get("tables", known)[name]
    found = jc.select(pd.DataFrame(known["log_evidence"]), method).table
    for column, expected in known[method].items():
        np.testing.assert_allclose(found[column], expected, atol=tolerance)


def test_the_papers_exceedances():
    assert dirichlet_exceedance(np.array([165.0, 135]))[0] == pytest.approx(0.9587, abs=1e-4)
    alpha = np.r_[0.688 * 47, 0.106 * 47, np.full(8, 0.206 * 47 / 8)]
    assert dirichlet_exceedance(alpha)[1] == pytest.approx(7.8e-7, rel=0.02)


def test_a_large_table_matches_importance_sampling():
    random = np.random.default_rng(0)
    evidence = random.normal(0, 0.4, (80, 7))
    draws = random.dirichlet(np.ones(7), 400_000)
    weights = np.exp(np.log(draws @ np.exp(evidence).T).sum(1))
    found = jc.select(pd.DataFrame(evidence), families={"pair": [0, 1]})
    np.testing.assert_allclose(
        found.models["exceedance"],
        np.bincount(draws.argmax(1), weights) / weights.sum(),
        atol=0.015,
    )
    np.testing.assert_allclose(
        found.models["expected_probability"], weights @ draws / weights.sum(), atol=0.005
    )
    assert found.families["expected_probability"][0] == pytest.approx(
        found.models["expected_probability"][:2].sum()
    )


@pytest.mark.parametrize("method", ["exact", "variational"])
def test_a_clear_winner_among_many_does_not_overflow(method):
    evidence = np.random.default_rng(0).normal(-5000, 3, (400, 10))
    evidence[:, 3] += 900
    evidence[7, 0] = -np.inf
    found = jc.select(pd.DataFrame(evidence), method).models
    assert found["expected_probability"][3] == pytest.approx(401 / 410)
    assert found["protected_exceedance"][3] == pytest.approx(1)


def test_evidence_tables_are_checked(tmp_path):
    (file := tmp_path / "e.csv").write_text("Subject;a;b\n1;−1,5;-Inf\n2;−2;−3\n", "utf-8")
    assert jc.read_evidence(file).to_numpy().tolist() == [[-1.5, -np.inf], [-2, -3]]
    file.write_text("subject,a,b\n1,-1,\n")
    with pytest.raises(jc.InputError, match="column 'b', row 2"):
        jc.read_evidence(file)
