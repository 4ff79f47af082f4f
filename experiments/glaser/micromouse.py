"""The gain and time constant of a real gearmotor, from the voltage steps in Océane Patiny's micromouse logs.

The logs are not part of jaxuq: they are encoders3.csv and encoders5.csv of github.com/opatiny/micromouse.
"""

from pathlib import Path

import jax.numpy as jnp
import pandas as pd

import jaxuq as uq
from experiments.common import parser, save_figure, write_table

DUTY = {"encoders3": 100 / 255, "encoders5": 1.0}


def step(time, duty, gain, tau, delay):
    """tau w' = gain duty - w, from `delay` seconds after the command."""
    return {"speed": -gain * duty * jnp.expm1(-jnp.maximum(time - delay, 0) / tau)}


def read_step(path):
    """Counts per second against seconds since the command. Unlike the counts, these do not pile up errors."""
    log = pd.read_csv(path, skipinitialspace=True)
    time = (log.time - log.time[log.leftMode > 0].iloc[0]) / 1000
    return pd.DataFrame({"time": time.rolling(2).mean(), "speed": -log.leftEncoder.diff() / time.diff()})[1:]


def main(argv=None):
    arguments = parser(__doc__)
    arguments.add_argument("logs", type=Path, help="the folder that holds the two logs")
    options, rows = arguments.parse_args(argv), []
    for name, duty in DUTY.items():
        data = read_step(options.logs / f"{name}.csv").assign(duty=duty)
        start = {"gain": 1000, "tau": 0.1, "delay": 0}
        estimate = uq.identify(step, data, start, bounds={"tau": (0, None)}, over="time")
        save_figure(estimate.plot(), options.out, f"micromouse_{name}")
        sds = {f"{parameter} sd": sd for parameter, sd in estimate.sd.items()}
        rows.append({"log": name, "duty": duty} | estimate.values | sds)
    write_table(table := pd.DataFrame(rows), options.out, "micromouse")
    return table


if __name__ == "__main__":
    main()
