"""Experiment 1, the paper's Figure 1: the full and the sparse Clenshaw-Curtis grid of level 5."""

import pandas as pd
from matplotlib.figure import Figure

import jaxuq as uq
from experiments.common import parse, save_figure, write_table


def main(argv=None):
    options = parse(__doc__, argv)
    inputs = {"x": uq.Uniform(-1, 1), "y": uq.Uniform(-1, 1)}
    figure, rows = Figure(figsize=(7, 3.6), layout="constrained"), []
    for axes, (grid, paper) in zip(figure.subplots(1, 2), {"full": 1089, "sparse": 145}.items(), strict=True):
        nodes, weights = uq.sparse_grid(inputs, 5, "clenshaw-curtis", tensor=grid == "full")
        axes.plot(nodes["x"], nodes["y"], ".", markersize=3)
        axes.set(title=f"{grid} grid: {len(weights):,} nodes", aspect="equal")
        rows.append({"grid": grid, "nodes": len(weights), "paper": paper})
    save_figure(figure, options.out, "glaser_grids")
    write_table(table := pd.DataFrame(rows), options.out, "glaser_grids")
    return table


if __name__ == "__main__":
    main()
