"""Counts degenerate fits on small random designs, under maximum likelihood and under the priors.

A fit is degenerate if it has collapsed to a constant: with a spike at each run where its ranges are near
zero, or without where a nugget has swallowed the signal. Either way its predictions at new points vary by
less than a tenth of what the runs do.
"""

import numpy as np
import pandas as pd

import jaxuq as uq
from experiments.common import parse, write_table
from experiments.functions import PROBLEMS

from .suite import CASES, table_at, unit_test_points

PLAIN = {"correlation": "matern", "nugget": 0}
METHODS = {
    "product, maximum likelihood": uq.GP(prior="none", **PLAIN),
    "product, reference prior": uq.GP(prior="reference", **PLAIN),
    "additive, maximum likelihood": uq.AdditiveGP.paper(prior="none"),
    "additive, reference priors": uq.AdditiveGP.paper(),
    "GP()": uq.GP(),
    "AdditiveGP()": uq.AdditiveGP(),
}
SIZES = (8, 12, 20)


def study(method, designs, seed=0):
    """A row for each design, of uniform random points on each test function in turn."""
    names, rows = list(dict(CASES)), []
    new = {name: table_at(name, unit_test_points(name)[:300]) for name in names}
    for design in range(designs):
        name, runs = names[design % len(names)], SIZES[design % len(SIZES)]
        inputs = PROBLEMS[name].inputs
        table = table_at(name, np.random.default_rng([seed, design]).random((runs, len(inputs))))
        gp, points = uq.fit(table, inputs, method), {k: new[name][k] for k in inputs}
        mean, sd, truth = gp(**points)["y"], gp.sd(**points)["y"], new[name]["y"]
        low, high = np.quantile(mean, [0.1, 0.9])  # the spikes are left out
        rows.append(
            {
                "not_finite": not np.isfinite([mean, sd]).all(),
                "degenerate": (high - low) / 2.56 < 0.1 * table["y"].std(),
                "coverage": np.mean(np.abs(mean - truth) <= 1.96 * sd),
                "error": np.sqrt(np.mean((mean - truth) ** 2)) / truth.std(),
            }
        )
    return pd.DataFrame(rows)


def main(argv=None):
    args = parse(__doc__, argv)
    designs, rows = 1 if args.quick else 200, []
    for label, method in METHODS.items():
        fits = study(method, designs, args.seed)
        counts = fits[["not_finite", "degenerate"]].sum().to_dict()
        rows.append({"method": label, "designs": designs, **counts, **fits[["error", "coverage"]].median()})
    write_table(pd.DataFrame(rows), args.out, "gp_robustness")


if __name__ == "__main__":
    main()
