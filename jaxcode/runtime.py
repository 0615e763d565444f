"""JAX's settings, applied once before any model code runs, and the versions that results record."""

import functools
import hashlib
import importlib.metadata
import os
import platform
from pathlib import Path

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
# JAX would take most of a GPU's memory at once, and leave none for another process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# A device runs queued work in order. Run inline, each thread's work gets a core of its own.
jax.config.update("jax_cpu_enable_async_dispatch", False)
# Stored programs are read only by the JAX that wrote them, so they need none of the long
# stand-ins that older ones would. One for the gamma function doubled a fit's compiling.
jax.config.update("jax_export_ignore_forward_compatibility", True)
# Noting the line of Python behind each operation adds a few percent to a first run.
if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:
    jax.config.update("jax_traceback_in_locations_limit", 0)
# XLA leaves half of a wide vector unit idle unless asked. The user's own flags come last and win.
os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512 " + os.environ.get("XLA_FLAGS", "")


def single_precision() -> bool:
    return jax.dtypes.canonicalize_dtype(float).name == "float32"


@functools.cache
def versions() -> dict[str, str]:
    libraries = ("jaxcode", "jax", "jaxlib", "equinox", "diffrax", "optax", "numpyro", "numpy")
    installed = {name: importlib.metadata.version(name) for name in libraries}
    return installed | {"python": platform.python_version()}


@functools.cache
def source_digest() -> str:
    """Unlike the version, it also changes between releases."""
    source = b"".join(x.read_bytes() for x in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(source).hexdigest()
