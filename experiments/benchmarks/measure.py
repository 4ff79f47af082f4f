"""Times one workload in this process: `python -m experiments.benchmarks.measure MODULE NAME SIZE REPEATS`."""

import importlib
import json
import resource
import statistics
import sys
import time


def timed(call):
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def main(module, name, size, repeats):
    job = getattr(importlib.import_module(f"experiments.benchmarks.workloads.{module}"), name)(int(size))
    result, first = timed(job.call)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    figures, times = {"first": first, "finished": time.time(), "memory": megabytes}, []
    while len(times) < int(repeats) and sum(times) < 3:
        result, seconds = timed(job.call)
        times.append(seconds)
    if times:
        figures |= job.check(result)
        # A peer that runs for a fixed length is credited with the time to the effective sample size asked for.
        figures["repeated"] = statistics.median(times) * figures.pop("time_factor", 1)
    print(json.dumps(figures, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
