"""The one loop: warm chains up, then draw until they agree and have the effective sample size asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._runtime.progress import Progress
from . import diagnostics
from .ensemble import Chunk, Ensemble
from .options import MAX_KEPT_VALUES, Options
from .warmup import learn_shape, warm_up

R_HAT_GOAL = 1.01
# With `draws=` the length is the user's choice, so only chains that plainly disagree are refused.
_R_HAT_LIMIT = 1.05
_MIN_ESS = 100
_MAX_DIVERGING = 0.002
_MAX_RESTARTS = 3
_MAX_SNAPSHOTS = 256

# Maps recorded coordinates to the values that the user sees, along the last axis.
Report = Callable[[np.ndarray], np.ndarray]


@dataclass
class Run:
    """Finished chains. `trouble` says why they cannot be trusted, and is empty if they can."""

    positions: np.ndarray  # (chain, draw, coordinate)
    values: np.ndarray  # (chain, draw, reported value)
    info: dict[str, np.ndarray]
    sampler: str
    ess: np.ndarray
    r_hat: np.ndarray
    trouble: str = ""
    snapshots: list[np.ndarray] = field(default_factory=list)  # whole positions, where some go unrecorded
    log_evidence: float | None = None
    is_cut_short: bool = False  # by the limit on evaluations


class Limits(NamedTuple):
    """When to give up."""

    patience: float  # steps for each effective draw
    evaluations: float  # of the target, in all


class _Record:
    """The draws so far, thinned whenever they outgrow `room` numbers."""

    def __init__(self, ensemble: Ensemble, thin: int, room: float) -> None:
        self.ensemble, self.thin, self._room = ensemble, thin, room
        self.chunks: list[Chunk] = []
        self.snapshots: list[np.ndarray] = []
        self.is_cut_short = False
        self.length, self._seen, self._snapshot_every = 0, 0, 1

    def extend(self, draws: int, progress: Callable[[float], None], max_evaluations: float) -> None:
        steps, ensemble = (self.length + draws) * self.thin, self.ensemble
        while self.length * self.thin < steps:
            affordable = ensemble.affordable(max_evaluations - ensemble.target.evaluations, self.thin)
            if affordable < 1 and self.chunks:
                self.is_cut_short = True
                return
            # Chunks start short and grow, so that a slow model soon shows progress and reaches the checkpoint.
            longest = ensemble.capacity if ensemble.target.lockstep else max(16, self.length // 2)
            # Half of what is left, since a step's cost can vary.
            count = int(min(math.ceil(steps / self.thin) - self.length, longest, max(affordable / 2, 1)))
            self.chunks.append(ensemble.advance(count, self.thin))
            self.length += self.chunks[-1].draws.shape[1]
            if ensemble.kept < ensemble.positions.shape[1]:
                self._snapshot()
            if self.length * len(ensemble.positions) * ensemble.kept > self._room and self.length >= 64:
                self._halve()
            progress(self.length * self.thin / steps)

    def joined(self) -> Chunk:
        info = {k: np.concatenate([c.info[k] for c in self.chunks], axis=1) for k in self.chunks[0].info}
        self.chunks = [Chunk(np.concatenate([c.draws for c in self.chunks], axis=1), info)]
        return self.chunks[0]

    def _halve(self) -> None:
        whole, end = self.joined(), self.length // 2 * 2
        info = {k: (v[:, 0:end:2] + v[:, 1:end:2]) / 2 for k, v in whole.info.items()}
        self.chunks, self.length, self.thin = ([Chunk(whole.draws[:, 1::2].copy(), info)], end // 2, 2 * self.thin)

    def _snapshot(self) -> None:
        self._seen += 1
        if self._seen % self._snapshot_every == 0:
            self.snapshots.append(self.ensemble.positions[:64])
        if len(self.snapshots) > min(_MAX_SNAPSHOTS, max(16, 2**24 // self.snapshots[0].size)):
            self.snapshots, self._snapshot_every = self.snapshots[::2], 2 * self._snapshot_every


def run_chains(ensemble: Ensemble, options: Options, report: Report, limits: Limits) -> Run:
    efficiency = ensemble.guess.efficiency
    sampler, (chains, size) = ensemble.sampler, ensemble.positions.shape
    warmup = sampler.warmup_steps(size)
    forgetting = math.ceil(6 / max(efficiency, 0.03))  # the steps to leave the start, where there is no warm-up
    for restart in range(_MAX_RESTARTS + 1):
        if warmup:
            shape_is_known = ensemble.guess.is_one_bell and not restart
            warm_up(
                ensemble,
                warmup * 2**restart // (1 + shape_is_known),
                reshape=not shape_is_known,
                max_evaluations=limits.evaluations,
            )
        elif ensemble.affordable(limits.evaluations - ensemble.target.evaluations, forgetting) > 1:
            ensemble.advance(1, forgetting, is_warmup=True)
        room = min(max(2**22, 8 * ensemble.kept * options.ess), MAX_KEPT_VALUES) if options.ess else math.inf
        record = _Record(ensemble, options.thin, room)
        # The independence sampler takes about this many steps for each effective draw, if its proposal is good.
        steps_each = 2 if warmup else 1.25 / max(efficiency, 0.6) ** 2
        first = options.draws or max(16, math.ceil(min(options.ess or 0, 4000) * steps_each / chains))
        with Progress(f"Sampling with {type(sampler).__name__}", 1.0) as bar:
            record.extend(first, bar.update, limits.evaluations)
        run = _assess(record, options, report)
        if options.draws or record.is_cut_short or not warmup or restart == _MAX_RESTARTS or not run.r_hat.max() > 1.3:
            break
        learn_shape(ensemble, run.positions[:, run.positions.shape[1] // 2 :])  # the chains were still on their way
    if options.ess:
        run = _draw_to_ess(run, record, options, report, limits)
    run.trouble, run.is_cut_short = run.trouble or _trouble(run, options), record.is_cut_short
    return run


def _draw_to_ess(run: Run, record: _Record, options: Options, report: Report, limits: Limits) -> Run:
    ensemble, goal = record.ensemble, options.ess or 0
    chains = len(ensemble.positions)
    with Progress(f"Sampling with {run.sampler}", 1.0) as bar:
        while not (ess := run.ess.min()) >= goal or (options.check and run.r_hat.max() > R_HAT_GOAL):
            steps = chains * record.length * record.thin // options.thin
            is_slow = steps > limits.patience * max(ess, _MIN_ESS, chains)
            if record.is_cut_short:
                run.trouble = f"the run budget ended at an effective sample size of {ess:.0f}"
            elif is_slow or ess > 30 * max(goal, 2000) or not np.isfinite(ess):
                run.trouble = (
                    f"the chains do not mix: after {steps:,} steps R-hat is {run.r_hat.max():.3f} and the "
                    f"effective sample size is {ess:.0f}"
                )
            if run.trouble:
                break
            # Aim a little past the goal, since another round of diagnostics costs more than the extra draws.
            growth = np.clip(1.1 * goal / max(ess, 1), 1.15 if ess < goal else 1.4, 100 if ess > 1000 else 3)
            draws = math.ceil((growth - 1) * record.length)
            record.extend(draws, bar.update, limits.evaluations)
            run = _assess(record, options, report)
    return run


def _assess(record: _Record, options: Options, report: Report) -> Run:
    whole = record.joined()
    positions = whole.draws[:, : options.draws]
    values = report(positions)
    ess, r_hat = np.array([diagnostics.convergence(values[..., i]) for i in range(values.shape[-1])]).T
    info = {name: v[:, : options.draws] for name, v in whole.info.items()}
    return Run(positions, values, info, type(record.ensemble.sampler).__name__, ess, r_hat, "", record.snapshots)


def _trouble(run: Run, options: Options) -> str:
    if options.draws and run.values.shape[1] < options.draws:
        return f"the run budget ended after {run.values.shape[1]} draws"
    if stuck := diagnostics.stuck_chains(run.positions[..., 0]):
        return f"{stuck} of {len(run.positions)} chains never moved"
    if (share := np.mean(run.info.get("diverging", 0))) > _MAX_DIVERGING:
        return f"{share:.1%} of the trajectories diverged, so part of the posterior is out of their reach"
    if options.draws and not (run.r_hat.max() <= _R_HAT_LIMIT and run.ess.min() >= _MIN_ESS):
        return (
            f"{options.draws} draws are too few: R-hat is {run.r_hat.max():.3f} (limit {_R_HAT_LIMIT}) and the "
            f"effective sample size is {run.ess.min():.0f} (at least {_MIN_ESS})"
        )
    return ""
