"""The process behind `jaxcode`, which Ctrl-C ends with status 130 wherever it strikes."""

import logging
import os
import signal
import sys
import threading
import warnings
from typing import NoReturn

from jaxcode.errors import INTERRUPTED

SECONDS_TO_TIDY = 3.0


def run() -> int:
    def leave() -> NoReturn:
        print("Interrupted. Earlier results are as they were.", file=sys.stderr, flush=True)
        sys.stdout.flush()
        # Python's own exit frees XLA under the threads that are still compiling, and crashes.
        os._exit(INTERRUPTED)

    # An exception is lost if it is raised inside a callback, so a timer stands behind it.
    timer = threading.Timer(SECONDS_TO_TIDY, leave)

    def interrupt(*_: object) -> NoReturn:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        timer.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    # jaxcode says what matters in its own words. A library's warning would only alarm.
    warnings.showwarning = lambda *_, **__: None
    logging.disable(logging.WARNING)
    try:
        from jaxcode.cli import main

        return main()
    finally:
        if timer.is_alive():
            leave()


if __name__ == "__main__":
    sys.exit(run())
