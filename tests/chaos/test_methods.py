import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import jaxuq as uq
from experiments.functions import PROBLEMS
from jaxuq._models.model import Model

FAMILIES = [
    lambda a, s: uq.Normal(a, s),
    lambda a, s: uq.Uniform(a, a + s),
    lambda a, s: uq.Beta(0.7, 3, a, a + s),
    lambda a, s: uq.Gamma(2.5, s),
    lambda a, s: uq.Exponential(1 / s),
    lambda a, s: uq.Weibull(1.5, s),
    lambda a, s: uq.HalfNormal(s),
    lambda a, s: uq.Truncated(uq.Normal(a, s), low=a - s),
    lambda a, s: uq.Empirical(a + s * np.random.default_rng(0).gamma(2, size=50)),
    lambda a, s: scipy.stats.triang(0.3, a, s),
]
STANDARD = ["ishigami", "borehole", "otl", "wing_weight", "sobol_g"]


def cube(count):
    return {f"x{i}": uq.Uniform(-1, 1) for i in range(count)}


@given(st.integers(0, 2**32), st.sampled_from(["gauss", "leja", "adaptive", "regression"]))
def test_random_polynomials_are_reproduced_in_random_families_and_units(seed, kind):
    random = np.random.default_rng(seed)
    dimension, order = random.integers(1, 4), random.integers(1, 5)
    scales = 10.0 ** random.uniform(-9, 9, dimension)
    inputs = {f"x{i}": random.choice(FAMILIES)(s * random.normal(0, 3), s) for i, s in enumerate(scales)}
    powers = np.array([p for p in itertools.product(range(order + 1), repeat=dimension) if sum(p) <= order])
    coefficients = random.normal(size=len(powers)) * 10.0 ** random.uniform(-9, 9)

    def polynomial(**x):
        return np.prod((np.stack([x[name] for name in inputs], -1) / scales)[..., None, :] ** powers, -1) @ coefficients

    others = {"adaptive": uq.AdaptiveProjection(1e-11, 400), "regression": uq.Regression(200)}
    pce = uq.fit(uq.BlackBox(polynomial), inputs, others.get(kind) or uq.Projection(order, kind))
    points = {name: distribution.sample(50, random) for name, distribution in pce.inputs.items()}
    np.testing.assert_allclose(pce(**points), polynomial(**points), rtol=1e-8, atol=1e-8 * polynomial(**points).std())
    nodes, weights = uq.sparse_grid(inputs, order, tensor=True)
    mean = weights @ polynomial(**nodes)
    assert pce.variance == pytest.approx(weights @ (polynomial(**nodes) - mean) ** 2, rel=1e-7, abs=0)


@pytest.mark.parametrize("name", STANDARD)
@pytest.mark.parametrize(
    "method", [uq.Projection(2), uq.Projection(4), uq.AdaptiveProjection(max_runs=200), uq.Regression(80)]
)
def test_the_error_is_within_a_factor_of_three(name, method):
    problem = PROBLEMS[name]
    pce = uq.fit(problem.model, problem.inputs, method)
    assert 1 / 3 < pce.error / problem.true_error(pce) < 3


@pytest.mark.parametrize(
    ("name", "method", "tolerance"),
    [
        ("ishigami", uq.Projection(14), 1e-6),
        ("ishigami", uq.AdaptiveProjection(1e-7), 1e-6),
        ("ishigami", uq.Regression(150), 1e-6),
        ("sobol_g", uq.AdaptiveProjection(max_runs=2000), 0.02),
        ("sobol_g", uq.Regression(500), 0.02),
    ],
)
def test_indices_reach_the_known_ones(name, method, tolerance):
    problem = PROBLEMS[name]
    indices = uq.fit(problem.model, problem.inputs, method).sobol()
    np.testing.assert_allclose(indices.T, [problem.first, problem.total], atol=tolerance)


def test_the_papers_grid_has_111_nodes():
    inputs = {"mean": uq.Uniform(0.65, 1), "sd": uq.Uniform(0, 0.065), "xi": uq.Normal(0, 1)}
    method = uq.Projection(3, {"mean": "gauss-patterson", "sd": "gauss-patterson", "xi": "leja"})
    pce = uq.fit(lambda mean, sd, xi: mean + sd * xi, inputs, method, check_runs=0)
    assert (pce.model_runs, len(pce.degrees)) == (111, 20)
    assert pce.variance == pytest.approx(0.35**2 / 12 + 0.065**2 / 3)
    assert math.isnan(pce.error)


def test_anisotropic_and_tensor_projection():
    pce = uq.fit(lambda x0, x1: x0**6 + x0**3 * x1 + x1**2, cube(2), uq.Projection({"x0": 6, "x1": 2}))
    assert pce.error < 1e-13
    assert pce.degrees.max(axis=0).tolist() == [6, 2]
    assert uq.fit(lambda x0, x1: (x0 * x1) ** 3, cube(2), uq.Projection(3, tensor=True)).error < 1e-13


def test_100_inputs_at_order_two():
    def model(**x):
        return sum(x.values()) + x["x3"] * x["x97"]

    pce = uq.fit(uq.BlackBox(model), cube(100), uq.Projection(2))
    assert pce.variance == pytest.approx(100 / 3 + 1 / 9)
    assert pce.sobol_pairs().loc["x3", "x97"] == pytest.approx(1 / 301)
    assert jax.jit(pce)(*[0.5] * 100) == pytest.approx(50.25)


@pytest.mark.parametrize(
    ("model", "variance"),
    [
        (lambda x0, x1, x2, x3: x0 + x1 * x2 * x3, 1 / 3 + 1 / 27),
        (lambda x0, x1, x2, x3: x0 + jnp.sin(jnp.pi * x1) * jnp.sin(jnp.pi * x2), 1 / 3 + 1 / 4),
    ],
)
def test_an_interaction_that_vanishes_on_the_axes(model, variance):
    pce = uq.fit(model, cube(4), uq.AdaptiveProjection(1e-6))
    assert pce.variance == pytest.approx(variance, rel=1e-5)
    assert pce.model_runs < 400


def test_an_interaction_that_is_zero_all_around_the_centre():
    pce = uq.fit(
        lambda x0, x1, x2: x0 + 20 * (jnp.minimum(x1, 0) * jnp.minimum(x2, 0)) ** 3,
        cube(3),
        uq.AdaptiveProjection(0.01),
    )
    assert pce.variance == pytest.approx(1 / 3 + 400 * (1 / 14**2 - 1 / 8**4), rel=0.02)


@pytest.mark.parametrize("budget", [13, 40, 333])
@pytest.mark.filterwarnings("ignore:AdaptiveProjection stopped")
def test_adaptive_projection_keeps_its_budget_and_repeats_no_run(budget):
    calls, problem = [], PROBLEMS["borehole"]

    def model(**x):
        calls.append(tuple(x.values()))
        return math.log(sum(x.values())) * x["rw"] ** 2.5

    pce = uq.fit(uq.BlackBox(model), problem.inputs, uq.AdaptiveProjection(1e-12, budget))
    assert pce.model_runs == len(calls) == len(set(calls)) == budget


def test_an_unmet_tolerance_is_reported():
    with pytest.warns(UserWarning, match="above the tolerance"):
        uq.fit(lambda x0: jnp.sign(x0), cube(1), uq.AdaptiveProjection(1e-6))


def test_regression_does_not_mistake_noise_for_a_fit():
    random = np.random.default_rng(1)
    table = {name: np.repeat(random.uniform(-1, 1, 100), 2) for name in cube(5)}
    pce = uq.fit(table | {"y": np.repeat(random.normal(size=100), 2)}, cube(5), uq.Regression())
    assert pce.error > 0.8


@pytest.mark.parametrize("rows", [40, 3000])
def test_regression_on_a_table(tmp_path, rows):
    a, b = np.random.default_rng(0).uniform(0, 1, (2, rows))
    pd.DataFrame({"A ": a, "b [mm]": b, "y": a * b, "z": np.abs(a - 0.5)}).to_csv(tmp_path / "runs.csv", index=False)
    inputs = {"a": uq.Uniform(0, 1), "b": uq.Uniform(0, 1)}
    pce = uq.fit(tmp_path / "runs.csv", inputs, uq.Regression(), columns={"b": "b [mm]"})
    assert pce.model_runs == rows
    assert pce.mean == pytest.approx({"y": 0.25, "z": 0.25}, abs=0.01)
    assert pce.errors["y"] < 1e-12 < pce.errors["z"] == pce.error


@pytest.mark.parametrize("method", [uq.Projection(5), uq.AdaptiveProjection(1e-4), uq.Regression(60)])
def test_a_long_series(method):
    time = np.linspace(0, 2, 10_000)
    inputs = {"rate": uq.Uniform(0.5, 1), "size": uq.Normal(3, 0.1)}
    pce = uq.fit(lambda rate, size: size * (1 - jnp.exp(-rate * time)), inputs, method)
    expected = 3 * (1 - (np.exp(-0.5 * time[1:]) - np.exp(-time[1:])) / (0.5 * time[1:]))
    np.testing.assert_allclose(pce.mean[1:], expected, rtol=1e-4)
    assert pce(rate=[0.6, 0.7], size=3).shape == (2, 10_000)
    indices = pce.sobol(each=True)
    assert indices.loc[0].isna().all(axis=None)
    assert indices.loc[(1, "rate"), "first"] > pce.sobol().loc["rate", "first"] > indices.loc[(9999, "rate"), "first"]


def test_heavy_tails_are_expanded_in_the_normal_score():
    pce = uq.fit(lambda x: jnp.arctan(x), {"x": uq.HalfCauchy(1)}, uq.Projection(15))
    assert (pce.mean, pce.variance) == pytest.approx((math.pi / 4, math.pi**2 / 48), rel=1e-3)
    assert jax.jit(pce)(x=2.0) == pytest.approx(math.atan(2), rel=1e-2)


def test_refits_on_other_boxes_share_compiled_code():
    def fitted(low):
        inputs = {"b": uq.Uniform(low, 3), "a": uq.Truncated(uq.LogNormal(0, 1), low, 3)}
        return uq.Projection(3).fit(Model(lambda a, b: a * b), inputs, 0)

    assert jax.tree.structure(fitted(1)) == jax.tree.structure(fitted(2))
    assert all(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves(fitted(1)))


def test_a_tolerance_that_the_stated_budget_misses_is_reported():
    with pytest.warns(UserWarning, match="above the tolerance"):
        assert uq.fit(lambda x0: jnp.abs(x0), cube(1), uq.AdaptiveProjection(1e-6, 30)).error > 1e-3


def test_a_model_that_acts_only_past_a_threshold_is_not_taken_for_a_constant():
    pce = uq.fit(lambda x: jnp.maximum(x - 2.5, 0), {"x": uq.Normal(0, 1)}, uq.AdaptiveProjection(max_runs=200))
    assert pce.mean == pytest.approx(scipy.stats.norm.pdf(2.5) - 2.5 * scipy.stats.norm.sf(2.5), rel=0.5)
    assert pce.error > 0.01


@pytest.mark.filterwarnings("ignore:The runs have")
@pytest.mark.parametrize("slope", [0.0, -1.0])
def test_regression_claims_no_accuracy_from_inputs_that_do_not_move_apart(slope):
    x = np.linspace(-1, 1, 30)
    assert uq.fit({"x0": x, "x1": slope * x, "y": x + 3 * slope * x}, cube(2), uq.Regression()).error >= 1


def test_runs_that_cover_little_of_an_input_are_reported():
    x = np.linspace(-1, -0.6, 30)
    with pytest.warns(UserWarning, match="covers 20%"):
        assert uq.fit({"x0": x, "y": np.abs(x)}, cube(1), uq.Regression()).error >= 1


def test_a_projection_that_never_reached_a_threshold_claims_no_accuracy():
    assert uq.fit(lambda x: jnp.maximum(x - 2.5, 0), {"x": uq.Normal(0, 1)}, uq.Projection(2)).error >= 1


@pytest.mark.parametrize("method", [uq.Regression(), uq.GP()])
def test_a_table_may_hold_a_series_for_each_run(method):
    x, time = np.linspace(-1, 1, 20), np.arange(8.0)
    series = np.outer(1 + x, time)
    for table in ({"x0": x, "y": series}, pd.DataFrame({"x0": x, "y": list(series)})):
        assert uq.fit(table, cube(1), method).mean["y"] == pytest.approx(time, abs=1e-4)
    series[5, 2] = np.nan
    with pytest.raises(uq.InputError, match=r"row 5.*is empty"):
        uq.fit({"x0": x, "y": series}, cube(1), method)
