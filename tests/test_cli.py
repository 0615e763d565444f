import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import CASES, Line, line_trials

import jaxcode as jc
from jaxcode.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, experiment):
    monkeypatch.chdir(tmp_path)
    experiment.to_frame().to_csv("t.csv", index=False)


def run(line):
    return main(line.split())


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def test_the_built_in_analysis_is_won_by_prior_specific_efficient_coding():
    assert run("analyze --out a") == 0
    models, group = pd.read_csv("a/models.csv"), pd.read_csv("a/group.csv")
    assert list(models.loc[models["bic"].idxmin(), ["model", "by"]]) == ["efficient", "prior"]
    assert (len(models), models["by"].isna().sum()) == (10, 5)
    assert group["model"][group["protected_exceedance"].idxmax()] == "efficient by prior"
    page = Path("a/report.html").read_text()
    assert "simulated" in page and "small-noise" in page and "http://" not in page
    assert page.count("<img") == len(list(Path("a/figures").glob("*.pdf"))) == 11


@pytest.mark.slow
def test_with_no_prior_column_the_homogeneous_models_are_compared(experiment):
    experiment.to_frame().drop(columns=["prior", "subject"]).to_csv("t.csv", index=False)
    run("analyze t.csv --noise-nodes 2 --transform-nodes 3 --folds 2 --out a")
    assert pd.read_csv("a/models.csv")["by"].isna().tolist() == [True] * 5


def test_fit_predict_simulate_sensitivity_and_recover_work_together():
    assert run("fit t.csv --model constant --by prior --bias --fix bias=0.5 --out f") == 0
    found = summary("f")
    assert (found["n_trials"], found["n_dropped"], found["n_parameters"], found["converged"]) == (
        1200,
        0,
        3,
        True,
    )
    assert {"name", "subject", "condition", "estimate", "se"} <= set(
        pd.read_csv("f/parameters.csv")
    )
    assert run("predict f/result.nc t.csv --out p") == 0
    assert summary("p")["log_likelihood"] == pytest.approx(found["log_likelihood"])
    assert len(pd.read_csv("p/predictions.csv")) == 1200
    pd.read_csv("t.csv").drop(columns="choice").to_csv("design.csv", index=False)
    assert run("predict f design.csv --out d") == 0
    assert pd.read_csv("d/predictions.csv")["predicted"].equals(
        pd.read_csv("p/predictions.csv")["predicted"]
    )
    assert "summaries lie within" in " ".join(found["findings"] + found["cautions"])
    assert run("simulate f --out s") == 0
    assert jc.read_trials("s/trials.csv").simulated
    assert run("sensitivity f --design t.csv --points 16 --out v") == 0
    assert len(pd.read_csv("v/identifiability.csv")) == 3
    assert (
        run("recover t.csv --model constant --model constant:bias,set=bias=4 --runs 10 --out r")
        == 0
    )
    assert pd.read_csv("r/confusion.csv").iloc[1, 2] > 0.7


@pytest.mark.slow
def test_compare_writes_evidence_that_select_reads():
    assert run("compare t.csv --model constant --model constant:by=prior --folds 3 --out c") == 0
    models = pd.read_csv("c/models.csv").set_index("label")
    assert summary("c")["best"] == (best := models["held_out"].idxmax())
    assert summary("c")["bic"] == pytest.approx(models["bic"][best])
    assert run("select c/evidence.csv --out s") == 0
    ours, again = pd.read_csv("c/group.csv"), pd.read_csv("s/group.csv")
    pd.testing.assert_frame_equal(ours, again, atol=0.005)


@pytest.mark.slow
def test_the_verdict_follows_the_fits_that_let_subjects_differ(capsys):
    models = "--options left right --model constant --model constant:bias"
    assert main(["compare", str(CASES / "disagree.csv"), *models.split(), "--out", "c"]) == 0
    table = pd.read_csv("c/models.csv").set_index("model")
    assert list(table.index) == ["constant", "constant:bias"]
    assert (table["bic"].idxmin(), summary("c")["best"]) == ("constant", "constant:bias")
    assert capsys.readouterr().out.count("let each subject have their own values") == 1


def test_many_missed_trials_and_chosen_orders_are_cautions(capsys):
    line = "--options left right --model noise --out f"
    assert main(["fit", str(CASES / "timeouts.csv"), *line.split()]) == 0
    missed, chosen = summary("f")["cautions"]
    assert missed.startswith("15% of the trials") and "underestimates the noise" in missed
    assert chosen.startswith("BIC chose noise_nodes on these same trials")
    assert capsys.readouterr().out.count(missed) == 1
    assert missed in repr(jc.load("f")) and missed in Path("f/report.html").read_text()


def test_sampling_that_fails_its_checks_writes_its_results_with_a_status_of_its_own():
    assert run("sample t.csv --model constant --by prior --draws 20 --max-draws 20 --out h") == 3
    assert summary("h")["min_ess_bulk"] < 400
    assert "Do not trust" in Path("h/report.html").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["h", "t.csv"]
    assert run("fit t.csv --model constant --max-steps 1 --out f") == 3
    assert summary("f")["converged"] is False


def test_dynamics_ends_at_the_time_asked_for():
    assert run("dynamics --similarity 0 0.05 0.1 0.9 --until 100 --note --out d") == 0
    last = pd.read_csv("d/trajectory.csv").iloc[-1]
    assert (last["time"], last["precision"]) == (100, pytest.approx(100.0, abs=0.1))
    assert len(list(Path("d/figures").glob("*.svg"))) == 5


@pytest.mark.parametrize(
    "line, message",
    [
        ("fit t.csv --model nice", "'efficient'"),
        ("fit t.csv --model constant --fix nose=1", "'noise'"),
        ("fit t.csv --model constant --response answer", "no column 'answer'"),
        ("fit t.csv --model constant --precision linear", "no setting 'precision'"),
        ("fit t.csv --model constant --scale log", "linear scale"),
        ("simulate --task estimation --model bayesian", "need a file"),
        ("fit none.csv --model constant", "no such file"),
        ("sample t.csv --model constant --by red1", "'red1'"),
        ("predict t.csv t.csv", "not a whole jaxcode result"),
        ("dynamics --similarity 2", "from -1 to 1"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(line, message, capsys):
    assert run(line) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_earlier_results_are_kept_unless_asked_and_never_mixed(monkeypatch):
    run("fit t.csv --model constant --out o")
    Path("o/mine.txt").write_text("notes")
    before = Path("o/result.nc").read_bytes()
    assert run("fit t.csv --model constant --bias --out o") == 1
    for failure, status in [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 1)]:
        with monkeypatch.context() as patch:
            patch.setattr(
                jc.report.Page, "write", lambda *_, error=failure: (_ for _ in ()).throw(error)
            )
            assert run("fit t.csv --model constant --bias --out o --overwrite") == status
    assert Path("o/result.nc").read_bytes() == before
    assert run("simulate o --out o --overwrite") == 1
    assert run("dynamics --out o --overwrite") == 0
    assert Path("o/mine.txt").exists() and not Path("o/result.nc").exists()


def test_labels_stay_text(experiment):
    labels = {"uniform": "<b>x</b>", "upward": "=1+1", "downward": "_$x_$"}
    experiment.to_frame().replace(labels).to_csv("t.csv", index=False)
    assert run("fit t.csv --model constant --by prior --out o") == 0
    page = Path("o/report.html").read_text()
    assert "<b>x" not in page and "&lt;b&gt;x" in page
    assert set(pd.read_csv("o/parameters.csv")["condition"]) == {"<b>x</b>", "'=1+1", "_$x_$"}
    assert "_$x_$" in Path("o/figures/curves.svg").read_text()


def test_options_can_live_in_a_file():
    Path("o.toml").write_text('model = "constant"\nrange = [0, 100]\nby = ["prior"]\nout = "x"\n')
    assert run("fit t.csv --config o.toml --out y") == 0
    assert (summary("y")["n_parameters"], jc.load("y").trials.range) == (3, (0, 100))


def command(*arguments, **environment):
    own = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"} | environment
    return subprocess.run([sys.executable, *arguments], env=own, capture_output=True, text=True)


def test_help_imports_no_jax():
    for words in (["--help"], ["fit", "--help"]):
        done = command("-X", "importtime", "-m", "jaxcode", *words)
        assert done.returncode == 0
        assert not [line for line in done.stderr.splitlines() if line.endswith(" jax")]


@pytest.mark.slow
def test_a_repeated_command_reuses_its_compilations_and_needs_no_cache(tmp_path):
    line = ["-m", "jaxcode", "fit", "t.csv", "--model", "constant"]
    homes = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path / "cache")}
    command(*line, **homes)
    first = set((tmp_path / "cache").rglob("*-cache"))
    command(*line, **homes)
    assert first and first == set((tmp_path / "cache").rglob("*-cache"))
    line[2] = "simulate"
    assert command(*line, **dict.fromkeys(homes, str(tmp_path / "t.csv"))).returncode == 0


def test_python_keeps_compilations_once_asked_even_after_its_first(tmp_path):
    code = "import jaxcode as jc; jc.log_normaliser(3, 1.0); print(jc.use_cache()); "
    homes = dict.fromkeys(["XDG_CACHE_HOME", "HOME"], str(tmp_path / "cache"))
    folder = Path(command("-c", code + "jc.log_normaliser(3, [1.0, 2.0])", **homes).stdout.strip())
    assert folder.is_relative_to(tmp_path) and list(folder.glob("*-cache"))


def test_an_absent_gpu_is_an_error():
    done = command("-m", "jaxcode", "dynamics", "--device", "gpu", JAX_PLATFORMS="cpu")
    assert (done.returncode, "no GPU" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )


def test_a_task_named_in_one_place_works_from_the_command_line(monkeypatch):
    monkeypatch.setitem(jc.models.RECIPES, "line", None)

    @jc.named("custom")
    def line():
        return Line()

    frame = line_trials().to_frame()
    frame.loc[0, "y"] = ""
    frame.to_csv("line.csv", sep=";", index=False)
    assert run("fit line.csv --task custom --inputs x --response y --model line --out f") == 0
    x, y = frame[["x", "y"]][1:].astype(float).to_numpy().T
    assert summary("f")["n_dropped"] == 1
    assert jc.predict(jc.load("f"))["predicted"].to_numpy() == pytest.approx(x * (x @ y) / (x @ x))
