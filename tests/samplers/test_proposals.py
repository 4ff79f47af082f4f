"""The fitted proposals, against densities whose mass and moments are known."""

import numpy as np
import pytest
from scipy import special, stats

from jaxuq._samplers.driver import draw
from jaxuq._samplers.importance import Guess, adapt_bend, fit_guess
from jaxuq._samplers.mixture import Mixture
from jaxuq._samplers.options import Options
from jaxuq._samplers.ridge import along_ridges
from jaxuq._samplers.target import Target
from jaxuq._samplers.weights import effective_count


def broad(size):
    return Mixture([1.0], [np.zeros(size)], [4 * np.eye(size)])


def curved(points):
    """Normalised: a skewed coordinate, a funnel on it, a banana, and plain ones for the rest."""
    first, *others = points.T
    densities = [stats.loggamma(6).logpdf(first), *map(stats.norm.logpdf, others)]
    if len(others) >= 2:
        densities[1] = stats.norm.logpdf(others[0], 0, np.exp(first - 1.7))
        densities[2] = stats.norm.logpdf(others[1], 2 * (first - 1.7) ** 2)
    return sum(densities)


@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_bend_fits_and_its_draws_follow_its_density(size):
    rng, centre = np.random.default_rng(size), np.r_[1.8, np.zeros(size - 1)]
    guess = adapt_bend(curved, Mixture([1.0], [centre], [np.diag(np.r_[0.4, np.ones(size - 1)])]), broad(size), rng)
    points = guess.proposal.sample(40_000, rng)
    log_weights = curved(points) - guess.proposal(points)
    assert effective_count(log_weights) > 0.7 * len(points)
    assert np.exp(log_weights).mean() == pytest.approx(1, abs=0.012)
    assert special.softmax(log_weights) @ points[:, 0] == pytest.approx(special.digamma(6), abs=0.01)


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_thin_curved_arm_is_not_left_out(size, seed):
    def bent(first):
        return np.exp(0.6 * first)

    def arm(points):
        return stats.norm.logpdf(np.c_[points[:, 0], (points[:, 1] - bent(points[:, 0])) / 0.05, points[:, 2:]]).sum(1)

    rng, scale = np.random.default_rng(seed), np.eye(size)
    scale[1, :2] = 0.6, 0.05
    guess = fit_guess(arm, Mixture([1.0], [np.eye(size)[1]], [scale]), broad(size), None, rng)
    exact = rng.standard_normal((20_000, size))
    exact[:, 1] = bent(exact[:, 0]) + 0.05 * exact[:, 1]
    weights = np.exp(arm(exact) - guess.proposal(exact)) / 0.05
    assert np.mean(weights > 100) < 0.002


def test_a_density_behind_a_wall_gets_no_bend():
    def walled(points):
        return np.where(points[:, 0] > 1, -(points**2).sum(axis=1) / 2, np.nan)

    assert adapt_bend(walled, Mixture([1.0], [np.zeros(2)], [np.eye(2)]), broad(2), np.random.default_rng(0)) is None


def test_chains_that_stick_teach_the_proposal():
    def wide(points):
        return -((points / np.array([1, 4])) ** 2).sum(axis=-1) / 2

    overrated = Guess(Mixture([1.0], [np.zeros(2)], [np.eye(2)]), np.zeros((8, 2)), efficiency=0.9)
    target = Target(wide, lockstep=True, evaluate_rows=wide)
    run = draw(target, overrated, Options(ess=4000), lambda positions: positions)
    assert (run.sampler, run.trouble) == ("Independence", "")
    assert target.evaluations < 50_000
    np.testing.assert_allclose(run.values.std(axis=(0, 1)), [1, 4], rtol=0.05)


def test_a_very_thin_ridge_is_followed_to_both_ends():
    def parabola(points):
        return -(points[:, 0] ** 2 + ((points[:, 1] - points[:, 0] ** 2 / 2) / 1e-4) ** 2) / 2

    bells = along_ridges(parabola, Mixture([1.0], [np.zeros(2)], [np.diag([0.02, 1e-4])]))
    assert bells.centres[:, 0].min() < -3 and bells.centres[:, 0].max() > 3
    np.testing.assert_allclose(bells.centres[:, 1], bells.centres[:, 0] ** 2 / 2, atol=0.01)
