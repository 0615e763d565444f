"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """The data, an option or a saved file cannot be used as given."""


class TooFlexibleError(InputError):
    """A curve has more nodes than the data have distinct stimuli."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values quoted for a message, cut short when there are many."""
    quoted = [f"'{value}'" for value in values]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
