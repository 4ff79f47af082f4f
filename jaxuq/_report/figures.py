"""The figures of a report. They are built without pyplot, so they leave no global state behind."""

import math
from collections.abc import Iterable

import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.interpolate import PchipInterpolator

Arrays = dict[str, np.ndarray]

_MODEL, _DATA, _PRIOR = "#2563a8", "#1c2430", "#d9730d"
_MAX_UNITS_SHOWN = 200


def marginals(draws: Arrays, priors: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Each posterior, with its prior given as normal scores and the quantiles at them."""
    figure, panels = _panels(draws)
    for panel, (name, values) in zip(panels, draws.items(), strict=True):
        low, high = np.quantile(values, [0.001, 0.999])
        margin = 0.25 * (high - low) or abs(high) * 1e-6 or 1.0
        edges = np.linspace(low - margin, high + margin, 61)
        counts = np.histogram(values, edges)[0] / values.size
        panel.stairs(counts, edges, fill=True, color=_MODEL, alpha=0.75, label="posterior")
        if name in priors:
            quantiles, first = np.unique(priors[name][1], return_index=True)
            score_of = PchipInterpolator(quantiles, priors[name][0][first])
            levels = scipy.special.ndtr(score_of(np.clip(edges, quantiles[0], quantiles[-1])))
            panel.plot((edges[1:] + edges[:-1]) / 2, np.diff(levels), color=_PRIOR, label="prior")
        panel.set_yticks([])
    panels[0].legend(frameon=False, fontsize=8, loc="upper right")
    return figure


def traces(draws: Arrays) -> Figure:
    """The first few chains of each unknown."""
    figure, panels = _panels(draws)
    for panel, values in zip(panels, draws.values(), strict=True):
        steps = np.arange(0, values.shape[1], math.ceil(values.shape[1] / 400))
        panel.plot(steps, values[:4, steps].T, linewidth=0.6, alpha=0.8)
        panel.set_xlabel("draw", fontsize=8)
    return figure


def populations(scores: np.ndarray, quantiles: Arrays, units: Arrays) -> Figure:
    """Each population's cumulative distribution, with the measured units placed on it in order."""
    figure, panels = _panels(units, wide=True)
    shown = np.abs(scores) <= 3
    for panel, (name, draws) in zip(panels, units.items(), strict=True):
        low, middle, high = np.quantile(quantiles[name][:, shown], [0.05, 0.5, 0.95], axis=0)
        levels = scipy.special.ndtr(scores[shown])
        panel.fill_betweenx(levels, low, high, color=_MODEL, alpha=0.25, linewidth=0, label="population, 90% band")
        panel.plot(middle, levels, color=_MODEL)
        count = draws.shape[1]
        ranks = np.unique(np.linspace(0, count - 1, _MAX_UNITS_SHOWN).round().astype(int))
        low, middle, high = np.quantile(draws[:, np.argsort(draws.mean(axis=0))[ranks]], [0.05, 0.5, 0.95], axis=0)
        panel.hlines((ranks + 0.5) / count, low, high, color=_DATA, linewidth=0.5)
        panel.plot(middle, (ranks + 0.5) / count, ".", color=_DATA, markersize=3, label="units, 90% intervals")
        panel.set_ylabel("share of units below", fontsize=8)
    panels[0].legend(frameon=False, fontsize=8, loc="upper left")
    return figure


def against_data(observed: Arrays, replicates: Arrays, along: str | None) -> Figure:
    """Each measured column beside data simulated for new units: against a condition, or as a histogram."""
    figure, panels = _panels(replicates, wide=True)
    for panel, (name, simulated) in zip(panels, replicates.items(), strict=True):
        present = ~np.isnan(observed[name])
        measured, simulated = observed[name][present], simulated[:, present]
        if not np.isfinite(simulated).any():
            continue
        if along is None:
            _histogram(panel, measured, simulated)
            continue
        x = observed[along][present]
        low, high = np.nanquantile(simulated, [0.05, 0.95], axis=0)
        width = float(np.clip(250 / len(np.unique(x)), 1.5, 6))
        panel.vlines(x, low, high, color=_MODEL, alpha=0.35, linewidth=width, label="new unit, 90% interval")
        panel.plot(x, measured, ".", color=_DATA, markersize=3, label="measured")
        panel.set_xlabel(along, fontsize=8, parse_math=False)
    if panels[0].has_data():
        panels[0].legend(frameon=False, fontsize=8)
    return figure


def _histogram(panel: Axes, measured: np.ndarray, simulated: np.ndarray) -> None:
    ends = np.concatenate([np.nanquantile(simulated, [0.002, 0.998]), measured])
    edges = np.histogram_bin_edges(ends, int(np.clip(2 * math.sqrt(len(measured)), 8, 50)))
    low, middle, high = np.quantile(
        [np.histogram(row[np.isfinite(row)], edges)[0] for row in simulated], [0.05, 0.5, 0.95], axis=0
    )
    panel.stairs(high, edges, baseline=low, fill=True, color=_MODEL, alpha=0.25, label="simulated, 90% band")
    panel.stairs(middle, edges, color=_MODEL)
    panel.plot(
        (edges[1:] + edges[:-1]) / 2, np.histogram(measured, edges)[0], "o", color=_DATA, markersize=4, label="measured"
    )
    panel.set_ylabel("rows", fontsize=8)


def _panels(names: Iterable[str], *, wide: bool = False) -> tuple[Figure, list[Axes]]:
    names = list(names)
    columns = min(len(names), 2 if wide or len(names) == 4 else 3)
    rows, (width, height) = math.ceil(len(names) / columns), (5.4, 3.4) if wide or columns < 3 else (3.6, 2.2)
    figure = Figure((width * columns, height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(names))]
    for panel, name in zip(panels, names, strict=True):
        panel.set_title(name, fontsize=10, parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
        panel.locator_params(nbins=5)
    return figure, panels
