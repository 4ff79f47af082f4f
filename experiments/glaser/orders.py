"""Experiment 5: distance from the exact posterior against model runs, by order and prior.

The distance is the largest gap between two marginal distribution functions (Kolmogorov's). The paper's
expansions are integrated by quadrature, with no Monte Carlo error. The library's has that of its draws.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import save_figure, write_table

from .setting import PRIORS, exact_posterior, fit_surrogate, load_setting, setting_parser

PRIOR_SETS = {
    "paper": PRIORS,
    "narrow": {"mean": uq.Uniform(0.85, 0.95), "sd": uq.Uniform(0.02, 0.065)},
    "wide": {"mean": uq.Uniform(0.4, 1.2), "sd": uq.Uniform(0, 0.15)},
    "beta": {"mean": uq.Beta(4, 4, 0.6, 1), "sd": uq.Beta(2, 3, 0, 0.1)},
}
PAPER, DEFAULT = "expansion in (mean, sd, xi)", "uq.calibrate by default"


def cdf(grid, density, at):
    edges = np.r_[grid, 2 * grid[-1] - grid[-2]] - (grid[1] - grid[0]) / 2
    return np.interp(at, edges, np.r_[0, np.cumsum(density)] / density.sum())


def distance(exact, other):
    """`other(name, points)` is a distribution function. It is read at the edges of the exact one's cells."""
    edges = {name: grid + (grid[1] - grid[0]) / 2 for name, (grid, _) in exact.items()}
    return max(np.abs(cdf(*exact[name], at) - other(name, at)).max() for name, at in edges.items())


def compare(setting, priors, orders, ess, seed):
    exact = exact_posterior(setting, priors)
    for order in orders:
        surrogate = fit_surrogate(setting, order, priors)
        found = exact_posterior(setting, priors, surrogate)
        gap = distance(exact, lambda name, at, found=found: cdf(*found[name], at))
        yield {"method": PAPER, "order": order, "model runs": surrogate.model_runs, "distance": gap}
    population = {"voltage": uq.Population(uq.Normal, **priors)}
    posterior = uq.calibrate(
        setting.model, {"speed": setting.speed}, population, {"speed": setting.noise}, ess=ess, seed=seed
    )
    draws = {name: np.sort(posterior[f"voltage.{name}"], axis=None) for name in priors}
    gap = distance(exact, lambda name, at: np.searchsorted(draws[name], at) / len(draws[name]))
    yield {"method": DEFAULT, "model runs": posterior.model_runs, "distance": gap}


def main(argv=None):
    options = setting_parser(__doc__).parse_args(argv)
    setting = load_setting(options)
    names, orders, ess = (["paper"], (1, 3), 20_000) if options.quick else (PRIOR_SETS, range(1, 7), 10**6)
    rows = [
        {"priors": name} | row
        for name in names
        for row in compare(setting, PRIOR_SETS[name], orders, ess, options.seed)
    ]
    write_table(table := pd.DataFrame(rows), options.out, "glaser_orders")

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for i, (name, own) in enumerate(table.groupby("priors", sort=False)):
        for method, style in ((PAPER, "o-"), (DEFAULT, "*")):
            part = own[own.method == method]
            label = f"{name} priors" if method == PAPER else None
            axes.loglog(
                part["model runs"], part.distance, style, color=f"C{i}", label=label, ms=11 if label is None else 5
            )
    axes.plot([], [], "k*", ms=11, label=DEFAULT)
    axes.axhline(1 / np.sqrt(ess), color="grey", linestyle=":", label="Monte Carlo error of the stars")
    axes.set(xlabel="model runs", ylabel="distance from the exact posterior", title=f"{PAPER}, by order")
    axes.legend(frameon=False)
    save_figure(figure, options.out, "glaser_orders")
    return table


if __name__ == "__main__":
    main()
