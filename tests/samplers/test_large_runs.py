"""Checkpoints, devices and hosts. Each needs processes of its own."""

import contextlib
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time

import jax.numpy as jnp
import numpy as np
import pytest

import jaxuq as uq

SCRIPT = """
import sys
import jaxuq as uq
import jax, numpy as np
{setup}
table = dict(y=[1.0, 2.0, 3.0])
priors = dict(x=uq.Population(uq.Normal, mean=uq.Normal(0, 1), sd=1))
posterior = uq.calibrate(lambda x: dict(y=x), table, priors, dict(y=1), sampler=uq.RandomWalk(), {options})
np.save(sys.argv[1], posterior["x.mean"])
print(jax.device_count())
"""


def start(folder, name, options, setup="", **environment):
    command = [sys.executable, "-c", SCRIPT.format(options=options, setup=setup), str(folder / name)]
    return subprocess.Popen(command, env=os.environ | environment, cwd=folder, stdout=subprocess.PIPE, text=True)


def finish(process, folder, name):
    devices = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return np.load(folder / f"{name}.npy"), int(devices.split()[-1])


def chunks(path):
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        return database.execute("SELECT count(*) FROM chunks").fetchone()[0]
    return 0


def bell(point, centre=0.0):
    return -jnp.sum((point["x"] - centre) ** 2)


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_killed_runs_resume_to_the_same_draws(tmp_path, kills):
    options, rng, kept = f"chains=6, draws={1024 * 4 * kills}, thin=40", np.random.default_rng(0), 0
    resumable = f"{options}, checkpoint='chains.db'"
    for kill in range(kills):
        process = start(tmp_path, "resumed", resumable)
        wanted = kept + rng.integers(1, 4)
        while chunks(tmp_path / "chains.db") < wanted and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        seen = chunks(tmp_path / "chains.db")
        process.send_signal(signal.SIGINT if kill % 4 == 1 else signal.SIGKILL)
        process.communicate()
        assert process.returncode != 0
        kept = chunks(tmp_path / "chains.db")
        assert kept >= seen
    resumed, _ = finish(start(tmp_path, "resumed", resumable), tmp_path, "resumed")
    whole, _ = finish(start(tmp_path, "whole", options), tmp_path, "whole")
    np.testing.assert_array_equal(resumed, whole)


def test_a_checkpoint_is_extended_and_refuses_another_problem(tmp_path):
    path = tmp_path / "chains.db"
    short = uq.sample(bell, {"x": 0.0}, draws=300, checkpoint=path)
    longer = uq.sample(bell, {"x": 0.0}, draws=900, checkpoint=path)
    np.testing.assert_array_equal(longer["x"][:, :300], short["x"])
    with pytest.raises(uq.InputError, match="have changed"):
        uq.sample(lambda point: bell(point, 0.001), {"x": 0.0}, draws=900, checkpoint=path)
    with pytest.raises(uq.InputError, match="seed=1"):
        uq.sample(bell, {"x": 0.0}, draws=900, checkpoint=path, seed=1)


def test_some_other_file_is_not_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "data.csv").write_text("speed\n0.9\n" * 100)
    with pytest.raises(uq.InputError, match="cannot be used as a checkpoint"):
        uq.sample(bell, {"x": 0.0}, checkpoint=tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_text() == "speed\n0.9\n" * 100


def test_devices_and_hosts_share_uneven_chains_and_give_the_same_draws(tmp_path):
    options = "chains=37, draws=600"
    results = {
        n: finish(start(tmp_path, f"d{n}", options, JAX_NUM_CPU_DEVICES=str(n)), tmp_path, f"d{n}") for n in (1, 8)
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    setup = f"jax.distributed.initialize({address!r}, 2, {{}}, coordinator_bind_address={address!r})"
    hosts = [start(tmp_path, f"h{i}", options, setup.format(i), JAX_NUM_CPU_DEVICES="1") for i in (0, 1)]
    try:
        results[2], other = (finish(process, tmp_path, f"h{i}") for i, process in enumerate(hosts))
    finally:
        for process in hosts:
            process.kill()
    np.testing.assert_array_equal(results[2][0], other[0])
    for devices, (draws, seen) in results.items():
        assert seen == devices
        np.testing.assert_allclose(draws, results[1][0], atol=1e-6)
    assert other[0].mean() == pytest.approx(6 / 5, abs=0.05)
