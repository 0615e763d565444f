import logging
import shutil
from pathlib import Path

from benchmarks.common import timed


def compiled(name, folder):
    """A Stan program and the seconds that compiling took, or None without CmdStan."""
    try:
        import cmdstanpy

        cmdstanpy.cmdstan_path()
    except (ImportError, ValueError):
        print("Stan is skipped: it needs cmdstanpy, and CMDSTAN set to a CmdStan folder.")
        return None
    logging.getLogger("cmdstanpy").disabled = True
    source = shutil.copy(Path(__file__).with_name(f"{name}.stan"), folder)
    options = {"stanc_options": {"O1": True}, "cpp_options": {"STAN_NO_RANGE_CHECKS": True}}
    return timed(cmdstanpy.CmdStanModel, stan_file=source, **options)
