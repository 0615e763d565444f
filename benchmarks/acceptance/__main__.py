"""The checks that take minutes. Name some to run only those. Exits non-zero if any fails."""

import sys

from benchmarks.acceptance import calibration, convergence, optima

CHECKS = {"optima": optima.check, "calibration": calibration.check} | convergence.CHECKS
failed = [name for name in sys.argv[1:] or CHECKS if not CHECKS[name]()]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
