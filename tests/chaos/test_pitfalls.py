"""Inputs on which polynomial chaos commonly goes wrong, each with its exact answer."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxuq as uq

METHODS = [uq.Projection(2), uq.AdaptiveProjection(1e-10), uq.Regression(120)]
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)


def cube(count):
    return {f"x{i}": uq.Uniform(-1, 1) for i in range(1, count + 1)}


@pytest.mark.parametrize("rule", ["gauss", "clenshaw-curtis", "gauss-patterson", "leja"])
def test_a_constant_has_no_other_coefficients(rule):
    for level in range(6):
        pce = uq.fit(lambda x1, x2: 1.0, cube(2), uq.Projection(level, rule))
        assert pce.coefficients["output"].tolist() == [1] + [0] * (len(pce.degrees) - 1)
        assert pce.error == 0


@every_method
def test_negative_weights_give_no_negative_variance(method):
    pce = uq.fit(lambda **x: sum(v**2 for v in x.values()), cube(10), method)
    assert (pce.mean, pce.variance) == pytest.approx((10 / 3, 8 / 9), rel=1e-10)


@pytest.mark.parametrize("method", [*map(uq.Projection, range(2, 9)), *METHODS[1:]])
def test_a_mean_that_dwarfs_the_spread(method):
    pce = uq.fit(lambda x: x**2, {"x": uq.Normal(1000, 0.01)}, method)
    assert pce.variance == pytest.approx(400.00000002, rel=1e-10)


@every_method
def test_units_do_not_matter(method):
    pce = uq.fit(lambda R, C: R * C, {"R": uq.Uniform(1e9, 3e9), "C": uq.Uniform(1e-9, 3e-9)}, method)
    assert (pce.mean, pce.variance) == pytest.approx((4, 25 / 9), rel=1e-10)
    np.testing.assert_allclose(pce.sobol()["first"], 12 / 25)
    assert pce.sobol_pairs().loc["C", "R"] == pytest.approx(1 / 25)


def test_a_numerical_basis_stays_stable():
    inputs = {"x": uq.Truncated(uq.Normal(2e5, 4000), low=192_000, high=208_000)}
    for order in range(1, 16):
        assert uq.fit(lambda x: x, inputs, uq.Projection(order)).variance == pytest.approx(12379860.857, abs=1e-3)


def test_high_order():
    pce = uq.fit(lambda x1: jnp.cos(40 * x1), cube(1), uq.Projection(199))
    assert pce.mean == pytest.approx(0.0186278290120, abs=1e-13)
    assert pce.error < 1e-11


@every_method
def test_inputs_keep_their_names(method):
    inputs = {f"x{i}": uq.Uniform(0, i) for i in range(1, 13)}
    indices = uq.fit(lambda **x: sum(x.values()), inputs, method).sobol()
    assert list(indices.index) == list(inputs)
    np.testing.assert_allclose(indices["first"], np.arange(1, 13) ** 2 / 650)


@every_method
def test_a_lognormal_is_expanded_in_its_logarithm(method):
    assert uq.fit(lambda x: jnp.log(x), {"x": uq.LogNormal(0, 1)}, method).variance == pytest.approx(1, rel=1e-10)


def test_sparse_regression_never_returns_a_constant():
    for seed in range(50):
        pce = uq.fit(lambda x1, x2, x3, x4, x5: 1e6 + 3 * x1 + x2 * x3, cube(5), uq.Regression(60), seed=seed)
        assert pce.variance == pytest.approx(28 / 9, rel=1e-8)
        assert len(pce.degrees) == 3


@every_method
def test_a_point_on_the_edge(method):
    pce = uq.fit(lambda a, b: a + b, {"a": uq.Uniform(2, 5), "b": uq.Uniform(2, 5)}, method)
    assert pce(a=2, b=2) == pytest.approx(4)


@every_method
def test_a_flat_output_has_no_indices_and_a_tiny_one_does(method):
    pce = uq.fit(lambda x1, x2: {"flat": 273.15, "tiny": 1e-15 * (x1 + 2 * x2)}, cube(2), method)
    with pytest.warns(UserWarning, match="undefined"):
        assert pce.sobol("flat").isna().all(axis=None)
    np.testing.assert_allclose(pce.sobol("tiny")["first"], [1 / 5, 4 / 5])
    assert pce.error < 1e-10


@every_method
def test_failed_runs_are_shown(method):
    with pytest.raises(uq.ModelError, match=r"x=-0\.\d"):
        uq.fit(lambda x: jnp.sqrt(x), {"x": uq.Uniform(-1, 3)}, method)


@every_method
@pytest.mark.parametrize("names", [("x1", "x2"), ("x2", "x1")])
def test_indices_of_correlated_inputs(method, names):
    inputs = dict.fromkeys(names, uq.Normal(0, 1))
    pce = uq.fit(lambda x1, x2: x1 + 2 * x2, inputs, method, correlation={names: 0.5})
    assert pce.variance == pytest.approx(7, rel=1e-10)
    np.testing.assert_allclose(pce.sobol().loc[["x1", "x2"]], [[4 / 7, 3 / 28], [25 / 28, 3 / 7]])


@pytest.mark.parametrize(
    ("family", "arguments", "name"),
    [(uq.Uniform, (7, 3), "low"), (uq.Normal, (0, -1), "sd"), (uq.LogNormal, (800, 1), "log_mean")],
)
def test_impossible_distributions(family, arguments, name):
    with pytest.raises(uq.InputError, match=name):
        family(*arguments)
