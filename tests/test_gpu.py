"""What a GPU needs, as far as a CPU can show it. `benchmarks.gpu` checks the rest."""

import functools
import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Line, line_trials
from test_errors import contract_case

import jaxcode as jc
from jaxcode.execution import compiling, devices
from jaxcode.execution.batches import blocks_at_once, map_steps
from jaxcode.execution.devices import device_for, with_room
from jaxcode.execution.threads import across_cores
from jaxcode.fitting import lanes
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.objective import Selection
from jaxcode.results.diagnostics import mixing
from jaxcode.sampling import chains

SLOW_TASKS = ("two items", "collapse", "learning", "trace")
TASKS = ("general", "search", *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_TASKS))


def assert_suits_cuda(function, *arguments):
    with with_room(64), device_for():
        text = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()
    assert not re.search(r"custom_call @\w*(callback|lapack)", text)
    products = re.findall(r"stablehlo\.dot_general .*", text)
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize("case", TASKS)
def test_the_optimiser_and_the_sampler_lower_for_cuda(case):
    model, trials = contract_case(case, subjects=2)
    bound = BoundModel(model.task.adapt(trials), trials, per_subject=True)
    common, rest = jax.device_put(bound.objective(None)).split()
    jobs = Selection(np.arange(2), np.zeros(2, int), *bound.blocks_of(np.arange(2)))
    wanted = (jobs, np.zeros((2, bound.width)), np.zeros(2, bool))

    def optimise(task, rest, wanted):
        own, state = lanes._fill(rest, wanted, 2, None)
        return lanes.advance((task, common, 1e-7, 5, 50), (own, wanted[2], state, state), None)

    assert_suits_cuda(optimise, bound.linked, rest, wanted)
    hierarchy = jc.numpyro_model(model, trials)
    size, archive = hierarchy.n_hyper, np.zeros((4, *hierarchy.group_row.shape))
    geometry = chains.Geometry(hierarchy.flat, np.zeros(size), np.ones((2, size, size)), archive)
    shared = (hierarchy, geometry, chains.Plan(5, 0.1, 0.8, 0, 0, (0, 5), 2))
    batch = (np.zeros((2, size + hierarchy.n_offsets)), np.arange(2))
    assert_suits_cuda(chains._advance, shared, batch)


def test_the_hierarchy_keeps_full_precision_in_a_users_own_program():
    hierarchy = jc.numpyro_model(*contract_case("general", subjects=2))
    gradient = jax.grad(lambda x: hierarchy.potential(x, hierarchy.flat))
    with with_room(64):
        text = jax.jit(gradient).lower(np.zeros(hierarchy.n_hyper + hierarchy.n_offsets)).as_text()
    products = re.findall(r"stablehlo\.dot_general .*", text)
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("case", ["criterion", "circular bins", "times"])
def test_a_gpus_arithmetic_gives_the_same_likelihood(case):
    model, trials = contract_case(case)

    def pointwise():
        bound = BoundModel(model.task.adapt(trials), trials)
        points = np.random.default_rng(0).normal(0, 0.2, (3, len(bound.coefficients)))
        return list(bound.pointwise_by_draw(bound.coefficients.estimates(points)))

    with with_room(64):
        batched = pointwise()
    np.testing.assert_allclose(batched, pointwise(), rtol=1e-9)


@pytest.mark.parametrize("count, most", [(1, 4), (7, 7), (7, 3), (9, 1)])
def test_steps_of_any_width_give_each_item_once(count, most):
    np.testing.assert_array_equal(
        map_steps(jnp.square, jnp.arange(count), most), np.arange(count) ** 2
    )


def test_running_out_of_memory_halves_the_batch():
    widths, free = [], [5]

    @jax.custom_batching.custom_vmap
    def square(x):
        return x**2

    @square.def_vmap
    def side_by_side(width, _, x):
        widths.append(width)
        if width > free[0]:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return x**2, True

    def squares(x):
        if not free[0]:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return map_steps(square, x, blocks_at_once(1))

    program = compiling.compiled(squares)
    with with_room(4096):
        for _ in range(2):
            np.testing.assert_array_equal(program(np.arange(20)), np.arange(20) ** 2)
        assert widths == [20, 10, 5]
        free[0] = 0
        with pytest.raises(OSError, match="too little free memory"):
            program(np.arange(21))


def test_only_a_large_job_goes_to_a_gpu_and_a_users_choice_stands(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(devices, "on_cpu", lambda: False)

    def chosen(milliseconds):
        with device_for(milliseconds):
            return jax.config.jax_default_device

    with jax.default_device(None):
        assert (chosen(1000), chosen(1e9)) == ("cpu", "gpu")
    for own in ("cpu", "gpu"):
        with jax.default_device(own):
            assert chosen(1000) == chosen(1e9) == own


@pytest.mark.parametrize("device, expected", [(None, ("cpu", "gpu")), ("gpu", ("gpu", "gpu"))])
def test_the_command_line_keeps_single_operations_off_a_gpu(device, expected, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "_unchosen", None)
    try:
        devices.prefer(device)
        assert jax.config.jax_default_device == (device or jax.devices("cpu")[0])
        with device_for(1e9):
            large = jax.config.jax_default_device
        with device_for(1000), device_for(1e9):
            assert (jax.config.jax_default_device, large) == expected
    finally:
        jax.config.update("jax_default_device", None)


def test_one_thread_drives_a_gpu():
    with with_room(16):
        threads = set(across_cores(lambda _: threading.get_ident(), range(8)))
    assert threads == {threading.get_ident()}


def test_nested_r_hat_passes_short_chains_and_catches_one_stray_start():
    random = np.random.default_rng(0)
    draws = np.zeros((256, 60, 2))
    for n in range(1, 60):
        draws[:, n] = 0.6 * draws[:, n - 1] + random.normal(size=(256, 2))
    draws[:32, :, 1] += 0.8
    r_hat = mixing(draws[:, -20:])["r_hat"]
    assert r_hat[0] < 1.01 < r_hat[1]
    assert mixing(draws[:-1, -20:])["r_hat"][0] > 1.05


@pytest.mark.slow
def test_many_short_chains_find_what_a_few_long_ones_do(tmp_path):
    sample = functools.partial(jc.sample, Line(), line_trials(subjects=6, each=30, spread=0.3))
    few = sample()
    with with_room(64):
        many = sample(chains=128, draws=20)
    assert many.converged and many.checks["draws"] <= 80
    ours, known = many.rows, few.rows
    error = known["se"] * np.sqrt(1 / ours["ess_bulk"] + 1 / known["ess_bulk"])
    assert ((ours["estimate"] - known["estimate"]).abs() < 4 * error).all()
    jc.save(many, tmp_path / "result.nc")
    assert "nested" in jc.report.methods(jc.load(tmp_path))
