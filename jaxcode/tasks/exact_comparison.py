"""Comparing two options, each seen by an exact observer with an exposure of its own."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxcode.data.options import item_weights
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.numerics.normal import fast_log, log_ndtr, lower_tail
from jaxcode.observers import modes
from jaxcode.observers.curves import observer_curves
from jaxcode.observers.decoders import ModeDecoder
from jaxcode.observers.exact import Decoded, Observer, soft_maximum
from jaxcode.observers.learning import Learned
from jaxcode.observers.spaces import Circle
from jaxcode.parameters import map_parameters, value_of
from jaxcode.tasks.choices import Binary
from jaxcode.tasks.comparison import Decision
from jaxcode.tasks.each_trial import histories_of, map_trials, seen_in
from jaxcode.tasks.latents import observer_latents
from jaxcode.tasks.task import AbstractTask, Batching, Curves, Histories, Responses

Pair = Float[Array, "2 trial"]
NODES = 4
STANDARDS, MOST_STANDARDS = ("first_standards", "second_standards"), 16


class ExactComparison(AbstractTask):
    """A single option is judged against a criterion. `alike` options have one precision."""

    observers: tuple[Observer, ...]
    decision: Decision
    options: tuple[str, ...] = eqx.field(static=True)
    alike: bool = eqx.field(static=True)

    def __init__(
        self, observer: Observer, decision: Decision, options: Sequence[str], alike: bool = False
    ):
        self.decision, self.options, self.alike = decision, tuple(options), alike
        self.observers = tuple(
            map_parameters(lambda p, option=option: p.replace(option=option), observer)
            for option in range(len(options))
        )

    @property
    def shared_inputs(self) -> tuple[str, ...]:
        return self.observers[0].shared_inputs

    @property
    def trial_parameters(self) -> tuple[str, ...]:
        return self.observers[0].trial_parameters

    @property
    def batching(self) -> Batching:
        batching = Batching.tabulated(self.observers[0].encoding.grid)
        if self.observers[0].learning:
            return batching._replace(overhead=4, alone=1, cost=batching.alone)
        tables = max(1, self.observers[0].nodes) ** (1 if self.alike else len(self.observers))
        return batching._replace(at_once=batching.at_once // tables, cost=tables)

    def interpolated(self, trials: Trials, options_differ: bool) -> Self | None:
        if self.observers[0].learning:
            return None
        alike = not (options_differ or np.ptp(self.inputs_of(trials)["time"], axis=0).any())
        return type(self)(
            self.observers[0].interpolating(NODES), self.decision, self.options, alike
        )

    def check(self, trials: Trials) -> None:
        space = self.observers[0].space
        if isinstance(space, Circle):
            trials.require("comparison", space.length)
        else:
            trials.require("comparison", items=(space.low, space.high))
        if (trials.layout.criterion is None) != (len(self.observers) == 2):
            raise InputError("The model and the trials disagree on whether there is a criterion.")

    def inputs_of(self, trials: Trials) -> Mapping[str, np.ndarray]:
        time = trials.inputs.get("time", np.ones((len(self.observers), len(trials))))
        time, context = self.observers[0].exposures(time), self.observers[0].contexts(trials)
        return {**trials.inputs, "time": time, "context": context}

    @property
    def _compares_modes(self) -> bool:
        """Two on an interval, with nothing added to their difference."""
        observer, decision = self.observers[0], self.decision
        plain = len(self.observers) == 2 and decision.bias is None and decision.noise is None
        plain &= observer.encoding.stimulus_noise is None
        on_interval = not isinstance(observer.space, Circle)
        return plain and on_interval and isinstance(observer.decoder, ModeDecoder)

    def shortcuts(self, trials: Trials) -> Mapping[str, np.ndarray]:
        """Most designs have a few standards, and each then meets the other option's table once."""
        items, side, learns = (
            trials.inputs["items"],
            trials.inputs["side"],
            self.observers[0].learning,
        )
        if len(self.observers) == 1 or len(items) > 2 or self._compares_modes or learns:
            return {}
        values = [np.unique(items[side == sign]) for sign in (1, -1)]
        if len(values[option := int(len(values[1]) <= len(values[0]))]) > MOST_STANDARDS:
            return {}
        padded = np.resize(values[option], 8 * -(-len(values[option]) // 8))
        return {STANDARDS[option]: np.broadcast_to(padded[:, None], (len(padded), len(trials)))}

    def refined(self) -> Self:
        finer = tuple(observer.refined() for observer in self.observers)
        return eqx.tree_at(lambda task: task.observers, super().refined() or self, finer)

    def histories(self, trials: Trials) -> Histories | None:
        return self.observers[0].learning and histories_of(trials)

    @property
    def _batch(self) -> Observer:
        """Under `vmap`, the options' observers are compiled once."""
        leaves = map(jnp.array, zip(*map(jax.tree.leaves, self.observers), strict=True))
        return jax.tree.unflatten(jax.tree.structure(self.observers[0]), leaves)

    def _each_option(self, function: Callable, context: Array, arguments: PyTree) -> PyTree:
        """`function(observer, argument)` for each."""
        return jax.vmap(lambda x, y: function(x.in_context(context), y))(self._batch, arguments)

    def _apart(self, batch: PyTree) -> list[PyTree]:
        return [jax.tree.map(lambda x, n=n: x[n], batch) for n in range(len(self.observers))]

    def _choices(self, features: Mapping[str, Any]) -> tuple[Binary, Array]:
        learns = self.observers[0].learning
        log_probs, status = (self._learning if learns else self._tabulated)(features)
        return Binary(log_probs, lapse=value_of(self.decision.lapse)), status

    def respond(self, features: Mapping[str, Any]) -> tuple[Responses, Array]:
        choices, status = self._choices(features)
        answers, solved = self.decision.answer(choices)
        return answers, jnp.maximum(status.max(), solved)

    def _tabulated(self, features: Mapping[str, Any]) -> tuple[Pair, Array]:
        *tables, status = self._each_option(
            Observer.tables, features["context"][0], features["time"]
        )
        decoded, shares = zip(*self._apart(tables), strict=True)
        if shares[0] is None:
            return self._log_probs(list(decoded), features), status

        def log_odds(*decoded: Decoded) -> Float[Array, " trial"]:
            return jnp.diff(self._log_probs(list(decoded), features), axis=0)[0]

        if self.alike or len(decoded) == 1:
            odds = jnp.einsum("nt,tn->t", jax.vmap(log_odds)(*decoded), shares[0])
        else:
            at_nodes = jax.vmap(jax.vmap(log_odds, (None, 0)), (0, None))(*decoded)
            odds = jnp.einsum("mnt,tm,tn->t", at_nodes, *shares)
        return jax.nn.log_sigmoid(jnp.stack([-odds, odds])), status

    def _learning(self, features: Mapping[str, Any]) -> tuple[Pair, Array]:
        context, seen = features["context"][0], seen_in(features)
        (precision, status), learned = self._each_option(
            lambda each, time: (each.precision(time[0]), each.learned(seen)),
            context,
            features["time"],
        )

        def one(trial: tuple[Learned, dict[str, Array]]) -> Float[Array, " 2"]:
            both = self._each_option(
                lambda each, x: each.decode(*x), context, (precision, trial[0])
            )
            return self._log_probs(self._apart(both), trial[1])[:, 0]

        own = {
            k: jnp.moveaxis(features[k], -1, 0)[..., None] for k in ("items", "side", "criterion")
        }
        learned = jax.tree.map(lambda x: x.swapaxes(0, 1), learned)
        return map_trials(one, (learned, own), 8).T, status

    def _log_probs(self, decoded: list[Decoded], features: Mapping[str, Any]) -> Pair:
        log_probs = self._one_item_each(decoded, features)
        if len(features["items"]) == len(decoded):
            return log_probs
        several = jnp.abs(features["side"]).sum(0) > len(decoded)
        return jnp.where(several, self._several_items(decoded, features), log_probs)

    def _one_item_each(self, decoded: list[Decoded], features: Mapping[str, Any]) -> Pair:
        own = [features["side"] == sign for sign in (1, -1)]
        items = [jnp.where(x, features["items"], 0).sum(0) / x.sum(0).clip(1) for x in own]
        if self._compares_modes:
            odds = modes.log_odds(decoded[0], decoded[1], *items)
            return jax.nn.log_sigmoid(jnp.stack([-odds, odds]))
        space, decision = decoded[0].space, dataclasses.replace(self.decision, lapse=None)
        mixtures = [each.with_noise(0.0) for each in decoded]
        if len(decoded) == 2:
            centres, variances = mixtures[1][1:]
        else:
            centres, variances = space.to_unit(features["criterion"][:1]), jnp.zeros(1)
        # Ties, such as two modes at the end of the range, split evenly.
        cells, tie = decoded[0].code.cells, self.observers[0].decoder.tie_width
        tie = tie / cells.size * cells.width(cells.place(decoded[0].estimates))[:, None]
        spread = soft_maximum(mixtures[0].variances[:, None] + variances, tie**2)
        gap = space.separation(mixtures[0].centres[:, None], centres)
        z = decision.choose(gap * space.length, spread * space.length**2).z
        tail = lower_tail(jnp.where(z < 0, z, -z))
        wins = (jnp.where(z < 0, 1 - tail, tail), jnp.where(z < 0, tail, 1 - tail))

        def weights(option: int, items: Array) -> Float[Array, "item measurement"]:
            if option == len(decoded):
                return jnp.ones((len(items), 1))
            return decoded[option].weights(items, mixtures[option].weighting)

        if named := [option for option, name in enumerate(STANDARDS) if name in features]:
            option, values = named[0], features[STANDARDS[named[0]]][:, 0]
            which = jnp.argmax(items[option][:, None] == values, axis=1, keepdims=True)
            tables = [(each if option else each.T) @ weights(option, values).T for each in wins]
            other = weights(1 - option, items[1 - option])
            chances = [jnp.take_along_axis(other @ each, which, 1)[:, 0] for each in tables]
        else:
            first, second = weights(0, items[0]), weights(1, items[1])
            chances = [jnp.sum(first @ each * second, 1) for each in wins]
        chances = jnp.stack(chances) + jnp.finfo(z.dtype).tiny ** 0.4
        return fast_log(chances / chances.sum(0))

    def _several_items(self, decoded: list[Decoded], features: Mapping[str, Any]) -> Pair:
        weights = item_weights(features["side"], self.decision.sums)
        mean, variance = -features["criterion"], jnp.array(1e-18 * decoded[0].space.length ** 2)
        for each, sign in zip(decoded, (1, -1), strict=False):
            own = jnp.where(features["side"] == sign, weights, 0)
            values = each.space.from_unit(each.estimates)
            means, variances = each.space.moments(each.weights(features["items"]), values)
            mean, variance = mean + (own * means).sum(0), variance + (own**2 * variances).sum(0)
        z = self.decision.choose(mean, variance).z
        return log_ndtr(jnp.stack([-z, z]))

    def latents(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        def of_option(observer: Observer, time: Array) -> dict[str, Array]:
            return observer_latents(observer, inputs, inputs["items"], time)

        both, side = (
            self._each_option(of_option, inputs["context"][0], inputs["time"]),
            inputs["side"],
        )
        items = {
            k: jnp.select([side > 0, side < 0], [x[0], x[-1]], jnp.nan) for k, x in both.items()
        }
        return items | {"drift": self._choices(inputs)[0].z}

    def curves(self) -> Curves:
        apart = self._apart(jax.vmap(observer_curves)(self._batch))
        curves = {
            key.replace("|", f"|{option}|", 1): curve
            for option, own in zip(self.options, apart, strict=True)
            for key, curve in own.items()
        }
        return curves | self.decision.curves()
