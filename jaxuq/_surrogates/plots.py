"""Figures that every kind of surrogate offers."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .._runtime.errors import InputError
from .record import Record

_MOST_BARS = 25


def sobol(indices: pd.DataFrame, output: str) -> Figure:
    """The most influential inputs, from the top down."""
    shown = indices.sort_values("total", ascending=False, kind="stable").head(_MOST_BARS)
    figure = Figure(figsize=(6, 1.4 + 0.35 * len(shown)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(shown))
    axes.barh(rows - 0.2, shown["first"], height=0.4, label="first order")
    axes.barh(rows + 0.2, shown["total"], height=0.4, label="total")
    axes.set_yticks(rows, shown.index, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(f"share of the variance of {output}", parse_math=False)
    if len(shown) < len(indices):
        axes.set_title(f"The largest {len(shown)} of {len(indices)} inputs")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def against_model(record: Record, output: str) -> Figure:
    """Predictions against runs that they did not use, and the differences."""
    if output not in record.held_out:
        raise InputError("This surrogate was not compared with any runs of the model.")
    actual, predicted = record.held_out[output].T
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    values, differences = figure.subplots(1, 2)
    values.plot(*[[actual.min(), actual.max()]] * 2, color="0.6", linewidth=1)
    values.plot(actual, predicted, ".")
    values.set(xlabel="model", ylabel="surrogate")
    differences.axhline(0, color="0.6", linewidth=1)
    differences.plot(actual, predicted - actual, ".")
    differences.set(xlabel="model", ylabel="surrogate - model")
    figure.suptitle(f"{output}: relative error {record.errors[output]:.2g}", parse_math=False)
    return figure


def convergence(shares: np.ndarray, record: Record, output: str) -> Figure:
    """The share of the variance at each degree from 1, and the error against runs if the fit was refined."""
    figure = Figure(figsize=(8 if record.history else 4.5, 3.6), layout="constrained")
    panels = figure.subplots(1, 1 + bool(record.history), squeeze=False)[0]
    present = np.flatnonzero(shares > 0)
    panels[0].semilogy(present + 1, np.sqrt(shares[present]), "o", label="terms of this degree")
    if record.errors.get(output, 0) > 0:
        panels[0].axhline(record.errors[output], color="C1", linestyle="--", label="estimated error")
    panels[0].set(xlabel="total degree", ylabel="size, relative to the output's sd")
    panels[0].xaxis.get_major_locator().set_params(integer=True)
    panels[0].legend(frameon=False)
    if record.history:
        panels[1].semilogy(*np.transpose(record.history), ".-")
        panels[1].set(xlabel="model runs", ylabel="estimated error")
    figure.suptitle(output, parse_math=False)
    return figure
