"""The figure of a fit and its residuals."""

import numpy as np
from matplotlib.figure import Figure

from .._data.observations import Observations

_COLUMNS = 4


def plot_fit(observations: Observations, series: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Figure:
    """`series` holds, for each output, the rows that measure it, the measurements and the fitted values."""
    varying = [name for name, values in observations.conditions.items() if np.ptp(values) > 0]
    along = observations.over or (varying[0] if len(varying) == 1 else None)
    columns, rows = min(len(series), _COLUMNS), -(-len(series) // _COLUMNS)
    figure = Figure(figsize=(max(4.2 * columns, 6.5), 4.5 * rows), layout="constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[2.2, 1] * rows)
    for i, (name, (row, measured, fitted)) in enumerate(series.items()):
        top = figure.add_subplot(grid[i // columns * 2, i % columns])
        bottom = figure.add_subplot(grid[i // columns * 2 + 1, i % columns], sharex=top)
        dots: dict = {"linestyle": "", "marker": ".", "markersize": 7 if len(row) < 200 else 2.5, "color": "C0"}
        # With several conditions there is no one axis to draw along, so the fit itself is the axis.
        x = observations.conditions[along][row] if along else fitted
        top.plot(x, measured, label="measured", **dots)
        if observations.over:  # one line, lifted between units
            breaks = np.flatnonzero(np.diff(observations.unit[row])) + 1
            line = np.insert(x, breaks, np.nan), np.insert(fitted, breaks, np.nan)
        else:
            line = np.sort(x), fitted[np.argsort(x)]
        top.plot(*line, color="C1", linewidth=1.2, label="fitted")
        bottom.plot(x, measured - fitted, **dots)
        bottom.axhline(0, color="C1", linewidth=1)
        top.set_ylabel(name, parse_math=False)
        top.tick_params(labelbottom=False)
        bottom.set_xlabel(along or f"fitted {name}", parse_math=False)
        bottom.set_ylabel("residual")
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=2, frameon=False)
    return figure
