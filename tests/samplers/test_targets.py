"""Every sampler on every target with a known answer."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxuq as uq


class Crank(uq.AbstractSampler):
    """A user's own: preconditioned Crank-Nicolson, written without BlackJAX."""

    def init(self, log_density, key, position):
        return blackjax.mcmc.random_walk.RWState(position, log_density(position) + position @ position / 2)

    def step(self, log_density, key, state, tuning):
        noise_key, accept_key = jax.random.split(key)
        angle = jnp.minimum(tuning, 0.8)
        moved = jnp.cos(angle) * state.position + jnp.sin(angle) * jax.random.normal(noise_key, state.position.shape)
        proposal = self.init(log_density, key, moved)
        rate = jnp.nan_to_num(jnp.minimum(1, jnp.exp(proposal.logdensity - state.logdensity)))
        accepted = jax.random.uniform(accept_key) < rate
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, state), {"acceptance_rate": rate}


class IndependenceKernel(uq.Independence):
    """A subclass goes through the compiled kernel, as `Independence` itself does on a GPU."""


SAMPLERS = {
    "kernel": IndependenceKernel(),
    "default": None,
    **{kind.__name__: kind() for kind in (uq.RandomWalk, uq.Independence, uq.MALA, uq.HMC, uq.NUTS, uq.ChEES, uq.SMC)},
    "delayed": uq.DelayedAcceptance(),
    "blackjax": uq.BlackJAX(blackjax.barker),
    "own": Crank(),
}


def scaled(x):  # correlated at 0.99, in units 18 orders of magnitude apart
    a, b = x[0] / 1e-9 - 3, x[1] / 1e9 + 2
    return -(a**2 - 1.98 * a * b + b**2) / (2 * (1 - 0.99**2))


def skewed(x):
    return jnp.sum(jnp.array([3.0, 8.0]) * x - jnp.exp(x))


def walled(x):
    return jnp.where(x[0] > 0, -(x @ x) / 2, -jnp.inf)


def banana(x):
    return -(x[0] ** 2) / 2 - (x[1] - 0.4 * x[0] ** 2) ** 2 / 2


def unequal_modes(x):
    def bell(centre, sd):
        return jax.scipy.stats.norm.logpdf(x, jnp.array([centre, 0.0]), sd).sum()

    return jnp.logaddexp(jnp.log(0.25) + bell(-6, 0.5), jnp.log(0.75) + bell(4, 1.0))


# The density, a start, the means, the sds, and the log of its integral.
TARGETS = {
    "scaled": (scaled, [0, 0], [3e-9, -2e9], [1e-9, 1e9], np.log(2 * np.pi * np.sqrt(1 - 0.99**2))),
    "skewed": (skewed, [0, 0], special.digamma([3, 8]), special.polygamma(1, [3, 8]) ** 0.5, np.log(2 * 5040)),
    "walled": (walled, [1, 1], [np.sqrt(2 / np.pi), 0], [np.sqrt(1 - 2 / np.pi), 1], np.log(np.pi)),
    "banana": (banana, [0, 0], [0, 0.4], [1, np.sqrt(1.32)], np.log(2 * np.pi)),
    "unequal modes": (unequal_modes, [-5, 0], [1.5, 0], np.sqrt([18.75 + 0.8125, 0.8125]), 0.0),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("target", [t if t == "skewed" else pytest.param(t, marks=pytest.mark.slow) for t in TARGETS])
def test_known_answers(target, sampler):
    log_density, start, means, sds, log_mass = TARGETS[target]
    posterior = uq.sample(lambda p: log_density(p["x"]), {"x": start}, SAMPLERS[sampler], ess=6000)
    draws = posterior["x"].reshape(-1, 2)
    np.testing.assert_allclose((draws.mean(axis=0) - means) / sds, 0, atol=0.055)
    np.testing.assert_allclose(draws.std(axis=0), sds, rtol=0.06)
    assert posterior.summary().ess_bulk.min() >= 6000
    if sampler == "SMC":
        assert posterior.log_evidence == pytest.approx(log_mass, abs=0.1)


def test_a_hundred_dimensions():
    sds = np.geomspace(1e-3, 1e3, 100)
    posterior = uq.sample(lambda p: -0.5 * jnp.sum((p["x"] / sds - 1) ** 2), {"x": np.zeros(100)})
    np.testing.assert_allclose(posterior["x"].mean(axis=(0, 1)) / sds, 1, atol=0.1)
    np.testing.assert_allclose(posterior["x"].std(axis=(0, 1)), sds, rtol=0.1)


def test_names_and_shapes_are_kept_in_order():
    start = {"x10": np.zeros((2, 3)), "x2": 0.0}
    posterior = uq.sample(
        lambda p: -jnp.sum((p["x10"] - jnp.arange(3)) ** 2) - (p["x2"] - 7) ** 2, start, draws=400, chains=5
    )
    assert posterior["x10"].shape == (5, 400, 2, 3)
    assert list(posterior.summary().index[[0, 5, 6]]) == ["x10[0, 0]", "x10[1, 2]", "x2"]
    np.testing.assert_allclose(posterior.summary()["mean"], [0, 1, 2, 0, 1, 2, 7], atol=0.12)


def test_many_short_chains_pass_and_too_few_draws_do_not():
    posterior = uq.sample(lambda p: skewed(p["x"]), {"x": [0, 0]}, uq.RandomWalk(), chains=1001, draws=8)
    assert posterior.summary().r_hat.max() < 1.05
    np.testing.assert_allclose(posterior["x"].mean(axis=(0, 1)), special.digamma([3, 8]), atol=0.06)
    with pytest.raises(uq.UnreliableResult, match="too few"):
        uq.sample(lambda p: skewed(p["x"]), {"x": [0, 0]}, uq.RandomWalk(), draws=8)


def test_a_sampler_that_never_moves_is_refused():
    class Frozen(Crank):
        def step(self, log_density, key, state, tuning):
            return state, {}

    with pytest.raises(uq.UnreliableResult, match="do not mix"):
        uq.sample(lambda p: -(p["x"] ** 2), {"x": 0.0}, Frozen())


@pytest.mark.parametrize(
    ("log_density", "start", "message"),
    [
        (lambda p: jnp.log(p["x"]), {"x": -1.0}, "nan at the start"),
        (lambda p: -(p["x"] ** 2), {"x": [1.0, 2.0]}, "one number"),
        (lambda p: 0.0, [1.0], "must be a dict"),
    ],
)
def test_bad_input(log_density, start, message):
    with pytest.raises(uq.InputError, match=message):
        uq.sample(log_density, start)
