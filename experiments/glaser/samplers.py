"""Experiment 6: the random walk against the gradient samplers, on the ODE and on the surrogate.

To keep NUTS on the ODE affordable, only the first few runs are used. An evaluation with its gradient
counts as one. Seconds are those of a whole repeated call: the search for the peak and the warm-up count, and
compiling does not.
"""

import dataclasses
import time

import pandas as pd
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import save_figure, write_table

from .chains import Likelihood
from .setting import fit_surrogate, load_setting, setting_parser

SAMPLERS = [uq.RandomWalk(), uq.MALA(), uq.HMC(), uq.NUTS()]
# The numbers of chains, and the draws that they share.
PLANS = {"ODE": ((2, 8), 1200), "surrogate": ((2, 16, 128), 64_000)}
QUICK_PLANS = {"ODE": ((2,), 200), "surrogate": ((2,), 1000)}


def measure(setting, surrogate, sampler, chains, draws, seed):
    likelihood = Likelihood(setting, surrogate)
    likelihood.sample(sampler, chains=chains, draws=1, seed=seed)  # compiles
    started, before = time.perf_counter(), likelihood.evaluations
    posterior = likelihood.sample(sampler, chains=chains, draws=draws // chains, seed=seed)
    seconds, evaluations = time.perf_counter() - started, likelihood.evaluations - before
    ess = posterior.summary().ess_bulk.min()
    return {
        "ESS": ess,
        "evaluations": evaluations,
        "ESS per 1,000 evaluations": 1000 * ess / evaluations,
        "ESS per second": ess / seconds,
    }


def main(argv=None):
    arguments = setting_parser(__doc__)
    arguments.add_argument("--units", type=int, default=5, help="how many of the 100 runs to use")
    options = arguments.parse_args(argv)
    setting = load_setting(options)
    setting, rows = dataclasses.replace(setting, speed=setting.speed[: options.units]), []
    for model, (counts, draws) in (QUICK_PLANS if options.quick else PLANS).items():
        surrogate = fit_surrogate(setting) if model == "surrogate" else None
        for sampler in SAMPLERS[: 1 + (surrogate is not None)] if options.quick else SAMPLERS:
            for chains in counts:
                row = {"model": model, "sampler": type(sampler).__name__, "chains": chains}
                rows.append(row | measure(setting, surrogate, sampler, chains, draws, options.seed))
    write_table(table := pd.DataFrame(rows), options.out, "glaser_samplers")

    for column, name in (("ESS per second", "speed"), ("ESS per 1,000 evaluations", "efficiency")):
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        for axes, (model, own) in zip(figure.subplots(1, 2, sharey=True), table.groupby("model"), strict=True):
            for sampler, line in own.groupby("sampler", sort=False):
                axes.loglog(line.chains, line[column], "o-", label=sampler)
            axes.set(title=f"on the {model}", xlabel="chains")
            axes.set_xticks(own.chains.unique(), own.chains.unique())
            axes.set_xticks([], minor=True)
        figure.axes[0].set_ylabel(column)
        figure.legend(handles=figure.axes[0].lines, loc="outside right upper", frameon=False)
        save_figure(figure, options.out, f"glaser_samplers_{name}")
    return table


if __name__ == "__main__":
    main()
