"""Nothing of the user's is removed or replaced, and no finished work is lost."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import CASES, Line, line_trials

import jaxcode as jc
from jaxcode.cli import main
from jaxcode.execution import cache

FIT = ["fit", str(CASES / "clean.csv"), "--model", "constant"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(*words, **environment):
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    settings = os.environ | {"PYTHONUNBUFFERED": "1"} | environment
    return subprocess.Popen([sys.executable, "-m", "jaxcode", *words], env=settings, **pipes)


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("runs, status", [("4", 0), ("1", 1)])
def test_a_folder_named_like_the_pieces_is_left_alone(runs, status):
    Path("P.unfinished").mkdir()
    for name in ("thesis.txt", "parameters-0.npz"):
        Path("P.unfinished", name).write_text("mine")
    before = contents("P.unfinished")
    assert main(["recover", *FIT[1:], "--runs", runs, "--out", "P"]) == status
    assert contents("P.unfinished") == before
    assert sorted(os.listdir()) == ["P", "P.unfinished"][status:]


def test_an_input_is_never_written_to():
    Path("X").mkdir()
    Path("X/trials.csv").write_bytes((CASES / "clean.csv").read_bytes())
    assert main(["simulate", "X/trials.csv", "--model", "constant", "--out", "S"]) == 0
    before = contents()
    for data, out in [("X/trials.csv", "X"), ("X", "X"), ("S/trials.csv", "S")]:
        assert main(["simulate", data, "--model", "constant", "--out", out, "--overwrite"]) == 1
    assert contents() == before


def test_a_file_that_the_user_changed_is_not_an_earlier_runs():
    assert main(["simulate", *FIT[1:], "--out", "X"]) == 0
    Path("X/trials.csv").write_text("real responses")
    before = contents()
    assert main([*FIT, "--out", "X", "--overwrite"]) == 1
    assert contents() == before


@pytest.mark.parametrize("failure, status", [(KeyboardInterrupt, 130), (OSError, 1)])
def test_a_result_outlives_its_reports_failure(monkeypatch, capsys, failure, status):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(jc.report, "result_page", fail)
    assert main([*FIT, "--out", "o"]) == status
    assert main([*FIT, "--bias", "--out", "o", "--overwrite"]) == status
    (waiting,) = Path("o").glob("incomplete-*")
    assert str(waiting) in capsys.readouterr().err
    assert (jc.load("o").n_parameters, jc.load(waiting).n_parameters) == (1, 2)


@pytest.mark.slow
def test_runs_at_once_get_their_own_folders():
    runs = [start(*FIT, *more) for more in ([], ["--bias"])]
    assert [run.communicate() and run.returncode for run in runs] == [0, 0]
    assert sorted(os.listdir()) == ["jaxcode-fit", "jaxcode-fit-2"]
    assert {jc.load(name).n_parameters for name in os.listdir()} == {1, 2}


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("pause", [0.0, 1.5, 3.0])
def test_ctrl_c_ends_cleanly_and_a_running_folder_is_not_shared(pause):
    run = start(*FIT[:3], "general", "--out", "o", JAX_COMPILATION_CACHE_DIR="")
    assert run.stdout.readline().startswith("Read")
    assert main([*FIT, "--out", "o"]) == 1
    time.sleep(pause)
    run.send_signal(signal.SIGINT)
    assert run.communicate()[1].endswith("Earlier results are as they were.\n")
    assert run.returncode == 130


def test_a_damaged_piece_is_done_again():
    first = jc.analysis.recover(Line(), line_trials(), runs=4, resume="pieces")
    (piece,) = Path("pieces").iterdir()
    whole = piece.read_bytes()
    for size in (0, 20, len(whole) // 2):
        piece.write_bytes(whole[:size])
        again = jc.analysis.recover(Line(), line_trials(), runs=4, resume="pieces")
        np.testing.assert_array_equal(again.runs["estimate"], first.runs["estimate"])
        assert piece.stat().st_size == len(whole)


@pytest.mark.slow
def test_a_damaged_compilation_is_made_again(tmp_path):
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    start("simulate", *FIT[1:], **own).communicate()
    entries = list(Path("cache").glob("*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:30])
    assert start("simulate", *FIT[1:], **own).communicate()[1] == ""
    assert entries and all(entry.stat().st_size > 30 for entry in entries)


def test_the_cache_keeps_what_was_used_last(tmp_path):
    for used, name in enumerate(["notes", "a-cache", "b-cache", "c-cache"]):
        Path(name).write_bytes(bytes(100))
        os.utime(name, (used, 0))
    cache.trim(tmp_path, 250)
    assert sorted(os.listdir()) == ["b-cache", "c-cache", "notes"]
