import os
from pathlib import Path

import jax
import pytest
from helpers import small_experiment

import jaxcode as jc
from jaxcode.wording import in_shell


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """Workers and subprocesses share one cache, which is not the user's own."""
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(
        tmp_path_factory.getbasetemp().parent / "jaxcode-compilations"
    )
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jc.use_cache()


@pytest.fixture(scope="session", autouse=True)
def messages_as_in_a_shell():
    """`test_wording.py` checks what Python's users read instead."""
    in_shell.set(True)


@pytest.fixture(scope="module", autouse=True)
def bounded_memory():
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def data():
    if "JAXCODE_DATA" not in os.environ:
        pytest.skip("JAXCODE_DATA does not name the folder of real data")
    return Path(os.environ["JAXCODE_DATA"])


@pytest.fixture(scope="session")
def experiment():
    return small_experiment()


@pytest.fixture(scope="session")
def fitted(experiment):
    return jc.fit(jc.models.noise(experiment.range, 2), experiment, by="prior")
