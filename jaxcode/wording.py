"""Messages are written with a shell's options. In Python they are shown as its arguments."""

import contextvars
import re

in_shell = contextvars.ContextVar("in_shell", default=False)
FLAGS = {
    "map": "priors=True",
    **{name: f"{name.replace('-', '_')}=True" for name in ("per-subject", "sessions", "errors")},
}
NAMED_VALUES = {
    "bound": "collapsing",
    "by": r"\w+:\w+",
    "decimal": "point|comma",
    "encoder": "efficient",
    "holds": "aic|bic|log-evidence",
    "order": "block trial",
    "scale": "log",
    "subject": r"[\w.]*\w(?=[,.])",
    "task": "comparison|estimation|search|trace|custom",
    "time-unit": "m?s",
    "trial": "block trial",
}
PLAIN = (
    "absent between criterion deadline ends first first-label formula grid inputs items labels "
    "learning missing models option options out-of parts period present range recorded resolution "
    "response rt score sequence spread stimulus target time value where"
)


def as_typed(message: str) -> str:
    """With options as the caller would type them."""
    if in_shell.get():
        return message
    message = re.sub(r"--model (bayesian)", r"the model '\1'", message)
    message = message.replace(" with --model", "").replace("--set values", "set() values")
    for name, argument in FLAGS.items():
        message = re.sub(rf"--{name}(?![\w-])", argument, message)
    for name in [*NAMED_VALUES, *PLAIN.split()]:
        value = rf"'[^']*'|-?\d(?:[\d.e+]*\d)?|{NAMED_VALUES.get(name, '(?!)')}"
        message = re.sub(
            rf"(?<![\w'-])--({name})(?![\w-])(?: ({value})(?!\w))?", _argument, message
        )
    return message


def _argument(match: re.Match[str]) -> str:
    name, value = match[1].replace("-", "_").replace("formula", "formulas"), match[2] or ""
    if value[:1].isalpha():
        value = repr(value.split() if " " in value else value)
    return f"{name}={value}"
