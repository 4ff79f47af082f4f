"""Running simulators in parallel, storing their runs, and reading tables."""

import tempfile
import time
from pathlib import Path

import numpy as np

import jaxuq as uq

from ..workload import Job


def _points(count):
    return [{"a": a} for a in np.arange(count, dtype=float)]


def sleeping_simulator(size):
    """A simulator that sleeps, on 8 local processes. The check times one process, for the ratio."""

    def simulator(a):
        time.sleep(0.1)
        return {"y": 2 * a}

    def throughput(workers, runs):
        started = time.perf_counter()
        results, _ = uq.BlackBox(simulator, executor=workers).run_all(_points(runs))
        return runs / (time.perf_counter() - started), results

    def check(result):
        eight, results = result
        ratio = eight / throughput(1, 20)[0]
        is_right = [run["y"] for run in results] == [2 * a for a in range(len(results))]
        return {"runs_per_second": eight, "ratio_to_one_worker": ratio, "ok": is_right}

    throughput(8, 80)  # starts the processes
    return Job(lambda: throughput(8, int(160 * size)), check)


def run_store(size):
    """100,000 runs into a new store, one commit each, and then the same runs out of it."""
    points = _points(int(100_000 * size))

    def call():
        with tempfile.TemporaryDirectory() as folder:
            passes = []
            for _ in ("write", "read"):
                started = time.perf_counter()
                results, paid = uq.BlackBox(lambda a: {"y": a / 3}, store=folder).run_all(points)
                passes.append((1e3 * (time.perf_counter() - started) / len(points), results, paid))
            return passes

    def check(passes):
        (write_ms, written, paid), (read_ms, read, paid_again) = passes
        is_right = written == read and (paid, paid_again) == (len(points), 0)
        return {"write_ms_per_run": write_ms, "read_ms_per_run": read_ms, "ok": is_right}

    return Job(call, check)


def read_csv(size):
    """A CSV file of 100,000 simulated units with two measurements each, matched to a model."""
    from jaxuq._data.matching import read_observations

    values = np.random.default_rng(0).random((int(100_000 * size), 2)).round(6)
    folder = tempfile.TemporaryDirectory()
    rows = np.column_stack([np.arange(len(values)), values])
    np.savetxt(Path(folder.name, "fleet.csv"), rows, "%d,%.6f,%.6f", header="unit,speed,inrush", comments="")

    def call():
        options = {"outputs": ["speed", "inrush"], "arguments": ["voltage"], "unknown": ["voltage"]}
        return read_observations(Path(folder.name, "fleet.csv"), unit="unit", **options)

    return Job(call, lambda found: {"ok": np.array_equal(found.measured["speed"], values[:, 0])})
