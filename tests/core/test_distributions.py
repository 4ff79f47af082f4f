import json

import jax
import numpy as np
import pytest
from scipy import stats

import jaxuq as uq
from jaxuq._distributions.derived import as_distribution
from jaxuq._distributions.records import from_record, to_record

PAIRS = [
    (uq.Normal(2, 3), stats.norm(2, 3)),
    (uq.Uniform(-1, 4), stats.uniform(-1, 5)),
    (uq.LogNormal(0.5, 0.8), stats.lognorm(0.8, scale=np.exp(0.5))),
    (uq.Beta(2, 0.7, 1, 3), stats.beta(2, 0.7, 1, 2)),
    (uq.Gamma(0.6, 2), stats.gamma(0.6, scale=2)),
    (uq.Exponential(4), stats.expon(scale=0.25)),
    (uq.HalfNormal(2), stats.halfnorm(scale=2)),
    (uq.HalfCauchy(5), stats.halfcauchy(scale=5)),
    (uq.Weibull(1.5, 2), stats.weibull_min(1.5, scale=2)),
    (uq.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (uq.Truncated(uq.Normal(0, 1), low=40), stats.truncnorm(40, np.inf)),
    (uq.Truncated(uq.Normal(1, 2), low=0, high=2), stats.truncnorm(-0.5, 0.5, 1, 2)),
    (uq.Truncated(stats.expon(), high=2), stats.truncexpon(2)),
    (as_distribution(stats.gumbel_r(1, 2), ""), stats.gumbel_r(1, 2)),
]
LEVELS = np.array([1e-5, 0.02, 0.4, 0.5, 0.9, 1 - 1e-4])


@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=lambda d: repr(d)[:20] if hasattr(d, "quantile") else "")
def test_against_scipy_on_numbers_and_under_jit(ours, theirs):
    x = theirs.ppf(LEVELS)

    def evaluate(distribution, levels, x):
        return distribution.quantile(levels), distribution.cdf(x), distribution.log_prob(x)

    for run, tolerance in ((evaluate, 1e-7), (jax.jit(evaluate), 1e-4)):
        quantiles, levels, log_density = run(ours, LEVELS, x)
        np.testing.assert_allclose(quantiles, x, rtol=tolerance)
        np.testing.assert_allclose(levels, LEVELS, rtol=tolerance)
        np.testing.assert_allclose(log_density, theirs.logpdf(x), atol=tolerance)
    if np.isfinite(low := theirs.support()[0]):
        assert jax.jit(lambda x: ours.log_prob(x))(low - 0.1) == -np.inf
    restored = from_record(json.loads(json.dumps(to_record(ours))))
    np.testing.assert_array_equal(restored.quantile(LEVELS), ours.quantile(LEVELS))


@pytest.mark.parametrize("family", [lambda a: uq.Gamma(a, 2.0), lambda a: uq.Beta(a, 3.0), lambda a: uq.StudentT(a)])
def test_tabulated_quantiles_differentiate_in_the_shape(family):
    slope = (family(2.501).from_normal(0.8) - family(2.499).from_normal(0.8)) / 0.002
    assert jax.jit(jax.grad(lambda a: family(a).from_normal(0.8)))(2.5) == pytest.approx(slope, rel=1e-3)


def test_moments_of_lognormal_and_empirical():
    levels = (np.arange(100_000) + 0.5) / 100_000
    values = uq.LogNormal.from_moments(3, 0.5).quantile(levels)
    assert (values.mean(), values.std()) == pytest.approx((3, 0.5), rel=1e-3)
    assert uq.Empirical([1, 2, 2, 9]).quantile(levels).mean() == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: uq.Uniform(7, 3), "low"),
        (lambda: uq.Normal(0, -1), "sd"),
        (lambda: uq.Normal("0", 1), "mean must be a number"),
        (lambda: uq.Normal(uq.Normal(0, 1), 1), "Population"),
        (lambda: uq.LogNormal(800, 1), "log_mean"),
        (lambda: uq.Truncated(uq.Uniform(0, 1), low=2), "no mass"),
        (lambda: uq.Truncated(stats.poisson(3), low=2), "continuous"),
        (lambda: uq.Empirical([1, np.nan]), "finite"),
    ],
)
def test_impossible_distributions(build, message):
    with pytest.raises(uq.InputError, match=message):
        build()
