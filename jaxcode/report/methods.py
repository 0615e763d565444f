"""A paragraph for a paper's methods, written from a result."""

from collections.abc import Iterator

from jaxcode.analysis.observers import observers_of
from jaxcode.data import bins
from jaxcode.data.space import Space
from jaxcode.data.trials import FILTERED, UNSCORED
from jaxcode.diffusion.part import diffusion_of
from jaxcode.errors import InputError
from jaxcode.models.model import Model
from jaxcode.models.observers import parts_of
from jaxcode.results.fit import Fit
from jaxcode.results.posterior import Posterior
from jaxcode.results.result import Result

REFERENCES = {
    "Cox": "Cox. Dynamic modulation of encoding precision. A research note.",
    "Hoffman & Gelman, 2014": "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: "
    "adaptively setting path lengths in Hamiltonian Monte Carlo. Journal of Machine Learning "
    "Research, 15, 1593–1623.",
    "Margossian et al., 2024": "Margossian, C. C., Hoffman, M. D., Sountsov, P., Riou-Durand, L., "
    "Vehtari, A., & Gelman, A. (2024). Nested R-hat: assessing the convergence of Markov chain "
    "Monte Carlo when running many short chains. Bayesian Analysis. doi:10.1214/24-BA1453",
    "Navarro & Fuss, 2009": "Navarro, D. J., & Fuss, I. G. (2009). Fast and accurate calculations "
    "for first-passage times in Wiener diffusion models. Journal of Mathematical Psychology, 53, "
    "222–230.",
    "Prat-Carrabin & Woodford, 2022": "Prat-Carrabin, A., & Woodford, M. (2022). Efficient coding "
    "of numbers explains decision bias and noise. Nature Human Behaviour, 6, 1142–1152.",
    "Smith, 2000": "Smith, P. L. (2000). Stochastic dynamic models of response time and accuracy: "
    "a foundational primer. Journal of Mathematical Psychology, 44, 408–463.",
    "Vehtari et al., 2021": "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, "
    "P.-C. (2021). Rank-normalization, folding, and localization: an improved R-hat for assessing "
    "convergence of MCMC. Bayesian Analysis, 16, 667–718.",
    "Wei & Stocker, 2015": "Wei, X.-X., & Stocker, A. A. (2015). A Bayesian observer model "
    "constrained by efficient coding can explain 'anti-Bayesian' percepts. Nature Neuroscience, "
    "18, 1509–1517.",
}
SMALL_NOISE = {
    "constant": "no bias and a constant noise",
    "noise": "no bias and a polynomial noise",
    "transform": "a polynomial bias and a constant noise",
    "general": "a polynomial bias and a polynomial noise",
    "efficient": "a polynomial noise and the bias that efficient coding gives it",
    "efficient-power": "a power-law noise and the bias that efficient coding gives it",
}
ADDED = {
    "bias": "a response bias",
    "decision_noise": "decision noise",
    "stimulus_noise": "stimulus noise",
    "motor_noise": "motor noise",
    "response_gain": "a response gain",
    "response_shift": "a response shift",
    "lapse": "lapses",
    "start": "a starting point",
    "drift_sd": "normal variation of the drift",
    "non_decision_range": "uniform variation of the non-decision time",
}


def methods(result: Result) -> str:
    """The data, the model, its priors, the fitting and its checks, in a paper's words.

    Args:
        result: A fit or a posterior.

    Returns:
        One paragraph, and after a blank line the references that it cites.

    Example:
        >>> text = jc.report.methods(fit)
    """
    fitting = _sampling(result) if isinstance(result, Posterior) else _optimising(result)
    versions = result.provenance
    software = (
        f"We used jaxcode {versions['jaxcode']} with JAX {versions['jax']} and NumPyro "
        f"{versions['numpyro']}, in {versions['precision']} and with the seed {result.seed}."
    )
    text = " ".join([*_data(result), *_model(result), *_effects(result), *fitting, software])
    cited = [entry for key, entry in REFERENCES.items() if f"({key})" in text]
    return "\n".join([text, "", *cited]).strip() + "\n"


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _data(result: Result) -> Iterator[str]:
    trials, layout, count = result.trials, result.trials.layout, len(result.trials.subjects)
    kind = "simulated trials" if trials.simulated else "trials"
    yield f"We analysed {trials.n_trials:,} {kind} of {count:,} subject{'s' * (count > 1)}."
    reasons = {
        FILTERED: f"that did not meet {_joined(list(layout.where))}",
        UNSCORED: f"that were seen but did not meet {_joined(list(layout.score))}",
    }
    left_out = trials.dropped.groupby("reason", sort=False)["trials"].sum()
    if excluded := [f"{n:,} {reasons.get(reason, reason)}" for reason, n in left_out.items()]:
        yield f"Of the recorded rows we excluded {_joined(excluded)}."
    if late := layout.deadline and len(trials) - len(trials.answered):
        yield f"The {late:,} trials with no answer by the deadline were treated as censored."
    if recorded := bins.described(layout).lstrip(", "):
        yield f"The likelihood allowed for how responses were recorded ({recorded})."


def _model(result: Result) -> Iterator[str]:
    if (model := result.model) is None or not model.is_as_built:
        yield "[Describe your own model here.]"
        return
    settings = model.settings
    if model.name in SMALL_NOISE:
        yield (
            f"Each item was seen as a normal estimate with {SMALL_NOISE[model.name]}, and choices "
            f"followed their {'sums' if settings.get('sums') else 'means'} "
            "(Prat-Carrabin & Woodford, 2022)."
        )
    elif observers_of(model.task):
        yield from _observer(model)
    elif model.name in ("search", "trace"):
        law = settings.get("precision", "modulated")
        read = "Choices were a softmax of" if model.name == "search" else "Recordings followed"
        yield f"{read} the items' expected values, encoded with a {law} precision (Cox)."
    else:
        yield f"The model was '{model.name}'. [Describe it here.]"
    for name, nodes in model.orders.items():
        chosen = ", as chosen by BIC" * (name in result.chosen_orders)
        yield f"The {name.removesuffix('_nodes')} had {nodes} nodes{chosen}."
    if diffusion := diffusion_of(model.task):
        source = "Navarro & Fuss, 2009" if diffusion.collapse is None else "Smith, 2000"
        bound = "a constant" if diffusion.collapse is None else "an exponentially collapsing"
        yield (
            f"Choices and response times came from a diffusion to {bound} bound ({source}), on a "
            f"{_named(settings.get('clock', 'linear'))} clock and with a non-decision time. Its "
            "drift was the probit of the model's choice probability."
        )
    table = model.parameters
    used = table[(table["prior"] != "fixed") | (table["value"] != 0)]
    if added := [words for name, words in ADDED.items() if name in set(used["name"])]:
        yield f"The model included {_joined(added)}."
    fixed = table[
        (table["prior"] == "fixed") & (table.index.isin(used.index) | ~table["name"].isin(ADDED))
    ]
    if values := [f"{name} at {value:.4g}" for name, value in fixed[["name", "value"]].to_numpy()]:
        yield f"We fixed {_joined(values)}."


def _named(part: object) -> str:
    return part if isinstance(part, str) else "tabulated" if isinstance(part, dict) else "custom"


def _observer(model: Model) -> Iterator[str]:
    parts = {name: _named(part) for name, part in parts_of(model).items()}
    low, high, scale = Space(*model.settings["space"])
    loss = " of the stimulus itself" * (model.settings.get("loss_scale", scale) != scale)
    decoder = "a fitted loss" if parts["decoder"] == "loss" else f"the posterior {parts['decoder']}"
    yield (
        f"A Bayesian observer (Wei & Stocker, 2015) on a {scale} space from {low:.4g} to "
        f"{high:.4g} had the {parts['prior']} prior, the {parts['encoder']} encoder and a "
        f"{parts['precision']} precision, and estimated by {decoder}{loss}."
    )
    if learning := model.settings.get("learning"):
        who = {"both": "decoder and the encoder"}.get(_named(learning), _named(learning))
        yield f"The prior of the {who} also followed the stimuli of recent trials."


def _effects(result: Result) -> Iterator[str]:
    for columns in dict.fromkeys(result.splits.values()):
        names = [name for name, own in result.splits.items() if own == columns]
        yield f"We fitted {_joined(names)} for each level of {_joined(list(columns))}."
    for predictor in result.predictors.formulas.values():
        yield f"On the {predictor.link.name} scale, {predictor.formula.text}."


def _priors(result: Result) -> Iterator[str]:
    if result.model is None:
        return
    table = result.model.parameters.query("prior != 'fixed'")
    names = table["name"].str.partition("[")[0]
    priors = dict.fromkeys(
        f"{name} ~ {prior}" for name, prior in zip(names, table["prior"], strict=True)
    )
    yield f"The priors were {'; '.join(priors)}."
    if result.formulas:
        yield "Slopes had normal priors, with an sd of one link unit for each sd of the predictor."


def _optimising(result: Result) -> Iterator[str]:
    if not isinstance(result, Fit):
        raise InputError("Methods are written from a fit or a posterior.")
    several = len(result.trials.subjects) > 1
    whom = "to each subject" if result.per_subject else "to all trials together"
    yield f"The model was fitted {whom} by {result.method}, from several starting points."
    yield from _priors(result) if result.penalised else ()
    clustered = ", were clustered by subject, and gave intervals by Student's t"
    clustered *= several and not result.per_subject
    yield f"Standard errors came from the curvature{clustered}."
    failed = int((~result.units["converged"]).sum())
    if failed:
        yield f"[{failed} of the {len(result.units)} fits did NOT converge.]"
    else:
        yield "At the optimum, a Newton step would have gained under 0.001 log units."


def _sampling(result: Posterior) -> Iterator[str]:
    checks = result.checks
    if (result.rows["level"] == "spread").any():
        yield (
            "Subjects' values varied normally around the group's on the link scale, with the prior "
            f"{checks['spread_prior']} on each sd."
        )
    if (result.rows["level"] == "correlation").any():
        yield "Correlations had an LKJ(2) prior."
    yield from _priors(result)
    if not result.tree["sample_stats"].data_vars:
        yield f"We made {checks['draws']:,} independent draws from the prior."
        return
    tails = checks.get("min_ess_tail")
    tails = f" and {tails:,.0f} in the tails" if tails is not None else ""
    yield (
        f"We ran {checks['chains']} chains of the No-U-Turn sampler (Hoffman & Gelman, 2014), with "
        f"locally shortened steps and Metropolis jumps, and kept {checks['draws']:,} draws of each "
        f"after warm-up. R-hat was at most {checks['max_r_hat']:.3f}, and effective sample sizes "
        f"were at least {checks['min_ess_bulk']:,.0f} in the bulk{tails} (Vehtari et al., 2021), "
        f"with {checks['divergences']:,} divergences."
    )
    if (groups := checks.get("superchains", checks["chains"])) < checks["chains"]:
        yield (
            f"The chains formed {groups} groups, each from one start, and R-hat was nested within "
            "these (Margossian et al., 2024)."
        )
    if not result.converged:
        yield "[This posterior did NOT pass its checks.]"
