"""A Gaussian process fitted to a table of borehole runs."""

from experiments.benchmarks.workload import Job

BEST_PEER_ERROR = 0.0007


def gp(size):
    """400 runs, and for ten times the size ten times the pairs of runs."""
    import jaxuq as uq
    from experiments.functions import PROBLEMS
    from experiments.vollert.suite import score, table_at, unit_design

    table = table_at("borehole", unit_design("borehole", round(400 * size**0.5), 0))

    def check(surrogate):
        figures = {name: float(value) for name, value in score("borehole", surrogate).items()}
        return figures | {"ok": figures["error"] <= BEST_PEER_ERROR}

    return Job(lambda: uq.fit(table, PROBLEMS["borehole"].inputs, uq.GP()), check)
