"""Checked trials, as arrays in the order seen. Every input has the trial axis last."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from jaxcode.data import bins, custom, direction
from jaxcode.data.columns import read_subjects
from jaxcode.data.files import load_table
from jaxcode.data.history import History
from jaxcode.data.layout import Layout
from jaxcode.data.search import answers_of
from jaxcode.data.sources import refuse_unnamed_subjects
from jaxcode.data.space import Space
from jaxcode.data.table import Table, natural_order
from jaxcode.data.timing import NO_ANSWER, Timing, choices_in, timing_of
from jaxcode.errors import InputError, listing


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """`inputs` are what the task reads; `codes` spell out categorical responses.

    `left_out` counts the rows that were not used, by subject and reason. Trials that agree on
    the `groups` columns are reported together, even by a model that is not split. A row of
    counts stands for `out_of` trials, and its response is their share of 'first' answers. With
    response times, a response is the choice and its time. `place` is each trial's row in the
    `history`, which a selection of trials keeps whole.
    """

    table: Table
    inputs: Mapping[str, np.ndarray]
    response: Float[np.ndarray, "trial *part"]
    subject: Shaped[np.ndarray, " trial"]
    history: History
    place: Int[np.ndarray, " trial"]
    layout: Layout = dataclasses.field(default_factory=Layout)
    codes: tuple[str, ...] = ()
    left_out: tuple[tuple[str, str, int], ...] = ()
    groups: tuple[str, ...] = ()
    simulated: bool = False
    out_of: Float[np.ndarray, " trial"] | None = None

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, inputs: list[str], response: str | list[str]
    ) -> "Trials":
        """Trials for a task of your own, from a frame whose rows are all to be used."""
        table = load_table(frame, ())
        if not table.find("subject"):
            refuse_unnamed_subjects([table])
        first, *parts = [response] if isinstance(response, str) else response
        layout = Layout(task="custom", inputs=tuple(inputs), response=first, parts=tuple(parts))
        for name in layout.responses:
            table.column(name, "response")
        reading = custom.read(table, layout)
        seen = (read_subjects(table, layout), History(table, layout), np.arange(len(table)))
        return cls(table, reading.inputs, reading.response, *seen, layout)

    def __len__(self) -> int:
        return len(self.response)

    def __getitem__(self, rows: Any) -> "Trials":
        rows = np.arange(len(self))[rows]
        return dataclasses.replace(
            self,
            table=self.table[rows],
            inputs={name: values[..., rows] for name, values in self.inputs.items()},
            response=self.response[rows],
            subject=self.subject[rows],
            place=self.place[rows],
            out_of=None if self.out_of is None else self.out_of[rows],
        )

    @property
    def counted(self) -> bool:
        return self.out_of is not None

    @property
    def timing(self) -> Timing | None:
        return timing_of(self.response, self.layout) if self.layout.rt else None

    @property
    def choices(self) -> Float[np.ndarray, "trial *part"]:
        """The responses without their times, and NaN where a deadline cut a trial short."""
        return choices_in(self.response) if self.layout.rt else self.response

    @property
    def weight(self) -> Float[np.ndarray, " trial"]:
        return np.ones(len(self)) if self.out_of is None else self.out_of

    @property
    def n_trials(self) -> int:
        """More than the rows, where those hold counts."""
        return int(self.weight.sum())

    @functools.cached_property
    def one_by_one(self) -> "Trials":
        """With a row for each trial that a row of counts stands for."""
        if not self.counted:
            return self
        rows = np.repeat(np.arange(len(self)), self.weight.astype(int))
        firsts = np.arange(len(rows)) - np.searchsorted(rows, rows) < self.outcomes[1][0, rows]
        return dataclasses.replace(self[rows], response=firsts * 1.0, out_of=None)

    @functools.cached_property
    def answered(self) -> "Trials":
        """One by one, without those that a deadline cut short."""
        return self[~np.isnan(self.choices)] if self.layout.deadline else self.one_by_one

    @property
    def outcomes(
        self,
    ) -> tuple[Float[np.ndarray, "outcome trial *part"], Float[np.ndarray, "outcome trial"]]:
        """Each row's responses, and how often each was given."""
        if self.out_of is None:
            return self.response[None], self.weight[None]
        firsts = np.round(self.response * self.out_of)
        return np.stack([0 * firsts + 1, 0 * firsts]), np.stack([firsts, self.out_of - firsts])

    def __repr__(self) -> str:
        origin = "simulated trials" if self.simulated else "trials"
        people = f"{len(self.subjects):,} subject" + "s" * (len(self.subjects) > 1)
        rows = f" in {len(self):,} rows" * self.counted
        text = f"{self.n_trials:,} {origin} of {people}{rows} from {self.table.source}"
        if self.layout.range:
            text += ", on a stimulus space from {:.4g} to {:.4g}".format(*self.layout.range)
        if late := self.layout.deadline and np.isnan(self.choices).sum():
            text += f", with {late:,} that have no answer by the deadline"
        counts = self.dropped.groupby("reason", sort=False)["trials"].sum()
        left_out = "; ".join(f"{count:,} {reason}" for reason, count in counts.items())
        unread = f" Not read: {listing(self.table.unread)}." * bool(self.table.unread)
        return f"{text}{bins.described(self.layout)}. Left out: {left_out or 'none'}.{unread}"

    @property
    def range(self) -> tuple[float, float]:
        if self.layout.range is None:
            raise InputError("These trials have no stimulus range.")
        return self.layout.range

    @property
    def facts(self) -> dict[str, Any]:
        """The settings that a named model takes from the trials."""
        layout, times = self.layout, np.unique(self.inputs.get("time", 1.0))
        if len(times) > 4:
            times = np.quantile(times, [0.1, 0.4, 0.7, 1], method="nearest")
        ends = layout.range or ((0.0, layout.period) if layout.period else None)
        space = Space(*ends, "circular" if layout.period else layout.scale) if ends else None
        # Rounded so coarsely, the responses' scale tells a fold nothing about held-out trials.
        spread = 10 ** (np.round(2 * np.log10(self.response.std() or 1)) / 2)
        return {
            "range": layout.range,
            "space": space,
            "options": self.option_names,
            "times": times.tolist(),
            "time_unit": layout.time_unit or "s",
            **bins.settings(self.inputs, self.response, self.subject_index, layout),
            "timing": self.timing,
            "answers": answers_of(layout),
            "dimensions": layout.dimensions or (2 if layout.period else 3),
            "response_scale": [
                float(np.round(self.response.mean() / spread) * spread),
                float(spread),
            ],
        }

    @property
    def option_names(self) -> tuple[str, ...]:
        return ("first", "second") if self.layout.items else self.layout.options

    @property
    def stimuli(self) -> Float[np.ndarray, " stimulus"]:
        """Every stimulus that was shown, with angles wrapped into the range."""
        inputs, period = self.one_by_one.inputs, self.layout.period
        shown = inputs["side"] != 0 if "side" in inputs else inputs.get("shown", slice(None))
        if not {"stimulus", "items", "similarity"} & set(inputs):
            return np.concatenate([np.ravel(values) for values in inputs.values()])
        stimuli = next(inputs[k] for k in ("stimulus", "items", "similarity") if k in inputs)[shown]
        low = (self.layout.range or (0,))[0]
        return low + (stimuli - low) % period if period else stimuli

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct stimuli, and how often each was shown."""
        return np.unique(self.stimuli, return_counts=True)

    @property
    def dropped(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.left_out), columns=["subject", "reason", "trials"])

    @property
    def n_dropped(self) -> int:
        """Trials that were asked for but could not be used."""
        return sum(
            count for _, reason, count in self.left_out if reason not in (FILTERED, UNSCORED)
        )

    @property
    def cautions(self) -> list[str]:
        missed = sum(count for _, reason, count in self.left_out if reason == MISSED)
        if (share := missed / (missed + len(self))) < MANY_MISSED:
            return []
        return [
            f"{share:.0%} of the trials are missing a response, and were left out. If the hard "
            "ones were missed most, as under a deadline, the fit underestimates the noise and "
            "overestimates precision. With --rt and --deadline, they are scored."
        ]

    @functools.cached_property
    def subjects(self) -> list[str]:
        return natural_order(pd.unique(self.subject))

    @functools.cached_property
    def subject_index(self) -> Int[np.ndarray, " trial"]:
        return pd.Index(self.subjects).get_indexer(self.subject)

    @functools.cached_property
    def kind(self) -> Int[np.ndarray, " trial"]:
        """Trials of one kind have the same inputs and response, so one stands for all."""
        rows = [np.reshape(x, (-1, len(self))) for x in [*self.inputs.values(), self.response.T]]
        frame = pd.DataFrame(np.concatenate(rows, dtype=float).T)
        return frame.groupby(list(frame.columns), dropna=False).ngroup().to_numpy()

    def totals(self, by_trial: Any) -> Any:
        """A series or a frame with a row for each trial, summed for each subject."""
        totals = by_trial.groupby(self.subject_index).sum()
        return totals.set_axis(pd.Index(self.subjects, name="subject"))

    def condition(self, *columns: str) -> Shaped[np.ndarray, " trial"]:
        """Each trial's label for these columns."""
        labels = {name: self.table.labels(self.table.column(name, "--by")) for name in columns}
        return join_labels(labels, len(self))

    def require(
        self, task: str, period: float | None = None, **ranges: tuple[float, float]
    ) -> None:
        """Refuse trials of another task, or with inputs outside a model's ranges."""
        if self.layout.task != task:
            raise InputError(f"A model of the {task} task cannot take {self.layout.task} trials.")
        if not np.isclose(period or 0, self.layout.period or 0, atol=0):
            raise InputError(
                f"The trials have {_circularity(self.layout.period)}, but the model has "
                f"{_circularity(period)}."
            )
        for name, (low, high) in ranges.items():
            least, most = self.inputs[name].min(), self.inputs[name].max()
            if least < low or most > high:
                raise InputError(
                    f"{self.table.source} has stimuli from {least:g} to {most:g}, outside the "
                    f"model's range, {low:g} to {high:g}."
                )

    def require_one_direction(self) -> None:
        """Refuse to pool subjects of whom some have their response codes the wrong way round."""
        below = direction.against(
            self.inputs, self.choices, self.weight, self.layout, self.subject_index
        )
        # Among many subjects who guess, some are below chance by luck.
        clearly = np.sqrt(direction.CLEARLY**2 + 2 * np.log(len(below)))
        if names := np.array(self.subjects)[below > clearly].tolist():
            column = self.layout.subject or "subject"
            raise InputError(
                f"{self.table.source}: the responses of subject {listing(names)} are clearly below "
                "chance, as if coded the wrong way round. Recode them, leave them out with "
                f"--where '{column}!={names[0]}', or fit --per-subject."
            )

    def require_times_like(self, fitted: "Trials") -> None:
        """Refuse times in another unit than those that a result was fitted to."""
        mine, theirs = (np.abs(t.inputs.get("time", 1.0)).max() for t in (self, fitted))
        units = [t.layout.time_unit for t in (self, fitted)]
        declared_apart = all(units) and units[0] != units[1]
        if declared_apart or (mine and theirs and not 0.01 < mine / theirs < 100):
            raise InputError(
                f"{self.table.source} has times up to {mine:g}, which do not suit a result that "
                f"was fitted to times up to {theirs:g} {units[1] or 's'}. Convert them to its unit."
            )

    def thinned(self, most: int) -> "Trials":
        """Evenly spaced trials, for a summary that more of them would not change."""
        return self[np.unique(np.linspace(0, len(self) - 1, most).astype(int))]

    def grouped_by(self, *columns: str) -> "Trials":
        return dataclasses.replace(self, groups=columns)

    def with_response(self, response: Float[np.ndarray, " trial"]) -> "Trials":
        """The same trials with simulated responses, in the arrays and in the table."""
        values = np.round(response * self.weight).astype(int) if self.counted else response
        text = values.astype(str).reshape(len(self), -1).astype(object)
        if self.codes:
            answers = values.reshape(len(self), -1)[:, 0].astype(int)
            text[:, 0] = np.array(self.codes)[answers]
            text[answers == NO_ANSWER] = ""
        columns = [self.table.find(name) or name for name in self.layout.responses]
        cells = dict(zip(columns, text.astype(str).T, strict=True))
        table = self.table.with_cells(self.table.cells.assign(**cells))
        return dataclasses.replace(self, table=table, response=response, simulated=True)

    def to_frame(self, unscored: bool = False) -> pd.DataFrame:
        """The rows that were used, as the text that was read. Simulated ones are marked as such.

        With `unscored`, the other rows that were seen lie between them, with blank responses.
        """
        cells = self.table.cells.set_axis(self.place)
        if unscored:
            others = self.history.table.without(self.layout.responses).cells.reset_index(drop=True)
            cells = pd.concat([cells, others.drop(self.place)]).sort_index(kind="stable").fillna("")
        mark = {self.table.find("simulated") or "simulated": "True"} if self.simulated else {}
        return cells.assign(**mark).reset_index(drop=True)


FILTERED, UNSCORED, MISSED = "by --where", "by --score", "with no response"
MANY_MISSED = 0.05


def require_trials(trials: object) -> Trials:
    if not isinstance(trials, Trials):
        raise InputError(f"Trials are needed here, not a {type(trials).__name__}. Use read_trials.")
    return trials


def _circularity(period: float | None) -> str:
    return f"a period of {period:g}" if period else "no period"


def join_labels(labels: Mapping[str, np.ndarray], size: int) -> np.ndarray:
    """One label from several columns: its value alone, or 'prior=upward, side=left'."""
    if len(labels) <= 1:
        return next(iter(labels.values()), np.full(size, "", object))
    named = [f"{name}=" + np.asarray(values, object) for name, values in labels.items()]
    return functools.reduce(lambda left, right: left + ", " + right, named)
