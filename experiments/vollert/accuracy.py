"""Error and interval coverage with default settings on the test functions, beside the best peer's error."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxuq as uq
from experiments.common import parser, write_table
from experiments.functions import PROBLEMS

from .suite import CASES, DESIGNS, score, table_at, unit_design, unit_test_points

# The best of the same three libraries on the same designs, each tuned for these two functions.
TUNED_PEERS = {("friedman", 50): 0.022, ("friedman", 100): 0.0057, ("borehole", 80): 0.0063, ("borehole", 400): 0.0007}


def best_peer():
    """The least median error of any peer and correlation, by function and runs."""
    table = pd.read_csv(Path(__file__).with_name("peer_errors.csv"))
    measured = table.groupby(["function", "runs"])["error"].min()
    return {case: min(measured.get(case, np.inf), TUNED_PEERS.get(case, np.inf)) for case in CASES}


def study(method, cases=CASES, designs=DESIGNS, seed=0):
    """Medians over designs, a row for each case."""
    rows = []
    for name, runs in cases:
        for design in range(seed, seed + designs):
            gp = uq.fit(table_at(name, unit_design(name, runs, design)), PROBLEMS[name].inputs, method)
            rows.append({"function": name, "runs": runs, **score(name, gp), "estimated_error": gp.error})
    table = pd.DataFrame(rows).groupby(["function", "runs"], sort=False).median()
    return table.assign(best_peer=table.index.map(best_peer())).reset_index()


def export(path):
    """Write the designs and the test points for peers.py, each with the output as a last column."""

    def with_output(name, unit):
        return np.c_[unit, table_at(name, unit)["y"]]

    arrays = {name: with_output(name, unit_test_points(name)) for name, _ in CASES}
    for name, runs in CASES:
        if runs <= 200:  # SMT takes minutes over the largest case, for which a tuned figure stands
            arrays[f"{name} {runs}"] = [with_output(name, unit_design(name, runs, i)) for i in range(DESIGNS)]
    np.savez(path, **arrays)


def main(argv=None):
    options = parser(__doc__)
    options.add_argument("--export", type=Path, help="only write the designs to this file, for peers.py")
    args = options.parse_args(argv)
    if args.export:
        return export(args.export)
    size = (CASES[:1], 1) if args.quick else (CASES, DESIGNS)
    tables = [study(method(), *size, args.seed).assign(method=method.__name__) for method in (uq.AdditiveGP, uq.GP)]
    table = pd.concat(tables)
    write_table(table, args.out, "gp_accuracy")
    ratios = np.exp(np.log(table["error"] / table["best_peer"]).groupby(table["method"]).mean())
    summary = {"error_over_best_peer": ratios, "median_coverage": table.groupby("method")["coverage"].median()}
    write_table(pd.DataFrame(summary).reset_index(), args.out, "gp_accuracy_summary")


if __name__ == "__main__":
    main()
