"""The test functions across designs, kernels, priors and estimation schemes.

Every design of a function has the size of its second-order cut design with five levels, 8 k^2 - 4 k + 1,
except that with corners. Priors and schemes are compared in the paper's form, on ten runs for each input.
"""

import numpy as np
import pandas as pd

import jaxuq as uq
from experiments.common import parse, write_table
from experiments.functions import PROBLEMS

from .suite import score

FUNCTIONS = ("pepelyshev", "ishigami", "park", "friedman", "sobol_g", "otl")


def designs(inputs, seed):
    cut = uq.cut_design(inputs, 5)
    runs = len(next(iter(cut.values())))
    yield "cut", {"design": cut}
    yield "cut with corners", {"design": uq.cut_design(inputs, 5, corners=True)}
    yield "plain latin", {"design": uq.space_filling_design(inputs, runs, seed=seed)}
    for design in ("latin", "sobol", "adaptive"):
        yield design, {"runs": runs, "design": design}


def methods(inputs, seed):
    """(What is varied, its setting, the method)."""
    for label, settings in designs(inputs, seed):
        yield "design", label, uq.AdditiveGP(**settings)
        if label in ("cut", "cut with corners", "latin"):
            yield "design, paper's form", label, uq.AdditiveGP.paper(**settings)
    runs = 10 * len(inputs)
    for prior in ("none", "robust", "component", "reference"):
        yield "prior", prior, uq.AdditiveGP.paper(runs, prior=prior)
    for estimation in ("relaxed", "relaxed+joint", "joint"):
        yield "estimation", estimation, uq.AdditiveGP.paper(runs, estimation=estimation)
    yield "kernel", "equal variances", uq.AdditiveGP.paper(runs)
    yield "kernel", "fitted weights", uq.AdditiveGP(runs, correlation="matern")
    yield "kernel", "default", uq.AdditiveGP(runs)
    yield "kernel", "first order", uq.AdditiveGP(runs, order=1)
    yield "kernel", "product", uq.GP(runs)


def main(argv=None):
    args = parse(__doc__, argv)
    rows = []
    for name in FUNCTIONS[: 1 if args.quick else None]:
        problem = PROBLEMS[name]
        for varied, setting, method in methods(problem.inputs, args.seed):
            gp = uq.fit(problem.model, problem.inputs, method, check_runs=0, seed=args.seed)
            row = {"varied": varied, "setting": setting, "function": name, "runs": gp.model_runs}
            rows.append(row | score(name, gp, 200 if args.quick else 2000))
    table = pd.DataFrame(rows)
    write_table(table, args.out, "gp_comparison")
    groups = table.groupby(["varied", "setting"], sort=False)
    summary = groups.agg(error=("error", lambda e: np.exp(np.log(e).mean())), coverage=("coverage", "median"))
    write_table(summary.reset_index(), args.out, "gp_comparison_summary")


if __name__ == "__main__":
    main()
