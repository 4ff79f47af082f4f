"""Gains and dead bands of two gearmotors from steady sweeps (Océane Patiny, opatiny/micromouse)."""

from pathlib import Path

import jax.numpy as jnp
import pandas as pd

import jaxuq as uq
from experiments.common import parser, write_table


def steady_speed(volts, gain, dead_band, top_speed):
    """`gain` is the slope just past the dead band. The speeds level off, which a straight line would miss."""
    excess = jnp.maximum(jnp.abs(volts) - dead_band, 0)
    return {"rpm": -jnp.sign(volts) * top_speed * jnp.expm1(-gain * excess / top_speed)}


def read_sweeps(folder):
    """One row per reading. Each motor in each sweep is a unit."""
    parts = []
    for path in sorted(folder.glob("micromouse/wheelSpeedCalibration*.csv")):
        log = pd.read_csv(path, skipinitialspace=True)
        volts = log.batteryVoltage / 1000 * log.motorCommand / 255
        for side in ("left", "right"):
            parts.append(
                pd.DataFrame({"motor": f"{side} {path.stem[-1]}", "volts": volts, "rpm": log[f"{side}SpeedRpm"]})
            )
    return pd.concat(parts, ignore_index=True)


def main(argv=None):
    options = parser(__doc__)
    options.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds the micromouse folder")
    options = options.parse_args(argv)
    priors = {
        "gain": uq.Population(uq.Normal, mean=uq.Uniform(20, 1000), sd=uq.HalfNormal(100)),
        "dead_band": uq.Population(uq.LogNormal, log_mean=uq.Normal(0, 1), log_sd=uq.HalfNormal(0.5)),
        "top_speed": uq.Uniform(300, 1500),
    }
    posterior = uq.calibrate(
        steady_speed,
        read_sweeps(options.data),
        priors,
        {"rpm": uq.HalfNormal(50)},
        unit="motor",
        ess=200 if options.quick else None,
        seed=options.seed,
    )
    print(posterior)
    write_table(posterior.units().reset_index(), options.out, "micromouse")
    posterior.report(options.out / "micromouse.html")
    return posterior


if __name__ == "__main__":
    main()
