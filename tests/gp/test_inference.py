"""The likelihood, the priors and the mode, against RobustGaSP 0.6.8 and against derivatives by JAX."""

import json

import jax
import numpy as np
import pytest

import jaxuq as uq
from jaxuq._surrogates.gp.likelihood import Layout, log_likelihood, log_reference_prior, log_robust_prior
from jaxuq._surrogates.gp.process import condition

CUBE = {name: uq.Uniform(0, 1) for name in "abc"}
MATERN, NONE = 50, -100


@pytest.fixture(scope="module")
def reference(shared):
    values = json.loads((shared / "reference" / "robustgasp.json").read_text())
    return values | {"X": np.array(values["X"]), "y": np.array(values["y"])[:, None]}


def fit(reference, **settings):
    table = dict(zip("abc", reference["X"].T, strict=True)) | {"y": reference["y"][:, 0]}
    return uq.fit(table, CUBE, uq.GP(correlation="matern", nugget=0, **settings))


@pytest.mark.parametrize("case", range(3))
def test_fixed_ranges_match_robustgasp(reference, case):
    expected, x, y = reference["fixed"][case], reference["X"], reference["y"]
    layout = Layout(3, 0)
    theta = layout.pack(-np.log(expected["range"]), 0, MATERN, NONE, 0)
    value, gradient, _ = log_likelihood(layout, theta, x, y)
    assert value == pytest.approx(expected["log_marginal_lik"], rel=1e-9)
    assert gradient[:3] == pytest.approx(expected["grad_log_marginal_lik_xi"], rel=1e-7)
    assert log_reference_prior(layout, True, theta, x) == pytest.approx(expected["log_ref_prior_xi"], rel=1e-8)
    assert log_robust_prior(theta[:3], x)[0] == pytest.approx(expected["log_jr_prior_beta"], rel=1e-12)

    process = condition(*layout.unpack(theta), x, y)
    correlations = process.kernel(np.array(reference["X_test"]), process.runs)
    assert process.trend == pytest.approx(expected["theta_hat"], rel=1e-7)
    assert process.scale**2 == pytest.approx(expected["sigma2_hat"], rel=1e-8)
    assert process.mean(correlations)[:, 0] == pytest.approx(expected["prediction"]["mean"], rel=1e-8)
    assert process.sd(correlations)[:, 0] == pytest.approx(expected["prediction"]["sd"], rel=1e-7)


@pytest.mark.parametrize("estimation", ["joint", "relaxed+joint"])
def test_reference_mode_and_its_predictions_match_robustgasp(reference, estimation):
    gp, expected = fit(reference, prior="reference", estimation=estimation), reference["fit_ref_xi"]
    assert gp.parameters()["range"].values == pytest.approx(expected["range"], rel=1e-4)
    points = dict(zip("abc", np.transpose(reference["X_test"]), strict=True))
    found = {"mean": gp(**points), "sd": gp.sd(**points)}
    found["lower95"], found["upper95"] = gp.interval(0.95, **points)
    for name, values in found.items():
        assert values["y"] == pytest.approx(expected["prediction"][name], abs=1e-4)


def test_jointly_robust_mode_matches_robustgasp(reference):
    ranges = fit(reference).parameters()["range"].values
    assert ranges == pytest.approx(reference["fit_ref_approx"]["range"], rel=1e-3)


def test_equal_variances_match_an_independent_implementation(reference):
    layout, x = Layout(3, 2), reference["X"]
    theta = layout.pack(-np.log([0.2, 0.3, 0.4]), 0, MATERN, NONE, np.r_[NONE, np.zeros(6)])
    assert log_likelihood(layout, theta, x, reference["y"])[0] == pytest.approx(-22.4202168903, abs=1e-8)
    assert log_reference_prior(layout, True, theta, x) == pytest.approx(4.5036912419, abs=1e-8)
    assert log_reference_prior(layout, False, theta, x) == pytest.approx(3.0560761772, abs=1e-8)


def random_case(order, n=14):
    random, layout = np.random.default_rng(order), Layout(3, order)
    x = random.random((n, 3))
    y = np.c_[np.sin(4 * x[:, 0]) * x[:, 1], x.sum(axis=1)]
    return layout, random.normal(size=10 + layout.terms) / 2, x, y


@pytest.mark.parametrize("order", [0, 1, 2])
def test_gradient_matches_differences(order):
    layout, theta, x, y = random_case(order)

    def value(step):
        return log_likelihood(layout, theta + step, x, y)[0]

    differences = [(value(step) - value(-step)) / 2e-6 for step in 1e-6 * np.eye(len(theta))]
    assert log_likelihood(layout, theta, x, y)[1] == pytest.approx(differences, abs=1e-7)


def test_compiled_likelihood_matches_numpy():
    case = random_case(2, n=131)  # more rows than one block holds, and not a multiple of it
    compiled = jax.jit(log_likelihood, static_argnums=0)(*case)
    for found, expected in zip(compiled, log_likelihood(*case), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def test_fast_leave_one_out_matches_refitting():
    layout, theta, x, y = random_case(2)
    kernel, nugget = layout.unpack(theta)
    left_out = condition(kernel, nugget, x, y).left_out
    for i in range(len(x)):
        others = condition(kernel, nugget, np.delete(x, i, axis=0), np.delete(y, i, axis=0))
        assert left_out[i] == pytest.approx(y[i] - others.mean(kernel(x[i], others.runs)), abs=1e-10)


def test_matern_derivatives_at_zero_distance():
    layout = Layout(1, 0)
    kernel, _ = layout.unpack(layout.pack(np.log(2), 0, MATERN, NONE, 0))
    slope = jax.grad(lambda x: kernel(x[None], np.array([[0.3]]))[0])
    first, second = jax.jit(jax.value_and_grad(slope))(0.3)
    assert (first, second) == pytest.approx((0, -20 / 3), abs=1e-12)
