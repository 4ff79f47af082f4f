"""The table of a posterior, and that table as text with just enough digits."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from .._samplers import diagnostics

COLUMNS = ("mean", "sd", "q05", "q50", "q95", "ess_bulk", "ess_tail", "r_hat", "mcse")


def scalars(draws: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Each scalar's name and its (chain, draw) array. Entries of an array are named as `theta[0]`."""
    for name, values in draws.items():
        for index in np.ndindex(values.shape[2:]):
            yield f"{name}[{', '.join(map(str, index))}]" if index else name, values[:, :, *index]


def summarise(draws: np.ndarray) -> tuple[float, ...]:
    """The `COLUMNS` of one scalar."""
    ess, r_hat = diagnostics.convergence(draws)
    sd = draws.std(ddof=1)
    mcse = sd / math.sqrt(size) if (size := diagnostics.mean_size(draws)) else math.nan
    quantiles = np.quantile(draws, [0.05, 0.5, 0.95])
    return draws.mean(), sd, *quantiles, ess, diagnostics.tail_size(draws), r_hat, mcse


def to_precision(value: float, spread: float) -> str:
    """`value` with enough digits to show two digits of `spread`."""
    if not (math.isfinite(value) and math.isfinite(spread) and spread > 0):
        return f"{value:.6g}"
    last, first = math.floor(math.log10(spread)) - 1, math.floor(math.log10(max(abs(value), spread)))
    if first < -4 or first > 8:
        return f"{value:.{min(first - last, 16)}e}"
    return f"{value:.{max(-last, 0)}f}"


def as_text(row: tuple[float, ...]) -> list[str]:
    """One row of `COLUMNS` as strings."""
    mean, sd, low, median, high, bulk, tail, r_hat, mcse = row
    spread = min(sd, (high - low) / 3) or sd
    estimates = [to_precision(value, spread) for value in (mean, sd, low, median, high)]
    return [*estimates, f"{bulk:.0f}", f"{tail:.0f}", f"{r_hat:.3f}", f"{mcse:.2g}"]


def aligned(rows: list[list[str]]) -> str:
    """Rows of cells as lines: names to the left, numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(cells) for cells in lines)
