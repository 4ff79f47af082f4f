"""Lynx-hare and theophylline in NumPyro: NUTS with a chain on each core and the small-loop flag on."""

import json
import os

os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576"

import numpy as np
import numpyro

from experiments.benchmarks.workload import PUBLIC_DATA, Job

numpyro.set_host_device_count(2)
numpyro.enable_x64()


def _job(model, names, draws, goal, start, **options):
    import jax

    @jax.pmap
    def chains(key):
        strategy = numpyro.infer.init_to_value(values=start)
        kernel = numpyro.infer.NUTS(model, init_strategy=strategy, regularize_mass_matrix=False, **options)
        run = numpyro.infer.MCMC(kernel, num_warmup=400, num_samples=draws, progress_bar=False)
        run.run(key)
        return {name: run.get_samples()[name] for name in names}

    def check(samples):
        ess = min(float(np.min(numpyro.diagnostics.effective_sample_size(v))) for v in samples.values())
        return {"ess": ess, "time_factor": goal / ess, "ok": True}

    return Job(lambda: jax.device_get(chains(jax.random.split(jax.random.key(0), 2))), check)


def lynx_hare(size):
    import diffrax
    import jax.numpy as jnp
    from numpyro import distributions as dist

    raw = json.loads((PUBLIC_DATA / "lynx_hare/data.json").read_text())
    time, counts = np.array([0.0, *raw["ts"]]), np.array([raw["y_init"], *raw["y"]])

    def model():
        centres, spreads = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
        a, b, c, d = numpyro.sample("rates", dist.TruncatedNormal(centres, spreads, low=0))
        start = numpyro.sample("start", dist.LogNormal(np.log(10), 1).expand([2]))
        sd = numpyro.sample("sd", dist.LogNormal(-1, 1).expand([2]))
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: jnp.stack([(a - b * y[1]) * y[0], (d * y[0] - c) * y[1]])),
            diffrax.Tsit5(),
            *(0.0, time[-1], 0.1, start),
            saveat=diffrax.SaveAt(ts=time),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
            adjoint=diffrax.ForwardMode(),
            max_steps=1000,
            throw=False,
        )
        numpyro.sample("counts", dist.Normal(jnp.log(solution.ys), sd), obs=np.log(counts))

    start = {"rates": np.array([0.55, 0.028, 0.8, 0.024]), "start": np.array([33.0, 6.0]), "sd": np.full(2, 0.25)}
    return _job(model, list(start), 1200 * size, 2000 * size, start, dense_mass=True, forward_mode_differentiation=True)


def theophylline(size):
    import jax.numpy as jnp
    from numpyro import distributions as dist

    table = np.loadtxt(PUBLIC_DATA / "theophylline/Theoph.csv", delimiter=",", skiprows=1).reshape(12, 11, -1)
    dose, time, measured = table[..., 3], table[..., 4], table[..., 5]

    def model():
        means = numpyro.sample("means", dist.Normal(jnp.array([-2.5, 0.5, -3]), jnp.array([0.5, 0.5, 1])))
        sds, noise = (
            numpyro.sample("sds", dist.HalfNormal(1).expand([3])),
            numpyro.sample("noise", dist.HalfNormal(1)),
        )
        ke, ka, clearance = jnp.exp(means + sds * numpyro.sample("z", dist.Normal().expand([12, 3]))).T[..., None]
        curve = dose * ke * ka * (jnp.exp(-ke * time) - jnp.exp(-ka * time)) / (clearance * (ka - ke))
        numpyro.sample("conc", dist.Normal(curve, noise), obs=measured)

    start = {"means": np.array([-2.45, 0.47, -3.2]), "sds": np.array([0.1, 0.6, 0.2]), "noise": 0.7}
    return _job(model, list(start), 3000 * size, 2000 * size, start | {"z": np.zeros((12, 3))})
