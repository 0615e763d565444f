"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxcode.wording import as_typed

BAD_INPUT, UNCONVERGED, INTERRUPTED = 1, 3, 130
"""The command line's exit statuses."""


class InputError(ValueError):
    """The data, an option or a saved file cannot be used as given."""

    def __str__(self) -> str:
        return as_typed(super().__str__())


class TooFlexibleError(InputError):
    """A curve has more nodes than the data have distinct stimuli."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values quoted for a message, cut short when there are many."""
    quoted = [f"'{value}'" for value in values]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def pick[Part](kind: str, name: Any, choices: Mapping[str, Callable[[], Part]]) -> Part:
    """A built-in part by its name. Anything but a name is the user's own part."""
    if not isinstance(name, str):
        return name
    if name not in choices:
        raise InputError(f"The {kind} is one of {listing(choices)} here, not '{name}'.")
    return choices[name]()
