"""The command line: arguments in, library calls, files out. Its help imports no JAX."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import cyclopts

from jaxcode.cli import fitting, studies
from jaxcode.cli.setup import set_up
from jaxcode.errors import BAD_INPUT, INTERRUPTED, InputError
from jaxcode.wording import in_shell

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
        Where to compute. Default: a GPU, if JAX has one and the job is large.
    float32
        Compute in single precision, which is less accurate.
    """
    if config:
        app.config = [cyclopts.config.Toml(config, must_exist=True, use_commands_as_keys=False)]
    try:
        function, arguments, _ = app.parse_args(tokens)
    finally:
        app.config = []
    if function not in COMMANDS:
        return function(*arguments.args, **arguments.kwargs)
    arguments.apply_defaults()
    given = arguments.arguments
    inputs = _inputs(given) + [config] * bool(config)
    settings = contextlib.nullcontext() if function is fitting.select else set_up(device, float32)
    with given["output"].claimed(function.__name__, inputs) as given["output"], settings:
        return function(*arguments.args, **arguments.kwargs)


def _inputs(arguments: Mapping[str, Any]) -> list[Any]:
    """Every file and folder that a command will read."""
    groups = [x if isinstance(x, list | tuple) else [x] for x in arguments.values()]
    paths = [x for group in groups for x in group if isinstance(x, Path)]
    if "modelling" not in arguments:
        return paths
    return paths + arguments["modelling"].prior_files(arguments["model"] or ())


def main(tokens: list[str] | None = None) -> int:
    """The exit status: 0, 1 for bad input, and 3 for a result that failed its checks."""
    before = in_shell.set(True)
    try:
        return app.meta(tokens) or 0
    except (InputError, OSError) as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as error:
        for note in getattr(error, "__notes__", ()):
            print(note, file=sys.stderr)
        return INTERRUPTED
    finally:
        in_shell.reset(before)
