import copy
import dataclasses
import threading

import arviz_stats
import equinox as eqx
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats
from helpers import Line, line_trials
from scipy.special import logsumexp

import jaxcode as jc
from jaxcode.comparing.loo import loo_warnings
from jaxcode.execution import checkpoints
from jaxcode.execution.devices import count_cores
from jaxcode.numerics.pareto import leave_one_out
from jaxcode.sampling import adaptation, approximation, sampler
from jaxcode.sampling import sample as sample_module

KNOWN_SCATTER = jc.models.Model(Line()).fix(scatter=0.5)


@pytest.fixture(scope="module")
def trials():
    return line_trials(subjects=8, each=15, spread=0.6)


@pytest.fixture(scope="module")
def posterior(trials):
    return jc.sample(KNOWN_SCATTER, trials)


def integrated(trials):
    """The log posterior of the group's slope and spread on a grid, with subjects summed out."""
    x, y, subject = trials.inputs["x"], trials.response, trials.subject_index
    weight = np.bincount(subject, x * x)
    own, variance = np.bincount(subject, x * y) / weight, 0.25 / weight
    mean, spread = np.meshgrid(np.linspace(-1, 5, 300), np.linspace(0.005, 4, 400))
    sd = np.sqrt(variance + spread[..., None] ** 2)
    log_density = scipy.stats.norm.logpdf(own, mean[..., None], sd).sum(-1)
    log_density += scipy.stats.norm.logpdf(mean, 1, 2) + scipy.stats.gamma.logpdf(
        spread / 2, 2, scale=0.25
    )
    constant = -np.sum((y - own[subject] * x) ** 2) / 0.5 + np.log(variance).sum() / 2
    return mean, spread, log_density + constant - len(x) * np.log(0.5 * np.sqrt(2 * np.pi))


def assert_matches_integration(posterior, trials):
    assert posterior.converged
    *grids, log_density = integrated(trials)
    weights = np.exp(log_density - logsumexp(log_density))
    for grid, (_, row) in zip(grids, posterior.parameters[:2].iterrows(), strict=True):
        mean = np.sum(weights * grid)
        sd = np.sqrt(np.sum(weights * (grid - mean) ** 2))
        assert abs(row["estimate"] - mean) < 4 * sd / np.sqrt(row["ess_bulk"])
        assert row["se"] == pytest.approx(sd, rel=0.12)


def test_the_posterior_matches_numerical_integration(posterior, trials):
    assert_matches_integration(posterior, trials)


def test_it_does_so_across_a_change_of_geometry(trials, monkeypatch):
    widen, widened = sampler.Sampler._widen, []
    monkeypatch.setattr(sampler.Sampler, "_widen", lambda *x: widened.append(widen(*x)))
    # Every check on the way then fails by far.
    monkeypatch.setattr(sample_module, "LEAST_ESS", np.inf)
    monkeypatch.setattr(sample_module, "well_mixed", lambda _: np.array(False))
    assert_matches_integration(jc.sample(KNOWN_SCATTER, trials, max_draws=1500), trials)
    assert len(widened) == 1


def test_loo_matches_leaving_each_trial_out(posterior, trials):
    # An influential trial's importance weights are noisy, so this needs many draws.
    found = jc.loo(jc.sample(KNOWN_SCATTER, trials, draws=4000), draws=16_000)
    assert found.shape == (120, 2)
    whole = logsumexp(integrated(trials)[2])
    for trial in range(0, 120, 17):
        exact = whole - logsumexp(integrated(trials[np.arange(120) != trial])[2])
        assert found["elpd"][trial] == pytest.approx(exact, abs=0.04)
    assert jc.with_log_likelihood(posterior)["log_likelihood/response"].shape[2] == 120


def test_a_bad_pareto_k_is_reported(trials):
    x, y = trials.inputs["x"].copy(), trials.response.copy()
    x[0], y[0] = 30, -30
    odd = jc.sample(KNOWN_SCATTER, dataclasses.replace(trials, inputs={"x": x}, response=y))
    assert "Pareto k" in " ".join(jc.report.result_page(odd, loo=jc.loo(odd)).cautions)


def test_an_assured_answers_pareto_k_is_no_alarm():
    z = np.random.default_rng(0).normal([[6.0], [-3.0]], 1, (2, 1000))
    elpd, k = leave_one_out(scipy.stats.norm.logcdf(z))
    assert (k > 0.7).all()
    assert loo_warnings(pd.DataFrame({"elpd": elpd, "pareto_k": k}))[0].startswith("1 trial")


def test_a_new_subject_gets_the_populations_prediction(posterior):
    newcomer = line_trials(subjects=9, each=15)[120:]
    slopes = jc.predict(posterior, newcomer, draws=2000)["predicted"] / newcomer.inputs["x"]
    np.testing.assert_allclose(slopes, posterior.parameters["estimate"][0], atol=0.06)


def test_a_posterior_survives_saving(posterior, tmp_path):
    jc.save(posterior, tmp_path / "p.nc")
    loaded = jc.load(tmp_path / "p.nc", model=KNOWN_SCATTER)
    np.testing.assert_array_equal(loaded.draws, posterior.draws)
    assert list(loaded.tree["posterior/subject"]) == [str(n) for n in range(8)]


def test_a_subjects_parameter_moves_only_that_subjects_likelihood(trials):
    hierarchy = jc.numpyro_model(KNOWN_SCATTER, trials)

    def log_likelihood(offsets):
        values = {"slope": np.array([1.5]), "spread": np.array([0.5]), "offsets": offsets}
        site = numpyro.handlers.trace(numpyro.handlers.substitute(hierarchy, values)).get_trace()
        return site["responses"]["fn"].log_factor

    own = trials[trials.subject_index == 5]
    before, after = (
        scipy.stats.norm.logpdf(own.response, s * own.inputs["x"], 0.5).sum() for s in (1.5, 2.5)
    )
    assert log_likelihood(np.eye(8)[5]) - log_likelihood(np.zeros(8)) == pytest.approx(
        after - before
    )


def test_the_change_of_coordinates_has_the_inverse_and_the_jacobian_it_claims():
    random = np.random.default_rng(0)
    roots = random.normal(size=(20, 2, 3, 3))
    root = np.dstack([np.eye(3) * [[[0.3, 1.0, 0.5]], [[0.7, 0.0, 0.2]]], np.full((2, 3), 0.4)])
    fitted = approximation.fit_approximation(
        *random.normal(size=(2, 20, 2, 3)), roots @ roots.mT, root, root
    )
    fitted = fitted.flared_for(np.array([1.0, 1.3, 2.0, 5.0]))
    assert fitted.pivot.any() and list(fitted.flare[0] > 0) == [False, True, True, True]
    centre, offsets = random.normal(size=(2, 3)), random.normal(size=(2, 4))
    change = approximation.Reparameterisation(fitted, centre, root, fitted.loaded)
    np.testing.assert_allclose(change.offsets(change.deviations(offsets)[0]), offsets)
    slopes, claimed = jax.jacfwd(change.deviations, has_aux=True)(offsets)
    assert claimed.sum() == pytest.approx(np.linalg.slogdet(slopes.reshape(8, 8))[1])


def test_a_new_approximation_leaves_subjects_where_they_are_and_a_wild_one_is_passed_over(trials):
    hierarchy = jc.numpyro_model(KNOWN_SCATTER, trials)
    position = jax.numpy.asarray(np.random.default_rng(0).normal(size=2 + hierarchy.n_offsets))
    position = position.at[1].set(0.87)
    flat, far = hierarchy.flat, np.arange(hierarchy.n_offsets) == 1
    wild = flat._replace(pull=100.0 * far[:, None])
    moved, misfit = hierarchy.converted(position, flat, wild)
    np.testing.assert_allclose(*map(hierarchy.subjects_at, (moved, position), (wild, flat)))
    misfits = np.array([misfit, position[2:] ** 2 / 2])
    assert abs(moved[3]) > 10 and not approximation.best_of([wild, flat], misfits).pull.any()


def test_chains_still_on_their_way_do_not_stretch_the_mass_matrix():
    root = np.array([[0.01, 0], [0.02, 0.03]])
    settled = np.random.default_rng(0).normal(size=(4000, 2)) @ root.T
    np.testing.assert_allclose(adaptation.updated_root(root / 2, settled), root, atol=0.001)
    drifting = adaptation.updated_root(root, settled + np.linspace(0, [1, -1], 4000))
    stretch = np.linalg.svd(np.linalg.solve(root, drifting), compute_uv=False)
    np.testing.assert_allclose(stretch, [6**0.5, 1], rtol=0.05)


@pytest.mark.parametrize("side", [-1, 1])
def test_half_of_the_chosen_draws_lie_where_a_chain_lingered(side):
    draws = np.random.default_rng(0).normal(size=(4, 500, 30))
    draws[2, 100:190, 7] += 10 * side
    chosen = adaptation.half_lingering(draws, 1000)
    assert np.mean(side * draws.reshape(-1, 30)[chosen, 7] > 5) == pytest.approx(0.52, abs=0.02)


@pytest.mark.slow
def test_priors_hold_in_natural_units_with_no_data(trials):
    model = jc.models.Model(Line()).with_priors(scatter=dist.Gamma(3.0, 2.0))
    drawn = jc.sample_prior(model, trials).tree["posterior/scatter"].to_numpy().ravel()
    assert scipy.stats.kstest(drawn, scipy.stats.gamma(3, scale=0.5).cdf).pvalue > 0.001
    blind = dataclasses.replace(trials, inputs={"x": 0 * trials.inputs["x"]})
    found = jc.sample(KNOWN_SCATTER.with_priors(slope=dist.Gamma(3.0, 2.0)), blind).parameters
    np.testing.assert_allclose(found[["estimate", "se"]].iloc[0], [1.5, 0.866], rtol=0.12)


@pytest.mark.slow
def test_conditions_shared_parameters_and_contrasts():
    trials = line_trials(subjects=6, each=40, spread=0.2)
    steeper = trials.response + trials.inputs["x"] * (trials.condition("half") == "1")
    found = jc.sample(Line(), trials.with_response(steeper), "slope:half", shared=["scatter"])
    assert set(found.tree["posterior"].data_vars) == {
        "slope",
        "scatter",
        "slope_spread",
        "slope_spread_by_term",
        "slope_subject",
    }
    contrast = found.contrasts.iloc[0]
    assert contrast["lower"] < 1 < contrast["upper"]
    assert contrast["probability"] > 0.99


def test_a_run_that_fails_its_checks_says_so_first(trials):
    short = jc.sample(KNOWN_SCATTER, trials, draws=20, max_draws=20)
    assert not short.converged
    assert repr(short).startswith("Do not trust")
    assert jc.report.result_page(short).alarms


def test_failed_solves_are_rejected_and_counted(trials):
    class Fragile(Line):
        def respond(self, features):
            return super().respond(features)[0], (self.slope.value > 3) * 1

    model = jc.models.Model(Fragile()).fix(scatter=0.5)
    found = jc.sample(model, line_trials(8, 15, 0.6, seed=3), draws=100, max_draws=100)
    assert found.checks["failed_solves"] > 0
    assert found.tree["posterior/slope_subject"].max() <= 3
    assert "could not be solved" in " ".join(found.warnings)


def test_chains_run_side_by_side(trials, monkeypatch):
    meeting, advance = threading.Barrier(min(2, count_cores()), timeout=120), sampler.advance

    def meet(*job):
        if job[2].iterations:
            meeting.wait()
        return advance(*job)

    monkeypatch.setattr(sampler, "advance", meet)
    assert jc.sample(KNOWN_SCATTER, trials, draws=20, max_draws=20).checks["chains"] == 4


def test_an_interrupted_run_resumes_exactly_and_only_as_itself(
    posterior, trials, tmp_path, monkeypatch
):
    advance, stretches = sampler.advance, []

    def interrupted(*job):
        if job[2].stretch == 6:
            raise KeyboardInterrupt
        return advance(*job)

    monkeypatch.setattr(sampler, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jc.sample(KNOWN_SCATTER, trials, resume=tmp_path)
    monkeypatch.setattr(sampler, "advance", lambda *job: stretches.append(job[2]) or advance(*job))
    np.testing.assert_array_equal(
        jc.sample(KNOWN_SCATTER, trials, resume=tmp_path).draws, posterior.draws
    )
    assert min(plan.stretch for plan in stretches if plan.iterations) == 6

    class Changed(Line):
        def respond(self, features):
            return super().respond({"x": 2 * features["x"]})

    changed = jc.models.Model(Changed()).fix(scatter=0.5)
    for model, own, seed in [
        (changed, trials, 0),
        (KNOWN_SCATTER, trials[1:], 0),
        (KNOWN_SCATTER, trials, 1),
    ]:
        with pytest.raises(jc.InputError, match="cannot resume"):
            jc.sample(model, own, seed=seed, resume=tmp_path)
    monkeypatch.setattr(checkpoints, "source_digest", lambda: "of other code")
    with pytest.raises(jc.InputError, match="cannot resume"):
        jc.sample(KNOWN_SCATTER, trials, resume=tmp_path)


def test_one_subject_has_a_posterior_with_no_spread():
    trials = line_trials()
    x, y = trials.inputs["x"], trials.response
    found = jc.sample(KNOWN_SCATTER, trials).rows
    assert (
        list(found["level"])
        == list(jc.sample_prior(KNOWN_SCATTER, trials).rows["level"])
        == ["group"]
    )
    assert found["estimate"][0] == pytest.approx((4 * x @ y + 0.25) / (4 * x @ x + 0.25), abs=0.01)


class Shifted(Line):
    """Its surrogate's slope is off by the `error`."""

    error: float = eqx.field(static=True, default=0.025)
    shift: float = eqx.field(static=True, default=0.0)

    def respond(self, features):
        line = super().respond(features)[0]
        return dist.Normal(line.loc + self.shift * features["x"], line.scale), 0

    def coarsened(self):
        surrogate = copy.copy(self)
        object.__setattr__(surrogate, "shift", self.error)
        return surrogate


@pytest.mark.slow
def test_a_surrogate_that_holds_a_chain_still_is_given_up(trials, monkeypatch):
    # As if the region that it misses had not been reached in warm-up.
    monkeypatch.setattr(sampler, "SURROGATE_ERROR", np.inf)
    object.__setattr__(task := Shifted(), "error", 0.2)
    found = jc.sample(jc.models.Model(task).fix(scatter=0.5), trials, draws=250, max_draws=250)
    rejected = found.tree["sample_stats/surrogate_rejected"].to_numpy()
    assert rejected[:, :125].mean() > 0.8 and not rejected[:, 125:].any()


@pytest.mark.slow
def test_a_wrong_surrogate_leaves_the_posterior_as_it_is(trials):
    found = jc.sample(jc.models.Model(Shifted()).fix(scatter=0.5), trials, draws=1500)
    exact = jc.sample(KNOWN_SCATTER, trials, draws=1500)
    own, truth = (each.rows.query("level == 'subject'")["estimate"] for each in (found, exact))
    assert abs((own - truth).mean()) < 0.008
    assert 0.05 < found.checks["surrogate_rejection_rate"] < 0.5


@pytest.mark.slow
def test_jumps_reach_both_modes_of_each_subject():
    class Unsigned(Line):
        def respond(self, features):
            return dist.Normal(abs(self.slope.value) * features["x"], 0.5), 0

    model = jc.models.Model(Unsigned()).fix(scatter=0.5).with_priors(slope=dist.Normal(0, 1))
    found = jc.sample(model.set(slope=0.5), line_trials(4, 15), spread_prior=dist.Gamma(50, 25))
    positive = (found.tree["posterior/slope_subject"] > 0).mean("draw")
    np.testing.assert_allclose(positive, 0.5, atol=0.15)


def test_global_sensitivity_over_a_posterior_is_all_the_slopes(posterior):
    ranking = jc.analysis.global_sensitivity(posterior, "line")
    assert ranking["importance"][0] == pytest.approx(1, rel=1e-6)
    assert not ranking["bound"][0]


@pytest.mark.slow
def test_every_draw_after_warm_up_is_kept_and_every_divergence_reported(trials, monkeypatch):
    class Cliff(Line):
        def respond(self, features):
            line = super().respond(features)[0]
            return dist.Normal(line.loc + 100 * (self.slope.value > 2.5), line.scale), 0

    run, made = sampler.Sampler.run, []

    def watched(self, iterations, acceptance=0.0):
        found = run(self, iterations, acceptance)
        made.extend([found["diverging"]] * (not acceptance))
        return found

    monkeypatch.setattr(sampler.Sampler, "run", watched)
    found = jc.sample(jc.models.Model(Cliff()).fix(scatter=0.5), trials, max_draws=625)
    everything = np.concatenate(made, axis=1)
    np.testing.assert_array_equal(found.tree["sample_stats/diverging"], everything)
    assert found.checks["divergences"] == everything.sum() > 0
    assert not found.converged and f"{everything.sum():,} divergences" in found.headline


@pytest.mark.slow
def test_five_subjects_funnels_are_visited_with_shorter_steps():
    trials = jc.analysis.averaging_experiment(5, 87)
    found = jc.sample(jc.models.efficient(trials.range), trials, max_draws=750)
    assert found.checks["divergences"] == 0 < found.tree["sample_stats/shortened_steps"].sum()
    assert "BIC chose noise_nodes" in " ".join(found.cautions)


def test_the_checks_cover_subjects_and_equal_arvizs(posterior):
    draws, checks = posterior.tree["posterior"].to_dataset(), posterior.checks
    assert "slope_subject" in draws
    worst = {
        "max_r_hat": arviz_stats.rhat(draws).max().to_dataarray().max(),
        "min_ess_bulk": arviz_stats.ess(draws).min().to_dataarray().min(),
        "min_ess_tail": arviz_stats.ess(draws, method="tail", prob=(0.05, 0.95))
        .min()
        .to_dataarray()
        .min(),
    }
    assert {name: checks[name] for name in worst} == pytest.approx(
        {k: float(x) for k, x in worst.items()}
    )
    energy = posterior.tree["sample_stats/energy"].to_numpy()
    e_bfmi = (np.diff(energy) ** 2).sum(1) / ((energy - energy.mean(1)[:, None]) ** 2).sum(1)
    assert checks["min_e_bfmi"] == pytest.approx(e_bfmi.min(), rel=0.005)
    assert (checks["depth_limit_hits"], checks["surrogate_rejection_rate"]) == (0, 0)


def test_one_subject_who_mixes_badly_keeps_the_chains_running(trials, monkeypatch):
    run = sampler.Sampler.run

    def drifting(*job):
        stretch = run(*job)
        stretch["subjects"][:, :, 3].sort(axis=1)
        return stretch

    monkeypatch.setattr(sampler.Sampler, "run", drifting)
    found = jc.sample(KNOWN_SCATTER, trials, max_draws=1125)
    assert found.checks["draws"] == 1125
    assert "slope of subject 3" in found.warnings[0]
