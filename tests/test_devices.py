import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import Line, estimation_trials, line_trials

import jaxcode as jc
from jaxcode.execution import compiling
from jaxcode.execution.devices import device_for, with_room
from jaxcode.fitting import lanes
from jaxcode.sampling import chains

TESTS = str(Path(__file__).parent)


def study(**where):
    trials = line_trials(subjects=6, each=30, spread=0.3)
    fits = {"free": jc.fit(Line(), trials), "split": jc.fit(Line(), trials, "half")}
    posterior = jc.sample(Line(), trials, draws=30, max_draws=30, **where)
    return {
        "fits": jc.fit(Line(), trials, per_subject=True).parameters["estimate"].to_numpy(float),
        "folds": jc.compare(fits, **where).evidence.to_numpy(),
        "recovery": jc.analysis.recover(Line(), trials, runs=8, **where)
        .runs["estimate"]
        .to_numpy(),
        "draws": posterior.draws,
        "predictions": jc.predict(posterior).to_numpy(),
        "loo": jc.loo(posterior)["elpd"].to_numpy(),
    }


@pytest.fixture(scope="module")
def here():
    return study()


@pytest.fixture(scope="module")
def client():
    options = dict(host="127.0.0.1", dashboard_address=None, env={"PYTHONPATH": TESTS})
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(jc.use_cache)
        yield client


def assert_agree(one, other):
    for name in one:
        np.testing.assert_allclose(one[name], other[name], rtol=1e-5, err_msg=name)


@pytest.mark.slow
def test_two_devices_agree_with_one(here, tmp_path):
    code = "import sys, jax, numpy, test_devices; assert jax.device_count() == 2; "
    code += "numpy.savez(sys.argv[1], **test_devices.study())"
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": TESTS,
    }
    subprocess.run(
        [sys.executable, "-c", "import jaxcode.runtime; " + code, tmp_path / "two.npz"],
        env=environment,
        check=True,
    )
    assert_agree(here, np.load(tmp_path / "two.npz"))


@pytest.mark.slow
def test_a_gpus_batches_agree_with_a_cpus(here):
    # So little room leaves jobs waiting for a lane, and batches with a remainder.
    with with_room(1.3 / 32):
        assert_agree(here, study())


def test_a_workers_matrix_products_keep_full_precision(client):
    def lowered():
        with with_room(64), device_for():
            return jax.jit(jax.numpy.dot).lower(*np.ones((2, 3, 3), np.float32)).as_text()

    assert "HIGHEST" in client.submit(lowered).result()


@pytest.mark.slow
def test_a_cluster_agrees_with_one_machine(here, client):
    assert_agree(here, study(client=client))


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(client, tmp_path):
    trials, victim = line_trials(each=20_000), next(iter(client.run(os.getpid).values()))

    def kill():
        while not list(tmp_path.glob("*.npz")):
            time.sleep(0.01)
        os.kill(victim, 9)

    (killer := threading.Thread(target=kill, daemon=True)).start()
    found = jc.analysis.recover(Line(), trials, runs=40, client=client, resume=tmp_path)
    killer.join()
    np.testing.assert_allclose(
        found.runs["estimate"], jc.analysis.recover(Line(), trials, runs=40).runs["estimate"]
    )


def watch(monkeypatch, loop):
    """For each call of a loop, the number of programs that it has had compiled."""
    sizes, jitted = [], compiling.jitted
    jax.clear_caches()

    def watched(function, *options):
        def guarded(*arguments):
            with jax.transfer_guard("disallow"):
                found = program(*arguments)
            sizes.append(program._cache_size())
            return found

        program = jitted(function, *options)
        return guarded if function is loop else program

    monkeypatch.setattr(compiling, "jitted", watched)
    return sizes


def test_loops_neither_transfer_nor_recompile(monkeypatch):
    calls = [watch(monkeypatch, loop) for loop in (lanes.advance, chains._advance)]
    monkeypatch.setattr(lanes, "TURNS_A_CALL", 3)
    jc.sample(Line(), line_trials(subjects=6, each=30), draws=200, max_draws=200)
    assert [(len(sizes) > 5, max(sizes)) for sizes in calls] == [(True, 1)] * 2


@pytest.mark.parametrize("subjects", [5, 50])
def test_compilations_do_not_grow_with_the_subjects(subjects, monkeypatch):
    sizes = watch(monkeypatch, lanes.advance)
    jc.cross_validate(Line(), line_trials(subjects, each=30))
    assert max(sizes) == 2


def test_saving_asks_nothing_of_an_open_cluster(client, tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.Lock.acquire", None)
    jc.save(fit := jc.fit(Line(), line_trials()), tmp_path / "result.nc")
    assert jc.load(tmp_path).log_likelihood == fit.log_likelihood


@pytest.mark.slow
def test_single_precision_gives_an_observer_the_same_errors(tmp_path):
    design = estimation_trials(np.random.default_rng(0).uniform(0, 180, 3000), period=180)
    model = jc.models.for_trials("bayesian", design)
    fit = jc.fit(model, jc.simulate(model.set(precision=12), design), priors=True, starts=1)
    jc.save(fit, tmp_path / "result.nc")
    code = "import jaxcode as jc; f = jc.load('.'); "
    code += "jc.save(jc.fit(f.model, f.trials, priors=True, starts=1), 'single.nc')"
    single = os.environ | {"JAX_ENABLE_X64": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=single, check=True)
    found = jc.load(tmp_path / "single.nc")
    assert found.converged and found.provenance["precision"] == "float32"
    np.testing.assert_allclose(found.rows["se"], fit.rows["se"], rtol=0.03)
