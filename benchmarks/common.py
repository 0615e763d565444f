"""Timing, and printing what was timed."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def one_core():
    """Call before JAX or NumPy start their threads."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def best_time(function, repeats=7):
    return min(timed(function)[1] for _ in range(repeats))


def process(*arguments, cache=None, python=sys.executable, **environment):
    """A new Python process's last line of output as JSON, its seconds and its peak megabytes.

    It compiles afresh, unless `cache` is a folder of earlier compilations.
    """
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as output:
        settings = {
            "JAX_COMPILATION_CACHE_DIR": str(cache or empty),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "OPENBLAS_NUM_THREADS": "1",
        }
        start, words = time.perf_counter(), [python, *map(str, arguments)]
        child = subprocess.Popen(
            words, stdout=output, cwd=ROOT, env=os.environ | settings | environment
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, code = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if code not in (0, 3):
            raise RuntimeError(f"{' '.join(words)} failed")
        output.seek(0)
        last = output.read().splitlines()[-1]
    return json.loads(last) if last[0] in "[{" else last, seconds, usage.ru_maxrss / 1024


def table(*header):
    print()
    row(*header)
    row(*["---"] * len(header))


def row(*cells):
    def text(x):
        return (f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}") if isinstance(x, float) else str(x)

    print("| " + " | ".join(map(text, cells)) + " |", flush=True)


def data_folder():
    return Path(os.environ["JAXCODE_DATA"]) if "JAXCODE_DATA" in os.environ else None
