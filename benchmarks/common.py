"""Timing, and printing what was timed."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
# A child inherits its parent's peak memory, so a small process stands between them.
WATCH = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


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
    with tempfile.TemporaryDirectory() as empty:
        settings = {
            "JAX_COMPILATION_CACHE_DIR": str(cache or empty),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "OPENBLAS_NUM_THREADS": "1",
        }
        words = [sys.executable, "-c", WATCH, python, *map(str, arguments)]
        done, seconds = timed(
            subprocess.run,
            words,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=os.environ | settings | environment,
        )
    if done.returncode not in (0, 3):
        raise RuntimeError(f"{arguments} failed")
    last, memory = done.stdout.splitlines()[-2:]
    return json.loads(last) if last[0] in "[{" else last, seconds, int(memory) / 1024


def command(line, out, cache=None, python=sys.executable):
    """The seconds and peak megabytes of one jaxcode command, from the release that `python` has."""
    words = ["-P", "-m", "jaxcode", *line.split(), "--out", out, "--overwrite"]
    return process(*words, cache=cache, python=python)[1:]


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
