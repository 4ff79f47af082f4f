"""A magnetic position sensor: surrogates of a cuboid magnet's field, and the spread of the air gap.

The field is the closed form for a uniformly polarised cuboid. The sensor readings are simulated.
"""

import itertools
import math

import jaxuq as uq  # isort: skip (before JAX starts)

import jax.numpy as jnp
import numpy as np
import pandas as pd

from experiments.common import parse, save_figure, write_table

POLARISATION = 1000.0  # mT
INPUTS = {
    "a": uq.Uniform(8, 12),
    "b": uq.Uniform(4, 8),
    "c": uq.Uniform(2, 6),
    "gap": uq.Uniform(3, 5),
    "x": uq.Uniform(-10, 10),
}
GAP_MEAN, GAP_SD, NOISE = 4.1, 0.12, 0.3  # mm, mm, mT


def field(a=10.0, b=6.0, c=4.0, gap=4.0, x=0.0):
    """The field (mT) and its angle, `gap` above a magnet of sides a, b, c and `x` along it (mm)."""
    along = up = 0.0
    for i, j, k in itertools.product((-1, 1), repeat=3):
        u, v, w = x + i * a / 2, j * b / 2, gap + (1 + k) * c / 2
        along += i * j * k * jnp.arcsinh(v / jnp.hypot(u, w))
        up -= i * j * k * jnp.arctan(u * v / (w * jnp.sqrt(u**2 + v**2 + w**2)))
    scale = POLARISATION / (4 * math.pi)
    return {"Bx": scale * along, "Bz": scale * up, "angle": jnp.arctan2(along, up)}


def surrogates(runs, seed):
    """The errors of each form, and the default additive surrogate."""
    random = np.random.default_rng(seed + 1)
    points = {name: marginal.sample(3000, random) for name, marginal in INPUTS.items()}
    truth, rows = field(**points), []
    methods = {"paper's form": uq.AdditiveGP.paper(runs), "GP": uq.GP(runs), "AdditiveGP": uq.AdditiveGP(runs)}
    for label, method in methods.items():
        gp = uq.fit(field, INPUTS, method, seed=seed)
        mean, (low, high) = gp(**points), gp.interval(0.95, **points)
        for name in truth:
            values = np.asarray(truth[name])
            error = np.sqrt(np.mean((mean[name] - values) ** 2)) / values.std()
            coverage = np.mean((low[name] <= values) & (values <= high[name]))
            rows.append({"method": label, "runs": runs, "output": name, "error": error, "coverage": coverage})
    return pd.DataFrame(rows), gp


def readings(sensors, seed):
    """Simulated readings of sensors at three positions each, and the gaps that were drawn for them."""
    random = np.random.default_rng(seed)
    gaps, sensor = random.normal(GAP_MEAN, GAP_SD, sensors), np.repeat(np.arange(sensors), 3)
    x = np.tile([-4.0, 0.0, 4.0], sensors)
    exact = field(gap=gaps[sensor], x=x)
    noisy = {name: np.asarray(exact[name]) + random.normal(0, NOISE, len(x)) for name in ("Bx", "Bz")}
    return {"sensor": sensor, "x": x, **noisy}, gaps


def calibration(sensors, seed):
    """The posterior of the gap's mean and sd, through a Gaussian process and through the field itself."""
    data, gaps = readings(sensors, seed)
    priors = {"gap": uq.Population(uq.Normal, mean=uq.Uniform(3.5, 4.5), sd=uq.Uniform(0, 0.3))}
    rows = []
    for label, surrogate in {"GP": uq.GP(), "true model": None}.items():
        posterior = uq.calibrate(
            field, data, priors=priors, noise={"Bx": NOISE, "Bz": NOISE}, unit="sensor", surrogate=surrogate, seed=seed
        )
        for name, drawn in {"gap.mean": gaps.mean(), "gap.sd": gaps.std(ddof=1)}.items():
            row = {
                "surrogate": label,
                "model_runs": posterior.model_runs,
                "parameter": name,
                "of_the_gaps_drawn": drawn,
            }
            rows.append(row | {"mean": posterior[name].mean(), "sd": posterior[name].std()})
    return pd.DataFrame(rows)


def main(argv=None):
    args = parse(__doc__, argv)
    errors, gp = surrogates(30 if args.quick else 200, args.seed)
    write_table(errors, args.out, "magnet_errors")
    for name in ("Bx", "Bz", "angle")[: 1 if args.quick else None]:
        save_figure(gp.plot_effects(name), args.out, f"magnet_{name}")
    write_table(calibration(10 if args.quick else 100, args.seed), args.out, "magnet_calibration")


if __name__ == "__main__":
    main()
