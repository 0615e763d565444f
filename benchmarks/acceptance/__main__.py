"""The checks that take minutes. Name some to run only those. Exits non-zero if any fails."""

import subprocess
import sys

from benchmarks.acceptance import calibration, convergence, coverage, memory, optima
from benchmarks.common import ROOT


def slow_tests():
    return subprocess.call([sys.executable, "-m", "pytest", "-n", "2", "-m", "slow"], cwd=ROOT) == 0


CHECKS = {
    "tests": slow_tests,
    "optima": optima.check,
    "calibration": calibration.check,
    "coverage": coverage.check,
    "memory": memory.check,
} | convergence.CHECKS
failed = [name for name in sys.argv[1:] or CHECKS if not CHECKS[name]()]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
