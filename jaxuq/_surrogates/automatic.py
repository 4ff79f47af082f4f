"""The method that `uq.fit` uses when it is given none."""

import numpy as np

from .._designs.space_filling import latin_hypercube
from .._distributions.copula import Joint
from .._models.model import Model
from .._runtime.errors import whole_number
from .base import AbstractScatteredMethod, AbstractSurrogate, Inputs
from .chaos.regression import Regression
from .gp.designs import spread_out
from .gp.methods import GP, MOST_INPUTS, AdditiveGP, default_runs, extended, kernel_count
from .record import Outputs

_GOOD_ERROR = 1e-3
_MOST_RUNS_BY_DOUBLING = 400
# Below this error a Gaussian process, whose matrices lose half their digits, cannot do better.
_EXACT = 1e-7
# Past these sizes it would keep the user waiting for minutes: of kernels times inputs times runs squared.
_MOST_GP_WORK = 5e7
_MOST_ADDITIVE_INPUTS = 30


class Automatic(AbstractScatteredMethod):
    """Fits chaos and a Gaussian process to the same runs, and keeps the one that cross-validates better.

    Args:
        runs: How many runs of the model to spend. Left out, it starts with 20 for each input and 10 more, and
            doubles them, within 400, until the estimated error is 0.1% of each output's sd.
    """

    runs: int | None = None

    def __check_init__(self) -> None:
        if self.runs is not None:
            whole_number("runs", self.runs, 2)

    def fit(self, model: Model, inputs: Inputs, seed: int) -> AbstractSurrogate:
        joint = Joint.of(inputs)
        count = default_runs(len(joint)) if self.runs is None else int(self.runs)
        points = spread_out(joint, latin_hypercube(count, len(joint), seed))
        outputs = model.run(points)
        surrogate = self.fit_runs(joint, points, outputs)
        while self.runs is None and surrogate.error > _GOOD_ERROR and 2 * count <= _MOST_RUNS_BY_DOUBLING:
            added = spread_out(joint, latin_hypercube(count, len(joint), seed + count))
            points, outputs, count = extended(points, added), extended(outputs, model.run(added)), 2 * count
            surrogate = self.fit_runs(joint, points, outputs)
        return surrogate

    def fit_runs(self, inputs: Inputs, points: dict[str, np.ndarray], outputs: Outputs) -> AbstractSurrogate:
        chaos = Regression().fit_runs(inputs, points, outputs)
        runs = len(next(iter(points.values())))
        work = kernel_count(outputs) * max(len(inputs), 4) * runs**2
        if chaos.error <= _EXACT or work > _MOST_GP_WORK or len(inputs) > MOST_INPUTS:
            return chaos
        method = AdditiveGP() if 1 < len(inputs) <= _MOST_ADDITIVE_INPUTS else GP()
        process = method.fit_runs(inputs, points, outputs)
        return chaos if chaos.error <= process.error else process
