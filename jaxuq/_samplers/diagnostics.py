"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021) of draws shaped (chain, draw).

They are in NumPy because the number of draws changes from call to call, and JAX would compile each time.
"""

import numpy as np
import scipy.special

# More chains than this are judged in this many groups, each of which starts from one point.
GROUPS = 16
MIN_DRAWS = 4


def convergence(draws: np.ndarray) -> tuple[float, float]:
    """The bulk effective sample size and R-hat. Draws that never vary give 0 and infinity."""
    if draws.shape[1] < MIN_DRAWS:
        return np.nan, np.nan
    halves = _halves(draws)
    if not np.ptp(halves, axis=1).any():
        return 0.0, np.inf
    scores, median = _normal_scores(halves)
    folded, _ = _normal_scores(np.abs(halves - median))
    return _effective_size(scores), max(_r_hat(scores), _r_hat(folded))


def tail_size(draws: np.ndarray) -> float:
    """The smaller effective sample size of the 5% and the 95% quantile."""
    return min(mean_size(1.0 * (draws <= level)) for level in np.quantile(draws, [0.05, 0.95]))


def mean_size(draws: np.ndarray) -> float:
    """The effective sample size of the mean."""
    return _effective_size(_halves(draws)) if draws.shape[1] >= MIN_DRAWS else np.nan


def stuck_chains(draws: np.ndarray) -> int:
    """How many chains never moved, though chance could not have held them so long."""
    moved = draws[:, 1:] != draws[:, :-1]
    still = ~moved.any(axis=1)
    if not still.any() or not moved.size:
        return 0
    # A tenth of the usual rate allows for the tails, where a healthy chain waits longer.
    by_chance = len(draws) * (1 - moved.mean() / 10) ** moved.shape[1]
    return int(still.sum()) if by_chance < 1e-3 or still.all() else 0


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, float]:
    """The draws replaced by the normal scores of their ranks, ties sharing one, and their median."""
    flat = draws.ravel()
    order = flat.argsort()
    ordered = flat[order]
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    ranks = (edges[:-1] + edges[1:] + 1) / 2
    scores = np.empty(len(flat))
    scores[order] = np.repeat(scipy.special.ndtri((ranks - 3 / 8) / (len(flat) + 1 / 4)), np.diff(edges))
    return scores.reshape(draws.shape), (ordered[(len(flat) - 1) // 2] + ordered[len(flat) // 2]) / 2


def _r_hat(halves: np.ndarray) -> float:
    chains = len(halves) // 2
    if chains > GROUPS:  # nested: short chains each stay far from 1 even when together they are right
        whole = chains - chains % GROUPS
        grouped = halves.reshape(2, chains, -1)[:, :whole].reshape(2, whole // GROUPS, GROUPS, -1)
        halves = grouped.swapaxes(1, 2).reshape(2 * GROUPS, -1)
    length, within = halves.shape[1], halves.var(axis=1, ddof=1).mean()
    return float(np.sqrt((length - 1) / length + halves.mean(axis=1).var(ddof=1) / within)) if within else np.inf


def _effective_size(halves: np.ndarray) -> float:
    length = halves.shape[1]
    means = halves.mean(axis=1, keepdims=True)
    if not (spread := np.abs(halves - means.mean()).max()):
        return 0.0
    centred, between = (halves - means) / spread, (means / spread).var(ddof=1)
    # Most chains forget within a few steps, and then a few lagged products beat a Fourier transform.
    for covariance in (_first_lags, _all_lags):
        lagged = covariance(centred)
        correlation = 1 - (lagged[0] * length / (length - 1) - lagged) / (lagged[0] + between)
        correlation[0] = 1
        pairs = correlation[: len(lagged) // 2 * 2].reshape(-1, 2).sum(axis=1)
        if (pairs <= 0).any():
            break
    end = int((pairs <= 0).argmax()) if (pairs <= 0).any() else len(pairs)
    last = max(correlation[2 * end], 0) if end < len(pairs) else 0
    time = 2 * np.minimum.accumulate(pairs[:end]).sum() - 1 + last
    return float(halves.size / max(time, 1 / np.log10(halves.size)))


def _first_lags(centred: np.ndarray) -> np.ndarray:
    length = centred.shape[1]
    products = [np.einsum("ij,ij->", centred[:, lag:], centred[:, : length - lag]) for lag in range(min(length, 24))]
    return np.array(products) / centred.size


def _all_lags(centred: np.ndarray) -> np.ndarray:
    size = 2 ** int(np.ceil(np.log2(2 * centred.shape[1])))
    spectrum = np.fft.rfft(centred, size)
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=0))[: centred.shape[1]] / centred.size
