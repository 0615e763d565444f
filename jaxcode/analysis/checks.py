"""Predictive checks: one summary, applied alike to the responses and to simulations of them."""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from jaxcode.analysis.conditions import binned, condition_labels
from jaxcode.analysis.summaries import Check, Summary
from jaxcode.analysis.times import time_summaries
from jaxcode.data.options import difference
from jaxcode.data.timing import choices_in
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.results.predicting import bind
from jaxcode.results.result import Result

MATCH = 1 - 1e-9
MOST_SEQUENCES = 8


def predictive_checks(result: Result, count: int = 100, seed: int = 0) -> pd.DataFrame:
    """Apply the same summaries to the responses, and to simulations of them.

    Args:
        result: A fit or a posterior.
        count: The number of simulations.
        seed: For the simulations.

    Returns:
        For each check and condition: `observed`, and the simulations' mean and 95% range.

    Example:
        >>> checks = jc.analysis.predictive_checks(fit)
    """
    bound, estimates = bind(result, None, draws=count)
    layout = result.trials.layout
    plain = layout.task == "comparison" and not (layout.rt or result.trials.counted)
    simulated = (bound.choices if plain else bound.simulations)(estimates, count, seed)
    return _summaries(result.trials, simulated, condition_labels(result, result.trials))


def observed_summaries(trials: Trials) -> pd.DataFrame:
    """The same table for trials alone, with the observed values standing in for the predicted."""
    return _summaries(trials, [trials.response], trials.condition(*trials.groups))


def _summaries(
    trials: Trials, simulated: Iterable[np.ndarray], conditions: np.ndarray
) -> pd.DataFrame:
    """Each simulation is summarised as it comes, so memory does not grow with their number."""
    checks = CHECKS.get(trials.layout.task, _custom)(trials)
    if trials.layout.rt:
        summaries = list(_with_times(trials, conditions, next(checks)))
    else:
        summaries = [check.summary(conditions, trials.weight) for check in checks]
    if trials.layout.task == "estimation":
        summaries.append(_slopes(trials, conditions))

    def values(responses: np.ndarray) -> np.ndarray:
        return np.concatenate([summary.of(responses) for summary in summaries])

    replicas = pd.DataFrame(map(values, simulated))
    lower, upper = replicas.quantile([0.025, 0.975]).to_numpy()
    table = pd.concat([summary.points for summary in summaries], ignore_index=True).assign(
        observed=values(trials.response), predicted=replicas.mean(), lower=lower, upper=upper
    )
    return table.dropna(subset="observed", ignore_index=True)


def _with_times(trials: Trials, conditions: np.ndarray, choices: Check) -> Iterator[Summary]:
    yield choices._replace(value=choices_in).summary(conditions, trials.weight)
    yield from time_summaries(trials, conditions, *_evidence(trials))


def _evidence(trials: Trials) -> tuple[np.ndarray, str]:
    """For the first answer, and its name. Of a custom task, that is the first input."""
    if trials.layout.task != "comparison":
        name, values = next(iter(trials.inputs.items()))
        return np.atleast_2d(values).mean(0), name
    inputs, axis = dict(trials.inputs), "difference of the averages"
    if trials.layout.scale == "log" and trials.layout.criterion is None:
        inputs["items"], axis = np.log(inputs["items"]), "log ratio of the options"
    return difference(inputs, period=trials.layout.period), axis


def _times(trials: Trials) -> np.ndarray | str:
    time = binned(trials.inputs["time"], 4)
    return _labelled("time", time) if np.ptp(time) else ""


def _labelled(name: str, values: np.ndarray) -> np.ndarray:
    return pd.Series(values).map(f"{name} {{:.3g}}".format).to_numpy(object)


def _comparison(trials: Trials) -> Iterator[Check]:
    evidence, axis = _evidence(trials)
    yield Check("P(first option)", axis, binned(evidence, 15))


def _estimation(trials: Trials) -> Iterator[Check]:
    stimulus, period, log = trials.stimuli, trials.layout.period, trials.layout.scale == "log"

    def error(responses: np.ndarray) -> np.ndarray:
        # One wild response would otherwise decide its bin's mean.
        responses = responses if period else responses.clip(*trials.range)
        gap = np.log(responses / stimulus) if log else responses - stimulus
        return gap - period * np.round(gap / period) if period else gap

    x, name = binned(stimulus, 18 if period else 8), "log error" if log else "error"
    yield Check(f"mean {name}", "stimulus", x, error, _times(trials))
    yield Check(f"mean absolute {name}", "stimulus", x, lambda r: np.abs(error(r)), _times(trials))
    # A file that is not in the order seen has no previous stimuli, but a model may need none.
    with contextlib.suppress(InputError):
        sequences = trials.history.sequences
        lead = -sequences.changes(np.log(sequences.stimuli[0]) if log else sequences.stimuli[0])
        lead = (lead - period * np.round(lead / period) if period else lead)[trials.place]
        if (known := ~np.isnan(lead)).any():
            lead[known] = binned(lead[known], 12 if period else 7)
            axis = "log of previous over present" if log else "previous minus present stimulus"
            yield Check(f"mean {name}", axis, np.nan_to_num(lead), lambda r: error(r) + 0 * lead)


def _slopes(trials: Trials, conditions: np.ndarray) -> Summary:
    """The mean of subjects' slopes of estimate on stimulus, in each condition and sequence."""
    layout, x = trials.layout, trials.stimuli
    named = trials.condition(layout.sequence) if layout.sequence else ""
    named = named if len(set(named)) <= MOST_SEQUENCES else ""
    series = np.where(pd.Series(conditions).to_numpy() == named, "", named).astype(object)
    points, group = Check("slope", "condition", 0 * x, series=series).groups(conditions)
    own, person = np.unique(group * len(trials) + trials.subject_index, return_inverse=True)
    centred = x - (np.bincount(person, x) / np.bincount(person))[person]
    squares = np.bincount(person, centred**2)
    varied = squares > 1e-12 * np.bincount(person, x**2)

    def slopes(responses: np.ndarray) -> np.ndarray:
        if period := layout.period:
            responses = responses - period * np.round((responses - x) / period)
        products = np.bincount(
            person, centred * (responses if period else responses.clip(*trials.range))
        )
        each = pd.Series(products[varied] / squares[varied])
        return each.groupby(own[varied] // len(trials)).mean().reindex(points.index).to_numpy()

    return Summary(points.assign(x=points.index), slopes)


def _search(trials: Trials) -> Iterator[Check]:
    shown, times = trials.inputs["shown"], _times(trials)
    similarity, size = np.where(shown, trials.inputs["similarity"], -2), shown.sum(0)
    best = similarity.max(0)
    there = best >= MATCH
    if trials.layout.present is not None:
        if there.any():
            yield Check("accuracy", "set size", size, lambda r: (r == there) * 1.0, times)
        kinds = np.where(there, "target present", "no exact match").astype(object)
        yield Check("P(present)", "set size", size, series=kinds + ", " + times)
        yield Check("P(present)", "best similarity", binned(best, 8), series=times)
        return
    absent_is_right = ~there & there.any() & (trials.layout.absent is not None)
    right = np.vstack([(similarity == best) & ~absent_is_right, absent_is_right])

    def correct(responses: np.ndarray) -> np.ndarray:
        return right[responses.astype(int), np.arange(len(trials))] * 1.0

    yield Check("accuracy", "set size", size, correct, times)
    rival = np.sort(similarity, axis=0)[-min(2, len(similarity))].clip(-1)
    yield Check("accuracy", "similarity of the closest foil", binned(rival, 8), correct, times)


def _trace(trials: Trials) -> Iterator[Check]:
    similarity = binned((trials.inputs["similarity"] * trials.inputs["recorded"]).sum(0), 6)
    time = binned(trials.inputs["time"], 30)
    yield Check("mean response", "time", time, series=_labelled("similarity", similarity))


def _custom(trials: Trials) -> Iterator[Check]:
    evidence, name = _evidence(trials)
    x = binned(evidence, 12)
    if not trials.layout.parts:
        yield Check("mean response", name, x)
        return
    for number, part in enumerate(trials.layout.responses):
        yield Check(f"mean {part}", name, x, lambda responses, n=number: responses[:, n])


CHECKS = {"comparison": _comparison, "estimation": _estimation, "search": _search, "trace": _trace}
