"""One display's dynamics, and the note's curves of belief against precision."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxcode.analysis.conditions import conditions_of
from jaxcode.data.stimuli import MOST_ITEMS
from jaxcode.dynamics.beliefs import Beliefs, CosineMatch, Display
from jaxcode.errors import InputError
from jaxcode.execution.compiling import compiled
from jaxcode.models.model import Model, as_model
from jaxcode.numerics.normal import above_zero
from jaxcode.numerics.status import require_solved
from jaxcode.results.predicting import Source
from jaxcode.results.result import Result
from jaxcode.tasks.search import Searcher

NOTE_TARGETS = (0.55, 0.75, 0.9, 0.95)
NOTE_FOILS = ((0.0, 0.05, 0.1), (0.0, 0.25, 0.5))


def _searcher(source: Source) -> Any:
    model = source.require_model() if isinstance(source, Result) else as_model(source)
    if not isinstance(searcher := getattr(model.at_values(), "searcher", None), Searcher):
        raise InputError("This analysis needs a search or a trace model.")
    return searcher


def _display(similarity: Sequence[float], count: int) -> Display:
    if not 0 < len(similarity) <= MOST_ITEMS or not np.all(np.abs(similarity) <= 1):
        raise InputError(f"A display has 1 to {MOST_ITEMS} similarities, each from -1 to 1.")
    repeated: Any = np.tile(np.asarray(similarity, float)[:, None], count)
    return Display(repeated, repeated > -2)


def _by_item(values: Any) -> dict[str, Any]:
    return {f"value{number}": row for number, row in enumerate(values, 1)}


def trajectory(
    model: Source, similarity: Sequence[float], until: float = 2.5, points: int = 101
) -> pd.DataFrame:
    """How precision and the items' values unfold for one display.

    Args:
        model: A model or a result with search dynamics.
        similarity: Each item's cosine similarity to the target.
        until: The last time.
        points: The number of times.

    Returns:
        A row for each time. A result with several conditions gives one after another.

    Example:
        >>> table = jc.analysis.trajectory(jc.models.search(), [0, 0.1, 0.9])
    """
    if isinstance(model, Result) and model.predictors.columns:
        tables = [
            trajectory(task, similarity, until, points).assign(condition=label)
            for label, task, _ in conditions_of(model, model.trials)
        ]
        return pd.concat(tables, ignore_index=True)
    if not (0 < until < np.inf and 2 <= points <= 100_000):
        raise InputError("A trajectory ends at a time above 0, and has 2 to 100,000 points.")
    time = np.linspace(0, until, points)
    (precision, tracked, status), values = jax.device_get(
        compiled(_solve)(_searcher(model), time, _display(similarity, points))
    )
    require_solved(status)
    return pd.DataFrame(
        {"time": time, "precision": precision, **_by_item(values), "spread": tracked}
    )


def _solve(searcher: Any, time: Any, display: Display) -> Any:
    solution = searcher.dynamics.solve(time, display)
    return solution, searcher.dynamics.beliefs.values(display, solution.precision, time)


def beliefs_by_precision(
    model: Source, similarity: Sequence[float], most: float, points: int = 101
) -> pd.DataFrame:
    """Each item's value, the spread and, for the cosine rule, each log-likelihood ratio."""
    precision = np.linspace(0, most, points)
    found = compiled(_beliefs)(
        _searcher(model).dynamics.beliefs, _display(similarity, points), precision
    )
    values, spread, ratios = jax.device_get(found)
    ratios = {f"log_ratio{number}": row for number, row in enumerate(ratios, 1)}
    return pd.DataFrame({"precision": precision, **_by_item(values), "spread": spread, **ratios})


def _beliefs(beliefs: Beliefs, display: Display, precision: Any) -> Any:
    match, time = beliefs.match, 0 * precision
    ratios = (
        match.log_ratio(display.similarity, precision) if isinstance(match, CosineMatch) else ()
    )
    return (
        beliefs.values(display, precision, time),
        beliefs.spread(display, precision, time),
        ratios,
    )


def best_precision(model: Source, similarity: Sequence[float]) -> float:
    """The precision at which a display's values are spread most widely.

    Args:
        model, similarity: As in `trajectory`.

    Returns:
        A precision of at most 100,000.

    Example:
        >>> precision = jc.analysis.best_precision(jc.models.search(), [0, 0.1, 0.9])
    """
    beliefs, grid = _searcher(model).dynamics.beliefs, np.geomspace(1e-3, 1e5, 801)
    return float(compiled(_best)(beliefs, _display(similarity, len(grid)), grid))


def _best(beliefs: Beliefs, display: Display, grid: Any) -> Any:
    one = Display(display.similarity[:, :1], display.shown[:, :1])

    def spread(log_precision: jax.Array) -> jax.Array:
        return beliefs.spread(one, jnp.exp(log_precision)[None], jnp.zeros(1))[0]

    def newton(_: int, point: jax.Array) -> jax.Array:
        slope, bend = jax.value_and_grad(jax.grad(spread))(point)
        return point - jnp.where(bend < 0, jnp.clip(-slope / above_zero(-bend), -0.02, 0.02), 0)

    start = jnp.log(grid[jnp.argmax(beliefs.spread(display, grid, 0 * grid))])
    return jnp.minimum(jnp.exp(jax.lax.fori_loop(0, 6, newton, start)), grid[-1])


def note_trajectories(model: Model, until: float = 2.5, points: int = 101) -> pd.DataFrame:
    """The note's sixteen simulations: eight displays, with this model and with its control."""
    tables = []
    for name, own in {"modulated": model, "control": model.fix(alpha=15, beta=0)}.items():
        for foils in NOTE_FOILS:
            for target in NOTE_TARGETS:
                table = trajectory(own, (*foils, target), until, points)
                tables.append(
                    table.assign(
                        law=name, foils=", ".join(map("{:g}".format, foils)), target=target
                    )
                )
    return pd.concat(tables, ignore_index=True)
