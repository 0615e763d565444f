"""Records the minimisations that jaxcode runs, so that a peer can be given the same ones."""

import contextlib
from unittest import mock

import numpy as np
from jaxcode.inference.problem import Problem


@contextlib.contextmanager
def recording():
    calls, solve = [], Problem.solve

    def recorded(problem, jobs, tolerance, optimiser):
        optima = solve(problem, jobs, tolerance, optimiser)
        calls.append((problem, jobs, tolerance, optimiser, optima))
        return optima

    with mock.patch.object(Problem, "solve", recorded):
        yield calls


def arrays(trials):
    return {"items": trials.inputs["items"].T, "first": trials.response}


def spec(problem):
    transform = problem.task.transform
    return {
        "noise_nodes": int(problem.task.noise.values.used.sum()),
        "transform_basis": transform.basis[:, transform.weights.used],
    }


def cells(problem, unit=0, included=True):
    """Each cell's trials, and the positions of its transform, noise and p."""
    levels, found = problem.levels, []
    names, position = levels.table["name"].str[0].to_numpy(), levels.table["position"].to_numpy()
    for cell in np.flatnonzero(levels.cells["unit"] == unit):
        own = levels.index[cell][levels.index[cell] >= 0]
        rows = np.flatnonzero((levels.cell_of_trial == cell) & included)
        found.append((rows, [position[own[names[own] == initial]] for initial in "tnp"]))
    return found
