"""Running many copies of one computation, on whatever devices JAX has."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcode import runtime as runtime

CPU_LANES = 10
"""Lanes in step share a loop's overhead, but all wait for the slowest."""
BYTES_A_TRIAL = 16_384
"""A generous allowance for one trial's share of a gradient's intermediate values."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def batch_factor(usual: int = 32768) -> int:
    """How many times more than a CPU core one device should be given at once."""
    if on_cpu():
        return 1
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**32)
    return max(1, memory // (BYTES_A_TRIAL * usual))


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("lane",))


def place(tree: Any, by_lane: bool) -> Any:
    """Put arrays on the devices: shared out along their first axis, or else copied to each."""
    if jax.local_device_count() == 1:
        return jax.device_put(tree)
    spec = PartitionSpec("lane") if by_lane else PartitionSpec()
    return jax.device_put(tree, NamedSharding(_mesh(), spec))


def map_lanes(function: Callable[[Any, Any], Any], shared: Any, lanes: Any) -> Any:
    """`function(shared, lane)` for each lane. The lanes are a multiple of the devices."""

    def on_one_device(shared: Any, lanes: Any) -> Any:
        count = len(jax.tree.leaves(lanes)[0])
        if on_cpu() and count > CPU_LANES:
            return jax.lax.map(functools.partial(function, shared), lanes, batch_size=CPU_LANES)
        if count > 1:
            return jax.vmap(function, (None, 0))(shared, lanes)
        # Without `vmap` a loop need not mask its updates, and a branch is really skipped.
        alone = function(shared, jax.tree.map(lambda x: x[0], lanes))
        return jax.tree.map(lambda x: x[None], alone)

    if jax.local_device_count() == 1:
        return on_one_device(shared, lanes)
    each, whole = PartitionSpec("lane"), PartitionSpec()
    return jax.shard_map(
        on_one_device, mesh=_mesh(), in_specs=(whole, each), out_specs=each, check_vma=False
    )(shared, lanes)
