"""Forward selection of the columns of a least-squares problem, judged by leave-one-out error."""

import numpy as np

# A column with less than this share of its squared norm left is a combination of those already chosen.
_DEPENDENT = 1e-9
_PATIENCE = 20  # the steps to go on for after the last improvement


def select(
    candidates: np.ndarray, targets: np.ndarray, priors: np.ndarray, used: np.ndarray, most: int, exact: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each subset of the runs, the chosen candidates in their order, and their leave-one-out error.

    Each step takes the candidate that lowers the residual most, weighted by its prior. All subsets advance
    together, so a step is one pass over the candidates.

    Args:
        candidates: Orthonormal functions at the runs, shaped (candidate, run). The first is the constant.
        targets: Shaped (output, run), with a total variance of 1.
        used: Ones and zeros, shaped (subset, run).
        most: The most candidates to choose.
        exact: The squared error that ends the search.
    """
    subsets, runs = np.arange(len(used)), used.sum(axis=1)
    residuals, leverage = used[:, None] * targets, np.zeros_like(used)
    products = (residuals.reshape(-1, used.shape[1]) @ candidates.T).reshape(len(used), len(targets), -1)
    left = used @ (candidates**2).T  # what is left of each squared norm
    floor, weights = _DEPENDENT * left, np.tile(priors, (len(used), 1))
    basis, inverse = np.zeros((len(used), most, used.shape[1])), np.zeros((len(used), most, most))
    chosen, errors = np.zeros((len(used), most), int), np.full((len(used), most), np.inf)
    trace, pick, alive = np.zeros(len(used)), np.zeros(len(used), int), np.ones(len(used), bool)
    for step in range(most):
        column = candidates[pick] * used
        overlap = (basis[:, :step] @ column[:, :, None]).swapaxes(1, 2)
        column -= (overlap @ basis[:, :step])[:, 0]
        length = np.sqrt(np.maximum(np.einsum("sr,sr->s", column, column), 1e-300))[:, None]
        basis[:, step] = column = column / length * alive[:, None]
        # The new basis vector in terms of the candidates. Its size is the variance that it adds off the runs.
        inverse[:, step, :step] = -(overlap @ inverse[:, :step, :step])[:, 0]
        inverse[:, step, step] = 1
        inverse[:, step] *= alive[:, None] / length
        trace += np.einsum("sk,sk->s", inverse[:, step], inverse[:, step])
        explained, projections = residuals @ column[:, :, None], column @ candidates.T
        residuals -= explained * column[:, None]
        products -= explained * projections[:, None]
        left -= projections**2
        leverage += column**2
        left_out = np.einsum("sor,sor,sr->s", residuals, residuals, np.maximum(1 - leverage, 1e-10) ** -2)
        # The correction of Chapelle, Vapnik and Bengio, for few runs.
        errors[:, step] = np.where(alive, left_out / (runs - step - 1) * (1 + trace), np.inf)
        chosen[:, step], weights[subsets, pick] = pick, 0
        gains = (
            np.einsum("soc,soc->sc", products, products) * weights * (left > floor) / np.maximum(left, floor + 1e-300)
        )
        pick = gains.argmax(axis=1)
        alive &= (gains[subsets, pick] > 0) & (errors[:, step] > exact)
        if not alive.any() or step - errors.argmin(axis=1).max() >= _PATIENCE:
            break
    return [row[: count + 1] for row, count in zip(chosen, errors.argmin(axis=1), strict=True)], errors.min(axis=1)
