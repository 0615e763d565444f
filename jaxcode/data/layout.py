"""Which columns hold what. The command line's data options are this class's fields."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    task: Literal["comparison"] = "comparison"
    """What the subjects did."""
    subject: str | None = None
    """The column that names the subject. Default: 'subject', if there is one."""
    response: str = "choice"
    """The column of responses."""
    options: tuple[str, ...] = ("red", "green")
    """Each option's columns: the column of that name, or else that name followed by a number."""
    items: str | None = None
    """The columns of the items in the order shown: this name followed by a number."""
    labels: str | None = None
    """The columns that say which option each of the items belongs to."""
    first_label: str | None = None
    """The label of the first option's items."""
    first: str | None = None
    """The response that means the first option. Needed unless responses are the options' names."""
    criterion: float | None = None
    """The fixed value that a single option is judged against."""
    range: tuple[float, float] | None = None
    """The lowest and highest possible stimulus. Default: from the data."""
    where: tuple[str, ...] = ()
    """Keep only the rows with COLUMN=VALUE, or COLUMN!=VALUE. May be repeated."""
    missing: tuple[str, ...] = ()
    """A response that means the trial was missed. May be repeated."""

    def __post_init__(self) -> None:
        # JSON gives lists, and Python users write one option or one code without a tuple.
        for name in ("options", "where", "missing"):
            given = getattr(self, name)
            values = given if isinstance(given, list | tuple) else [given]
            object.__setattr__(self, name, tuple(map(str, values)))
        if self.range is not None:
            object.__setattr__(self, "range", tuple(map(float, self.range)))
