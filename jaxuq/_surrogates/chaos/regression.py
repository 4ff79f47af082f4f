"""Sparse polynomial chaos by least squares, which chooses its own terms."""

from typing import NamedTuple

import numpy as np

from ..._distributions.copula import Joint
from ..._models.model import Model
from ..._quadrature import indices
from ..._quadrature.indices import Index
from ..._quadrature.polynomials import Polynomials
from ..._runtime.errors import InputError, whole_number
from ..base import AbstractScatteredMethod, Inputs
from ..record import Outputs, Record, is_flat, relative_error
from .expansion import PolynomialChaos
from .search import HIGHEST_DEGREE, Search
from .terms import Terms

_FEWEST_RUNS = 4
_MOST_RUNS = 1_000_000
# Terms are chosen on this many runs at most. Their coefficients come from all.
_SELECTION_RUNS = 2000
_MOST_COMPONENTS = 20
_BLOCK_RUNS = 10_000
# The smallest terms are dropped for as long as they add no more than this share to the squared error.
_NEGLIGIBLE = 0.04
# The folds share most runs, so their disagreement understates. This factor was tuned on test functions.
_DISAGREEMENT = 1.5


class Regression(AbstractScatteredMethod):
    """Chooses a few terms, of whatever degree, by leave-one-out error, and fits them by least squares.

    The terms are chosen afresh for each fold of a cross-validation. That gives `error` at no cost in runs,
    and the folds' average, which is returned, is more accurate than any one choice.

    Args:
        runs: The size of its Latin hypercube. Left out: 30 for each input and 20 more. Unused for a table.
    """

    runs: int | None = None

    def __check_init__(self) -> None:
        if self.runs is not None and whole_number("runs", self.runs, _FEWEST_RUNS) > _MOST_RUNS:
            raise InputError(
                f"runs is {int(self.runs):,}, and the limit is {_MOST_RUNS:,}. For a model that cheap, use "
                "uq.Projection."
            )

    def fit(self, model: Model, inputs: Inputs, seed: int) -> PolynomialChaos:
        from ..._designs.space_filling import latin_hypercube

        runs = int(self.runs or 30 * len(inputs) + 20)
        points = Joint.of(inputs).from_unit(latin_hypercube(runs, len(inputs), seed))
        return self.fit_runs(inputs, points, model.run(points))

    def fit_runs(self, inputs: Inputs, points: dict[str, np.ndarray], outputs: Outputs) -> PolynomialChaos:
        joint = Joint.of(inputs)
        families = [Polynomials.of(marginal, HIGHEST_DEGREE) for marginal in joint.values()]
        standardised = np.array([f.standardise(points[name]) for name, f in zip(joint, families, strict=True)])
        runs = _Runs(families, standardised)
        fits = {name: runs.fit(values.reshape(len(values), -1)) for name, values in outputs.items()}
        union = list(dict.fromkeys(index for fit in fits.values() for index in fit.terms))
        row_of, coefficients = {index: row for row, index in enumerate(union)}, {}
        for name, fit in fits.items():
            padded = np.zeros((len(union), fit.coefficients.shape[1]))
            padded[[row_of[index] for index in fit.terms]] = fit.coefficients
            coefficients[name] = padded.reshape(len(union), *outputs[name].shape[1:])
        actual = {name: values[runs.sample].reshape(len(runs.sample), -1) for name, values in outputs.items()}
        record = Record.of(actual, {name: fit.held_out for name, fit in fits.items()})
        expansion = PolynomialChaos.of(joint, families, indices.to_codes(union), coefficients, record)
        errors = {name: max(fit.error, 1.0 if runs.is_blind else 0.0) for name, fit in fits.items()}
        return expansion.with_record(runs=standardised.shape[1], errors=errors)


class _Fit(NamedTuple):
    terms: list[Index]
    coefficients: np.ndarray  # a row per term and a column per element
    held_out: np.ndarray  # cross-validated predictions of the sampled runs
    error: float


class _Runs:
    """The points of a design, and the fits of one output after another on them."""

    def __init__(self, families: list[Polynomials], standardised: np.ndarray) -> None:
        self.families, self.standardised = families, standardised
        random = np.random.default_rng(0)
        self.sample = np.sort(random.permutation(standardised.shape[1])[:_SELECTION_RUNS])
        # Repeats of a run go to one fold, or else each would vouch for the other.
        distinct, group = np.unique(standardised[:, self.sample].round(9), axis=1, return_inverse=True)
        if (count := distinct.shape[1]) < _FEWEST_RUNS:
            raise InputError(f"Regression needs at least {_FEWEST_RUNS} different runs, not {count}.")
        folds = min(count, int(np.clip(2400 // count, 5, 24)))
        self.folds = random.permutation(count)[group.ravel()] % folds != np.arange(folds)[:, None]
        # A polynomial of degree k is determined only by more than k different values.
        highest = [min(HIGHEST_DEGREE, len(np.unique(column)) - 1) for column in distinct]
        self.search = Search(lambda terms: self._matrix(terms, self.sample), highest, count)
        self.is_blind = _is_blind(distinct)

    def fit(self, values: np.ndarray) -> _Fit:
        mean = values.mean(axis=0)
        varies = ~is_flat(mean, values.var(axis=0))
        if not varies.any():
            return _Fit([()], values[:1], np.tile(values[0], (len(self.sample), 1)), 0.0)
        centred = (values - mean) * varies
        sampled = centred[self.sample]
        targets = _components(sampled[:, varies] / values.std(axis=0)[varies])
        # Rounding in the values limits how exact a fit can be.
        rounding = (2e-15 * np.max(np.abs(values).max(axis=0)[varies] / values.std(axis=0)[varies])) ** 2
        terms, choices = self.search.choose(targets, self.folds, rounding)
        if choices is None:
            coefficients = self._least_squares(terms, centred)
            predicted = self._matrix(terms, self.sample).T @ coefficients
            fit = _Fit(terms, coefficients, predicted, relative_error(sampled, predicted))
        else:
            fit = self._average(terms, choices, sampled)
            if len(values) > len(sampled):
                fit = fit._replace(coefficients=self._least_squares(fit.terms, centred))
        fit.coefficients[0] += mean
        return fit._replace(held_out=fit.held_out + mean)

    def _average(self, terms: list[Index], choices: list[np.ndarray], values: np.ndarray) -> _Fit:
        """The mean of the folds' fits.

        Its squared error has two parts. What the terms cannot fit shows at the runs left out. The uncertainty
        of the coefficients is taken from the folds' disagreement instead, which also covers the corners and
        tails that no run has reached.
        """
        matrix, held_out = self._matrix(terms, self.sample), np.empty_like(values)
        fits, leverage = np.zeros((len(choices), len(terms), values.shape[1])), np.empty((len(values), 1))
        for fitted, used, rows in zip(fits, self.folds, choices, strict=True):
            training, others = matrix[rows] * used, matrix[rows][:, ~used].T
            inverse = np.linalg.solve(training @ training.T, training)
            fitted[rows] = inverse @ values
            fitted[rows] += inverse @ (values - training.T @ fitted[rows])  # regains the digits lost above
            held_out[~used], leverage[~used, 0] = others @ fitted[rows], ((others @ inverse) ** 2).sum(axis=1)
        coefficients = fits.mean(axis=0)
        unfitted = np.mean((held_out - values) ** 2 / (1 + leverage), axis=0)
        disagreement = np.median([np.sum((fitted - coefficients) ** 2) for fitted in fits])
        error = np.sqrt((unfitted.sum() + _DISAGREEMENT * disagreement) / values.var(axis=0).sum())
        harm = (coefficients[1:] ** 2 / np.maximum(unfitted, 1e-300)).max(axis=1)
        order = np.argsort(harm)
        kept = np.append(0, 1 + np.sort(order[np.cumsum(harm[order]) > _NEGLIGIBLE]))
        return _Fit([terms[row] for row in kept], coefficients[kept], held_out, float(error))

    def _least_squares(self, terms: list[Index], values: np.ndarray) -> np.ndarray:
        """On all the runs, a block at a time."""
        triangle, right = np.empty((0, len(terms))), values[:0]
        for start in range(0, len(values), _BLOCK_RUNS):
            block = slice(start, start + _BLOCK_RUNS)
            orthogonal, triangle = np.linalg.qr(np.vstack([triangle, self._matrix(terms, block).T]))
            right = orthogonal.T @ np.vstack([right, values[block]])
        return np.linalg.lstsq(triangle, right)[0]

    def _matrix(self, terms: list[Index], runs: np.ndarray | slice) -> np.ndarray:
        return Terms(indices.to_codes(terms), len(self.families)).matrix(self.families, self.standardised[:, runs])


def _components(values: np.ndarray) -> np.ndarray:
    """The leading principal components, as rows. Thus a long series costs no more than a few outputs."""
    if values.shape[1] > _MOST_COMPONENTS:
        sketch = values @ np.random.default_rng(0).standard_normal((values.shape[1], 3 * _MOST_COMPONENTS))
        span = np.linalg.qr(sketch)[0]
        left, sizes, _ = np.linalg.svd(span.T @ values, full_matrices=False)
        values = (span @ left * sizes)[:, :_MOST_COMPONENTS]
    return values.T / np.sqrt(np.mean(values**2, axis=0).sum())


def _is_blind(points: np.ndarray) -> bool:
    """Whether an input never moves, or moves only in step with others. No cross-validation can see the harm."""
    dimension, runs = points.shape
    centred = points - points.mean(axis=1, keepdims=True)
    # Fewer runs than inputs are always dependent, and a sparse model can still be found from them.
    return not np.ptp(points, axis=1).all() or (
        runs > dimension + 1
        and np.linalg.matrix_rank(centred / centred.std(axis=1, keepdims=True), rtol=1e-5) < dimension
    )
