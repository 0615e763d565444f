"""The commands that use a model: prediction, simulation, sensitivity and recovery."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import jaxcode as jc
from jaxcode.cli.fitting import LAYOUT, MODELLING, OUTPUT, WORK, read
from jaxcode.cli.options import Data, Effects, Modelling, Work, assignments
from jaxcode.cli.output import Output, say, write_summary
from jaxcode.data.layout import Layout
from jaxcode.errors import InputError


def _like(result: Any, data: list[Path], where: tuple[str, ...], responses: bool | None) -> Any:
    """Other trials, read as a result's were. A `where` of its own replaces the saved one."""
    saved = result.trials.layout
    try:
        return read(data, saved, responses=responses, **({"where": where} if where else {}))
    except InputError as error:
        error.add_note(
            f"This file is read as the result's trials were: {saved}. Only --where can be given "
            "here, and it replaces all the saved rules."
        )
        raise


def predict(
    result: Path, data: list[Path], /, *, where: tuple[str, ...] = (), output: Output = OUTPUT
) -> None:
    """Apply a saved result to other trials, which are read as the first were.

    Parameters
    ----------
    result
        A result.nc, or its folder.
    data
        Trial files, or a folder of them. They need no responses.
    where
        The rows to keep, in place of the saved rule.
    """
    saved = jc.load(result)
    trials = _like(saved, data, where, None)
    found = jc.predict(saved, trials)
    summary = {"n_trials": trials.n_trials, "n_dropped": trials.n_dropped}
    if not saved.converged:
        say(*saved.warnings[:3])
    if trials.table.find(trials.layout.response):
        summary["log_likelihood"] = total = float(found["log_likelihood"].sum())
        say(f"Log-likelihood under {saved.label}: {total:,.2f}")
    else:
        found = found.drop(columns="log_likelihood")
        say(f"With no column '{trials.layout.response}', only predictions are made.")
    found.insert(0, "row", trials.table.cells.index.get_level_values(1))
    table = trials.to_frame().rename(columns={name: f"{name}_in_file" for name in found})
    with output.writing() as folder:
        write_summary(summary | {"model": saved.name, "converged": saved.converged}, folder)
        jc.files.write_csv(table.join(found), folder / "predictions.csv")
        jc.files.write_csv(jc.latents(saved, trials), folder / "latents.csv")


def _sources(
    data: list[Path] | None, specs: tuple[str, ...], layout: Layout, modelling: Modelling, seed: int
) -> tuple[dict[str, Any], "jc.Trials", Effects]:
    """Saved results or models, the design to use them on, and the models' effects."""
    saved = [path for path in data or [] if path.suffix == ".nc" or (path / "result.nc").exists()]
    files = [path for path in data or [] if path not in saved]
    if saved and (specs or modelling != MODELLING):
        raise InputError("A saved result brings its own model, so it takes no model options.")
    unused = dataclasses.replace(layout, where=()) if saved and files else layout
    if unused != LAYOUT and (saved or not files):
        raise InputError(
            "Options that describe a data file need a file of stimuli. With a saved result that "
            "file is read as the first was, and takes only --where."
        )
    if saved:
        results = {str(path): jc.load(path) for path in saved}
        first = next(iter(results.values()))
        return results, _like(first, files, layout.where, False) if files else first.trials, {}
    design = (
        read(files, responses=False, **vars(layout))
        if files
        else jc.analysis.averaging_design(seed=seed)
    )
    built = {spec: modelling.build(spec, design, len(specs) > 1) for spec in specs}
    effects = [each for _, each in built.values()] or [{}]
    if any(each != effects[0] for each in effects):
        raise InputError("Models whose splits or formulas differ must be given as saved results.")
    return {spec: model for spec, (model, _) in built.items()}, design, effects[0]


def simulate(
    data: list[Path] | None = None,
    /,
    *,
    model: str | None = None,
    layout: Data = LAYOUT,
    modelling: Modelling = MODELLING,
    output: Output = OUTPUT,
) -> None:
    """Simulate responses from a saved result or a model; by default, the built-in experiment.

    Parameters
    ----------
    data
        A saved result, a file of stimuli, or both. Default: the built-in design.
    model
        A model, at the values given by --set.
    """
    sources, design, effects = _sources(
        data, (model,) if model else (), layout, modelling, output.seed
    )
    if len(sources) != 1 and (data or modelling != MODELLING):
        raise InputError("Say what to simulate: one saved result, or --model.")
    source = next(iter(sources.values()), None)
    if source is None:
        trials = jc.analysis.averaging_experiment(seed=output.seed)
    else:
        trials = jc.simulate(source, design, output.seed, **effects)
    say(trials)
    # A model that learns also saw the rows that were not scored.
    learns = source is not None and source.task.histories(trials) is not None
    with output.writing() as folder:
        jc.files.write_csv(trials.to_frame(unscored=learns), folder / "trials.csv")
        jc.report.simulation_page(trials, source).write(folder)


def dynamics(
    *,
    similarity: Annotated[tuple[float, ...], Parameter(consume_multiple=True)] = (
        0.0,
        0.05,
        0.1,
        0.9,
    ),
    alpha: float = 1.0,
    beta: float = 500.0,
    tau: float = 1.0,
    dimensions: float = 3.0,
    prior_odds: float = 3.0,
    until: float = 2.5,
    initial_precision: float = 0.0,
    max_steps: int = 100_000,
    note: bool = False,
    output: Output = OUTPUT,
) -> None:
    """How precision and the items' values unfold for one display.

    Parameters
    ----------
    similarity
        Each item's cosine similarity to the target.
    alpha
        The steady growth of precision.
    beta
        How strongly the variance of the values modulates it.
    tau
        The lag with which that variance is tracked. 0 gives the note's printed equation.
    dimensions
        The dimensions of the items' space, 2 to 4096.
    prior_odds
        The odds against a match.
    until
        The last time.
    initial_precision
        The precision at time 0.
    max_steps
        The solver's budget.
    note
        Also draw every figure of Cox's note.
    """
    law = "modulated" if tau else "printed"
    model = jc.models.search(
        precision=law, dimensions=dimensions, max_steps=max_steps, tolerance=1e-8
    )
    model = model.fix(
        alpha=alpha, beta=beta, prior_odds=prior_odds, initial_precision=initial_precision
    )
    page = jc.report.dynamics_page(model.fix(tau=tau) if tau else model, similarity, until, note)
    say(*page.findings)
    with output.writing() as folder:
        page.write(folder)


def sensitivity(
    result: Path,
    /,
    *,
    of: str = "predictions",
    target: tuple[str, ...] = (),
    design: tuple[Path, ...] = (),
    spread: float | None = None,
    points: int = 256,
    output: Output = OUTPUT,
) -> None:
    """Which parameters matter, which the design determines, and how much data a target needs.

    Parameters
    ----------
    result
        A result.nc, or its folder.
    of
        The output to rank parameters by: predictions, performance_ratio, or a curve's name.
    target
        A standard error to plan for: NAME=SE. May be repeated.
    design
        A file of stimuli to compare with the fitted design. May be repeated.
    spread
        The sd between subjects of a positive parameter's log. Default: a posterior's own, or 0.
    points
        The quasi-random points of the global analysis.
    """
    saved = jc.load(result)
    targets = {name: values[0] for name, values in assignments(target).items()}
    designs = {str(path): _like(saved, [path], (), False) for path in design}
    page = jc.report.sensitivity_page(
        saved, of, targets=targets, designs=designs, spread=spread, points=points, seed=output.seed
    )
    say(*page.alarms, *page.findings, *page.cautions)
    with output.writing() as folder:
        page.write(folder)


def recover(
    data: list[Path] | None = None,
    /,
    *,
    model: tuple[str, ...] = (),
    runs: int = 200,
    priors: Annotated[bool, Parameter(name="--map")] = False,
    layout: Data = LAYOUT,
    modelling: Modelling = MODELLING,
    work: Work = WORK,
    output: Output = OUTPUT,
) -> None:
    """Simulate and refit: the first model's parameters, and with several, a confusion matrix.

    Parameters
    ----------
    data
        Saved results, a file of stimuli, or both. Default: the built-in design.
    model
        A model, at the values given by --set. May be repeated.
    runs
        The simulated experiments for each model.
    priors
        Refit with the models' weak priors.
    """
    sources, design, effects = _sources(data, model, layout, modelling, output.seed)
    if not sources:
        raise InputError("Say what to recover: a saved result, or --model.")
    with work.options(output) as options:
        table = None
        options |= {"runs": runs, "priors": priors, "seed": output.seed, **effects}
        found = jc.analysis.recover(next(iter(sources.values())), design, **options)
        say(found)
        if len(sources) > 1:
            table = jc.analysis.confusion(sources, design, **options)
            say(table)
        with output.writing() as folder:
            jc.report.recovery_page(found, table).write(folder)
            jc.files.write_csv(found.runs, folder / "runs.csv")
