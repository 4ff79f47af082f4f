"""Throughput against the number of chains, on whatever devices JAX has.

The density is the paper's problem with each run's voltage integrated out on three nodes: 300 evaluations of
the surrogate, or 300 solves of the ODE. A series ends when its next size would overrun the time budget, or
when memory runs out. Under `jax.distributed`, start it on every host with --distributed.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.experimental import multihost_utils
from jax.scipy.stats import norm

import jaxuq as uq
from experiments.common import parser, write_table

NOISE = 0.00603


def log_density_on(speed_of, measured, curve):
    """`curve` is the straight line through the model near the data, which places each run's nodes."""

    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    peaks, width = (measured - curve[1]) / curve[0], NOISE / curve[0]

    def log_density(point):
        mean, sd = point["mean"], point["sd"]
        variance = 1 / (1 / width**2 + 1 / sd**2)
        voltages = variance * (peaks / width**2 + mean / sd**2) + jnp.sqrt(variance) * nodes[:, None]
        voltages = jnp.clip(voltages, 0.5, 1.3)
        terms = norm.logpdf(measured, speed_of(voltages), NOISE) + norm.logpdf(voltages, mean, sd)
        terms += (np.log(weights) + nodes**2 / 2)[:, None] + jnp.log(variance) / 2
        is_allowed = (mean > 0.65) & (mean < 1) & (sd > 0) & (sd < 0.065)
        return jnp.where(is_allowed, jax.nn.logsumexp(terms, axis=0).sum(), -jnp.inf)

    return log_density


def on_ode(voltages):
    lockstep = None if jax.default_backend() == "cpu" else voltages.size
    speeds = jax.lax.map(lambda v: uq.drive.steady_state(v)["speed"], voltages.ravel(), batch_size=lockstep)
    return speeds.reshape(voltages.shape)


def series(log_density, sampler, counts, budget, options):
    for chains in counts:
        arguments = {"sampler": sampler, "chains": chains, "draws": options.draws, "thin": options.thin, "check": False}
        times = []
        try:
            for _ in ("first", "repeated"):
                started = time.perf_counter()
                posterior = uq.sample(log_density, {"mean": 0.9, "sd": 0.045}, seed=options.seed, **arguments)
                times.append(time.perf_counter() - started)
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error) and not isinstance(error, MemoryError):
                raise
            return
        summary = posterior.summary()
        evaluations = posterior.facts["evaluations"] + posterior.facts["search_evaluations"]
        yield {
            "chains": chains,
            "first s": times[0],
            "repeated s": times[1],
            "evaluations/s": evaluations / times[1],
            "ESS/s": summary.ess_bulk.min() / times[1],
            "r_hat": summary.r_hat.max(),
        }
        # Every host must stop at the same size.
        if multihost_utils.process_allgather(np.array(times[1])).max() * 4 > budget:
            return


def main(argv=None):
    options = parser(__doc__)
    options.add_argument("--budget", type=float, default=20, help="seconds that one call may take")
    options.add_argument("--draws", type=int, default=64)
    options.add_argument("--thin", type=int, default=1)
    options.add_argument("--distributed", action="store_true", help="call jax.distributed.initialize() first")
    options = options.parse_args(argv)
    if options.distributed:
        jax.distributed.initialize()
    measured = uq.drive.bench_runs(seed=options.seed)["speed"]
    chaos = uq.fit(uq.drive.steady_state, {"voltage": uq.Uniform(0.5, 1.3)}, uq.Projection(order=3))
    curve = np.polyfit([0.85, 0.95], chaos(voltage=np.array([0.85, 0.95]))["speed"], 1)
    models = {"surrogate": lambda voltages: chaos(voltage=voltages)["speed"]} | (
        {} if options.quick else {"ODE": on_ode}
    )
    counts = [4] if options.quick else [4**power for power in range(9)]
    rows = [
        {"model": name, "sampler": type(sampler).__name__, **row}
        for name, speed_of in models.items()
        for sampler in [uq.RandomWalk(), uq.NUTS()][: 1 if options.quick else 2]
        for row in series(log_density_on(speed_of, measured, curve), sampler, counts, options.budget, options)
    ]
    table = pd.DataFrame(rows).assign(devices=f"{jax.device_count()} x {jax.devices()[0].device_kind}")
    if jax.process_index() == 0:
        write_table(table, options.out, "chains")
    return table


if __name__ == "__main__":
    main()
