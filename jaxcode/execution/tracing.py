"""Traced programs, kept on disk. JAX's own cache saves compiling, but traces again in every run."""

import contextlib
import functools
import hashlib
import io
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path

import jax
from jaxtyping import PyTree

from jaxcode.execution.devices import briefly, devices, on_cpu, provenance
from jaxcode.files import replacing
from jaxcode.runtime import source_digest

KNOWN = {"builtins", "copyreg", "equinox", "jax", "jaxcode", "jaxlib", "numpy", "numpyro", "optax"}
"""Packages whose code is settled by the versions and by `source_digest`."""
folder: Path | None = None


def kept(function: Callable, static: tuple[int, ...]) -> Callable:
    """For `jax.jit` to trace in place of `function`. It cannot be differentiated."""

    @functools.wraps(function)
    def recalled(*arguments: PyTree) -> PyTree:
        fixed = {n: arguments[n] for n in static}
        moving = [None if n in fixed else x for n, x in enumerate(arguments)]
        leaves, structure = jax.tree.flatten(moving)
        types = [(x.shape, x.dtype.name, x.weak_type) for x in map(jax.typeof, leaves)]
        if (file := _file(function, fixed, structure, types)) is None:
            return function(*arguments)

        def flat(*leaves: jax.Array) -> PyTree:
            moving = jax.tree.unflatten(structure, leaves)
            return function(*(fixed.get(n, x) for n, x in enumerate(moving)))

        program, outputs = _read(file) or _write(file, flat, types)
        return jax.tree.unflatten(outputs, jax.export.deserialize(program).call(*leaves))

    return recalled


def _read(file: Path) -> tuple[bytearray, PyTree] | None:
    """None if it is missing, or fails zlib's checksum."""
    with contextlib.suppress(OSError, zlib.error):
        return pickle.loads(zlib.decompress(file.read_bytes()))
    return None


def _write(file: Path, function: Callable, types: list[tuple]) -> tuple[bytearray, PyTree]:
    structures = []

    def program(*leaves: jax.Array) -> list[jax.Array]:
        outputs, structure = jax.tree.flatten(function(*leaves))
        structures.append(structure)
        return outputs

    shapes = [jax.ShapeDtypeStruct(shape, kind, weak_type=weak) for shape, kind, weak in types]
    exported = jax.export.export(jax.jit(program), platforms=["cpu"])(*shapes)
    entry = exported.serialize(), structures[0]
    # The structure of an Equinox module does not survive pickling.
    if pickle.loads(text := pickle.dumps(entry)) == entry:
        with contextlib.suppress(OSError), replacing(file) as draft:
            draft.write_bytes(zlib.compress(text, 1))
    return entry


class _Describer(pickle.Pickler):
    def reducer_override(self, value: object) -> PyTree:
        owner = value if isinstance(value, type) or hasattr(value, "__qualname__") else type(value)
        if str(getattr(owner, "__module__", "")).partition(".")[0] not in KNOWN:
            raise pickle.PicklingError
        return NotImplemented


def describe(value: object) -> bytes | None:
    """None if it has a part of the user's own."""
    describer = _Describer(text := io.BytesIO())
    # Otherwise equal descriptions differ by which of their parts are one object.
    describer.fast = True
    try:
        describer.dump(value)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    return text.getvalue()


def _file(function: Callable, *description: object) -> Path | None:
    """None for a program with a part of the user's own, whose code may change unseen.

    None on a GPU too, where some of JAX's library calls cannot be stored.
    """
    if folder is None or not on_cpu() or len(devices()) > 1:
        return None
    if (text := describe((function, description, briefly.value))) is None:
        return None
    settings = repr((source_digest(), provenance(), sorted(jax.config.values.items())))
    digest = hashlib.sha256(text + settings.encode()).hexdigest()
    return folder / f"traced-{digest}-cache"
