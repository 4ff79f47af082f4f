"""The drive's eight parameters from the current and speed of one simulated run, by jaxuq and by SciPy."""

import math

import numpy as np
from scipy.integrate import odeint

from experiments.benchmarks.workload import Job

NOMINAL = {"R0": 0.45, "cm": 0.028, "L": 1.2e-3, "J": 1.2e-4, "eps_iron": 1, "mu_A": 1, "mu_B": 1, "mu_worm": 0.12}
TRUTH = np.array(list(NOMINAL.values())) * [1.1, 0.93, 1.15, 0.9, 1.2, 0.8, 1.1, 1.08]
NOISE = {"current": 0.05, "speed": 2.8}
VOLTAGE = 13.5
START = np.array([0, 0, 49.0739113, 36.81613754, 43.85615432, 42.439391, 40.04139823, 41.4912043])


def identification(size):
    import jaxuq as uq

    data = _measure(size)
    bounds = {name: (value / 5, value * 5) for name, value in NOMINAL.items()}

    def call():
        return uq.identify(uq.drive.simulate, data, NOMINAL, bounds=bounds, noise=NOISE, over="time")

    def check(estimate):
        figures = _score(np.array(list(estimate.values.values())), data) | {"runs": estimate.model_runs}
        return figures | {"ok": figures["ok"] and estimate.undetermined == list(NOMINAL)[3:]}

    return Job(call, check)


def identification_scipy(size):
    """Trust-region reflective over LSODA. Numba compiles the right-hand side, where it is installed."""
    from scipy.optimize import least_squares

    try:
        from numba import njit
    except ImportError:
        rates = _rates
    else:
        rates = njit(_rates, fastmath=True)
    data, nominal = _measure(size), np.array(list(NOMINAL.values()))

    def call():
        # The step of the differences suits the solver's tolerance; the default would measure its noise.
        return least_squares(
            lambda shares: _residuals(rates, shares * nominal, data, 1e-7),
            np.ones(len(nominal)),
            bounds=(0.2, 5),
            method="trf",
            diff_step=1e-4,
            ftol=1e-6,
        )

    def check(result):
        runs = result.nfev + len(nominal) * result.njev
        return _score(result.x * nominal, data) | {"runs": runs, "numba": rates is not _rates}

    return Job(call, check)


def _measure(size):
    time = np.geomspace(1e-3, 10, 1000 * size)
    noise = np.random.default_rng(0).normal(0, list(NOISE.values()), (len(time), 2))
    current, speed = (_solve(_rates, TRUTH, time, 1e-10) + noise).T
    return {"time": time, "voltage": np.full(len(time), VOLTAGE), "current": current, "speed": speed}


def _score(values, data):
    error = float(np.abs(values / TRUTH - 1)[:3].max())
    squares = float(np.sum(_residuals(_rates, values, data, 1e-10) ** 2))
    at_truth = np.sum(_residuals(_rates, TRUTH, data, 1e-10) ** 2)
    return {"error": error, "chi_squared": squares, "ok": bool(error < 2e-3 and squares <= at_truth)}


def _residuals(rates, parameters, data, tolerance):
    fitted = _solve(rates, parameters, data["time"], tolerance).T
    return np.concatenate([(data[name] - row) / sd for row, (name, sd) in zip(fitted, NOISE.items(), strict=True)])


def _solve(rates, parameters, time, tolerance):
    return odeint(rates, START, np.r_[0, time], (parameters,), rtol=tolerance, atol=tolerance)[1:, :2]


def _rates(state, time, parameters):
    """The drive's equations in plain floats, as a SciPy user would write them."""
    R0, cm, L, J, eps_iron, mu_A, mu_B, mu_worm = parameters
    current, speed = state[0], state[1]
    coil, magnet, brush, a, b, worm = state[2:] - 23
    x, s, lead = current / 40, math.tanh(speed), math.tan(math.radians(8))
    resistance = R0 * (1 + 0.00393 * coil)
    constant = cm * (1 - 0.0019 * magnet + x * x * (0.00023 * magnet - 0.12 + 0.02 * x * x))
    drop = x * (3.15 + x * x * (-4.2 + x * x * (3.78 + x * x * (-1.8 + 0.35 * x * x))))
    iron = eps_iron * (4e-3 * s + 1.5e-5 * speed)
    torque_a = mu_A * math.exp(-a / 150) * (3e-3 * s + 2e-6 * speed)
    torque_b = mu_B * math.exp(-b / 150) * (1e-3 * s + 1e-5 * speed)
    friction = mu_worm * math.exp(-worm / 150)
    efficiency, net = (
        lead * (1 - friction * lead) / (lead + friction),
        constant * current - iron - torque_a - torque_b,
    )
    return (
        (VOLTAGE - drop - resistance * current - constant * speed) / L,
        (efficiency * net - 3 * s / 69) / J,
        (resistance * current**2 + iron * speed - 1.05 * coil + 0.6 * magnet + 0.15 * (brush + a + b)) / 90,
        (0.6 * coil - 1.9 * magnet + 0.1 * brush + 0.5 * b) / 250,
        (drop * current + 0.15 * coil + 0.1 * magnet - 0.3 * brush) / 8,
        (torque_a * speed + 0.15 * coil - 0.75 * a + 0.5 * worm) / 15,
        (torque_b * speed + 0.15 * coil + 0.5 * magnet - 0.75 * b) / 15,
        ((1 - efficiency) * net * speed + 0.5 * a - 1.3 * worm) / 120,
    )
