"""The calibration problems that tests, experiments and benchmarks share."""

import json

import jax.numpy as jnp
import numpy as np

import jaxuq as uq

PRIORS = {"voltage": uq.Population(uq.Normal, mean=uq.Uniform(0.65, 1), sd=uq.Uniform(0, 0.065))}
NOISE = {"speed": 0.00603}
FLEET_PRIORS = PRIORS | {"R0": uq.Population(uq.LogNormal, log_mean=uq.Uniform(-1.1, -0.5), log_sd=uq.Uniform(0, 0.2))}
FLEET_NOISE = NOISE | {"inrush": 0.01}


def speed_and_inrush(voltage, R0):
    run = uq.drive.simulate(np.array([0.01, 10.0]), 15 * voltage, R0=R0)
    return {"speed": run["speed"][1] / 480, "inrush": run["current"][0] / 30}


def simulated_fleet(units, seed=0):
    """Simulated measurements of `speed_and_inrush`, through a surrogate far more accurate than the noise."""
    rng = np.random.default_rng(seed)
    box = {"voltage": uq.Uniform(0.6, 1.2), "R0": uq.Uniform(0.28, 0.7)}
    outputs = uq.fit(speed_and_inrush, box, uq.Projection(order=7))(
        voltage=rng.normal(0.9, 0.047, units), R0=rng.lognormal(-0.8, 0.08, units)
    )
    return {name: outputs[name] + rng.normal(0, sd, units) for name, sd in FLEET_NOISE.items()}


def predator_and_prey(time, a, b, c, d, hares, lynxes):
    import diffrax

    def rates(_, y, __):
        return jnp.stack([(a - b * y[1]) * y[0], (d * y[0] - c) * y[1]])

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),
        diffrax.Tsit5(),
        0.0,
        time[-1],
        0.1,
        jnp.stack([hares, lynxes]),
        saveat=diffrax.SaveAt(ts=time),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
        max_steps=1000,
        throw=False,
    )
    return {"hare": solution.ys[:, 0], "lynx": solution.ys[:, 1]}


def lynx_hare(folder):
    """The arguments of `calibrate` for the Hudson's Bay Company's pelt counts, as posteriordb states them."""
    raw = json.loads((folder / "lynx_hare/data.json").read_text())
    counts = np.array([raw["y_init"], *raw["y"]])
    rate, meeting = uq.Truncated(uq.Normal(1, 0.5), low=0), uq.Truncated(uq.Normal(0.05, 0.05), low=0)
    start = uq.LogNormal(np.log(10), 1)
    return {
        "model": predator_and_prey,
        "data": {"time": [0, *raw["ts"]], "hare": counts[:, 0], "lynx": counts[:, 1]},
        "priors": {"a": rate, "b": meeting, "c": rate, "d": meeting, "hares": start, "lynxes": start},
        "noise": dict.fromkeys(["hare", "lynx"], uq.LogNoise(uq.LogNormal(-1, 1))),
        "over": "time",
    }


def concentration(time, dose, ke, ka, clearance):
    return {"conc": dose * ke * ka * (jnp.exp(-ke * time) - jnp.exp(-ka * time)) / (clearance * (ka - ke))}


def theophylline(folder):
    """The arguments of `calibrate` for R. Upton's theophylline data."""
    log_means = {"ke": uq.Normal(-2.5, 0.5), "ka": uq.Normal(0.5, 0.5), "clearance": uq.Normal(-3, 1)}
    return {
        "model": concentration,
        "data": folder / "theophylline/Theoph.csv",
        "priors": {k: uq.Population(uq.LogNormal, log_mean=v, log_sd=uq.HalfNormal(1)) for k, v in log_means.items()},
        "noise": {"conc": uq.HalfNormal(1)},
        "unit": "Subject",
        "over": "time",
    }
