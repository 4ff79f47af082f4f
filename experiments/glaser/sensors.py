"""Which measurements determine all eight parameters of the drive?

The runs come from the model itself, with the bench's sensor noise, so that only the design differs.
"""

import itertools

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import parse, save_figure, write_table

from .setting import NOMINAL, TIME

ONE_RUN, LOADS = [(13.5, 3.0)], [(13.5, load) for load in (0.5, 3.0, 8.0)]
BOTH = list(itertools.product((9.0, 15.0), (0.5, 8.0)))
TEMPERATURES = ["T_coil", "T_magnet", "T_brush", "T_bearing_a", "T_bearing_b", "T_worm"]
# The voltage and load of each run, the sensors besides current and speed, and the length of a run in seconds.
DESIGNS = {
    "one run": (ONE_RUN, [], 10),
    "three loads": (LOADS, [], 10),
    "two loads at two voltages": (BOTH, [], 10),
    "one run, bearing temperatures": (ONE_RUN, ["T_bearing_a", "T_bearing_b"], 10),
    "one run, all temperatures": (ONE_RUN, TEMPERATURES, 10),
    "three loads, bearing temperatures": (LOADS, ["T_bearing_a", "T_bearing_b"], 10),
    "three loads for 300 s, all temperatures": (LOADS, TEMPERATURES, 300),
}


def measure(runs, sensors, duration, random):
    bench, time = uq.drive.Bench(), np.geomspace(TIME[0], duration, len(TIME))
    truth, tables = {name: getattr(bench.drive, name) for name in NOMINAL}, []
    for number, (voltage, load) in enumerate(runs):
        exact = uq.drive.simulate(time, voltage, load, **truth)
        recorded = {k: random.normal(exact[k], bench.noise[k]) for k in ["current", "speed", *sensors]}
        tables.append(pd.DataFrame({"run": number, "time": time, "voltage": voltage, "load": load} | recorded))
    return pd.concat(tables), truth


def main(argv=None):
    options = parse(__doc__, argv)
    random, rows = np.random.default_rng(options.seed), []
    for design in ["one run", "three loads, bearing temperatures"] if options.quick else DESIGNS:
        data, truth = measure(*DESIGNS[design], random)
        estimate = uq.identify(uq.drive.simulate, data, NOMINAL, over="time", unit="run")
        row = {"design": design} | {name: 100 * estimate.sd[name] / truth[name] for name in NOMINAL}
        worst = max(abs(estimate.values[name] - truth[name]) / estimate.sd[name] for name in NOMINAL)
        rows.append(row | {"worst error in sds": worst, "undetermined": " ".join(estimate.undetermined)})
    write_table(table := pd.DataFrame(rows), options.out, "glaser_sensors")

    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    axes, percent = figure.subplots(), table[list(NOMINAL)].to_numpy()
    axes.imshow(percent, norm=LogNorm(0.1, 3000, clip=True), cmap="Oranges", aspect="auto")
    for (row, column), value in np.ndenumerate(percent):
        text = f"{value:.2g}" if value < 100 else ">100"
        axes.text(column, row, text, ha="center", va="center", color="white" if value > 100 else "black")
    axes.set_xticks(range(len(NOMINAL)), NOMINAL)
    axes.set_yticks(range(len(table)), table.design)
    axes.set_title("standard error in % of the true value (simulated runs)")
    save_figure(figure, options.out, "glaser_sensors")
    return table


if __name__ == "__main__":
    main()
