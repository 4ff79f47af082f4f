"""The paper's setting on the virtual bench: its priors, its 100 runs, and their exact posterior."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import jaxuq as uq
from experiments.common import parser

FULL_VOLTAGE, FULL_SPEED, PAPER_NOISE = 15.0, 480.0, 0.00603
TRUTH = {"mean": 0.9, "sd": 0.047}
PRIORS = {"mean": uq.Uniform(0.65, 1), "sd": uq.Uniform(0, 0.065)}
NOMINAL = {
    name: getattr(uq.drive.Drive(), name) for name in ("R0", "cm", "L", "J", "eps_iron", "mu_A", "mu_B", "mu_worm")
}
TIME = np.geomspace(1e-3, 10, 1000)  # as dense in the electrical transient as in the mechanical one


@dataclass(frozen=True)
class Setting:
    """Normalised steady speeds, the model to explain them with, and the sd of its error."""

    speed: np.ndarray
    model: Callable
    noise: float


def setting_parser(description):
    options = parser(description)
    options.add_argument(
        "--runs",
        type=Path,
        help="a table of speeds, for the nominal drive and the paper's noise, in place of experiment 2",
    )
    return options


def load_setting(options):
    """What experiment 2 leaves: its runs, its identified drive, and the sd of the error between them."""
    if options.runs:
        return Setting(pd.read_csv(options.runs)["speed"].to_numpy(), _model({}), PAPER_NOISE)
    _, measured, simulated = measure_population(options.seed)
    return Setting(measured, _model(identify_bench(options.seed).values), np.std(measured - simulated, ddof=1))


def _model(parameters):
    return lambda voltage: uq.drive.steady_state(voltage, **parameters)


def make_bench():
    return uq.drive.Bench(noise={"current": 0.05, "speed": 2.8})


@functools.cache
def identify_bench(seed):
    run = make_bench().measure(time=TIME, seed=seed)
    return uq.identify(uq.drive.simulate, run, NOMINAL, over="time", columns={"voltage": "set_voltage"})


@functools.cache
def measure_population(seed):
    """The normalised voltage, measured speed and simulated speed of 100 runs."""
    population = uq.Normal(FULL_VOLTAGE * TRUTH["mean"], FULL_VOLTAGE * TRUTH["sd"])
    table = pd.DataFrame(make_bench().measure(100, time=TIME, voltage=population, seed=seed + 1)).groupby("run").last()
    voltage = table.set_voltage.to_numpy() / FULL_VOLTAGE
    return voltage, table.speed.to_numpy() / FULL_SPEED, speeds(_model(identify_bench(seed).values), voltage)


def speeds(model, voltages):
    return np.array([model(voltage)["speed"] for voltage in voltages])


def fit_surrogate(setting, order=3, priors=PRIORS):
    """The paper's expansion in (mean, sd, xi), on nested rules of 1, 3, 7, ... points."""
    inputs = priors | {"xi": uq.Normal(0, 1)}
    rules = {name: "gauss-patterson" if isinstance(d, uq.Uniform) else "leja" for name, d in inputs.items()}
    return uq.fit(lambda mean, sd, xi: setting.model(mean + sd * xi), inputs, uq.Projection(order, rules), check_runs=0)


def exact_posterior(setting, priors=PRIORS, surrogate=None):
    """Each hyperparameter's grid and density, by brute-force quadrature on the true model or `surrogate`."""
    if surrogate is None:
        from scipy.interpolate import CubicSpline

        knots = np.linspace(0.3, 1.5, 121)
        curve = CubicSpline(knots, speeds(setting.model, knots))

        def surrogate(mean, sd, xi):
            return {"speed": curve(np.clip(mean + sd * xi, knots[0], knots[-1]))}

    xi = np.linspace(-5, 5, 201)
    whole = {name: prior.quantile(np.array([1e-9, 1 - 1e-9])) for name, prior in priors.items()}
    ranges = dict(whole)
    for cells in (20, 20, 48):  # each pass closes in on the mass that the last one found
        grids = {k: low + (high - low) * (np.arange(cells) + 0.5) / cells for k, (low, high) in ranges.items()}
        log_joint = np.add.outer(*(priors[name].log_prob(grid) for name, grid in grids.items()))
        for row, mean in zip(log_joint, grids["mean"], strict=True):
            speed = np.asarray(surrogate(mean=mean, sd=grids["sd"][:, None], xi=xi)["speed"])
            errors = (setting.speed[:, None, None] - speed) / setting.noise
            row += np.log(np.exp(-(errors**2 + xi**2) / 2).sum(axis=-1) + 1e-300).sum(axis=0)
        joint, marginals = np.exp(log_joint - log_joint.max()), {}
        for axis, (name, grid) in enumerate(grids.items()):
            mass, width = joint.sum(axis=1 - axis) / joint.sum(), grid[1] - grid[0]
            marginals[name] = grid, mass / width
            ranges[name] = np.clip(grid[mass > 1e-8][[0, -1]] + np.array([-width, width]), *whole[name])
    return marginals


def moments(grid, density):
    mean = np.average(grid, weights=density)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=density))
