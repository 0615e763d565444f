"""Which device does a job. All that differs between a CPU and a GPU follows from `on_cpu`."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxcode import runtime as runtime

GPU_PAYS = 60_000
"""The milliseconds on all the CPU's cores beyond which a GPU repays its slower compiling."""
GPU_ROOM, BYTES_A_ROOM = 4096, 4_000_000
"""The `room` that keeps a GPU busy, and a generous allowance of memory for each part of it."""
_room = jax.make_user_context(None)
briefly = jax.make_user_context(False)
"""Inside `briefly(True)`, programs are compiled in haste, and are not vectorised."""


class Device(Protocol):
    """What is used of a `jax.Device`."""

    platform: str
    device_kind: str

    def memory_stats(self) -> dict[str, int] | None: ...


_unchosen: Device | None = None
"""JAX's default device while neither the user nor a job has chosen one."""


def count_cores() -> int:
    """The cores this process may use, which on a cluster is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _choice() -> str | Device:
    """The user's or the job's. Work outside any job is small, and stays on the CPU."""
    if (chosen := jax.config.jax_default_device) not in (None, _unchosen):
        return chosen
    return "cpu" if "cpu" in (jax.config.jax_platforms or "cpu") else jax.default_backend()


def devices() -> list[Device]:
    return jax.local_devices(backend=choice) if isinstance(choice := _choice(), str) else [choice]


def on_cpu() -> bool:
    return _room.value is None and devices()[0].platform == "cpu"


def series_pay() -> bool:
    """Whether a series beats a library's function, which on a CPU does not vectorise."""
    return on_cpu() and not briefly.value


def room() -> float:
    """How much to compute side by side, where 1 suits the cache of one CPU core."""
    return 1 if on_cpu() else _room.value or _room_of(devices()[0])


@functools.cache
def _room_of(device: Device) -> float:
    """At most half of its memory, so that two workers can share it."""
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**32)
    return min(GPU_ROOM, max(1, memory // 2 // BYTES_A_ROOM))


def with_room(room: float) -> contextlib.AbstractContextManager:
    """Batch as on a GPU with this much `room`, even on a CPU. JAX traces anew for each value."""
    return _room(room)


@contextlib.contextmanager
def device_for(milliseconds: float = 0) -> Iterator[None]:
    """Run a job that would take one CPU core this long. A choice made outside it stands."""
    free = jax.config.jax_default_device in (None, _unchosen)
    large = free and milliseconds > GPU_PAYS * count_cores()
    with jax.default_device(jax.default_backend() if large else _choice()), _full_precision():
        yield


def _full_precision() -> contextlib.AbstractContextManager:
    """In single precision a GPU would keep only three digits of a matrix product's factors.

    A CPU keeps all anyway, and is slower when asked to.
    """
    chosen = jax.config.jax_default_matmul_precision
    return jax.default_matmul_precision(chosen or (None if on_cpu() else "highest"))


def prefer(device: str | None) -> None:
    """For a whole process. With None, even single operations stay off a GPU outside large jobs."""
    global _unchosen
    _unchosen = None if device else devices()[0]
    jax.config.update("jax_default_device", device or _unchosen)


@contextlib.contextmanager
def inside_users_program() -> Iterator[None]:
    """For code that the user's own `jax.jit` may trace, to run on JAX's default device."""
    with jax.default_device(jax.config.jax_default_device or jax.default_backend()), device_for():
        yield


def mesh() -> Mesh:
    return Mesh(np.array(devices()), ("job",))


def place(tree: PyTree, batched: bool = False) -> PyTree:
    """Put arrays on the devices: shared out along their first axis, or else copied to each."""
    if len(devices()) == 1:
        with device_for():
            return jax.device_put(tree)
    spec = PartitionSpec("job") if batched else PartitionSpec()
    return jax.device_put(tree, NamedSharding(mesh(), spec))


def provenance() -> dict[str, str]:
    """What a result records about where it was computed."""
    return runtime.versions() | {
        "device": devices()[0].device_kind,
        "precision": jax.dtypes.canonicalize_dtype(float).name,
    }
