"""Settings that must be made before JAX first computes."""

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from jaxcode.errors import InputError

M_ARENA_MAX = -8


@contextlib.contextmanager
def set_up(device: str | None, float32: bool) -> Iterator[None]:
    if float32:
        os.environ["JAX_ENABLE_X64"] = "0"
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    # The matrices are tiny, and idle BLAS threads would spin on the cores that the fits need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing and tracing make millions of lasting objects, not worth visiting often.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    import jax

    from jaxcode.execution.cache import use_cache
    from jaxcode.execution.devices import count_cores, prefer

    if platform.libc_ver()[0] == "glibc":
        # Its eight heaps a core would each keep what XLA frees, and raise the peak by half.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, count_cores())
    if device == "gpu" and jax.default_backend() != "gpu":
        raise InputError(
            "--device gpu was asked for, but JAX finds no GPU. On a machine with an NVIDIA card, "
            "install jaxcode with its 'cuda' extra."
        )
    if jax.default_backend() != "cpu":
        prefer(device)
    use_cache()
    # Python may crash if it exits while a thread imports, so the pool waits for it.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_import_writers)
        yield


def _import_writers() -> None:
    """They are needed last, and load while XLA works."""
    for name in ("matplotlib.figure", "matplotlib.backends.backend_pdf", "xarray", "h5netcdf"):
        importlib.import_module(name)
