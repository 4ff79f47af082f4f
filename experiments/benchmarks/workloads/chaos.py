"""Polynomial chaos on the borehole function: projection, evaluation and sparse regression."""

from experiments.benchmarks.workload import Job

BEST_PEER_REGRESSION_ERROR = 0.0014


def _borehole():
    import jaxuq as uq
    from experiments.functions import PROBLEMS

    return uq, PROBLEMS["borehole"]


def pce_projection(size):
    """From the inputs to Sobol indices: order 4 on 3,905 nodes, or order 6 on 51,713."""
    uq, problem = _borehole()

    def call():
        pce = uq.fit(problem.model, problem.inputs, uq.Projection(4 if size == 1 else 6))
        return pce, pce.mean, pce.variance, pce.sobol()

    def check(result):
        error = problem.true_error(result[0])
        return {"error": error, "runs": result[0].model_runs, "ok": error < 1e-3}

    return Job(call, check)


def pce_evaluation(size):
    """495 terms at 200,000 NumPy points, or at ten times as many."""
    uq, problem = _borehole()
    pce = uq.fit(problem.model, problem.inputs, uq.Projection(4))
    points, truth = problem.sample(200_000 * size)

    def check(values):
        error = float(((values - truth) ** 2).mean() ** 0.5 / truth.std())
        return {"error": error, "terms": len(pce.degrees), "ok": error < 1e-3}

    return Job(lambda: pce(**points), check)


def pce_regression(size):
    """A table of 300 runs, or of 3,000, on a plain Latin hypercube as the peers have."""
    import numpy as np
    from scipy.stats import qmc

    uq, problem = _borehole()
    design = qmc.LatinHypercube(len(problem.inputs), seed=0).random(300 * size)
    table = {name: d.quantile(column) for (name, d), column in zip(problem.inputs.items(), design.T, strict=True)}
    table["output"] = np.asarray(problem.model(**table))

    def check(pce):
        error = problem.true_error(lambda **points: pce(**points)["output"])
        return {"error": error, "terms": len(pce.degrees), "ok": error <= BEST_PEER_REGRESSION_ERROR / 2}

    return Job(lambda: uq.fit(table, problem.inputs, uq.Regression()), check)
