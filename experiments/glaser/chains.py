"""The paper's Markov chain: each step runs the model, or its surrogate, once for every measured run."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import save_figure, write_table

from .setting import PRIORS, TRUTH, exact_posterior, moments

_CHAINS = 4


class Likelihood:
    """The posterior of the mean and the sd, with each run's own voltage integrated out. It counts its cost.

    A run's speed fixes its voltage closely, so the integral over xi is very nearly Gaussian. One node at its
    peak then does (Laplace's method), which makes the paper's 100 evaluations a step.
    """

    def __init__(self, setting, surrogate=None):
        self.setting, self.surrogate, self.evaluations = setting, surrogate, 0
        mean, sd = (prior.quantile(0.5) for prior in PRIORS.values())
        at_voltages = jax.jit(lambda voltage: self._speeds(mean, sd, (voltage - mean) / sd))
        self.voltage = np.full(len(setting.speed), mean)
        for _ in range(3):  # Newton's method, for the voltage that explains each run on its own
            here, beside = (np.asarray(at_voltages(self.voltage + step)) for step in (0, 1e-3))
            slope = (beside - here) / 1e-3
            self.voltage = self.voltage + (setting.speed - here) / slope
            self.evaluations += here.size + beside.size
        self.variance = (setting.noise / slope) ** 2

    def _speeds(self, mean, sd, xi):
        if self.surrogate:
            return self.surrogate(mean=mean, sd=sd, xi=xi)["speed"]
        return jax.lax.map(self.setting.model, mean + sd * xi)["speed"]

    def _log_density(self, logits):
        mean, sd = _from_logits(logits, jnp).values()
        spread = sd**2 + self.variance
        xi = sd * (self.voltage - mean) / spread
        error = (self.setting.speed - self._speeds(mean, sd, xi)) / self.setting.noise
        log_prior = sum(jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z) for z in logits.values())
        return log_prior - (error**2 + xi**2 + jnp.log(spread)).sum() / 2

    def sample(self, sampler, **options):
        """The posterior, in the paper's units. `evaluations` grows by all that the call spent."""
        start = dict.fromkeys(PRIORS, 0.0)
        result = uq.sample(self._log_density, start, sampler, check=False, **options)
        self.in_chains = result.facts["evaluations"] * len(self.voltage)
        self.evaluations += self.in_chains + result.facts["search_evaluations"] * len(self.voltage)
        return uq.Posterior(_from_logits(result, np), result.stats, result.facts)


def _from_logits(logits, xp):
    return {k: prior.low + (prior.high - prior.low) / (1 + xp.exp(-logits[k])) for k, prior in PRIORS.items()}


def random_walk(setting, surrogate, steps, options, name):
    """Run `steps` Metropolis-Hastings steps after the warm-up, and write the figure and the table."""
    started = time.perf_counter()
    likelihood = Likelihood(setting, surrogate)
    posterior = likelihood.sample(uq.RandomWalk(), draws=steps // _CHAINS, chains=_CHAINS, seed=options.seed)
    seconds = time.perf_counter() - started

    exact = exact_posterior(setting)
    table = posterior.summary()[["mean", "sd", "mcse", "ess_bulk", "r_hat"]]
    table[["exact mean", "exact sd"]] = [moments(*exact[name]) for name in table.index]
    table = table.rename_axis("parameter").reset_index()
    write_table(table, options.out, name)
    cost = {
        "evaluations in the chains": likelihood.in_chains,
        "evaluations in all": likelihood.evaluations,
        "ODE solves": surrogate.model_runs if surrogate else likelihood.evaluations,
        "seconds": seconds,
    }
    write_table(pd.DataFrame([cost]), options.out, f"{name}_cost")
    save_figure(_plot(posterior, exact), options.out, name)
    return table, cost


def _plot(posterior, exact):
    figure = Figure(figsize=(9, 5), layout="constrained")
    for (density, trace), (name, prior) in zip(figure.subplots(2, 2), PRIORS.items(), strict=True):
        density.hist(posterior[name].ravel(), bins=40, density=True, label="chains")
        density.plot(*exact[name], label="exact posterior")
        density.hlines(1 / (prior.high - prior.low), prior.low, prior.high, "C2", label="prior")
        density.axvline(TRUTH[name], color="black", linestyle=":", label="set on the bench")
        density.set(xlabel=f"{name} of the voltage", ylabel="density")
        draws = posterior[name][0]
        shown = np.arange(0, len(draws), max(len(draws) // 2000, 1))
        trace.plot(shown, draws[shown], linewidth=0.5)
        trace.set(xlabel="step of the first chain", ylabel=name)
    figure.axes[0].legend(frameon=False, loc="upper left")
    return figure
