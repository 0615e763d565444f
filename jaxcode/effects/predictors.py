"""What each parameter depends on: the columns that split it, and its formula."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxcode.data.trials import Trials, require_trials
from jaxcode.effects.columns import read_columns, sources
from jaxcode.effects.designs import Design, express
from jaxcode.effects.formulas import Formula, parse, term_name
from jaxcode.effects.functions import columns_in, factor_column
from jaxcode.effects.links import Link
from jaxcode.errors import InputError, listing
from jaxcode.models.model import Model
from jaxcode.parameters import Parameter, bounds_of, parameters_of

By = str | Sequence[str] | Mapping[str, Sequence[str]] | None
Formulas = str | Sequence[str] | Mapping[str, str] | None


class Predictor:
    """A formula, as the fitted trials settled it. Its parameter is `link.inverse(X @ β)`.

    `factors` has the column behind each factor, and `bars` a design for each term with a bar.
    """

    def __init__(self, formula: Formula, link: Link, trials: Trials):
        self.formula, self.link = formula, link
        self.factors: dict[str, str] = {}
        self.numbers: dict[str, bool] = {}
        for variable in formula.variables:
            columns = columns_in(variable, formula)
            self._require_known(columns, trials)
            text = [variable.name] == columns and not trials.table.holds_numbers(
                sources(trials, variable.name, "--formula")
            )
            if text or factor_column(variable):
                self.factors[variable.name] = columns[0]
            else:
                self.numbers |= {
                    c: variable.name == f"I({c})" or self.numbers.get(c, False) for c in columns
                }
        frame = self.read(trials)
        self.design = Design(formula, formula.terms, frame)
        self.bars = [Design(formula, terms, frame) for terms, _ in formula.bars]
        for bar, (terms, group) in zip(self.bars, formula.bars, strict=True):
            if group.casefold() not in ("subject", (trials.layout.subject or "").casefold()):
                formula.refuse(f"only 'subject' may stand after a bar, not '{group}'")
            if self.loading(bar.matrix(frame) @ bar.scaling, frame) is None:
                names = listing(term_name(term) for term in terms if term not in formula.terms)
                formula.refuse(f"{names} varies by subject, so must also stand outside the bar")

    def _require_known(self, columns: list[str], trials: Trials) -> None:
        for column in columns:
            if set(map(trials.table.find, trials.layout.responses)) & set(
                sources(trials, column, "--formula")
            ):
                self.formula.refuse(f"'{column}' is the response, which cannot predict itself")

    @property
    def columns(self) -> list[str]:
        return [*self.factors.values(), *self.numbers]

    def read(self, trials: Trials) -> pd.DataFrame:
        return read_columns(trials, self.factors, self.numbers, "--formula")

    def loading(self, columns: np.ndarray, frame: pd.DataFrame) -> np.ndarray | None:
        """Other columns as sums of this design's standardised ones."""
        return express(columns, self.design.matrix(frame) @ self.design.scaling)


@dataclasses.dataclass(frozen=True, eq=False)
class Predictors:
    """`splits` is by parameter, and `formulas` by parameter or by element.

    A split is the formula `0 + column`, stored as an index. A parameter that has both gets its
    formula's coefficients once for each condition.
    """

    splits: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    formulas: Mapping[str, Predictor] = dataclasses.field(default_factory=dict)

    def target_of(self, label: str) -> str:
        """The name that an element's formula goes by. An element's own formula wins."""
        return label if label in self.formulas else parameter_name(label)

    def of(self, label: str) -> Predictor | None:
        return self.formulas.get(self.target_of(label))

    def split_by(self, label: str) -> tuple[str, ...]:
        """A column that a formula names is left to that formula."""
        named = [c.casefold() for c in predictor.columns] if (predictor := self.of(label)) else []
        return tuple(
            c for c in self.splits.get(parameter_name(label), ()) if c.casefold() not in named
        )

    @property
    def columns(self) -> list[str]:
        named = [*self.splits.values(), *(each.columns for each in self.formulas.values())]
        return list(dict.fromkeys(column for columns in named for column in columns))

    @property
    def texts(self) -> list[str]:
        return [predictor.formula.text for predictor in self.formulas.values()]

    def refuse_bars(self, remedy: str) -> None:
        for predictor in self.formulas.values():
            if predictor.bars:
                predictor.formula.refuse(f"a term with a bar needs a population. {remedy}")


def parameter_name(label: str) -> str:
    return label.partition("[")[0]


def predictors_for(model: Model, trials: Trials, by: By, formulas: Formulas) -> Predictors:
    """Predictors from rules such as 'prior' and 'noise:prior', and from formulas' texts."""
    free = [p for p in parameters_of(model.task) if p.free.any()]
    splits = _splits(free, require_trials(trials), by)
    predictors = _formulas(free, trials, formulas)
    for target, predictor in predictors.items():
        if target != parameter_name(target) and model.open_orders:
            predictor.formula.refuse("an element is named. Give the number of nodes as well")
    return Predictors(splits, predictors)


def _splits(free: list[Parameter], trials: Trials, by: By) -> dict[str, tuple[str, ...]]:
    if isinstance(by, Mapping):
        by = [f"{name}:{column}" for name, columns in by.items() for column in _several(columns)]
    by_default = {p.name: p.split_by_default for p in free}
    splits: dict[str, tuple[str, ...]] = {}
    for rule in _several(by):
        name, _, column = ("", "", rule) if trials.table.find(rule) else rule.rpartition(":")
        if name and name not in by_default:
            raise InputError(
                f"'{name}' cannot be split. The free parameters are {listing(by_default)}."
            )
        for each in [name] if name else filter(by_default.get, by_default):
            splits[each] = tuple(dict.fromkeys([*splits.get(each, ()), column]))
    return splits


def _formulas(free: list[Parameter], trials: Trials, texts: Formulas) -> dict[str, Predictor]:
    if isinstance(texts, Mapping):
        texts = [
            text if "~" in text[1:] else f"{k} ~ {text.lstrip('~')}" for k, text in texts.items()
        ]
    targets = {p.name: p for p in free}
    targets |= {label: p for p in free for label in np.array(p.labels)[np.ravel(p.free)]}
    predictors = {}
    for formula in map(parse, _several(texts)):
        if formula.target not in targets:
            formula.refuse(f"'{formula.target}' is none of the free parameters {listing(targets)}")
        if formula.target in predictors:
            formula.refuse(f"'{formula.target}' gets a second formula. Join the two with +")
        link = Link(*map(float, bounds_of(targets[formula.target].prior)))
        predictors[formula.target] = Predictor(formula, link, trials)
    return predictors


def _several(texts: str | Sequence[str] | None) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts or ()
