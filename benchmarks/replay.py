"""Records the minimisations that jaxcode runs, so that a peer can be given the same ones."""

import contextlib
from unittest import mock

import numpy as np

from jaxcode.comparing import crossvalidation
from jaxcode.fitting import fitter, starts
from jaxcode.fitting.jobs import solve


@contextlib.contextmanager
def recording():
    calls = []

    def recorded(bound, jobs, tolerance, optimiser):
        optima = solve(bound, jobs, tolerance, optimiser)
        calls.append((bound, jobs, tolerance, optimiser, optima))
        return optima

    with contextlib.ExitStack() as stack:
        for module in (crossvalidation, fitter, starts):
            stack.enter_context(mock.patch.object(module, "solve", recorded))
        yield calls


def arrays(trials):
    return {"items": trials.inputs["items"].T, "first": trials.response}


def spec(bound):
    transform = bound.task.transform
    return {
        "noise_nodes": int(bound.task.noise.values.used.sum()),
        "transform_basis": transform.basis[:, transform.weights.used],
    }


def cells(bound, unit=0, included=True):
    """Each cell's trials, and the positions of its transform, noise and p."""
    coefficients, found = bound.coefficients, []
    names = coefficients.table["name"].str[0].to_numpy()
    position = coefficients.table["position"].to_numpy()
    for cell in np.flatnonzero(coefficients.cells.unit == unit):
        own = coefficients.index[cell][coefficients.index[cell] >= 0]
        rows = np.flatnonzero((coefficients.cells.of_trial == cell) & included)
        found.append((rows, [position[own[names[own] == initial]] for initial in "tnp"]))
    return found
