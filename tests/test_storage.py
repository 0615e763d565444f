import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import Line, line_trials

import jaxcode as jc

STORED = sorted((Path(__file__).parent / "stored").glob("*.nc"))


def test_a_fit_comes_back_whole(experiment, tmp_path):
    frame = experiment.to_frame().replace({"uniform": 'Größe, "a"\nb', "upward": "None"})
    trials = jc.read_trials(frame, range=experiment.range)
    model = (
        jc.models.general(trials.range, 2, 3)
        .fix(**{"noise[10]": 20})
        .with_priors(transform=dist.Laplace(0, 5))
    )
    fit = jc.fit(model, trials, "prior", per_subject=True, priors=True)
    jc.save(fit, tmp_path / "r.nc")
    loaded = jc.load(tmp_path / "r.nc")
    for name in ("parameters", "curves", "units"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(fit, name), check_dtype=False)
    pd.testing.assert_frame_equal(loaded.trials.to_frame(), trials.to_frame())
    pd.testing.assert_frame_equal(loaded.model.parameters, fit.model.parameters)
    assert (loaded.summary, loaded.trials.layout) == (fit.summary, trials.layout)
    np.testing.assert_allclose(jc.predict(loaded)["log_likelihood"], fit.pointwise)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_files_from_earlier_versions_open_and_predict(path):
    result = jc.load(path)
    np.testing.assert_allclose(jc.predict(result)["log_likelihood"], result.pointwise, atol=1e-5)


def test_a_new_process_predicts_simulates_and_plots(tmp_path):
    code = "import sys, jaxcode as jc; f = jc.load(sys.argv[1]); jc.predict(f, jc.simulate(f)); "
    code += "jc.report.plot_curves(f).savefig('curves.png')"
    subprocess.run([sys.executable, "-c", code, STORED[0]], cwd=tmp_path, check=True)
    assert (tmp_path / "curves.png").stat().st_size > 1000


def test_a_part_of_ones_own_is_passed_to_load_and_checked(tmp_path):
    class Other(Line):
        def respond(self, features):
            return super().respond({"x": -features["x"]})

    fit = jc.fit(Line(), line_trials())
    jc.save(fit, path := tmp_path / "r.nc")
    sections = jc.report.result_page(jc.load(path)).sections
    assert [section.name for section in sections][::2] == ["parameters", "methods"]
    with pytest.raises(jc.InputError, match="model="):
        jc.predict(jc.load(path))
    pd.testing.assert_frame_equal(jc.predict(jc.load(path, Line())), jc.predict(fit))
    with pytest.raises(jc.InputError, match="not the model"):
        jc.load(path, Other())


def test_a_named_model_with_a_swapped_part_is_not_saved_as_the_named_one(fitted, tmp_path):
    task = fitted.model.task
    swapped = dataclasses.replace(task, decision=dataclasses.replace(task.decision, sums=True))
    jc.save(
        dataclasses.replace(fitted, model=dataclasses.replace(fitted.model, task=swapped)),
        tmp_path / "r.nc",
    )
    assert jc.load(tmp_path / "r.nc").model is None


def test_a_full_disk_leaves_the_earlier_file(fitted, tmp_path, monkeypatch):
    jc.save(fitted, path := tmp_path / "r.nc")
    before = path.read_bytes()

    def full(self, content):
        self.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError):
        jc.save(fitted, path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_broken_and_newer_files_are_refused(tmp_path):
    (path := tmp_path / "r.nc").write_bytes(STORED[0].read_bytes()[:5000])
    with pytest.raises(jc.InputError, match="not a whole"):
        jc.load(path)
    xr.Dataset(attrs={"jaxcode_format": 99}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(jc.InputError, match="newer"):
        jc.load(path)


def test_a_format_1_search_in_milliseconds_keeps_its_unit_when_saved_again(tmp_path):
    jc.save(jc.load(STORED[0].with_name("format1_milliseconds.nc")), tmp_path / "r.nc")
    result = jc.load(tmp_path / "r.nc")
    trials = jc.read_trials(result.trials.to_frame(), result.trials.layout)
    assert result.model.parameters.set_index("name")["value"]["tau"] == 1000
    np.testing.assert_allclose(jc.predict(result, trials)["log_likelihood"], result.pointwise)


def test_unused_rows_never_stop_a_save_and_other_subjects_are_not_saved(fitted, tmp_path):
    frame = fitted.trials.to_frame()
    frame.loc[[0, 1], "choice"], frame.loc[0, "subject"] = "", ""
    trials = jc.read_trials(frame, range=fitted.trials.range)
    trials = trials[trials.subject == "1"]
    result = dataclasses.replace(fitted, trials=trials, pointwise=np.zeros(len(trials)))
    jc.save(result, tmp_path / "result.nc")
    loaded = jc.load(tmp_path)
    assert loaded.trials.history.table.cells["subject"].tolist() == ["1"] * (len(trials) + 1)
    assert jc.latents(loaded)["row"][:2].tolist() == [3, 4]
