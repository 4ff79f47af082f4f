"""Importance weights, given as logarithms."""

import numpy as np


def finite(log_values: np.ndarray) -> np.ndarray:
    """With no weight where the density failed."""
    return np.where(np.isfinite(log_values), log_values, -np.inf)


def effective_count(log_weights: np.ndarray) -> float:
    """How many equally weighted draws these weighted ones are worth."""
    weights = normalised(log_weights)
    return float(1 / (weights @ weights))


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def largest_power(log_weights: np.ndarray, count: float, limit: float = 1.0) -> float:
    """The largest power up to `limit` that leaves the weights worth `count` draws."""
    usable = log_weights[np.isfinite(log_weights)]
    count = min(count, len(usable) / 2)
    if effective_count(limit * usable) >= count:
        return limit
    low, high = np.log(limit) - 70, np.log(limit)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if effective_count(np.exp(middle) * usable) >= count else (low, middle)
    return float(np.exp(low))


def resample(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers drawn systematically by weight, in random order."""
    edges = np.cumsum(normalised(log_weights))
    return rng.permutation(np.searchsorted(edges, edges[-1] * (np.arange(count) + rng.random()) / count))
