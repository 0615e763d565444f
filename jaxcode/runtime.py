"""JAX's settings, applied once before any model code runs, and work shared between cores."""

import importlib.metadata
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

Job = TypeVar("Job")
Result = TypeVar("Result")

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
# A device runs queued work in order. Run inline, each thread's work gets a core of its own.
jax.config.update("jax_cpu_enable_async_dispatch", False)
# XLA leaves half of a wide vector unit idle unless asked. The user's own flags come last and win.
os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512 " + os.environ.get("XLA_FLAGS", "")


def provenance() -> dict[str, str]:
    """What a result records about where it was computed."""
    libraries = ("jaxcode", "jax", "jaxlib", "equinox", "diffrax", "optax", "numpyro", "numpy")
    return {name: importlib.metadata.version(name) for name in libraries} | {
        "python": platform.python_version(),
        "device": jax.devices()[0].device_kind,
        "precision": jax.dtypes.canonicalize_dtype(float).name,
    }


def count_cores() -> int:
    """The cores this process may use, which on a cluster is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def across_cores(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map`, on one thread a core. Compiled code releases the interpreter's lock."""
    pool = ThreadPoolExecutor(count_cores())
    try:
        yield from pool.map(work, jobs)
    finally:
        # Compiled code cannot be interrupted, and Ctrl-C should not wait for it.
        pool.shutdown(wait=False, cancel_futures=True)
