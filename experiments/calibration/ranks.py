"""Simulation-based calibration: draw the unknowns from their priors, simulate data, calibrate, and rank the truth.

If the posteriors are right, the ranks are uniform and 90% intervals hold the truth 90% of the time.
"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import stats

import jaxuq as uq
from experiments.calibration.problems import NOISE, PRIORS
from experiments.common import parser, write_table

LEVELS = np.arange(1, 100) / 100


def drive(rng):
    truth = {"voltage.mean": rng.uniform(0.65, 1), "voltage.sd": rng.uniform(0, 0.065)}
    speeds = [float(uq.drive.steady_state(voltage)["speed"]) for voltage in rng.normal(*truth.values(), 100)]
    table = {"speed": rng.normal(speeds, NOISE["speed"])}
    return truth, {"model": uq.drive.steady_state, "data": table, "priors": PRIORS, "noise": NOISE}


def resonator(stiffness, damping, xp=jnp):
    return {"pitch": xp.sqrt(stiffness), "peak": stiffness / (0.5 + damping)}


def curved_population(rng):
    ranges = {"stiffness": ((0, 1), (0.05, 0.4)), "damping": ((-1, 0), (0.05, 0.5))}
    truth, priors, own = {}, {}, {}
    for name, (mean, sd) in ranges.items():
        truth |= {f"{name}.log_mean": rng.uniform(*mean), f"{name}.log_sd": rng.uniform(*sd)}
        priors[name] = uq.Population(uq.LogNormal, log_mean=uq.Uniform(*mean), log_sd=uq.Uniform(*sd))
        own[name] = rng.lognormal(truth[f"{name}.log_mean"], truth[f"{name}.log_sd"], 30)
    noise = {"pitch": 0.03, "peak": 0.08}
    table = {name: rng.normal(values, noise[name]) for name, values in resonator(**own, xp=np).items()}
    return truth, {"model": resonator, "data": table, "priors": priors, "noise": noise}


def step_response(time, gain, tau, xp=jnp):
    return {"y": gain * (1 - xp.exp(-time / tau))}


def series_with_unknown_noise(rng):
    priors = {"gain": uq.Normal(2, 0.5), "tau": uq.LogNormal(0, 0.7), "y.noise": uq.LogNormal(-2, 0.5)}
    truth, time = ({name: float(prior.sample((), rng)) for name, prior in priors.items()}, np.linspace(0.2, 4, 20))
    table = {"time": time, "y": rng.normal(step_response(time, truth["gain"], truth["tau"], np)["y"], truth["y.noise"])}
    noise = {"y": priors.pop("y.noise")}
    return truth, {"model": step_response, "data": table, "priors": priors, "noise": noise, "over": "time"}


def extremeness(ranks):
    """The smallest binomial tail probability that the ranks' distribution function reaches, along the last axis."""
    count, below = ranks.shape[-1], (ranks[..., None] <= LEVELS).sum(axis=-2)
    return np.minimum(stats.binom.cdf(below, count, LEVELS), stats.binom.sf(below - 1, count, LEVELS)).min(axis=-1)


def study(simulate, replicates, seed):
    rng, ranks, refusals = np.random.default_rng([seed, len(simulate.__name__)]), [], 0
    for replicate in range(replicates):
        truth, problem = simulate(rng)
        try:
            posterior = uq.calibrate(**problem, seed=replicate)
        except uq.UnreliableResult:
            refusals += 1
            continue
        ranks.append({name: np.mean(posterior[name] < value) for name, value in truth.items()})
    # The band holds at all levels at once for 99% of truly uniform samples.
    band = np.quantile(extremeness(rng.random((2000, len(ranks)))), 0.01)
    for name, column in pd.DataFrame(ranks).items():
        yield {
            "problem": simulate.__name__,
            "unknown": name,
            "inside the band": extremeness(column.to_numpy()) >= band,
            "90% coverage": column.between(0.05, 0.95).mean(),
            "refusals": refusals,
        }


def main(argv=None):
    options = parser(__doc__)
    options.add_argument("--replicates", type=int, default=500)
    options = options.parse_args(argv)
    problems = [series_with_unknown_noise] if options.quick else [drive, curved_population, series_with_unknown_noise]
    replicates = 20 if options.quick else options.replicates
    table = pd.DataFrame([row for problem in problems for row in study(problem, replicates, options.seed)])
    write_table(table, options.out, "ranks")
    return table


if __name__ == "__main__":
    main()
