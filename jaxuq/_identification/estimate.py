"""The result of `identify`."""

from typing import TYPE_CHECKING

import numpy as np

from .._data.observations import Observations
from .directions import Directions
from .gauss_newton import Fit
from .search import unexplained

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MISFIT = 3.0  # residuals this many times the stated noise are a finding


class Estimate:
    """The parameter values that match the data best, and how well the data determine them.

    Attributes:
        values: the best value of each parameter.
        sd: its standard error, from the model's slopes at the best values. It takes no account of bounds, and
            is infinite for a parameter that can change with no effect at all.
        undetermined: the parameters that these data cannot pin down. Their values mean little.
        combinations: changes that leave the fit as it is, one dict for each direction that the data miss.
        at_bound: the parameters that ended on a bound.
        noise: the sd of each measured output, as given (its root mean square, if given by row) or estimated.
        findings: what to know before using the values, in sentences.
        model_runs: the runs of the model that the fit took. One with its derivatives counts as one.
    """

    def __init__(self, fit: Fit, observations: Observations) -> None:
        point, problem = fit.point, fit.point.problem
        predictions, names = problem.predictions, problem.predictions.names
        self.model_runs = predictions.model.runs
        self.values = dict(zip(names, point.x.tolist(), strict=True))
        self.at_bound = _pick(names, (point.x <= problem.low) | (point.x >= problem.high))
        self._observations, self._outputs = observations, predictions.outputs
        self._row, self._output = predictions.row, predictions.output
        self._measured, self._fitted = predictions.measured, point.fitted

        # Each output's noise is estimated from the degrees of freedom that the fit has left to it.
        everything = np.ones(len(names), bool)
        first = Directions(point, everything)
        basis = np.einsum("ip,dp->id", point.jacobian, first.spreads())
        left = 1 - problem.mean_by_output((basis**2).sum(axis=1))
        spent = problem.estimated & (left * np.bincount(self._output)[self._output] < 0.5)
        sd = np.where(problem.estimated & ~spent, point.sd / np.sqrt(left), point.sd)
        directions = Directions(point.with_noise(sd), everything)
        self.undetermined = _pick(names, directions.undetermined())
        self.combinations = [
            {name: float(change) for name, change in zip(names, row, strict=True) if change}
            for row in directions.combinations()
            if row.any()
        ]
        self._covariance = directions.covariance() * (np.nan if spent.any() else 1)
        self.sd = dict(zip(names, np.sqrt(np.diag(self._covariance)).tolist(), strict=True))
        self.noise = self._rms_by_output(np.where(spent, np.nan, sd))
        self.findings = self._findings(self._rms_by_output(point.residual))
        self.findings += [
            f"The fit misses most of the pattern in {name}. Check the model, or try another start."
            for name in unexplained(point)
        ]
        if not fit.converged:
            self.findings.insert(0, "The fit did not converge.")

    @property
    def covariance(self) -> "pd.DataFrame":
        """The covariance of the estimates."""
        import pandas as pd

        return pd.DataFrame(self._covariance, list(self.values), list(self.values))

    @property
    def correlation(self) -> "pd.DataFrame":
        """The correlation of the estimates; NaN for one with an infinite sd."""
        sd = np.array(list(self.sd.values()))
        return self.covariance / sd / sd[:, None]

    def summary(self) -> "pd.DataFrame":
        """A row for each parameter: `value`, `sd`, and whether it is `determined` and `at_bound`."""
        import pandas as pd

        table = pd.DataFrame({"value": self.values, "sd": self.sd})
        return table.assign(determined=~table.index.isin(self.undetermined), at_bound=table.index.isin(self.at_bound))

    def residuals(self) -> "pd.DataFrame":
        """A row for each measurement: `unit`, the conditions, `output`, `measured`, `fitted`, `residual`."""
        import pandas as pd

        observations = self._observations
        columns = {"unit": observations.labels[observations.unit[self._row]]}
        columns |= {name: values[self._row] for name, values in observations.conditions.items()}
        columns |= {"output": np.array(self._outputs)[self._output], "measured": self._measured}
        table = pd.DataFrame(columns | {"fitted": self._fitted, "residual": self._measured - self._fitted})
        return table.iloc[np.lexsort([self._row, self._output])].reset_index(drop=True)

    def plot(self) -> "Figure":
        """For each output, the measurements with the fit, and the residuals below them."""
        from .plot import plot_fit

        series = {}
        for i, name in enumerate(self._outputs):
            own = self._output == i
            series[name] = self._row[own], self._measured[own], self._fitted[own]
        return plot_fit(self._observations, series)

    def __repr__(self) -> str:
        width = max(map(len, self.values))
        lines = []
        for name, value in self.values.items():
            sd = self.sd[name]
            # Enough digits to show the standard error.
            digits = int(np.clip(np.log10(abs(value) / sd) + 3, 3, 15)) if value and 0 < sd < np.inf else 6
            shown = (
                f"undetermined (left at {value:.3g})" if name in self.undetermined else f"{value:.{digits}g} ± {sd:.2g}"
            )
            lines.append(f"{name:{width}}  {shown}")
        return "\n".join(lines + self.findings)

    def _rms_by_output(self, values: np.ndarray) -> dict[str, float]:
        return {k: float(np.sqrt(np.mean(values[self._output == i] ** 2))) for i, k in enumerate(self._outputs)}

    def _findings(self, misfit: dict[str, float]) -> list[str]:
        joint = [combination for combination in self.combinations if len(combination) > 1]
        changes = [", ".join(f"{name} {change:+.3g}" for name, change in c.items()) for c in joint]
        findings = [f"The data barely notice a joint change of {change}." for change in changes]
        alone = [name for name in self.undetermined if not any(name in c for c in joint)]
        findings += [f"{name} has too little effect on these data to be determined." for name in alone]
        findings += [f"{name} is on a bound, which its sd takes no account of." for name in self.at_bound]
        for name, noise in self.noise.items():
            if np.isnan(noise):
                findings.append(f"Too few values of {name} to estimate its noise, so there are no sds. Pass noise=.")
            elif misfit[name] > _MISFIT:
                findings.append(
                    f"The residuals of {name} are {misfit[name]:.3g} times its noise: the sds are too small."
                )
        return findings


def _pick(names: tuple[str, ...], chosen: np.ndarray) -> list[str]:
    return [name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen]
