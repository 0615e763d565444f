"""The commands that fit and compare."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import jaxcode as jc
from jaxcode.cli.options import Data, Folds, Modelling, Settings, Work, assignments
from jaxcode.cli.output import Output, say, write_summary
from jaxcode.data.layout import Layout
from jaxcode.errors import UNCONVERGED, InputError

LAYOUT, OUTPUT, MODELLING, FOLDS, WORK = Layout(), Output(), Modelling(), Folds(), Work()
SETTINGS = Settings()


def read(data: list[Path], like: Layout | None = None, **options: Any) -> Any:
    trials = jc.read_trials(data if len(data) > 1 else data[0], like, **options)
    say(f"Read {trials!r}")
    return trials


def analyze(
    data: list[Path] | None = None,
    /,
    *,
    by: str | None = None,
    layout: Data = LAYOUT,
    settings: Settings = SETTINGS,
    folds: Folds = FOLDS,
    work: Work = WORK,
    output: Output = OUTPUT,
) -> int:
    """The paper's whole analysis; with no file, of the built-in simulated experiment.

    Parameters
    ----------
    data
        Trial files, or a folder of them.
    by
        The column of prior conditions. Default: 'prior', if there is one.
    """
    if not data and layout != LAYOUT:
        raise InputError("Options that describe a data file need a file. Name it before them.")
    trials = (
        read(data, **vars(layout)) if data else jc.analysis.averaging_experiment(seed=output.seed)
    )
    with work.options(output) as options:
        found = jc.analysis.analyze(
            trials, by, seed=output.seed, settings=settings.settings, **folds.options, **options
        )
        with output.writing(found.efficient) as folder:
            page = jc.report.analysis_page(found)
            say(*page.findings, *page.cautions)
            _write_comparison(page, found.comparison, folder)
            jc.files.write_csv(found.subjects.parameters, folder / "subject_parameters.csv")
    return _status(found.comparison)


def fit(
    data: list[Path],
    /,
    *,
    model: str = "",
    per_subject: bool = False,
    priors: Annotated[bool, Parameter(name="--map")] = False,
    starts: int = 8,
    max_steps: int = 5000,
    tune: str | None = None,
    layout: Data = LAYOUT,
    modelling: Modelling = MODELLING,
    output: Output = OUTPUT,
) -> int:
    """Fit one model by maximum likelihood.

    Parameters
    ----------
    data
        Trial files, or a folder of them.
    model
        Comparison: constant, noise, transform, general, efficient, efficient-power, bayesian.
        Estimation: bayesian, weber, flat, free. Search: search. Trace: trace.
    per_subject
        Fit each subject apart.
    priors
        Add the model's weak priors.
    starts
        The starts in each round. More rounds follow when they disagree.
    max_steps
        The most evaluations from each start.
    tune
        Choose a setting by cross-validation, as in smoothness=1,2,4,8.
    """
    trials = read(data, **vars(layout))
    built, effects = modelling.build(model, trials)
    for setting, values in assignments([tune] if tune else []).items():
        values = [int(value) if value.is_integer() else value for value in values]
        built, scores = jc.tune(built, trials, setting, values, **effects, seed=output.seed)
        say(scores.to_string(index=False))
    result = jc.fit(
        built,
        trials,
        **effects,
        per_subject=per_subject,
        priors=priors,
        starts=starts,
        max_steps=max_steps,
        seed=output.seed,
    )
    with output.writing(result) as folder:
        say(result)
        return _report(result, folder)


def sample(
    data: list[Path],
    /,
    *,
    model: str = "",
    shared: tuple[str, ...] = (),
    chains: int = 4,
    draws: int = 500,
    max_draws: int = 8000,
    target_accept: float = 0.85,
    layout: Data = LAYOUT,
    modelling: Modelling = MODELLING,
    work: Work = WORK,
    output: Output = OUTPUT,
) -> int:
    """Sample the hierarchical posterior by NUTS.

    Parameters
    ----------
    data
        Trial files, or a folder of them.
    model
        Any model that fit takes.
    shared
        A parameter that is the same for all subjects. May be repeated.
    chains
        The number of chains. A multiple of 8 from 32 up may be short.
    draws
        The draws of each chain. More are made until the checks pass.
    max_draws
        The most draws of each chain.
    target_accept
        The acceptance rate that the step size is tuned for.
    """
    trials = read(data, **vars(layout))
    built, effects = modelling.build(model, trials)
    limits: dict[str, Any] = {
        "draws": draws,
        "max_draws": max_draws,
        "target_accept": target_accept,
    }
    with work.options(output) as options:
        result = jc.sample(
            built,
            trials,
            **effects,
            shared=shared,
            chains=chains,
            seed=output.seed,
            **limits,
            **options,
        )
        with output.writing(result) as folder:
            say(result)
            prior = jc.sample_prior(
                result.require_model(),
                trials,
                **effects,
                shared=shared,
                draws=100,
                seed=output.seed,
            )
            return _report(result, folder, prior=prior, loo=jc.loo(result))


def _report(result: Any, folder: Path, **extras: Any) -> int:
    page = jc.report.result_page(result, **extras)
    cautions = [text for text in page.cautions if text not in result.warnings]
    said = [f"{result.headline}.", *result.cautions]
    say(*(text for text in [*page.findings, *cautions] if text not in said))
    write_summary(result.summary | {"findings": page.findings, "cautions": cautions}, folder)
    page.write(folder)
    (folder / "methods.txt").write_text(page["methods"].text, encoding="utf-8")
    return 0 if result.converged or getattr(result, "per_subject", False) else UNCONVERGED


def compare(
    data: list[Path],
    /,
    *,
    model: tuple[str, ...] = (),
    layout: Data = LAYOUT,
    modelling: Modelling = MODELLING,
    folds: Folds = FOLDS,
    work: Work = WORK,
    output: Output = OUTPUT,
) -> int:
    """Compare models by BIC, held-out score and selection across subjects.

    Parameters
    ----------
    data
        Trial files; or, with no --model, saved results (posteriors are compared by LOO).
    model
        Repeated for each model: NAME, or NAME:SETTING=VALUE,by=COLUMN,formula=TEXT with its own.
    """
    names = list(model) or [str(path) for path in data]
    if len(set(names)) < max(2, len(names)):
        raise InputError("Name two or more different models with --model, or saved results.")
    if model:
        trials = read(data, **vars(layout))
        built = [modelling.build(spec, trials, one_of_several=True) for spec in model]
        known = {name for each, _ in built for name in each.settings}
        if unused := set(modelling.settings) - known:
            raise InputError(f"None of these models has the setting '{min(unused)}'.")
        results = [jc.fit(each, trials, **effects, seed=output.seed) for each, effects in built]
    else:
        results = [jc.load(path) for path in data]
    with work.options(output) as options:
        named = dict(zip(names, results, strict=True))
        found = jc.compare(named, seed=output.seed, **folds.options, **options)
        page = jc.report.comparison_page(found)
        say(
            found,
            *(x for x in page.findings if x not in found.disagreement),
            *results[0].trials.cautions,
        )
        with output.writing() as folder:
            _write_comparison(page, found, folder)
    return _status(found)


def _status(comparison: Any) -> int:
    """A loser that has not converged is flagged in the output, but fails no script."""
    return 0 if comparison.summary["converged"] else UNCONVERGED


def _write_comparison(page: Any, comparison: Any, folder: Path) -> None:
    write_summary(
        comparison.summary | {"findings": page.findings, "cautions": page.cautions}, folder
    )
    page.write(folder)
    jc.files.write_csv(comparison.evidence.reset_index(), folder / "evidence.csv")


def select(
    evidence: Path,
    /,
    *,
    models: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    holds: Literal["log-evidence", "bic", "aic"] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    method: Literal["exact", "variational"] = "exact",
    family: tuple[str, ...] = (),
    output: Output = OUTPUT,
) -> None:
    """Random-effects selection from a table of log evidences.

    Parameters
    ----------
    evidence
        A table with the column 'subject' and a column for each model.
    models
        The models' columns. Default: all the others.
    holds
        What those columns hold. Default: log evidences, of which the higher is the better.
    decimal
        The numbers' decimal mark. Default: what the file shows.
    method
        The exact posterior, or its variational approximation.
    family
        Models to sum over: NAME=MODEL,MODEL. May be repeated.
    """
    families = {rule.partition("=")[0]: rule.partition("=")[2].split(",") for rule in family}
    found = jc.select(
        jc.read_evidence(evidence, models, holds, decimal), method, families, output.seed
    )
    say(found)
    with output.writing() as folder:
        jc.files.write_csv(found.table, folder / "group.csv")
        if families:
            jc.files.write_csv(found.families, folder / "families.csv")
