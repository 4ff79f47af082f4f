"""The draws that follow from a posterior: of each unit, of a new unit, and of data like the measured ones."""

import math
from dataclasses import dataclass

import numpy as np

from ..._runtime.arrays import Array
from ..._runtime.parallel import map_rows
from ..._samplers.loop import Run
from ..likelihood.densities import Joint
from ..likelihood.evaluation import Likelihood
from ..likelihood.units import Block
from ..sampling import joint_density
from ..survey import Survey

QUANTILE_SCORES = np.linspace(-8, 8, 161)
_MAX_REPLICATED_ROWS = 5000

Arrays = dict[str, np.ndarray]


@dataclass
class Samples:
    """Plain arrays by name, so that a stored result holds all of them. Each first axis runs over draws."""

    observed_data: Arrays  # (row,): measurements and conditions
    rows: Arrays  # "unit": each row's unit; "replicated": the rows that `replicates` covers
    labels: Arrays  # "unit": (unit,)
    priors: Arrays  # each unknown's prior quantiles at `QUANTILE_SCORES`
    values: Arrays  # every unknown and known number, at the draws of `units`
    units: Arrays  # (draw, unit)
    new_units: Arrays  # (draw,): every unknown argument, and the numbers of the noise, for a new unit
    quantiles: Arrays  # (draw, score): each population's quantiles at `QUANTILE_SCORES`
    fleets: Arrays  # at the same draws: "shared.<name>", and "factor" of the populations' correlation
    replicates: Arrays  # (draw, row): simulated measurements of new units, at the data's conditions


def draw_samples(survey: Survey, run: Run, seed: int) -> Samples:
    likelihood, rng = survey.likelihood.replace(max_runs=None), np.random.default_rng([seed, 2])
    parameters, observations = likelihood.problem.parameters, likelihood.problem.observations
    positions = run.positions.reshape(-1, run.positions.shape[-1])
    is_dear = likelihood.has_loops
    count = 200 if is_dear else int(np.clip(1e6 / (likelihood.unit_count * max(likelihood.size, 1)), 200, 4000))
    if run.snapshots:
        at_units, scores = _joint_scores(survey, np.concatenate(run.snapshots)[-2 * count :])
    else:
        at_units = _evenly(positions, count if likelihood.size else 4000)
        scores = likelihood.draw_scores(
            at_units, rng, roughly=count < 1000 and likelihood.rule.count <= 3**likelihood.size
        )
    own = parameters.unit_map(parameters.values(at_units[:, None]))(np.moveaxis(scores, -1, 0))
    values = parameters.values(_evenly(positions, 20_000))
    new_units = values | parameters.unit_map(values)(rng.standard_normal((likelihood.size, 20_000)))
    tabulated = parameters.values(_evenly(positions, 1000)[:, None])
    factor = np.zeros((1000, likelihood.size, likelihood.size))
    for i, row in enumerate(parameters.factor(tabulated)):
        factor[:, i] = np.hstack([entry + np.zeros((1000, 1)) for entry in row])
    replicated, replicates = replicate(likelihood, _evenly(positions, 100 if is_dear else 400), rng)
    return Samples(
        observed_data=observations.measured | observations.conditions | observations.extras,
        rows={"unit": observations.unit, "replicated": replicated},
        labels={"unit": observations.labels},
        priors=_prior_quantiles(survey),
        values={k: np.broadcast_to(v, len(at_units)) for k, v in parameters.values(at_units).items()},
        units={name: own[name] for name in parameters.varying},
        new_units={name: np.broadcast_to(value, 20_000) for name, value in new_units.items()},
        quantiles={
            f.argument: f.at(tabulated).from_normal(QUANTILE_SCORES) + np.zeros((1000, 1)) for f in parameters.families
        },
        fleets={"factor": factor, **{f"shared.{name}": tabulated[name][:, 0] for name in parameters.shared}},
        replicates=replicates,
    )


def _prior_quantiles(survey: Survey) -> Arrays:
    parameters = survey.likelihood.problem.parameters
    # Every correlation has the same prior as those of the first population, which are not partial ones.
    first = next(
        (p for name, p in zip(parameters.names, parameters.priors, strict=True) if name.endswith(".correlation")), None
    )
    priors = {
        k: first if k.endswith(".correlation") and first else p
        for k, p in zip(parameters.names, parameters.priors, strict=True)
    }
    return {name: prior.from_normal(QUANTILE_SCORES) for name, prior in priors.items()}


def _evenly(positions: np.ndarray, count: int) -> np.ndarray:
    return positions[np.arange(count) * len(positions) // count]


def _joint_scores(survey: Survey, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    joint = joint_density(survey)
    per_group = [
        scores.reshape(-1, *scores.shape[2:]) for scores in map_rows(Joint.scores, joint, coordinates, steps=8)
    ]
    return joint.shared(coordinates), survey.likelihood.by_unit(per_group, len(coordinates))


def replicate(likelihood: Likelihood, positions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Arrays]:
    """Some rows of the data, or all if they are few, and a simulated (position, row) array of each column."""
    problem, all_rows, columns = likelihood.problem, [], []
    values = problem.parameters.values(positions[:, None])
    for blocks in likelihood.groups:
        count = min(len(blocks.is_real), math.ceil(_MAX_REPLICATED_ROWS / blocks.batch.rows[0].size))
        scores = rng.standard_normal((len(positions) * count, likelihood.size, blocks.is_real.shape[1]))
        rows = (
            np.repeat(problem.parameters.table(positions), count, axis=0),
            np.tile(np.arange(count), len(positions)),
            scores,
        )
        outputs = map_rows(_outputs, (problem.structure, blocks), rows, steps=8)
        taken, places = np.unique(blocks.batch.rows[:count], return_index=True)
        all_rows.append(taken)
        columns.append({name: v.reshape(len(positions), -1)[:, places] for name, v in outputs.items()})
    covered = np.concatenate(all_rows)
    extras, replicates = {name: column[covered] for name, column in problem.observations.extras.items()}, {}
    for sensor in problem.parameters.sensors:
        simulated = sensor.noise(values, extras).measure(np.hstack([c[sensor.column] for c in columns]), rng)
        replicates[sensor.column] = np.where(
            np.isnan(problem.observations.measured[sensor.column][covered]), np.nan, simulated
        )
    return covered, replicates


def _outputs(shared: tuple, row: tuple) -> dict[str, Array]:
    (parameters, blocks), (values, index, scores) = shared, row
    return Block(parameters, blocks, parameters.from_row(values), index).outputs(scores)
