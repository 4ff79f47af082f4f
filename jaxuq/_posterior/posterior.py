"""What `sample` and `calibrate` return."""

import functools
import json
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._runtime.errors import UnreliableResult, suggest
from .._runtime.files import write_tree
from .._samplers.loop import R_HAT_GOAL, Run
from . import summary

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_SHOWN_ROWS = 60
_STATS = ("acceptance_rate", "diverging", "evaluations")


class Posterior(Mapping[str, np.ndarray]):
    """Draws by name, each an array shaped (chain, draw, ...).

    Attributes:
        findings: Plain sentences about the result. They describe a correct posterior.
        checked: False if the result was made with `check=False`.
        log_evidence: The log of the marginal likelihood, from `SMC`; otherwise None.
        facts: How the result was made: the sampler, the evaluations spent, and so on.
    """

    _kind = "posterior"

    def __init__(self, draws: dict[str, np.ndarray], stats: dict[str, np.ndarray], facts: dict[str, Any]) -> None:
        self._draws, self.stats, self.facts = draws, stats, facts

    @classmethod
    def of_run(cls, run: Run, draws: dict[str, np.ndarray], *, checked: bool, **facts: Any) -> Self:
        findings = [] if checked else ["Unchecked: this result was made with check=False, and may be wrong."]
        if run.trouble:
            findings.append(f"Unreliable: {run.trouble}.")
        elif run.r_hat.max() > R_HAT_GOAL:
            findings.append(f"R-hat is {run.r_hat.max():.3f}, above {R_HAT_GOAL}: more draws would be safer.")
        stats = {name: run.info[name] for name in _STATS if name in run.info}
        if "diverging" in stats:
            stats["diverging"] = stats["diverging"] > 0
        facts |= {"sampler": run.sampler, "checked": checked, "log_evidence": run.log_evidence}
        return cls(draws, stats, {**facts, "findings": findings})

    @property
    def findings(self) -> list[str]:
        return self.facts["findings"]

    @property
    def checked(self) -> bool:
        return self.facts["checked"]

    @property
    def log_evidence(self) -> float | None:
        return self.facts["log_evidence"]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._draws:
            raise KeyError(f"The posterior has no {name!r}. {suggest(name, self._draws)}")
        return self._draws[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def __len__(self) -> int:
        return len(self._draws)

    def summary(self) -> "pd.DataFrame":
        """A row per parameter: mean, sd, quantiles, effective sample sizes, R-hat, and the mean's error.

        The findings are in the table's `attrs`.
        """
        import pandas as pd

        table = pd.DataFrame.from_dict(self._rows, orient="index", columns=list(summary.COLUMNS))
        table.attrs["findings"] = list(self.findings)
        return table

    def save(self, path: str | os.PathLike) -> None:
        """Write a netCDF file that `uq.load` and ArviZ open."""
        import xarray as xr

        tree = xr.DataTree.from_dict(self._groups())
        tree.attrs["facts"] = json.dumps({**self.facts, "names": list(self)})
        write_tree(path, self._kind, tree)

    @classmethod
    def from_tree(cls, tree: "xr.DataTree") -> Self:
        facts = json.loads(tree.attrs["facts"])
        draws = {name: tree["posterior"][stored_name(name)].to_numpy() for name in facts.pop("names")}
        return cls(draws, {str(k): v.to_numpy() for k, v in tree["sample_stats"].data_vars.items()}, facts)

    def report(self, path: str | os.PathLike) -> None:
        """Write one HTML page, with its figures inside it."""
        from .._report.page import write_page

        write_page(path, self._method(), self.findings, self._table(), self._figures(), self._further_tables())

    def __repr__(self) -> str:
        return "\n".join([summary.aligned(self._table()), "", self._method(), *(f"- {f}" for f in self.findings)])

    def _repr_html_(self) -> str:
        from .._report.page import render_summary

        return render_summary(self._method(), self.findings, self._table())

    @functools.cached_property
    def _rows(self) -> dict[str, tuple[float, ...]]:
        return {name: summary.summarise(draws) for name, draws in summary.scalars(self)}

    def _table(self) -> list[list[str]]:
        rows = [[name, *summary.as_text(row)] for name, row in list(self._rows.items())[:_SHOWN_ROWS]]
        if hidden := len(self._rows) - len(rows):
            rows.append([f"and {hidden} more", *[""] * len(summary.COLUMNS)])
        return [["", *summary.COLUMNS], *rows]

    def _further_tables(self) -> dict[str, list[list[str]]]:
        return {}

    def _method(self) -> str:
        chains, draws = next(iter(self.values())).shape[:2]
        evidence = "" if self.log_evidence is None else f" Log evidence {self.log_evidence:.2f}."
        return f"{chains:,} chains of {draws:,} draws by {self.facts['sampler']}.{evidence}"

    def _figures(self) -> dict[str, "Figure"]:
        from .._report import figures

        shown = dict(list(summary.scalars(self))[:_SHOWN_ROWS])
        return {"Posterior": figures.marginals(shown, {}), "Traces": figures.traces(shown)}

    def _groups(self) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        chains, draws = next(iter(self.values())).shape[:2]

        def group(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
            named = {stored_name(name): values for name, values in arrays.items()}
            variables = {
                k: (["chain", "draw", *(f"{k}_dim_{i}" for i in range(v.ndim - 2))], v) for k, v in named.items()
            }
            return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws)})

        return {"posterior": group(self), "sample_stats": group(self.stats)}


def refusal(posterior: Posterior, run: Run) -> UnreliableResult:
    """The error for chains in trouble, naming the unknown that mixed worst."""
    if run.is_cut_short:
        return UnreliableResult(f"The posterior cannot be trusted: {run.trouble}. Raise max_runs=.", posterior)
    worst = min(posterior._rows, key=lambda name: posterior._rows[name][summary.COLUMNS.index("ess_bulk")])
    return UnreliableResult(
        f"The posterior cannot be trusted: {run.trouble}. The worst is {worst!r}. Leave sampler= and draws= to the "
        "library if you set them. Otherwise see whether it is unbounded, piles up on a boundary (sample its "
        "logarithm), or trades against another (rewrite the model in their combination).",
        posterior,
    )


def stored_name(name: str) -> str:
    """A name as netCDF can hold it: it reads a slash as a group, and `chain` and `draw` are its axes."""
    escaped = name.replace("%", "%25").replace("/", "%2F")
    return f"{escaped}%" if name in ("chain", "draw", "row", "") else escaped
