import arviz
import numpy as np
import pytest
from scipy.signal import lfilter

from jaxuq._posterior.summary import as_text, summarise
from jaxuq._samplers.diagnostics import convergence, stuck_chains


def autoregressive(chains, draws, memory):
    noise = np.random.default_rng(0).standard_normal((chains, draws + 500))
    return lfilter([1], [1, -memory], noise)[:, 500:]


@pytest.mark.parametrize("memory", [-0.4, 0.0, 0.5, 0.95])
def test_against_arviz_and_theory(memory):
    draws = autoregressive(4, 20_000, memory).round(1)
    ess, r_hat = convergence(draws)
    assert ess == pytest.approx(float(arviz.ess(draws)), rel=0.01)
    assert r_hat == pytest.approx(float(arviz.rhat(draws)), abs=1e-6)
    assert ess == pytest.approx(draws.size * (1 - memory) / (1 + memory), rel=0.15)


def test_stuck_chains_are_flagged_and_tiny_ones_are_not():
    healthy = autoregressive(4, 1000, 0.3)
    assert convergence(np.ones((4, 1000))) == (0, np.inf)
    assert convergence(healthy * 1e-20) == pytest.approx(convergence(healthy))
    assert stuck_chains(healthy * 1e-20) == 0
    assert stuck_chains(np.vstack([autoregressive(500, 1000, 0.3), np.zeros(1000)])) == 1


def test_nested_r_hat_passes_short_chains_and_catches_a_remembered_start():
    draws = autoregressive(4096, 6, 0.9)
    assert convergence(draws)[1] < 1.01
    assert convergence(draws + np.arange(4096)[:, None] % 16 / 4)[1] > 1.05


@pytest.mark.parametrize(("mean", "sd"), [(293.1537, 0.0004), (3e-9, 2e-10), (4e12, 3e5)])
def test_enough_digits_are_shown(mean, sd):
    row = summarise(mean + sd * autoregressive(4, 1000, 0))
    np.testing.assert_allclose(np.array(as_text(row)[:5], float), row[:5], atol=0.06 * sd, rtol=0)
