"""The programs that `BoundModel` compiles and runs over its blocks."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxcode.execution.batches import batch_on_gpu, map_steps
from jaxcode.likelihood.blocks import map_blocks, prepare
from jaxcode.likelihood.linked import Designs, Inputs, LinkedTask, log_likelihood
from jaxcode.tasks.task import CURVE_POINTS, AbstractTask, Curves, Responses

ByBlock = Float[Array, "block entry"]
Packed = Float[Array, "block place ..."]


def mean(responses: Responses, response: Array) -> Array:
    return jnp.broadcast_to(responses.mean, response.shape)


def mean_and_log_likelihood(responses: Responses, response: Array) -> tuple[Array, Array]:
    return mean(responses, response), log_likelihood(responses, response)


def read(
    what: Callable[[Responses, Array], PyTree],
    task: LinkedTask,
    estimates: ByBlock,
    inputs: Inputs,
    response: Packed,
) -> tuple[PyTree, Packed]:
    blocks = (estimates, inputs, response)
    return map_blocks(
        lambda block: task.read(what, *block), blocks, response.shape[1], task.batching
    )


def read_draws(
    what: Callable[[Responses, Array], PyTree],
    estimates: Float[Array, "draw block entry"],
    task: LinkedTask,
    inputs: Inputs,
    response: Packed,
) -> tuple[PyTree, Array]:
    most = batch_on_gpu(len(response) * task.batching.share(response.shape[1]))
    return map_steps(lambda each: read(what, task, each, inputs, response), estimates, most)


def pointwise_by_draw(
    blocks: Int[Array, " chosen"],
    estimates: Float[Array, "chosen draw entry"],
    task: LinkedTask,
    inputs: Inputs,
    response: Packed,
) -> Float[Array, "chosen draw place"]:
    share = task.batching.share(response.shape[1])

    def in_block(block: tuple[Array, Array]) -> Array:
        data = jax.tree.map(lambda x: x[block[0]], (inputs, response))
        return map_steps(lambda x: task.pointwise(x, *data)[0], block[1], batch_on_gpu(share))

    return map_steps(in_block, (blocks, estimates), batch_on_gpu(estimates.shape[1] * share))


def _each(function: Callable, items: PyTree, task: LinkedTask, size: int) -> PyTree:
    return map_steps(function, items, batch_on_gpu(task.batching.share(size)))


def sample(
    size: int, task: LinkedTask, estimates: ByBlock, inputs: Inputs, seed: int, numbers: Array
) -> tuple[Float[Array, "block place number *part"], Packed]:
    """A set of responses for each of the `numbers`."""

    def one(block: tuple[Array, Inputs, PRNGKeyArray]) -> tuple[Array, Array]:
        def draw(responses: Responses, place: Array) -> Array:
            def under(key: PRNGKeyArray) -> Array:
                own = jax.random.fold_in(key, place[0]) if task.trial_by_trial else key
                return responses.sample(own)

            return jax.vmap(under, out_axes=1)(block[2])

        return task.read(draw, *block[:2], jnp.arange(size))

    def keys_of(number: Array) -> PRNGKeyArray:
        return jax.random.split(jax.random.fold_in(jax.random.key(seed), number), len(estimates))

    keys = jax.vmap(keys_of, out_axes=1)(numbers)
    return map_blocks(one, (estimates, inputs, keys), size, task.batching)


def estimates_at(task: LinkedTask, coordinates: Float[Array, "move block entry"]) -> Array:
    return jax.vmap(jax.vmap(task.constrain))(coordinates)[0]


def input_slopes(task: LinkedTask, blocks: tuple) -> tuple[dict[str, Packed], Packed]:
    """The means' derivatives in some of the inputs, and the means."""

    def total(
        varied: dict[str, Array],
        raw: Mapping[str, Array],
        inputs: Inputs,
        estimates: Array,
        response: Array,
    ) -> tuple[Array, Array]:
        features = prepare(task.task, {**raw, **varied}, task.trial_by_trial)
        means = task.read(mean, estimates, inputs._replace(features=features), response)[0]
        # Of a response with several parts, the first is followed.
        first = means.reshape(len(means), -1)[:, 0]
        return first.sum(), first

    return _each(lambda x: jax.grad(total, has_aux=True)(*x), blocks, task, blocks[-1].shape[1])


def latents(
    task: LinkedTask, estimates: ByBlock, inputs: Inputs, rows: Packed
) -> dict[str, Packed]:
    """The features are the blocks' inputs, unprepared."""

    def by_trial(own: AbstractTask, raw: Mapping[str, Array], rows: Array) -> dict[str, Array]:
        return {
            name: jnp.moveaxis(x + jnp.zeros(len(rows)), -1, 0)
            for name, x in own.latents(raw).items()
        }

    if task.trial_by_trial:
        alone = {name: jnp.moveaxis(x, -1, 1)[..., None] for name, x in inputs.features.items()}
        inputs = inputs._replace(features=alone)
    return _each(lambda x: task.apply(by_trial, *x), (estimates, inputs, rows), task, rows.shape[1])


def first_means(
    task: LinkedTask, estimates: Float[Array, "draw entry"], designs: Designs, inputs: PyTree
) -> Float[Array, "draw trial"]:
    """Of a response with several parts, the first's."""
    features = task.task.prepare(inputs)
    means = _each(
        lambda x: task.at(x, designs).respond(features)[0].mean, estimates, task, CURVE_POINTS
    )
    return means.reshape(*means.shape[:2], -1)[..., 0]


def curves(task: LinkedTask, estimates: Float[Array, "draw entry"], designs: Designs) -> Curves:
    return _each(lambda x: task.curves(x, designs), estimates, task, 4 * CURVE_POINTS)
