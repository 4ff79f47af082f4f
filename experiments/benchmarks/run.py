"""Times every workload beside its peers, each in fresh processes, and writes the tables for the docs."""

import functools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from experiments.benchmarks import peers
from experiments.common import parser

WORKLOADS = {
    "calibration": "runs runs_long fleet large_fleet lynx_hare theophylline few_units twenty_unknowns long_series",
    "ode": "ode",
    "chaos": "pce_projection pce_evaluation pce_regression",
    "gp": "gp",
    "identification": "identification",
}
COLUMNS = ["workload", "size", "library", "first", "repeated", "process", "warm process", "memory", "ok"]
ROOT = Path(__file__).parents[2]
# Nothing of this process's own settings may reach the ones that are timed.
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}


def launch(command, **environment):
    """The JSON that a process prints last, when it started, and its peak memory in MB."""
    started = time.time()
    process = subprocess.Popen(command, env=CLEAN | environment, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    with process.stdout:
        printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return json.loads(printed.splitlines()[-1]), started, usage.ru_maxrss / 1024


def measure(python, module, name, size, environment, cached):
    """A process with an empty compile cache, and for jaxuq a second one that finds the first one's."""
    command = [python, "-m", "experiments.benchmarks.measure", module, name, str(size)]
    with tempfile.TemporaryDirectory() as cache:
        environment = environment | {"XDG_CACHE_HOME": cache}
        figures, started, _ = launch([*command, "7"], **environment)
        figures["process"] = figures.pop("finished") - started
        if cached:
            again, started, _ = launch([*command, "0"], **environment)
            figures["warm process"] = again["finished"] - started
    return figures


@functools.cache
def run_script(python, path, data):
    printed, _, memory = launch([python, str(path)], **({"DATA": data} if data else {}))
    return printed, memory


@functools.cache
def arviz_import(python):
    """The scripts import ArviZ only to judge their draws, so that time is taken off their processes."""
    code = "import time, jax, scipy.special; t = time.time(); import arviz; print(time.time() - t)"
    return min(launch([python, "-W", "ignore", "-c", code])[0] for _ in range(2))


def peer_rows(name, size, options, environment):
    python = options.peer_python
    for peer, (script, read) in peers.SCRIPTS.get(name, {}).items():
        if size == 1 or script in peers.SCALABLE:
            printed, memory = run_script(python, options.peers.resolve() / script, environment.get("DATA"))
            figures = {"library": peer, "memory": memory, "ok": True, **read(printed)}
            yield figures | ({"process": figures["process"] - arviz_import(python)} if "process" in figures else {})
    if name in peers.WORKLOADS:
        peer, *workload = peers.WORKLOADS[name]
        yield {"library": peer, **measure(python, *workload, size, environment, cached=False)}


def write_larger_tables(folder):
    import jaxuq as uq
    from experiments.calibration.problems import simulated_fleet

    pd.DataFrame(uq.drive.bench_runs(1000)).to_csv(folder / "runs.csv", index=False)
    pd.DataFrame(simulated_fleet(10_000)).to_csv(folder / "fleet.csv", index_label="unit")


def as_markdown(table):
    """Each peer's row also has its repeated call as a multiple of ours, and says where that is under 2."""
    lines = [
        "| workload | library | first call | repeated | peer / jaxuq | process | warm process | MB |",
        "|---|---|" + "--:|" * 6,
    ]
    for (name, size), rows in table.groupby(["workload", "size"], sort=False):
        for place, row in enumerate(rows.to_dict("records")):
            ratio = float(row["repeated"] / rows.repeated.iloc[0])
            seconds = ["" if pd.isna(row[key]) else f"{row[key]:.3g}" for key in COLUMNS[3:7]]
            cells = [f"`{name}`{' x10' * (size > 1)}" * (not place), row["library"] + " **wrong**" * (not row["ok"])]
            cells += [
                *seconds[:2],
                f"{ratio:.1f}{' **miss**' * (ratio < 2)}" * bool(place),
                *seconds[2:],
                f"{row['memory']:.0f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main(argv=None):
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="only these workloads")
    options.add_argument("--peers", type=Path, help="the folder of peer scripts; left out, only jaxuq is timed")
    options.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers")
    options.add_argument("--sizes", type=int, nargs="+", choices=(1, 10), default=[1, 10])
    options = options.parse_args(argv)
    names, sizes = (["few_units"], [1]) if options.quick else (options.names, options.sizes)
    chosen = [(module, n) for module, all_of in WORKLOADS.items() for n in all_of.split() if not names or n in names]
    rows = []
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as larger:
        if 10 in sizes:
            # In a process of its own: a child's peak memory starts from its parent's size.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(write_larger_tables, Path(larger)).result()
        for module, name in chosen:
            for size in sizes:
                environment = {"DATA": larger} if size > 1 else {}
                found = [{"library": "jaxuq", **measure(sys.executable, module, name, size, environment, cached=True)}]
                found += peer_rows(name, size, options, environment) if options.peers else []
                rows += [{"workload": name, "size": size, **figures} for figures in found]
                table = pd.DataFrame(rows).reindex(
                    columns=list(dict.fromkeys([*COLUMNS, *(k for r in rows for k in r)]))
                )
                table.to_csv(options.out / "benchmarks.csv", index=False)
                print(*as_markdown(table).splitlines()[-len(found) :], sep="\n", flush=True)
    (options.out / "benchmarks.md").write_text(as_markdown(table))
    return table


if __name__ == "__main__":
    main()
