"""Where the posterior asks the model, and how far a surrogate's error there could move the posterior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._surrogates.spline import nearest_shares, squared_distances, whitening_of
from ..likelihood.evaluation import Likelihood
from ..problem.parameters import Values
from .view import StandIn, View, read_slots

MAX_SHIFT = 0.05  # posterior sds
_CLOUD_SIZE = 1000
_SLOPE_STEP = 0.02


@dataclass
class Cloud:
    """Posterior draws of the model's inputs. Each belongs to one position and one row of the data."""

    x: np.ndarray  # (draw, coordinate)
    positions: np.ndarray
    scores: np.ndarray
    rows: np.ndarray
    extent: np.ndarray  # the lowest and highest coordinates of any unit

    def covers(self, other: "Cloud") -> bool:
        """Whether a check of this cloud speaks for the other too."""
        whitening, centre = whitening_of(self.x), self.x.mean(axis=0)
        own, others = (np.linalg.norm((cloud.x - centre) @ whitening.T, axis=1) for cloud in (self, other))
        return bool(np.mean(others > own.max()) < 0.003 and np.median(others) < 1.4 * np.median(own))

    def box(self, view: View, margin: float) -> np.ndarray:
        """The extent, widened by this share of itself where the values allow it."""
        parameters = view.problem.parameters
        limits = {name: (values.min(), values.max()) for name, values in view.continuous.items()}
        limits |= {name: parameters.priors[parameters.names.index(name)].support for name in parameters.shared}
        limits |= {f.argument: f.at(parameters.values(self.positions[0])).support for f in parameters.families}
        low, high = view.coordinates({name: np.array(ends, float) for name, ends in limits.items()})
        wide = widened(self.extent, margin)
        return np.stack([np.clip(low, wide[0], self.extent[0]), np.clip(high, self.extent[1], wide[1])])


def widened(box: np.ndarray, margin: float) -> np.ndarray:
    return box + margin * (box[1] - box[0]) * np.array([[-1.0], [1.0]])


def draw_cloud(view: View, likelihood: Likelihood, draws: np.ndarray, rng: np.random.Generator) -> Cloud:
    """`draws` are positions from the posterior."""
    parameters, unit = view.problem.parameters, view.problem.observations.unit
    wanted = max(_CLOUD_SIZE // likelihood.unit_count, 24 if parameters.shared else 1)
    positions = draws[rng.permutation(len(draws))[: wanted if likelihood.size else _CLOUD_SIZE]]
    which, rows = rng.integers(len(positions), size=_CLOUD_SIZE), rng.integers(len(unit), size=_CLOUD_SIZE)
    scores = np.zeros((_CLOUD_SIZE, 0))
    if likelihood.size:
        drawn = likelihood.draw_scores(positions, rng, roughly=True)
        # The most extreme units are always there: in a large fleet they are where a surrogate is worst.
        flat = drawn.reshape(-1, likelihood.size)
        extreme = np.concatenate([flat.argmin(axis=0), flat.argmax(axis=0)])
        which[: len(extreme)], units = np.divmod(extreme, likelihood.unit_count)
        rows[: len(extreme)] = np.searchsorted(unit, units)
        scores = drawn[which, unit[rows]]
    x = _coordinates(view, positions[which], scores, rows)
    extent = np.stack([x.min(axis=0), x.max(axis=0)])
    for name in view.continuous:
        extent[:, view.inputs.index(name)] = view.prior_box[:, view.inputs.index(name)]
    return Cloud(x, positions[which], scores, rows, extent)


def _coordinates(view: View, positions: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    parameters = view.problem.parameters
    arguments = parameters.unit_map(parameters.values(positions))(scores.T)
    return view.coordinates(arguments | {name: values[rows] for name, values in view.continuous.items()})


def furthest_rows(candidates: np.ndarray, taken: np.ndarray, count: int, doubt: np.ndarray | float = 1.0) -> np.ndarray:
    """The rows of `candidates` that lie furthest from `taken` and each other; every other one by `doubt` too."""
    whitening = whitening_of(candidates)
    points = candidates @ whitening.T
    gaps = squared_distances(taken @ whitening.T, points).min(axis=0, initial=np.inf)
    chosen = []
    for turn in range(count):
        chosen.append(np.argmax(np.minimum(gaps, 1e300) ** 0.25 * doubt if turn % 2 else gaps))
        gaps = np.minimum(gaps, squared_distances(points[chosen[-1:]], points)[0])
    return np.unique(chosen)


def doubt_of(surrogate: Any, view: View, x: np.ndarray) -> np.ndarray | float:
    """How unsure a surrogate is at each point, if it can tell."""
    if not hasattr(surrogate, "sd"):
        return 1.0
    sds = surrogate.sd(**view.named(x))
    return 1e-100 + sum(v.reshape(len(x), -1).mean(axis=1) / (view.outputs[k].std() + 1e-300) for k, v in sds.items())


@dataclass
class Verdict:
    shift: float  # a bound on how far the error moves any posterior mean, in posterior sds
    error: float  # the root mean square error of one measurement, in sds of its noise
    failed_share: float  # of the cloud, where the true model failed
    outside_share: float  # of the cloud, where the stand-in is flat, or nearly

    @property
    def is_covered(self) -> bool:
        return self.failed_share < 0.02 and not self.outside_share


def check(view: View, stand_in: StandIn, cloud: Cloud, count: int) -> Verdict:
    """Run the true model at `count` points of the cloud, away from the runs that there are."""
    is_physical = stand_in.in_logs != view.in_logs

    def as_given(x: np.ndarray) -> np.ndarray:
        return np.stack(list(view.arguments(x).values()), axis=1) if is_physical else x

    doubt = doubt_of(stand_in.surrogate, view, as_given(cloud.x)) if view.outputs else 1.0
    chosen = furthest_rows(cloud.x, view.tried, count, doubt)
    true = view.run(view.named(cloud.x[chosen]), allow_failures=True)
    size = cloud.scores.shape[1]
    steps = _SLOPE_STEP * np.vstack([np.zeros(size), np.eye(size)])
    nearby = [_coordinates(view, cloud.positions[chosen], cloud.scores[chosen] + s, cloud.rows[chosen]) for s in steps]
    inside = np.clip(as_given(np.vstack(nearby)), stand_in.low, stand_in.high)
    cheap = {
        k: v.reshape(size + 1, len(chosen), -1) for k, v in stand_in.surrogate.predict_rows(view.named(inside)).items()
    }
    parameters = view.problem.parameters
    values = map(parameters.from_row, parameters.table(cloud.positions[chosen]))
    vectors = ({k: np.vstack([true[k][i], cheap[k][:, i]]) for k in true} for i in range(len(chosen)))
    squares = np.array([_squared_error(view, *each) for each in zip(cloud.rows[chosen], values, vectors, strict=True)])
    whitening, given = whitening_of(cloud.x), as_given(cloud.x)
    shares = nearest_shares(cloud.x @ whitening.T, cloud.x[chosen] @ whitening.T)
    worked = np.isfinite(np.hstack(list(true.values()))).all(axis=1)
    moving, plain = shares[worked] @ np.nan_to_num(squares[worked], nan=1e300, posinf=1e300)
    # A unit whose value lies beyond the stand-in's region comes to rest on its edge.
    low, high = widened(np.stack([stand_in.low, stand_in.high]), 0 if is_physical else -0.01)
    outside = ((given < low) | (given > high)).any(axis=1).mean()
    # A spread's estimate feels an error up to sqrt(2) times as much as a mean's does.
    return Verdict(math.sqrt(moving * (2 if size else 1)), math.sqrt(plain), shares[~worked].sum(), outside)


def shift_from_shared_grid(view: View, cloud: Cloud) -> float:
    """How far the posterior could move because the model was run on one grid of times, and not on each unit's."""
    observations, parameters, squares = view.problem.observations, view.problem.parameters, []
    for index in furthest_rows(cloud.x, cloud.x[:0], 3):
        values = parameters.values(cloud.positions[index])
        for rows in view.probes:
            compared, errors = view.on_own_times(parameters.unit_map(values)(cloud.scores[index]), rows), 0.0
            for sensor in parameters.sensors:
                noise = sensor.noise(values, {name: column[rows] for name, column in observations.extras.items()})
                own, read = compared[sensor.column]
                errors += np.nansum((noise.residual(own, read) - noise.residual(own, own)) ** 2)
            squares.append(errors / len(rows))
    return math.sqrt(max(squares) * len(observations.unit))


def _squared_error(view: View, row: int, values: Values, vectors: dict[str, np.ndarray]) -> tuple[float, float]:
    """The squared shift if the whole data set had this draw's error, and the mean squared error of a cell.

    `vectors` holds the true outputs, the surrogate's, and the surrogate's after a step along each score.
    """
    observations, parameters = view.problem.observations, view.problem.parameters
    start, end = np.searchsorted(observations.unit, observations.unit[row] + np.arange(2))
    rows = np.arange(start, end) if parameters.families or view.continuous else np.arange(len(observations.unit))
    is_whole = all(np.ptp(values[rows]) == 0 for values in view.continuous.values())
    rows = rows if is_whole else np.array([row])
    parts = []
    for sensor in parameters.sensors:
        present = rows[~np.isnan(observations.measured[sensor.column][rows])]
        noise = sensor.noise(values, {name: column[present] for name, column in observations.extras.items()})
        outputs = np.stack([read_slots(v, view.slots[present], view.times) for v in vectors[sensor.column]])
        parts.append(noise.residual(observations.measured[sensor.column][present], outputs))
    true, cheap, *moved = np.hstack(parts)
    error = seen = true - cheap
    if moved and is_whole and np.isfinite(slopes := (np.array(moved) - cheap) / _SLOPE_STEP).all():
        # The part of an error that a unit's own values can absorb is judged against the population's width.
        seen = error - slopes.T @ np.linalg.solve(slopes @ slopes.T + np.eye(len(slopes)), slopes @ error)
    return abs(error @ seen) * len(observations.unit) / len(rows), np.mean(error**2)
