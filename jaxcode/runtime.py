"""JAX's settings, applied once before any model code runs, and the versions that results record."""

import importlib.metadata
import os
import platform

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
# A device runs queued work in order. Run inline, each thread's work gets a core of its own.
jax.config.update("jax_cpu_enable_async_dispatch", False)
# XLA leaves half of a wide vector unit idle unless asked. The user's own flags come last and win.
os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512 " + os.environ.get("XLA_FLAGS", "")


def single_precision() -> bool:
    return jax.dtypes.canonicalize_dtype(float).name == "float32"


def provenance() -> dict[str, str]:
    """What a result records about where it was computed."""
    libraries = ("jaxcode", "jax", "jaxlib", "equinox", "diffrax", "optax", "numpyro", "numpy")
    return {name: importlib.metadata.version(name) for name in libraries} | {
        "python": platform.python_version(),
        "device": jax.devices()[0].device_kind,
        "precision": jax.dtypes.canonicalize_dtype(float).name,
    }
