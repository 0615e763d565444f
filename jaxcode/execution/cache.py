"""Compilations that are kept for later runs."""

import contextlib
import os
import re
import warnings
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from jaxcode.execution import tracing

MOST_BYTES = 500_000_000
DAMAGED = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def use_cache() -> Path | None:
    """Keep compilations on disk, as the command line does, so that later runs start sooner.

    Returns:
        The folder: `JAX_COMPILATION_CACHE_DIR`, or else one in the user's cache folder. None if
        that cannot be written.

    Example:
        >>> folder = jc.use_cache()
    """
    chosen = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    folder = Path(chosen) if chosen else _own_folder()
    if folder is not None and folder != tracing.folder:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_compilation_cache_dir", chosen or str(folder))
        # JAX settles at its first compilation whether there is a cache.
        compilation_cache.reset_cache()
        _renew_damaged(folder)
        tracing.folder = folder
    return folder


def _own_folder() -> Path | None:
    with contextlib.suppress(OSError):
        folder = platformdirs.user_cache_path("jaxcode", ensure_exists=True)
        if os.access(folder, os.W_OK):
            trim(folder, MOST_BYTES)
            return folder
    return None


def trim(folder: Path, most_bytes: int) -> None:
    """Keep the entries that were used last.

    JAX's own limit stops all caching for good once an interruption has cost one entry its
    time stamp.
    """
    entries, total = {file: file.stat() for file in folder.glob("*-cache")}, 0
    for file in sorted(entries, key=lambda file: -entries[file].st_atime):
        if (total := total + entries[file].st_size) > most_bytes:
            file.unlink(missing_ok=True)


def _renew_damaged(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, and compiles, but never replaces the entry."""
    show = warnings.showwarning

    def renew(message: Warning | str, *place, **options) -> None:
        if not (damaged := re.match(DAMAGED, str(message))):
            return show(message, *place, **options)
        # The warning names the program, but not which of its entries it was.
        with contextlib.suppress(OSError):
            for file in folder.glob(f"{damaged[1]}-*-cache"):
                file.unlink()

    warnings.showwarning = renew
