"""True and estimated error, and the error of the Sobol indices, against runs for each chaos method."""

import warnings

import jaxuq as uq  # isort: skip (before JAX starts)

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import parse, save_figure, write_table
from experiments.functions import PROBLEMS

NAMES = ("ishigami", "borehole", "otl", "wing_weight", "sobol_g")
# Below this, both errors are rounding, and their ratio means nothing.
ROUNDING = 1e-12


def methods(inputs, quick):
    most = 200 if quick else 25_000
    orders = [order for order in (1, 2, 3, 4, 5, 6, 8, 10, 12) if uq.sparse_grid_size(inputs, order) <= most]
    yield from map(uq.Projection, orders)
    yield from (uq.AdaptiveProjection(max_runs=n) for n in ((60,) if quick else (50, 100, 200, 500, 2000)))
    yield from map(uq.Regression, (60,) if quick else (50, 100, 200, 500))


def reference_indices(problem):
    """The closed form, or else Saltelli's and Jansen's estimators on the true function, with no surrogate."""
    if problem.first is not None:
        return np.array([problem.first, problem.total])
    from scipy import stats

    marginals = [stats.uniform(u.low, u.high - u.low) for u in problem.inputs.values()]
    result = stats.sobol_indices(func=lambda x: np.array(problem.model(*x)), n=2**18, dists=marginals, rng=0)
    return np.array([result.first_order, result.total_order])


def measure(name, seeds, quick):
    problem = PROBLEMS[name]
    reference = reference_indices(problem)
    for setting, method in enumerate(methods(problem.inputs, quick)):
        for seed in seeds:
            pce = uq.fit(problem.model, problem.inputs, method, seed=seed)
            with warnings.catch_warnings(action="ignore"):  # poor fits are part of the study
                indices = pce.sobol().to_numpy().T
            yield {
                "function": name,
                "method": type(method).__name__,
                "setting": setting,
                "runs": pce.model_runs,
                "true_error": problem.true_error(pce),
                "estimated_error": pce.error,
                "index_error": np.abs(indices - reference).max(),
            }


def draw(medians):
    names = medians["function"].unique()
    figure = Figure(figsize=(1 + 2.6 * len(names), 5.6), layout="constrained")
    panels = figure.subplots(2, len(names), sharex="col", squeeze=False)
    for (errors, indices), name in zip(panels.T, names, strict=True):
        for i, (method, rows) in enumerate(medians[medians["function"] == name].groupby("method")):
            errors.loglog(rows["runs"], rows["true_error"], f"C{i}-", label=method)
            errors.loglog(rows["runs"], rows["estimated_error"], f"C{i}.")
            indices.loglog(rows["runs"], rows["index_error"], f"C{i}.-")
        errors.set_title(name)
        indices.set_xlabel("model runs")
    panels[0, 0].set_ylabel("true error (line)\nand its estimate (dots)")
    panels[1, 0].set_ylabel("largest error\nof a Sobol index")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def main(argv=None):
    options = parse(__doc__, argv)
    names, seeds = (NAMES[:1], [options.seed]) if options.quick else (NAMES, options.seed + np.arange(5))
    fits = pd.DataFrame(row for name in names for row in measure(name, seeds, options.quick))
    medians = fits.groupby(["function", "method", "setting"], sort=False).median().reset_index()
    write_table(medians.drop(columns="setting"), options.out, "chaos_accuracy")
    fits = fits[fits["true_error"] > ROUNDING].assign(ratio=lambda t: t["estimated_error"] / t["true_error"])
    ratios = fits.groupby(["method", "function"])["ratio"].agg(
        fits="count", within_3x=lambda r: r.between(1 / 3, 3).sum(), lowest="min", median="median", highest="max"
    )
    write_table(ratios.reset_index(), options.out, "chaos_honesty")
    save_figure(draw(medians), options.out, "chaos_accuracy")


if __name__ == "__main__":
    main()
