"""Groups of options that several commands share."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import jaxcode as jc
from jaxcode.cli.output import Output, numbered
from jaxcode.data.layout import Layout
from jaxcode.errors import InputError

Data = Annotated[Layout, Parameter(name="*", group="Data", consume_multiple=True)]
Rules = tuple[str, ...]
RULES = ("by", "formula", "fix", "free", "set")
Effects = dict[str, Any]
"""The `by` and the `formulas` that a model is given with."""
OURS = ".jaxcode-pieces"
"""The file that marks a folder of checkpoints as made by jaxcode."""


@Parameter(name="*", group="Model")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Those that the comparison models share. One left unset keeps the model's default."""

    noise_nodes: int | None = None
    """The noise polynomial's nodes, 2 to 8. Default: chosen by BIC."""
    transform_nodes: int | None = None
    """The transform polynomial's nodes, 2 to 8. Default: chosen by BIC."""
    sums: bool | None = None
    """Compare the options' sums, not their means."""
    bias: bool | None = None
    """Fit a bias toward the first option."""
    decision_noise: bool | None = None
    """Fit noise that is added at the decision."""
    lapse: Annotated[bool | None, Parameter(negative="--no-lapse")] = None
    """Fit a rate of guesses. Default: on for estimation, search and response times."""
    bound: Literal["constant", "collapsing"] | None = None
    """With --rt: where the evidence stops. Default: constant."""
    clock: Literal["linear", "power", "saturating"] | None = None
    """With --rt: how precision grows while the subject decides. Default: linear."""

    @property
    def settings(self) -> dict[str, Any]:
        given = {k: x for k, x in vars(self).items() if k not in RULES}
        return {name: value for name, value in given.items() if value is not None}


@Parameter(name="*", group="Model")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Modelling(Settings):
    by: Rules = ()
    """Split the model's usual parameters by COLUMN, or one by NAME:COLUMN. May be repeated."""
    formula: Rules = ()
    """Let a parameter follow columns: 'NAME ~ TERMS', in lme4's notation. May be repeated."""
    fix: Rules = ()
    """Hold a parameter at a value: NAME=VALUE. May be repeated."""
    free: Rules = ()
    """Fit a parameter that is fixed by default. May be repeated."""
    set: Rules = ()
    """A value to simulate with, or to start from: NAME=VALUE, or NAME=V1,V2,V3.
    NAME:TERM=VALUE is a formula's coefficient to simulate with."""
    precision: str | None = None
    """The precision law: constant, linear, saturating; for search also modulated, printed."""
    prior: str | None = None
    """uniform, normal, lognormal, power, offset-power, triangular, upward, downward, cardinal,
    free, histogram, or the file of a table."""
    encoder: str | None = None
    """efficient, linear, log or free."""
    decoder: str | None = None
    """mean, median, mode, or loss to fit the exponent q."""
    loss_scale: Literal["linear", "log"] | None = None
    """On a log scale, 'linear' makes the decoder minimise the error of the stimulus itself."""
    learning: Literal["decoder", "encoder", "both"] | None = None
    """The part whose prior follows recent stimuli."""
    stimulus_noise: bool | None = None
    """Fit noise in the stimulus, before it is encoded."""
    response_gain: bool | None = None
    """Estimation: fit a factor on the estimate."""
    response_shift: bool | None = None
    """Estimation: fit a constant that is added to the estimate."""
    smoothness: float | None = None
    """How strongly free curves are smoothed. Default: 2."""
    grid: int | None = None
    """The observer's first grid, which is refined as needed."""
    match: str | None = None
    """The search's match rule: cosine or features."""
    spread: Annotated[str | None, Parameter(name="--value-spread")] = None
    """What modulates precision: variance or sd."""
    odds: str | None = None
    """The search's prior odds: constant, set-size, relaxing or relaxing-to-set-size."""

    def prior_files(self, specs: str | Sequence[str]) -> list[Path]:
        """The tables of priors that these models will read."""
        own = [_settings_of(spec) for spec in ([specs] if isinstance(specs, str) else specs)]
        priors = [self.prior or "", *(x for each in own for key, _, x in each if key == "prior")]
        return [Path(prior) for prior in priors if Path(prior).suffix]

    def build(
        self, spec: str, trials: "jc.Trials", one_of_several: bool = False
    ) -> tuple[Any, Effects]:
        """A model and its effects, from NAME or NAME:SETTING=VALUE,by=COLUMN,fix=NAME=VALUE.

        One of several models passes over the shared settings that it does not have.
        """
        name = spec.partition(":")[0]
        known = jc.models.RECIPES[jc.models.resolve(name, trials.layout.task)].settings
        settings = {k: x for k, x in self.settings.items() if k in known or not one_of_several}
        rules = {key: list(getattr(self, key)) for key in RULES}
        for key, equals, value in _settings_of(spec):
            if key in rules:
                rules[key].append(value)
            else:
                settings[key.replace("-", "_")] = _parsed(value) if equals else True
        if Path(str(settings.get("prior"))).suffix:
            settings["prior"] = jc.read_prior(settings["prior"])
        try:
            model = jc.models.for_trials(name, trials, **settings)
        except TypeError as error:
            raise InputError(f"A setting in '{spec}' has a value of the wrong kind.") from error
        model = model.set(**assignments(rules["set"])).free(*rules["free"])
        return model.fix(**assignments(rules["fix"])), {
            "by": rules["by"],
            "formulas": rules["formula"],
        }


def _settings_of(spec: str) -> list[tuple[str, str, str]]:
    parts = re.split(r",(?=[A-Za-z])(?![^(]*\))", spec.partition(":")[2])
    return [part.partition("=") for part in parts if part]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def assignments(rules: Any) -> dict[str, Any]:
    found = {}
    for rule in rules:
        name, _, values = rule.rpartition("=")
        try:
            found[name.strip()] = [float(value) for value in values.split(",")]
        except ValueError:
            raise InputError(f"'{rule}' should read NAME=NUMBER.") from None
    return found


@Parameter(name="*", group="Cross-validation")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Folds:
    folds: int = 10
    """The number of folds."""
    hold_out: Literal["trials", "subjects"] = "trials"
    """Interleaved trials of each subject, or whole subjects."""
    pooled_folds: bool = False
    """Fit everyone's training trials together, not each subject's."""
    plain_folds: bool = False
    """Plain maximum likelihood in the folds, without the weak priors."""
    choose_orders: bool = False
    """Choose polynomial orders within each fold, not beforehand."""

    @property
    def options(self) -> dict[str, Any]:
        same = {name: getattr(self, name) for name in ("folds", "hold_out", "choose_orders")}
        return same | {"per_subject": not self.pooled_folds, "priors": not self.plain_folds}


@Parameter(name="*", group="Long runs")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Work:
    resume: Path | None = None
    """A folder for checkpoints, from which a rerun goes on. Default: one beside --out."""
    scheduler: str | None = None
    """The address of a Dask scheduler to run the work on."""

    @contextlib.contextmanager
    def options(self, out: Output) -> Iterator[dict[str, Any]]:
        """The default folder outlives an interruption, and is removed after a finished run."""
        with contextlib.nullcontext(self.resume) if self.resume else _unfinished(out) as folder:
            if self.scheduler is None:
                yield {"resume": folder}
                return
            try:
                from distributed import Client
            except ImportError:
                raise InputError("--scheduler needs jaxcode's 'dask' extra.") from None
            with Client(self.scheduler) as client:
                yield {"resume": folder, "client": client}


@contextlib.contextmanager
def _unfinished(out: Output) -> Iterator[Path]:
    from jaxcode.execution.checkpoints import checkpoints_in

    whole = out.folder.resolve()
    names = numbered(whole.with_name(f"{whole.name}.unfinished"))
    folder = next(name for name in names if (name / OURS).exists() or not name.exists())
    folder.mkdir(exist_ok=True)
    (folder / OURS).touch()
    try:
        yield folder
        for file in checkpoints_in(folder):
            file.unlink()
    finally:
        if list(folder.iterdir()) == [folder / OURS]:
            (folder / OURS).unlink()
            folder.rmdir()
