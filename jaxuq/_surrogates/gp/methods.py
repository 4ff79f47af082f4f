"""`GP` and `AdditiveGP`: from runs of a model to a `GaussianProcess`."""

import abc
import contextlib
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import numpy as np

from ..._distributions.copula import Joint
from ..._models.model import Model
from ..._runtime.errors import InputError, whole_number
from ..._runtime.parallel import one_blas_thread
from ..base import AbstractScatteredMethod, Inputs
from ..record import Outputs, Record
from .designs import SPACE_FILLING, require_choice, spread_out
from .estimation import Form
from .process import fit_process
from .scaling import Scaling
from .surrogate import GaussianProcess

MOST_RUNS = 5000
MOST_INPUTS = 100
_MOST_INPUTS_IN_PAIRS = 50
# Of inputs times runs squared: a reference prior holds several arrays of that size.
_MOST_FOR_REFERENCE_PRIOR = 10**7
# Of kernels times runs squared: each kernel keeps a matrix.
MOST_STORED = 2.5e8
# A longer array is taken for a series, whose elements share a kernel.
_MOST_SEPARATE_ELEMENTS = 6
_ADAPTIVE_ROUNDS = 4
_MOST_ON_ONE_THREAD = 1000


class _AbstractGP(AbstractScatteredMethod):
    runs: int | None = None
    design: Any = eqx.field(default="latin", kw_only=True)
    correlation: str = eqx.field(default="flexible", kw_only=True)
    prior: str = eqx.field(default="robust", kw_only=True)
    estimation: str = eqx.field(default="joint", kw_only=True)
    nugget: float | None = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if self.runs is not None and whole_number("runs", self.runs, 2) > MOST_RUNS:
            raise InputError(_too_many(int(self.runs)))
        if not hasattr(self.design, "keys"):
            require_choice("design", self.design, *SPACE_FILLING, "adaptive")
        elif self.runs is not None:
            raise InputError("Give runs or the points of a design, not both.")
        require_choice("correlation", self.correlation, "flexible", "matern")
        require_choice("prior", self.prior, "robust", "reference", "component", "none")
        require_choice("estimation", self.estimation, "joint", "relaxed", "relaxed+joint")
        if self.nugget is not None and not (isinstance(self.nugget, numbers.Real) and 0 <= self.nugget < np.inf):
            raise InputError(f"nugget must be a number from 0, or None to estimate it, not {self.nugget!r}.")

    @abc.abstractmethod
    def _form(self) -> Form: ...

    def fit(self, model: Model, inputs: Inputs, seed: int) -> GaussianProcess:
        joint = Joint.of(inputs)
        if not isinstance(self.design, str):
            points = _given_points(self.design, joint)
            self._check_size(len(next(iter(points.values()))), len(joint))
            surrogate = self._fit(joint, points, model.run(points))
            # Without errors of its own it is checked at fresh runs, which lie off the cuts.
            return surrogate.with_record(errors={}) if _lies_on_cuts(points) else surrogate
        runs = default_runs(len(joint)) if self.runs is None else int(self.runs)
        self._check_size(runs, len(joint))
        is_adaptive = self.design == "adaptive"
        totals = (
            np.unique(np.linspace(max(runs // 2, 2), runs, _ADAPTIVE_ROUNDS + 1).astype(int)) if is_adaptive else [runs]
        )
        points = spread_out(joint, SPACE_FILLING["latin" if is_adaptive else self.design](totals[0], len(joint), seed))
        outputs = model.run(points)
        surrogate = self._fit(joint, points, outputs)
        for turn, count in enumerate(np.diff(totals)):
            added = surrogate.next_runs(count, seed + turn + 1)
            points, outputs = extended(points, added), extended(outputs, model.run(added))
            surrogate = self._fit(joint, points, outputs)
        return surrogate

    def fit_runs(self, inputs: Inputs, points: dict[str, np.ndarray], outputs: Outputs) -> GaussianProcess:
        surrogate = self._fit(Joint.of(inputs), points, outputs)
        if _lies_on_cuts(points):
            warnings.warn(
                "These runs all lie on cuts through one point, so neither `error` nor the intervals can see "
                "what three inputs do together. Compare the surrogate with runs off the cuts.",
                stacklevel=3,
            )
        return surrogate

    def _check_size(self, runs: int, inputs: int, kernels: int = 1) -> None:
        most_inputs = _MOST_INPUTS_IN_PAIRS if self._form().order == 2 else MOST_INPUTS
        if runs > MOST_RUNS:
            raise InputError(_too_many(runs))
        if runs < 2:
            raise InputError(f"A Gaussian process needs at least 2 runs, and there is {runs}.")
        if inputs > most_inputs:
            raise InputError(f"This method takes at most {most_inputs} inputs, not {inputs}. Use uq.Regression.")
        if self.prior in ("reference", "component") and inputs * runs**2 > _MOST_FOR_REFERENCE_PRIOR:
            most = int((_MOST_FOR_REFERENCE_PRIOR / inputs) ** 0.5)
            raise InputError(
                f"With {inputs} inputs this prior takes at most {most} runs, not {runs}. Use prior='robust'."
            )
        if kernels * runs**2 > MOST_STORED:
            raise InputError(
                f"With {runs} runs a Gaussian process takes at most {int(MOST_STORED / runs**2)} "
                f"outputs, not {kernels}. Name fewer in outputs=, or use uq.Regression."
            )

    def _fit(self, inputs: Joint, points: dict[str, np.ndarray], outputs: Outputs) -> GaussianProcess:
        columns = [np.asarray(points[name], dtype=float) for name in inputs]
        outputs = {name: np.asarray(values, dtype=float) for name, values in outputs.items()}
        runs = len(columns[0])
        self._check_size(runs, len(inputs), kernel_count(outputs))
        if not all(np.isfinite(values).all() for values in (*columns, *outputs.values())):
            raise InputError("A Gaussian process needs runs whose inputs and outputs are all finite.")
        scaling = Scaling.around(inputs, columns)
        scaled = scaling(columns)
        sample = scaling(list(inputs.from_normal(np.random.default_rng(0).normal(size=(256, len(inputs)))).values()))
        groups, left_out, errors = [], {}, {}
        with one_blas_thread() if runs <= _MOST_ON_ONE_THREAD else contextlib.nullcontext():
            for name, values in outputs.items():
                parts = np.split(values.reshape(runs, -1), _kernels(values), axis=1)
                groups.append(group := tuple(fit_process(self._form(), scaled, part) for part in parts))
                left_out[name] = values - np.hstack([p.left_out[:runs] for p in group]).reshape(values.shape)
                variance = sum((process.spreads**2).sum() for process in group)
                squared_error = sum(process.squared_error(sample) for process in group)
                errors[name] = float(np.sqrt(squared_error / variance)) if variance else 0.0
        shapes = tuple((name, values.shape[1:]) for name, values in outputs.items())
        surrogate = GaussianProcess(inputs, scaling, tuple(groups), shapes)
        return surrogate.with_record(Record.of(outputs, left_out), errors=errors)


class GP(_AbstractGP):
    """A Gaussian process whose correlation is a product over the inputs.

    Args:
        runs: How many runs of the model to spend; by default 20 for each input, and 10 more.
        design: "latin" (an optimised hypercube), "sobol", "adaptive" (half the runs are added where they
            help most), or the points themselves, such as those of `cut_design`.
        correlation: "flexible" gives each input a warp and a roughness. "matern" is plain Matern 5/2.
        prior: On the ranges: "robust" (jointly robust), "reference" (joint), "component" (a reference prior
            for each input), or "none" for maximum likelihood.
        estimation: "joint", "relaxed" (one input at a time), or "relaxed+joint".
        nugget: The variance of noise over that of the process. Left out, it is estimated.
    """

    def _form(self) -> Form:
        return Form(0, "fitted", self.correlation, self.prior, self.estimation, self.nugget)


class AdditiveGP(_AbstractGP):
    """A Gaussian process that is a sum of main effects and interactions. It takes the settings of `GP`, and:

    Args:
        order: 1 for main effects, 2 for pairs as well.
        weights: "fitted" gives each term a variance of its own, and adds the product over all inputs for
            whatever is not additive. "equal" gives all terms one variance, and has no such product.
    """

    order: int = eqx.field(default=2, kw_only=True)
    weights: str = eqx.field(default="fitted", kw_only=True)

    def __check_init__(self) -> None:
        require_choice("order", self.order, 1, 2)
        require_choice("weights", self.weights, "fitted", "equal")

    @classmethod
    def paper(cls, runs: int | None = None, **settings: Any) -> Self:
        """The form of Vollert, Ortner and Pilz, reconstructed: equal variances, a prior per component."""
        form: dict[str, Any] = {
            "weights": "equal",
            "correlation": "matern",
            "prior": "component",
            "estimation": "relaxed+joint",
        }
        return cls(runs, **form | settings)

    def _form(self) -> Form:
        return Form(self.order, self.weights, self.correlation, self.prior, self.estimation, self.nugget)


def default_runs(inputs: int) -> int:
    return 20 * inputs + 10


def extended(rows: dict[str, np.ndarray], more: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([values, more[name]]) for name, values in rows.items()}


def kernel_count(outputs: Outputs) -> int:
    """How many kernels these outputs need."""
    return sum(map(_kernels, outputs.values()))


def _kernels(values: np.ndarray) -> int:
    size = int(np.prod(values.shape[1:]))
    return size if 0 < size <= _MOST_SEPARATE_ELEMENTS else 1


def _too_many(runs: int) -> str:
    return f"A Gaussian process takes at most {MOST_RUNS:,} runs, not {runs:,}. Use fewer, or uq.Regression."


def _given_points(design: Mapping, inputs: Joint) -> dict[str, np.ndarray]:
    try:
        columns = np.array([design[name] for name in inputs], dtype=float)
    except (KeyError, TypeError, ValueError):
        columns = np.empty(0)
    if columns.ndim != 2 or not np.isfinite(columns).all():
        raise InputError(f"The design must hold finite columns of one length for {', '.join(map(repr, inputs))}.")
    return dict(zip(inputs, columns, strict=True))


def _lies_on_cuts(points: dict[str, np.ndarray]) -> bool:
    """Whether there are three inputs or more, and no run leaves their commonest values in more than two."""
    moved = 0
    for values in points.values():
        levels, counts = np.unique(values, return_counts=True)
        moved = moved + (values != levels[np.argmax(counts)])
    return len(points) > 2 and np.max(moved) <= 2
