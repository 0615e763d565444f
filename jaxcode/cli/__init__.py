"""The command line: arguments in, library calls, files out. Its help imports no JAX."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import cyclopts

from jaxcode.cli import fitting, studies
from jaxcode.cli.setup import set_up
from jaxcode.errors import InputError

BAD_INPUT, INTERRUPTED = 1, 130

app = cyclopts.App(
    name="jaxcode",
    help="Fit models of how people encode a stimulus, decode it and choose.",
    default_parameter=cyclopts.Parameter(negative=()),
    result_action="return_value",
)
app.meta.suppress_keyboard_interrupt = False
COMMANDS = (
    *(fitting.analyze, fitting.fit, fitting.sample, fitting.compare, fitting.select),
    *(studies.predict, studies.simulate, studies.dynamics, studies.sensitivity, studies.recover),
)
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)


@app.meta.default
def launch(
    *tokens: Annotated[str, cyclopts.Parameter(show=False, allow_leading_hyphen=True)],
    config: Path | None = None,
    device: Literal["cpu", "gpu"] | None = None,
    float32: bool = False,
) -> int | None:
    """Fit models of how people encode a stimulus, decode it and choose.

    Parameters
    ----------
    config
        A TOML file of options, such as response = "answer". Those typed here win.
    device
        Where to compute. Default: a GPU if JAX has one.
    float32
        Compute in single precision, which is less accurate.
    """
    if config:
        app.config = [cyclopts.config.Toml(config, must_exist=True, use_commands_as_keys=False)]
    try:
        function, arguments, _ = app.parse_args(tokens)
    finally:
        app.config = []
    if function in COMMANDS and function is not fitting.select:
        set_up(device, float32)
    return function(*arguments.args, **arguments.kwargs)


def main(tokens: list[str] | None = None) -> int:
    """The exit status: 0, 1 for bad input, and 3 for a result that failed its checks."""
    try:
        return app.meta(tokens) or 0
    except (InputError, OSError) as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. Earlier results are as they were.", file=sys.stderr)
        return INTERRUPTED
