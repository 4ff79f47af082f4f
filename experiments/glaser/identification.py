"""Experiment 2: identify the eight parameters from one bench run, then the paper's Figure 5 over 100 runs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import parse, save_figure, write_table

from .setting import FULL_SPEED, FULL_VOLTAGE, PAPER_NOISE, identify_bench, measure_population


def main(argv=None):
    options = parse(__doc__, argv)
    estimate = identify_bench(options.seed)
    print(estimate, end="\n\n")
    parameters = estimate.summary().rename_axis("parameter").reset_index()
    parameters["on the bench"] = [getattr(uq.drive.Bench().drive, name) for name in parameters.parameter]
    write_table(parameters, options.out, "glaser_parameters")
    figure = estimate.plot()
    for axes in figure.axes:
        axes.set_xscale("log")
    save_figure(figure, options.out, "glaser_identification")

    voltage, measured, simulated = measure_population(options.seed)
    error, run = measured - simulated, np.arange(1, len(voltage) + 1)
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    speeds, errors, voltages = figure.subplots(3, sharex=True)
    speeds.plot(run, measured, ".", label="virtual bench")
    speeds.plot(run, simulated, "+", label="identified model")
    speeds.set_ylabel(f"speed / {FULL_SPEED:g} rad/s")
    figure.legend(ncols=2, loc="outside upper center", frameon=False)
    errors.plot(run, error, ".")
    errors.axhline(error.mean(), color="C1")
    errors.set_ylabel("error")
    voltages.plot(run, voltage, ".")
    voltages.set(ylabel=f"voltage / {FULL_VOLTAGE:g} V", xlabel="run")
    save_figure(figure, options.out, "glaser_errors")
    table = pd.DataFrame(
        {"error": ["mean", "sd"], "ours": [error.mean(), error.std(ddof=1)], "paper": [0.00015, PAPER_NOISE]}
    )
    write_table(table, options.out, "glaser_errors")
    return table


if __name__ == "__main__":
    main()
