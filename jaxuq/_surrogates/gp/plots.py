"""The figure of a Gaussian process's main effects and interactions."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from ..._runtime.errors import InputError, whole_number

if TYPE_CHECKING:
    from .surrogate import GaussianProcess

_COLUMNS = 5
_MOST_MAIN_EFFECTS = 15
# Interactions that explain less of the variance than this are not drawn.
_LEAST_SHARE = 1e-4


def effects(surrogate: "GaussianProcess", output: str, element: int | None) -> Figure:
    """Main effects on one scale, and the strongest interactions, each with its share of the variance."""
    names, size = list(surrogate.inputs), int(np.prod(dict(surrogate.shapes)[output]))
    if (element is None and size > 1) or (index := whole_number("element", element or 0, 0)) >= size:
        raise InputError(f"{output!r} has {size} elements. Choose one with element=, counting from 0.")
    analysis = surrogate._analysis(output).reshape(-1, size)[:, index]
    variance = analysis[1] or np.inf
    first = analysis[2 : 2 + len(names)] / variance
    second = np.triu(surrogate._pair_variances(output).reshape(len(names), -1, size)[..., index]) / variance

    mains = np.sort(np.argsort(-first)[:_MOST_MAIN_EFFECTS])
    columns = min(len(mains), _COLUMNS)
    strongest = [divmod(flat, len(names)) for flat in np.argsort(-second, axis=None)[: min(columns, 4)]]
    pairs = [pair for pair in strongest if second[pair] > _LEAST_SHARE]
    grids = {name: marginal.quantile(np.linspace(0.002, 0.998, 80)) for name, marginal in surrogate.inputs.items()}

    rows = -(-len(mains) // columns)
    figure = Figure(figsize=(1.2 + 2.2 * columns, 0.4 + 2.3 * (rows + bool(pairs))), layout="constrained")
    parts = figure.subfigures(1 + bool(pairs), 1, height_ratios=[rows, 1][: 1 + bool(pairs)], squeeze=False)[:, 0]
    panels = parts[0].subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, i in zip(panels, mains, strict=False):
        grid = grids[names[i]]
        axes.axhline(0, color="0.8", linewidth=1)
        axes.plot(grid, surrogate.main_effect(names[i], grid, output).reshape(len(grid), -1)[:, index])
        axes.set_xlabel(names[i], parse_math=False)
        axes.set_title(f"{first[i]:.1%}", fontsize="medium")
    for axes in panels[len(mains) :]:
        axes.remove()
    panels[0].set_ylabel("main effect")
    for place, (i, j) in enumerate(pairs):
        axes, values = (
            parts[1].add_subplot(1, min(columns, 4), place + 1),
            {names[k]: grids[names[k]] for k in (i, j)},
        )
        effect = surrogate.interaction(values, output).reshape(80, 80, -1)[..., index]
        reach = np.abs(effect).max()
        mesh = axes.contourf(*values.values(), effect.T, levels=12, cmap="RdBu_r", vmin=-reach, vmax=reach)
        parts[1].colorbar(mesh, ax=axes)
        axes.set_xlabel(names[i], parse_math=False)
        axes.set_ylabel(names[j], parse_math=False)
        axes.set_title(f"interaction, {second[i, j]:.2%}", fontsize="medium")
    label = output if element is None else f"{output}[{index}]"
    figure.suptitle(f"{label}: centred effects, with their shares of the variance", parse_math=False)
    return figure
