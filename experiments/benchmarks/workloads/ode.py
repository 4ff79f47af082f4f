"""1,000 runs of the drive, with the final speed right to 1e-6 and the transient to 1e-4."""

import numpy as np

from experiments.benchmarks.workload import Job

TIMES = np.array([0.01, 0.1, 0.3, 10.0])


def ode(size):
    import jaxuq as uq
    from jaxuq._models.model import Model

    voltages = np.linspace(11, 15, 1000 * size)

    def model(voltage):
        run = uq.drive.simulate(TIMES, voltage)
        return {"current": run["current"], "speed": run["speed"]}

    def check(result):
        # The outputs are smooth in the voltage, so a few tight solves by SciPy give them at every voltage.
        nodes = 13 + 2 * np.polynomial.chebyshev.chebpts1(12)
        exact = np.array([_by_lsoda(voltage).ravel() for voltage in nodes])
        curves = [np.polynomial.Chebyshev.fit(nodes, values, 11)(voltages) for values in exact.T]
        ours = np.stack([result["current"], result["speed"]], axis=-1)
        error = np.abs(ours / np.transpose(curves).reshape(ours.shape) - 1)
        final, transient = float(error[:, -1, 1].max()), float(error[:, :-1].max())
        return {"final_speed_err": final, "transient_err": transient, "ok": final <= 1e-6 and transient <= 1e-4}

    # As `fit` and `calibrate` run a model: traced anew, and spread over all devices.
    return Job(lambda: Model(model).run({"voltage": voltages}), check)


def _by_lsoda(voltage):
    from scipy.integrate import odeint

    import jaxuq as uq
    from jaxuq.drive._models import _warm_start

    options = {"tfirst": True, "rtol": 1e-12, "atol": 1e-12, "mxstep": 10**5}
    return odeint(uq.drive.Drive(), _warm_start(), [0, *TIMES], ((voltage, 3.0),), **options)[1:, :2]
