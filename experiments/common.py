"""The command line and the output files that every experiment shares."""

import argparse
from pathlib import Path


def parser(description):
    """A parser with the options of every experiment, for one that adds its own."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--quick", action="store_true", help="a small run, which only shows that it works")
    options.add_argument("--out", type=Path, default=Path("results"), help="the folder for figures and tables")
    options.add_argument("--seed", type=int, default=0)
    return options


def parse(description, argv=None):
    return parser(description).parse_args(argv)


def write_table(table, folder, name):
    """Print a DataFrame, and write it as `name`.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / f"{name}.csv", index=False)
    print(table.to_string(index=False, float_format="{:.4g}".format))


def save_figure(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=100, bbox_inches="tight")
