"""Checks every task on a GPU against the CPU, and times large jobs on both.

`--rehearse` runs small jobs, and has the CPU batch its work as a GPU does. Name `checks` or some
of the jobs to run only those.
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import table
from benchmarks.gpu import checks, jobs

SECONDS = 470


def side_by_side(calls, deadline):
    """Whether all succeeded, each in a process of its own."""
    processes = [SPAWN.Process(target=call[0], args=call[1:]) for call in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        if process.is_alive():
            process.kill()
            print("A row is missing, because the time ran out.", flush=True)
    return all(process.exitcode == 0 for process in processes)


def main(folder):
    rehearse = "--rehearse" in sys.argv
    names = [x for x in sys.argv[1:] if x != "--rehearse"] or ["checks", *jobs.JOBS]
    deadline, passed = time.monotonic() + SECONDS * (3 if rehearse else 1), []
    if "checks" in names:
        table(*checks.HEADER)
        for devices in (["cpu"], ["gpu", "gpu, single"]):
            calls = [
                (checks.check, task, device, folder, rehearse)
                for task in checks.TASKS
                for device in devices
            ]
            passed.append(side_by_side(calls, deadline))
    # Sampling is ready last and takes longest, so the other jobs do not wait for it.
    short = [name for name in names if name in jobs.JOBS and name != "sampling"]
    if groups := list(filter(None, [short, ["sampling"] * ("sampling" in names)])):
        table(*jobs.HEADER)
    for group in groups:
        turns = jobs.Turns(SPAWN.Barrier(len(group)), SPAWN.Lock())
        passed.append(side_by_side([(jobs.run, x, turns, rehearse) for x in group], deadline))
    return 0 if all(passed) else 1


SPAWN = multiprocessing.get_context("spawn")
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
