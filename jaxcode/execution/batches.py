"""Many copies of one computation, as many side by side as suit the device.

A copy's `share` is the part of a CPU core's `room` that it takes.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import PyTree

from jaxcode.execution.devices import count_cores, devices, mesh, on_cpu, room, with_room
from jaxcode.execution.threads import across_cores

CPU_FITS, STEPS_A_CALL = 10, 6
"""Fits that run side by side pay for each turn of a loop once, but all wait for the slowest."""
SMALL_FIT = 4
"""The share below which a call from Python is a large part of a fit's time."""
MOST_DRAWS, FITS_A_UNIT = 16, 16
WORTH_A_THREAD = 0.5
"""In milliseconds."""
narrowed = jax.make_user_context(1)
"""Inside `narrowed(2)`, steps are half as wide: the outermost, or else those within it."""


def blocks_at_once(share: float) -> int:
    return max(1, int(room() / share))


def batch_on_gpu(share: float) -> int:
    """One on a CPU, where `vmap` would only lengthen the compiling."""
    return 1 if on_cpu() else blocks_at_once(share)


def fits_at_once(share: float) -> int:
    """A GPU is not filled, since the last few fits keep a whole batch going."""
    if not on_cpu():
        return blocks_at_once(4 * share)
    return count if (count := blocks_at_once(6 * share)) < CPU_FITS // 2 else CPU_FITS


def fits_a_call(share: float, units: int) -> int:
    """It is the same for all the work on some units, which so needs one compilation."""
    count = fits_at_once(share)
    if not on_cpu():
        count = min(count, FITS_A_UNIT * units)
    elif count == CPU_FITS or (units > 1 and share < SMALL_FIT):
        count *= STEPS_A_CALL
    return count * len(devices())


def chains_a_call(chains: int) -> int:
    """On a CPU each has a core of its own, and so never waits for another's path."""
    return len(devices()) * (1 if on_cpu() else math.ceil(chains / len(devices())))


def even_width(count: int, most: int) -> int:
    """Of the fewest steps that cover a count, with the least left over."""
    return math.ceil(count / math.ceil(count / most))


def map_steps[Result](function: Callable[[PyTree], Result], items: PyTree, most: int) -> Result:
    """`vmap`, over at `most` so many items at a time."""
    count = len(jax.tree.leaves(items)[0])
    full, factor = even_width(count, most), narrowed.value
    width = even_width(count, max(1, int(full / factor)))
    with (
        contextlib.nullcontext() if on_cpu() else with_room(room() / full),
        narrowed(max(1, factor * width / full)),
    ):
        if count == 1:
            # Without `vmap` a loop need not mask its updates, and a branch is really skipped.
            return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], items)))
        if width == count:
            return jax.vmap(function)(items)
        # A remainder would be compiled apart, so the last item is repeated.
        if spare := -count % width:
            items = jax.tree.map(lambda x: jnp.concatenate([x, *[x[-1:]] * spare]), items)
        results = jax.lax.map(function, items, batch_size=width if width > 1 else None)
        return jax.tree.map(lambda x: x[:count], results)


def map_devices[Result](
    function: Callable[[PyTree, PyTree], Result], shared: PyTree, batch: PyTree, most: int
) -> Result:
    """`function(shared, item)` for each item of a batch, which the devices divide evenly."""

    def on_one_device(shared: PyTree, batch: PyTree) -> Result:
        return map_steps(functools.partial(function, shared), batch, most)

    if len(devices()) == 1:
        return on_one_device(shared, batch)
    each, whole = PartitionSpec("job"), PartitionSpec()
    return jax.shard_map(
        on_one_device, mesh=mesh(), in_specs=(whole, each), out_specs=each, check_vma=False
    )(shared, batch)


def map_draws(
    program: Callable[[PyTree], PyTree], draws: Iterable[PyTree], share: float, milliseconds: float
) -> Iterator[PyTree]:
    """Each draw's result, from a program that takes a stack of draws.

    A GPU is given several in one call, and a CPU one for each core. Few wait in memory.
    """
    size = min(MOST_DRAWS, batch_on_gpu(share))

    def call(some: tuple[PyTree, ...]) -> list[PyTree]:
        # Padded to one length, any number of draws shares a compilation.
        padded = (*some, *some[-1:] * (size - len(some)))
        results = jax.device_get(program(jax.tree.map(lambda *x: np.stack(x), *padded)))
        return [jax.tree.map(lambda x, n=n: x[n], results) for n in range(len(some))]

    calls = itertools.batched(draws, size)
    # The first call compiles for all.
    for results in map(call, itertools.islice(calls, 1)):
        yield from results
    share_out = across_cores if milliseconds > WORTH_A_THREAD else map
    for some in itertools.batched(calls, 2 * count_cores()):
        for results in share_out(call, some):
            yield from results
