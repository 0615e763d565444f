"""The kernels that a GPU would launch one after another, counted in programs compiled for a CPU.

A loop's body counts once, so `With loops` also counts it for each trip where their number is fixed.
"""

import re

import jax
import numpy as np

import jaxcode as jc
from benchmarks.cases import TASKS, case
from benchmarks.common import row, table
from jaxcode.execution.devices import GPU_ROOM, device_for, with_room
from jaxcode.fitting.optimise import begin, turn
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.objective import Selection

FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}


def kernels(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    bodies = dict(re.findall(r"^(?:ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))

    def inside(name):
        counts = np.zeros(2, int)
        for line in filter(None, bodies[name].splitlines()):
            operation = re.search(r"[\]})] ([a-z][\w-]*)\(", line)[1]
            if operation in ("while", "call", "conditional"):
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                called = [x for x in re.findall(r"%([\w.-]+)", line) if x in bodies]
                counts += sum(map(inside, called)) * [1, int(trips[1]) if trips else 1]
            elif operation not in FREE:
                counts += 1
        return counts

    return inside(re.search(r"^ENTRY %?([\w.-]+)", text, re.M)[1])


def of_gradient(model, trials, by):
    hierarchy = jc.numpyro_model(model, trials, by)
    position = np.zeros(hierarchy.n_hyper + hierarchy.n_offsets)
    gradient = jax.value_and_grad(lambda x, hierarchy, flat: hierarchy.potential(x, flat))
    return kernels(gradient, position, hierarchy, hierarchy.flat)


def of_turn(model, trials):
    bound = BoundModel(model.task.adapt(trials), trials, per_subject=True, penalised=True)
    objective = jax.device_put(bound.objective(None)).select(Selection(*np.array([0, 0, 0, 1])), 1)
    state = begin(np.zeros(bound.width), 1, np.False_, None)
    return kernels(lambda *given: turn(*given, 1e-7, None), bound.linked, objective, state)


if __name__ == "__main__":
    table("Task", "NUTS gradient", "With loops", "Optimiser's turn", "With loops")
    with with_room(GPU_ROOM), device_for():
        for task in TASKS:
            model, trials, by = case(task, 37, 400)
            row(task, *of_gradient(model, trials, by), *of_turn(model, trials))
