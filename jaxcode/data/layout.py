"""Which columns hold what. The command line's data options are this class's fields."""

import dataclasses
import math
import shlex
from typing import Literal

from jaxcode.errors import InputError

CHOICES = {"scale": ("linear", "log"), "time_unit": ("s", "ms"), "decimal": ("point", "comma")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    task: Literal["comparison", "estimation", "search", "trace", "custom"] = "comparison"
    """What the subjects did."""
    subject: str | None = None
    """The column that names the subject. Default: 'subject', if there is one."""
    between: str | None = None
    """A column of between-subject groups. No subject may be in two."""
    sessions: bool = False
    """A subject may be in several files, which are taken in the order of their names."""
    trial: tuple[str, ...] = ()
    """Where a trial has several rows: the columns that a subject's rows of one trial agree in."""
    option: str | None = None
    """With --trial: the column that names the option that a row's item belongs to."""
    value: str | None = None
    """With --option: the column of the items' values."""
    response: str = "choice"
    """The column of responses."""
    parts: tuple[str, ...] = ()
    """Custom: the other columns of a response that has several parts."""
    out_of: str | None = None
    """The column of trials in each row, whose response counts the 'first' answers among them."""
    rt: str | None = None
    """The column of response times, which are then fitted together with the choices."""
    deadline: float | None = None
    """The longest response time that was allowed. Missed trials are then scored as slower."""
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
    scale: Literal["linear", "log"] = "linear"
    """The scale of the stimulus space."""
    period: float | None = None
    """The period of circular stimuli, such as 180 for orientations in degrees."""
    stimulus: str | None = None
    """Estimation: the column of stimuli. Default: 'stimulus'."""
    errors: bool = False
    """Estimation: the response column holds errors, and there is no stimulus."""
    resolution: float | None = None
    """Estimation: the step that responses were rounded to, or 0. Default: from the data."""
    ends: tuple[float, float] | None = None
    """Estimation: the lowest and highest answer that the scale allowed, or -inf and inf for none.
    Default: where answers pile up."""
    time: str | None = None
    """The column of exposures, or of a trace's sample times."""
    time_unit: Literal["s", "ms"] | None = None
    """The unit of all times. Default: seconds."""
    target: str | None = None
    """Search: the target's angle or vector. Without it, the items are similarities."""
    present: str | None = None
    """Search: the response that means 'present', where the answer is yes or no."""
    absent: str | None = None
    """Search: the response that means 'absent', where the other answers are items' numbers."""
    recorded: str = "item"
    """Trace: the column with the number of the item that was recorded."""
    dimensions: float | None = None
    """Search: the dimensions of the items' space. Default: 3, or that of the angles or vectors."""
    inputs: tuple[str, ...] = ()
    """Custom: the numeric columns that the task reads."""
    where: tuple[str, ...] = ()
    """Keep only the rows with COLUMN=VALUE; also !=, <, <=, > and >=. May be repeated."""
    score: tuple[str, ...] = ()
    """Score only these rows, by rules as in --where. A learning model still sees the others."""
    order: tuple[str, ...] = ()
    """The columns that put each subject's trials in the order seen. Default: the file's order."""
    sequence: str | None = None
    """Learning starts afresh for each subject, and for each value of this column."""
    missing: tuple[str, ...] = ()
    """A code for a missed trial or a missing item. May be repeated."""
    decimal: Literal["point", "comma"] | None = None
    """The numbers' decimal mark. Default: what each file shows."""

    def __post_init__(self) -> None:
        # JSON gives lists, and Python users write one option or one code without a tuple.
        for name in ("options", "inputs", "parts", "where", "score", "order", "trial", "missing"):
            given = getattr(self, name)
            values = given if isinstance(given, list | tuple) else [given]
            object.__setattr__(self, name, tuple(map(str, values)))
        for name in ("first", "first_label", "present", "absent"):
            if (code := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(code))
        for name in ("range", "ends"):
            if (pair := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(map(float, pair)))
        self._check()

    @property
    def responses(self) -> tuple[str, ...]:
        return (self.response, *([self.rt] if self.rt else self.parts))

    @property
    def second(self) -> float:
        """In the times' unit."""
        return 1000.0 if self.time_unit == "ms" else 1.0

    @property
    def declared(self) -> list[str]:
        """The codes that are said to be answers, even if one reads like a blank, as 'none' does."""
        return [code for code in (self.first, self.present, self.absent, *self.options) if code]

    def __str__(self) -> str:
        """As the command line's options, without those that are at their defaults."""
        words = []
        for name, value in vars(self).items():
            if value != getattr(Layout, name):
                values = value if isinstance(value, tuple) else [value] * (value is not True)
                words += [f"--{name.replace('_', '-')}", *map(str, values)]
        return shlex.join(words)

    def _check(self) -> None:
        if self.parts and (self.task != "custom" or self.out_of):
            raise InputError("--parts goes with --task custom, and not with --out-of.")
        if self.out_of and self.task not in ("comparison", "custom"):
            raise InputError("--out-of is for comparisons, and custom tasks that answer 0 or 1.")
        if self.rt and (self.task not in ("comparison", "custom") or self.parts or self.out_of):
            raise InputError(
                "--rt is for comparisons and custom tasks with two answers, one trial a row."
            )
        if self.deadline is not None and not (self.rt and 0 < self.deadline < math.inf):
            raise InputError("--deadline needs a number above 0, and --rt.")
        if (self.option or self.value) and not (self.option and self.value and self.trial):
            raise InputError("--option and --value go together, and with --trial.")
        if self.errors and (self.task != "estimation" or self.stimulus or self.scale == "log"):
            raise InputError("--errors is for estimation, with no --stimulus and no --scale log.")
        if self.range and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise InputError("--range needs a lower and then a higher finite number.")
        if self.ends and (self.period or not self.ends[0] < self.ends[1]):
            raise InputError("--ends needs a lower and then a higher number, and no --period.")
        if self.period is not None and not 0 < self.period < math.inf:
            raise InputError("--period needs a number above 0.")
        if not 0 <= (self.resolution or 0) < math.inf:
            raise InputError("--resolution needs a number above 0, or 0 for no rounding.")
        if self.criterion is not None and not math.isfinite(self.criterion):
            raise InputError("--criterion needs a finite number.")
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) not in (*allowed, getattr(Layout, name)):
                option = name.replace("_", "-")
                raise InputError(f"--{option} is '{allowed[0]}' or '{allowed[1]}', not '{value}'.")
        if self.scale == "log" and (self.period or (self.range and self.range[0] <= 0)):
            raise InputError("--scale log needs a range above 0, and no --period.")
