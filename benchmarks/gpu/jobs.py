"""Large jobs on a GPU, and on all the cores of the CPU beside it.

Jobs compile at once, in a process each. Then they take turns to be timed on a quiet machine.
"""

import contextlib
import os
import resource
import threading
from typing import NamedTuple
from unittest import mock

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.common import best_time, row, timed
from benchmarks.gpu.checks import on_gpu

HEADER = (
    *("Job", "CPU s", "GPU s", "Ratio", "Compile s: CPU", "GPU", "Peak MB: GPU", "Host"),
    "Result",
)


class Turns(NamedTuple):
    ready: object
    lock: object


class Bench:
    def __init__(self, turns, rehearse):
        import jax

        self.turns, self.rehearse, self.compiling = turns, rehearse, {"cpu": 0.0, "gpu": 0.0}
        self.device = "cpu"
        jax.monitoring.register_event_duration_secs_listener(self._count)

    def _count(self, event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            self.compiling[self.device] += seconds

    def size(self, count):
        return count // 100 if self.rehearse else count

    @contextlib.contextmanager
    def on(self, device):
        import jax

        self.device = device
        with on_gpu(self.rehearse) if device == "gpu" else jax.default_device("cpu"):
            yield

    def run(self, device, work, *arguments):
        with self.on(device):
            return timed(work, *arguments)

    def take_turn(self):
        """It lasts until the job ends."""
        with contextlib.suppress(threading.BrokenBarrierError):
            self.turns.ready.wait()
        self.turns.lock.acquire()
        self.has_turn = True

    def report(self, name, cpu, gpu, result):
        import jax

        device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e6
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        row(name, cpu, gpu, cpu / gpu, *self.compiling.values(), device, host, result)


def run(name, turns, rehearse):
    bench = Bench(turns, rehearse)
    try:
        JOBS[name](bench)
    finally:
        turns.lock.release() if hasattr(bench, "has_turn") else turns.ready.abort()


@contextlib.contextmanager
def optimising(bench):
    """Gathers the seconds that each device spends in minimisations."""
    from jaxcode.comparing import crossvalidation
    from jaxcode.fitting import fitter, jobs, starts

    seconds, untimed = {"cpu": 0.0, "gpu": 0.0}, jobs.solve

    def solve(*arguments):
        optima, spent = timed(untimed, *arguments)
        seconds[bench.device] += spent
        return optima

    with contextlib.ExitStack() as stack:
        for module in (crossvalidation, fitter, jobs, starts):
            stack.enter_context(mock.patch.object(module, "solve", solve))
        yield seconds


def on_both(bench, name, work, summary):
    bench.take_turn()
    with optimising(bench) as seconds:
        (cpu, slow), (gpu, fast) = (bench.run(device, work) for device in ("cpu", "gpu"))
    bench.report(name, slow, fast, f"{summary(cpu)}; {summary(gpu)}")
    bench.report("Its minimisations alone", *seconds.values(), "")


def folds(bench):
    import jaxcode as jc
    from benchmarks.cases import case

    model, trials, _ = case("estimation", count := bench.size(1000), 400)
    for device in ("gpu", "cpu"):
        bench.run(device, jc.cross_validate, model, trials)
    name = f"{count:,} subjects × 10 folds"
    on_both(bench, name, lambda: jc.cross_validate(model, trials), lambda x: f"{x.score:,.2f}")


def recovery(bench):
    import jaxcode as jc
    from benchmarks.cases import case

    model, design, _ = case("estimation", 1, 400)
    model, count = model.set(precision=12, p=0.5), bench.size(10_000)

    def work(runs=count):
        return jc.analysis.recover(model, design, runs=runs, priors=True)

    # These are whole batches on either device, and so compile the same programs.
    bench.run("gpu", work, min(count, 5000))
    bench.run("cpu", work, min(count, 250))
    name = f"{count:,} recovery fits"
    on_both(bench, name, work, lambda x: f"coverage {x.summary['coverage'].median():.4f}")


def displays(bench):
    import jax
    import numpy as np

    from benchmarks.cases import case
    from jaxcode.execution.compiling import compiled
    from jaxcode.execution.devices import count_cores
    from jaxcode.execution.threads import across_cores
    from jaxcode.likelihood.bound import BoundModel
    from jaxcode.likelihood.objective import Objective

    model, trials, _ = case("search", 1, count := bench.size(1_000_000))
    task, program = model.task.adapt(trials), compiled(Objective.value_and_grad)

    def prepare(parts):
        rows = np.array_split(np.arange(count), parts)
        bounds = [BoundModel(task, trials[each], merge=False) for each in rows]
        given = [(x.joint_objective(), x.linked, np.zeros(x.width)) for x in bounds]
        program(*given[0])
        return lambda: sum(across_cores(lambda x: jax.device_get(program(*x)[1])[0], given))

    work = {x: bench.run(x, prepare, n)[0] for x, n in (("cpu", count_cores()), ("gpu", 1))}
    bench.take_turn()
    seconds = [bench.run(x, best_time, each, 3)[0] for x, each in work.items()]
    slopes = "; ".join(f"{bench.run(*each)[0]:,.3f}" for each in work.items())
    bench.report(f"Gradient through {count:,} displays", *seconds, slopes)


def sampling(bench):
    """The CPU would need hours. So its chains, one a core, go on briefly from the GPU's."""
    import jax
    import numpy as np

    import jaxcode as jc
    from benchmarks.cases import case
    from jaxcode.execution.devices import _room, count_cores
    from jaxcode.execution.threads import across_cores
    from jaxcode.sampling import chains, sampler

    model, trials, _ = case("estimation", count := bench.size(1000), 400)
    # These data can hardly tell motor noise from sensory noise.
    model, seconds = model.fix(motor_noise=4.5), {"gpu": 0.0}

    def on_cpu(target, geometry, plan, starts, numbers):
        def chain(number):
            return chains.advance(target, geometry, plan, starts[number % len(starts)], number)

        with _room(None), bench.on("cpu"):
            each = np.arange(count_cores() if plan.iterations else 1)[:, None]
            return list(across_cores(lambda x: timed(chain, x)[1], each))

    def advance(target, geometry, plan, *rest):
        if plan.iterations and not plan.acceptance and "cpu" not in seconds:
            given = jax.device_get((target, geometry))
            on_cpu(*given, plan._replace(iterations=0), *rest)
            bench.take_turn()
            seconds["cpu"] = np.mean(on_cpu(*given, plan._replace(iterations=4), *rest)) / 4
            bench.device = "gpu"
        draws, spent = timed(chains.advance, target, geometry, plan, *rest)
        seconds["gpu"] += spent * ("cpu" in seconds)
        return draws

    with mock.patch.object(sampler, "advance", advance):
        draws = dict.fromkeys(("draws", "max_draws"), 20 if bench.rehearse else 500)
        posterior, _ = bench.run("gpu", lambda: jc.sample(model, trials, **draws))
    checks = posterior.checks
    least = min(checks["min_ess_bulk"], checks["min_ess_tail"])
    cpu = float(seconds["cpu"] * checks["chains"] * checks["draws"] / count_cores())
    result = f"{checks['draws']} draws a chain, least ESS {least:,.0f}, {posterior.converged=}"
    bench.report(f"Drawing for {count:,} subjects", cpu, seconds["gpu"], result)


JOBS = {each.__name__: each for each in (folds, recovery, displays, sampling)}
