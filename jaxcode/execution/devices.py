"""Running many copies of one computation, on whatever devices JAX has."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxcode import runtime as runtime

CPU_BATCH = 10
"""Fits that run side by side pay for each turn of a loop once, but all wait for the slowest."""
BYTES_A_TRIAL = 16_384
"""A generous allowance for one trial's share of a gradient's intermediate values."""


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def batch_factor() -> int:
    """How many times more than a CPU core one device should be given at once."""
    if on_cpu():
        return 1
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**32)
    return max(1, memory // (BYTES_A_TRIAL * 32768))


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("job",))


def place(tree: PyTree, batched: bool) -> PyTree:
    """Put arrays on the devices: shared out along their first axis, or else copied to each."""
    if jax.local_device_count() == 1:
        return jax.device_put(tree)
    spec = PartitionSpec("job") if batched else PartitionSpec()
    return jax.device_put(tree, NamedSharding(_mesh(), spec))


def map_batch(
    function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, batch: PyTree
) -> PyTree:
    """`function(shared, job)` for each job of a batch, whose size is a multiple of the devices."""

    def on_one_device(shared: PyTree, batch: PyTree) -> PyTree:
        count = len(jax.tree.leaves(batch)[0])
        if on_cpu() and count > CPU_BATCH:
            return jax.lax.map(functools.partial(function, shared), batch, batch_size=CPU_BATCH)
        if count > 1:
            return jax.vmap(function, (None, 0))(shared, batch)
        # Without `vmap` a loop need not mask its updates, and a branch is really skipped.
        alone = function(shared, jax.tree.map(lambda x: x[0], batch))
        return jax.tree.map(lambda x: x[None], alone)

    if jax.local_device_count() == 1:
        return on_one_device(shared, batch)
    each, whole = PartitionSpec("job"), PartitionSpec()
    return jax.shard_map(
        on_one_device, mesh=_mesh(), in_specs=(whole, each), out_specs=each, check_vma=False
    )(shared, batch)
