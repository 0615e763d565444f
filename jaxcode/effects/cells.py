"""A *cell* is the trials that share their factors' levels; a *unit*, the cells fitted together."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from jaxcode.data.trials import Trials, join_labels
from jaxcode.effects.columns import belongs_to_options, read_columns, sources
from jaxcode.effects.predictors import Predictors
from jaxcode.errors import InputError
from jaxcode.parameters import Parameter


class Cells:
    """There is one unit for everyone, or `per_subject` one for each."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        trials: Trials,
        predictors: Predictors,
        per_subject: bool,
    ):
        self.trials, named = trials, [trials.table.column(name, "--by") for name in trials.groups]
        for p in parameters:
            factors = [*predictors.splits.get(p.name, ())]
            for predictor in filter(None, map(predictors.of, p.labels)):
                factors += predictor.factors.values()
            named += filter(None, (self._source(name, p) for name in factors))
            require_option(p, factors, trials)
        frame = read_columns(trials, {column: column for column in named}, {}, "--by")
        factors = {column: frame[column].array for column in frame}
        units = trials.subject_index if per_subject else np.zeros(len(trials), int)
        keys = pd.DataFrame(dict(enumerate([units, *(each.codes for each in factors.values())])))
        self.of_trial = keys.groupby(list(keys.columns)).ngroup().to_numpy()
        first = np.unique(self.of_trial, return_index=True)[1]
        self.labels = {column: np.asarray(each[first], object) for column, each in factors.items()}
        self.unit = units[first]
        self.subject = trials.subject[first] if per_subject else np.full(len(first), "", object)
        self.condition = join_labels(self.labels, len(first))
        self.n_trials = np.bincount(self.of_trial, trials.weight)

    def __len__(self) -> int:
        return len(self.unit)

    def split(self, parameter: Parameter, by: Iterable[str]) -> Shaped[np.ndarray, " cell"]:
        """Each cell's condition, for a parameter that these columns split."""
        place = np.full(len(self), self.trials.option_names[parameter.option or 0], object)
        columns = {name: self._source(name, parameter) for name in by}
        labels = {name: self.labels[c] if c else place for name, c in columns.items()}
        return join_labels(labels, len(self))

    def _source(self, name: str, parameter: Parameter) -> str | None:
        """The column that holds a parameter's level, or None where that is the option's place."""
        columns = sources(self.trials, name, "--by")
        return columns[(parameter.option or 0) % len(columns)] if columns else None


def require_option(parameter: Parameter, columns: Iterable[str], trials: Trials) -> None:
    for column in columns:
        if parameter.option is None and belongs_to_options(trials, [column]):
            raise InputError(
                f"'{column}' belongs to an option, but this model's '{parameter.name}' belongs to "
                "the whole trial. Name a parameter of the 'bayesian' model, as in --by "
                "precision:option."
            )
