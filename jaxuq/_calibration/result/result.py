"""The posterior of a calibration."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.special

from ..._data.cells import as_label
from ..._data.observations import Observations
from ..._models.model import Model, describe_failures
from ..._posterior.posterior import Posterior, stored_name
from ..._posterior.summary import scalars
from ..._runtime.errors import InputError, ModelError, suggest, whole_number
from ..._samplers.loop import Run
from ..._samplers.options import Options
from ..survey import Survey
from . import predictive
from .predictive import Prediction
from .samples import QUANTILE_SCORES, Arrays, Samples, draw_samples

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_FLEETS, _FLEET_SIZE = 100, 2048


class CalibrationResult(Posterior):
    """A `Posterior` that also knows the units, the populations and the model.

    Attributes:
        model: What `predict` runs. A loaded result has none until you set it, since a file holds no code.
    """

    _kind = "calibration"
    model: Any = None
    _make_samples: Callable[[], Samples]

    @classmethod
    def of_survey(cls, survey: Survey, run: Run, options: Options, findings: list[str]) -> Self:
        problem, rule = survey.likelihood.problem, survey.likelihood.rule
        parameters = problem.parameters
        integration = f"integrated out on {rule.count * survey.likelihood.peaks} nodes each"
        result = cls.of_run(
            run,
            {name: run.values[..., i] for i, name in enumerate(parameters.names)},
            checked=options.check,
            **{"surrogate": None, "surrogate_shift": None, **survey.facts},
            units=("sampled jointly" if survey.is_joint else integration) if parameters.families else None,
            data=_extent(problem.observations),
            shared=list(parameters.shared),
            over=problem.observations.over,
            columns=problem.columns,
            sensors=[[s.column, s.kind.__name__, s.sd_column] for s in parameters.sensors],
            seed=options.seed,
            model_runs=problem.model.runs,
            failed_runs=problem.model.failed_runs,
        )
        result.findings.extend(findings)
        result.model = problem.model.function
        result._make_samples = functools.partial(draw_samples, survey, run, options.seed)
        return result

    @property
    def model_runs(self) -> int:
        """The runs of the true model that the calibration spent, its checks included."""
        return self.facts["model_runs"]

    @property
    def failed_runs(self) -> int:
        """How many of those failed."""
        return self.facts["failed_runs"]

    @functools.cached_property
    def _samples(self) -> Samples:
        with np.errstate(all="ignore"):
            return self._make_samples()

    def units(self) -> "pd.DataFrame":
        """A row for each unit: the mean, sd and quantiles of its own values, as `voltage.mean` and so on."""
        import pandas as pd

        if not self._samples.units:
            raise InputError("The units have no values of their own: no prior is a uq.Population.")
        described = {name: predictive.describe(draws) for name, draws in self._samples.units.items()}
        columns = {f"{name}.{k}": v for name, statistics in described.items() for k, v in statistics.items()}
        return pd.DataFrame(columns, pd.Index(self._samples.labels["unit"], name="unit"))

    def population(self, name: str) -> np.ndarray:
        """Draws of this value for a new unit. Those of several populations are paired, draw by draw."""
        if name not in self._samples.units:
            raise InputError(f"There is no population {name!r}. {suggest(name, self._samples.units)}")
        return self._samples.new_units[name].copy()

    def share_outside(
        self, name: str, low: float | None = None, high: float | None = None, conditions: Any = None
    ) -> np.ndarray:
        """Draws of the share of production below `low` or above `high`. Their spread is its uncertainty.

        `name` is a population, or an output at one set of `conditions`. An output's share is counted on 2,048
        simulated units for each of 100 draws.
        """
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        if not low < high:
            raise InputError(f"low ({low}) must be less than high ({high}).")
        if name in self._samples.quantiles:
            scores = [np.interp([low, high], row, QUANTILE_SCORES) for row in self._samples.quantiles[name]]
            return scipy.special.ndtr(np.array(scores) * [1, -1]).sum(axis=1)
        if name in self:
            raise InputError(
                f"{name!r} is one value for all units, so none lies outside. Its draws are posterior[{name!r}]."
            )
        if self._model().is_black_box:
            raise InputError(
                f"{name!r} is no population, and the share of an output takes {_FLEETS * _FLEET_SIZE:,} runs. Give the "
                "result a surrogate first: posterior.model = uq.fit(model, inputs that cover the population)."
            )
        outputs = self._run(predictive.fleets(self._samples, self.facts["shared"], _FLEETS, _FLEET_SIZE), conditions)
        if name not in outputs:
            raise InputError(f"{name!r} is no population or output. {suggest(name, [*self._samples.units, *outputs])}")
        if outputs[name].size != _FLEETS * _FLEET_SIZE:
            raise InputError(f"{name!r} has several values at these conditions. Give one set of conditions.")
        return 1 - ((outputs[name] >= low) & (outputs[name] <= high)).reshape(_FLEETS, -1).mean(axis=1)

    def predict(
        self, conditions: Any = None, unit: Any = None, *, noise: bool = False, draws: int | None = None
    ) -> Prediction:
        """Draws of the true model's outputs, for a new unit or for the measured one with this label.

        Args:
            conditions: A dict or a table. Scalars give arrays shaped (draw,), and columns (draw, row).
            unit: A label from `units()`.
            noise: Add the noise and the bias, to predict a measurement and not the output behind it.
            draws: 4,000 when left out, or 200 for a `BlackBox`, since each is a run.
        """
        samples, is_slow = self._samples, self._model().is_black_box
        count = (200 if is_slow else 4000) if draws is None else whole_number("draws", draws)
        values, index = samples.new_units, None
        if unit is not None:
            index = self._unit_index(unit)
            values = samples.values | {name: own[:, index] for name, own in samples.units.items()}
        values = {name: v[np.arange(count) * len(v) // count] for name, v in values.items()}
        prediction = self._run({k: values[k] for k in (*self.facts["shared"], *samples.units)}, conditions, index)
        if noise:
            predictive.add_noise(prediction, self.facts["sensors"], values, np.random.default_rng(self.facts["seed"]))
        return prediction

    def predictive_check(self) -> "pd.DataFrame":
        """The measured columns' mean, sd and extremes, beside those of data sets simulated from the posterior.

        A `share_above` near 0 or 1 is a feature of the data that the model does not reproduce.
        """
        samples = self._samples
        return predictive.compare(samples.observed_data, samples.rows["replicated"], samples.replicates)

    def _model(self) -> Model:
        if self.model is None:
            raise InputError("A stored result holds no code. Give it its model first: posterior.model = your_model.")
        return Model(self.model)

    def _run(self, arguments: Arrays, conditions: Any, unit: int | None = None) -> Prediction:
        model = self._model()
        given = predictive.read_conditions(conditions, model, list(arguments), self.facts["columns"])
        given = predictive.with_usual_conditions(given, self._samples, unit, model, self.facts["over"])
        prediction = predictive.run_predictions(model, arguments, given, self.facts["over"])
        # An output that was never measured may be undefined for some units; the measured ones must not be.
        if not all(np.isfinite(prediction.get(name, 0)).all() for name in self._samples.replicates):
            raise ModelError(f"The model fails for some of the draws.\n{describe_failures(model.failures)}")
        return prediction

    def _unit_index(self, unit: Any) -> int:
        labels = self._samples.labels["unit"].tolist()
        for candidates, wanted in ((labels, unit), (list(map(str, labels)), as_label(unit))):
            if wanted in candidates:
                return candidates.index(wanted)
        raise InputError(f"There is no unit {unit!r}. {suggest(unit, labels)}")

    def _method(self) -> str:
        facts, sentences = self.facts, [*filter(None, [self.facts.get("data")]), super()._method()]
        if facts["units"]:
            sentences.append(f"Units {facts['units']}.")
        sentences.append(f"{self.model_runs:,} model runs.")
        if facts["surrogate"]:
            shift = facts["surrogate_shift"]
            checked = "" if shift is None else f"; its error moves no mean by more than about {shift:.1g} sd"
            sentences.append(f"Surrogate: {facts['surrogate']}{checked}.")
        return " ".join(sentences)

    def _further_tables(self) -> dict[str, list[list[str]]]:
        check = self.predictive_check()
        rows = [
            [" ".join(label), *(f"{v:.4g}" for v in row)] for label, row in zip(check.index, check.values, strict=True)
        ]
        return {"Statistics of the data, beside those of simulated data": [["", *check.columns], *rows]}

    def _figures(self) -> dict[str, "Figure"]:
        from ..._report import figures

        samples, shown = self._samples, dict(list(scalars(self))[:60])
        drawn = {
            "Prior and posterior": figures.marginals(
                shown, {k: (QUANTILE_SCORES, v) for k, v in samples.priors.items()}
            ),
            "Traces": figures.traces(shown),
        }
        if samples.units:
            drawn["Populations and units"] = figures.populations(QUANTILE_SCORES, samples.quantiles, samples.units)
        observed = {name: values[samples.rows["replicated"]] for name, values in samples.observed_data.items()}
        others = [name for name in observed if name not in {c for s in self.facts["sensors"] for c in (s[0], s[2])}]
        along = self.facts["over"] or predictive.most_telling(observed, others, samples.replicates)
        drawn["The model against the data"] = figures.against_data(observed, samples.replicates, along)
        return drawn

    def _groups(self) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        groups = super()._groups()
        for group, arrays in vars(self._samples).items():
            variables = {}
            for name, values in arrays.items():
                axes = (
                    ["row"]
                    if group == "observed_data"
                    else [f"{stored_name(name)}_dim_{i}" for i in range(values.ndim)]
                )
                variables[stored_name(name)] = (axes, values, {"name": name})
            groups[group] = xr.Dataset(variables)
        return groups

    @classmethod
    def from_tree(cls, tree: "xr.DataTree") -> Self:
        result = super().from_tree(tree)
        groups = {field.name: tree[field.name].data_vars.values() for field in dataclasses.fields(Samples)}
        result._samples = Samples(
            **{k: {v.attrs["name"]: v.to_numpy() for v in arrays} for k, arrays in groups.items()}
        )
        return result


def _extent(observations: Observations) -> str:
    """What was read from the table, so that a column or a unit that was misread shows."""
    conditions = f", with {', '.join(observations.conditions)} known" if observations.conditions else ""
    counts = {"row": len(observations.unit), "unit": len(observations.labels)}
    rows, units = (f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    return f"Data: {rows}, {units}{conditions}."
