"""Experiment 7, the paper's outlook: voltage and resistance together, and populations that are not normal."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import parse, save_figure, write_table

from .setting import TIME, identify_bench, make_bench

NORMAL = uq.Population(uq.Normal, mean=uq.Uniform(9.75, 15), sd=uq.Uniform(0, 2))
WEIBULL = uq.Population(uq.Weibull, shape=uq.Uniform(3, 60), scale=uq.Uniform(10, 16))
UNIFORM = uq.Population(uq.Uniform, low=uq.Uniform(10, 13), high=uq.Uniform(14, 17))
RESISTANCE = uq.Population(uq.LogNormal, log_mean=uq.Uniform(-1.1, -0.5), log_sd=uq.Uniform(0, 0.2))
# What the bench draws from, and the populations that are inferred.
CASES = {
    "voltage and resistance": (
        {"voltage": uq.Normal(13.5, 0.705), "R0": uq.LogNormal(-0.75, 0.06)},
        {"voltage": NORMAL, "R0": RESISTANCE},
    ),
    "skewed voltage": ({"voltage": uq.Weibull(20, 13.8)}, {"voltage": WEIBULL}),
    "uniform voltage": ({"voltage": uq.Uniform(12.3, 14.7)}, {"voltage": UNIFORM}),
}
INRUSH = np.abs(TIME - 0.01).argmin()  # the speed alone cannot tell a low voltage from a high resistance


def calibrate(drawn, priors, seed):
    bench, identified = make_bench(), identify_bench(seed).values
    record = pd.DataFrame(bench.measure(100, time=TIME, seed=seed + 2, **drawn))
    last = record[record.time == TIME[-1]]
    data = {"speed": last.speed.to_numpy(), "current": record.current[record.time == TIME[INRUSH]].to_numpy()}

    def model(voltage, R0=identified["R0"]):
        run = uq.drive.simulate(TIME[[INRUSH, -1]], voltage, **identified | {"R0": R0})
        return {"current": run["current"][0], "speed": run["speed"][1]}

    noise = {name: bench.noise[name] for name in ["speed", "current"][: len(priors)]}
    return uq.calibrate(model, data, priors, noise, seed=seed), last


def main(argv=None):
    options = parse(__doc__, argv)
    cases, rows = list(CASES)[:1] if options.quick else CASES, []
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    panels = iter(figure.subplots(1, sum(len(CASES[case][0]) for case in cases)))
    for case in cases:
        drawn, priors = CASES[case]
        posterior, runs = calibrate(drawn, priors, options.seed)
        for name, found in posterior.summary().iterrows():
            argument, parameter = name.split(".")
            row = {"case": case, "parameter": name, "on the bench": getattr(drawn[argument], parameter)}
            rows.append(row | {"mean": found["mean"], "sd": found["sd"], "model runs": posterior.model_runs})
        for name, truth in drawn.items():
            axes, new = next(panels), np.ravel(posterior.population(name))
            edges = np.linspace(*np.quantile(new, [0.001, 0.999]), 25)
            fine = np.linspace(edges[0], edges[-1], 300)
            axes.hist(runs[f"set_{name}"], edges, density=True, color="lightgrey", label="the 100 hidden values")
            axes.hist(new, edges, density=True, histtype="step", linewidth=1.5, label="inferred population")
            axes.plot(fine, np.exp(truth.log_prob(fine)), "k:", label="set on the bench")
            axes.set(title=case, xlabel=name)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, options.out, "glaser_outlook")
    write_table(table := pd.DataFrame(rows), options.out, "glaser_outlook")
    return table


if __name__ == "__main__":
    main()
