"""What people read: messages, a log's progress, and the methods paragraph."""

import ast
import re
import time
from pathlib import Path

import matplotlib
import pandas as pd
import pytest

import jaxcode as jc
from jaxcode import progress
from jaxcode.report.drawing import palette
from jaxcode.report.page import _row
from jaxcode.wording import as_typed, in_shell

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def in_python():
    before = in_shell.set(False)
    yield
    in_shell.reset(before)


def test_python_is_told_of_arguments(in_python):
    with pytest.raises(jc.InputError, match=r"first option with first=\.$"):
        jc.read_trials(pd.DataFrame({"red": [1, 2], "green": 3, "choice": [0, 1]}))
    message = "Give --time-unit ms, --missing -99 or --where 'a>0', a --range that fits, or --map."
    expected = (
        "Give time_unit='ms', missing=-99 or where='a>0', a range= that fits, or priors=True."
    )
    assert as_typed(message) == expected
    assert as_typed("'--where' in a--range.csv") == "'--where' in a--range.csv"


def test_no_message_of_the_library_keeps_a_shells_option(in_python):
    for path in Path(jc.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        notes = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree) if "cli" not in path.parts and path.stem != "wording" else ():
            if isinstance(node, ast.Constant) and id(node) not in notes:
                assert not re.search(r"--(?!xla)[a-z]", as_typed(str(node.value))), (
                    path,
                    node.value,
                )


def test_a_log_gets_a_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_A_LINE", 0.01)
    said = ""
    with progress.working("Sampling"):
        for step in progress.track(range(3), "Drawing", 3, lambda: "worst R-hat 1.2"):
            while step == 1 and "1 of 3" not in said:
                time.sleep(0.01)
                said += capsys.readouterr().err
    assert re.search(r"Sampling: Drawing, 1 of 3, worst R-hat 1.2, about [\d.]+ min left", said)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.nc")), ids=lambda path: path.name)
def test_methods_state_the_results_facts_and_list_what_they_cite(path):
    result = jc.load(path)
    text, _, *references = jc.report.methods(result).splitlines()
    assert f"{result.trials.n_trials:,}" in text and result.provenance["jax"] in text
    assert ("NOT" in text) != result.converged
    cited = re.findall(r"\(([A-Z][\w-]+)[^()]*(?:, \d{4})\)|\((Cox)\)", text)
    assert sorted(map("".join, cited)) == sorted(re.match(r"[\w-]+", x)[0] for x in references)
    if isinstance(result, jc.Posterior):
        assert f"{result.checks['max_r_hat']:.3f}" in text and "Gamma" in text


def test_figures_follow_the_users_style_and_numeric_order(fitted):
    assert list(palette(["0.5", "-1", "10", "-2", "0.075"])) == ["-2", "-1", "0.075", "0.5", "10"]
    with matplotlib.rc_context({"font.size": 14, "axes.prop_cycle": "cycler(color='rgb')"}):
        axes = jc.report.plot_curves(fitted, ("noise",)).axes[0]
    assert axes.xaxis.label.get_size() == 14
    assert {line.get_color() for line in axes.lines} == {"r", "g", "b"}


def test_an_estimate_has_the_digits_of_its_error():
    assert _row({"estimate": 0.109854, "se": 0.002897}) == ["0.1099", "0.0029"]
    assert _row({"estimate": 341.27, "se": 47.06, "r_hat": 1.00312}) == ["341", "47", "1.003"]
