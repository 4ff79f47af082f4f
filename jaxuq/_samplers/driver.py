"""From a guess to finished chains: chooses the sampler and the number of chains, and tries harder if needed."""

import dataclasses
import math

import jax
import numpy as np

from .._runtime.parallel import on_cpu
from .base import AbstractSampler
from .batched import runs_in_batches
from .checkpoint import Checkpoint
from .diagnostics import GROUPS
from .ensemble import Ensemble
from .importance import GOOD_GUESS, Guess, relearn
from .kernels.delayed import DelayedAcceptance
from .kernels.gradient import NUTS, AbstractHamiltonian, ChEES
from .kernels.metropolis import AbstractJumping, Independence, RandomWalk
from .kernels.smc import SMC
from .loop import Limits, Report, Run, run_chains
from .mixture import Mixture
from .options import Options
from .target import Target
from .tempering import temper

# Below this efficiency a mixture is not worth jumping with.
_USEFUL_GUESS = 0.03
_BATCHED_CHAINS = 8
_TRIALS = 2
_STUCK = 8  # times the steps for each effective draw that the guess promised


def draw(
    target: Target,
    guess: Guess,
    options: Options,
    report: Report,
    *,
    broad: Mixture | None = None,
    kept: int | None = None,
    max_evaluations: float = math.inf,
) -> Run:
    """Sample `target`. `broad` is where tempering starts; only the first `kept` coordinates are recorded."""
    rng = np.random.default_rng([options.seed, 1])
    checkpoint = _open_checkpoint(target, guess, options)
    size, log_evidence = guess.mixture.dimension, None
    if isinstance(options.sampler, SMC):
        start = broad or guess.mixture.widened(3)
        guess, log_evidence = temper(target, guess, start, int(options.sampler.particles), rng, checkpoint)
    if isinstance(options.sampler, DelayedAcceptance) and target.screen is None:
        target.screen = guess.mixture

    def attempt(sampler: AbstractSampler, patience: float) -> Run:
        chains = options.chains or _default_chains(target, sampler, guess)
        options.require_room(chains, kept or size)
        helped = options.sampler is None and guess.efficiency >= _USEFUL_GUESS
        ensemble = Ensemble(
            target,
            sampler,
            guess,
            _starts(guess, chains, rng),
            seed=int(rng.integers(2**62)),
            jumps=(guess.has_several_modes or helped) and not isinstance(sampler, AbstractJumping),
            kept=kept or size,
            checkpoint=checkpoint,
        )
        run = run_chains(ensemble, options, report, Limits(patience, max_evaluations))
        return dataclasses.replace(run, log_evidence=log_evidence)

    # A proposal is judged on a few hundred draws, and the chains may find a tail that those missed.
    may_start_again = options.ess and max_evaluations == math.inf
    for trial in range(_TRIALS if may_start_again else 0):
        if not (isinstance(sampler := _samplers(guess, options)[0], Independence) and guess.efficiency):
            break
        if not (run := attempt(sampler, min((_STUCK << trial) / guess.efficiency, sampler.patience(size)))).trouble:
            return run
        guess = relearn(target, guess, run.positions.reshape(-1, size), rng)
    for sampler in _samplers(guess, options):
        run = attempt(sampler, sampler.patience(size))
        if not run.trouble or not options.check or run.is_cut_short:
            break
    return run


def _samplers(guess: Guess, options: Options) -> list[AbstractSampler]:
    """What to try, in order. Each is slower than the one before, and copes with more."""
    if options.sampler is not None:
        return _ever_more_careful(options.sampler)
    quick: list[AbstractSampler] = [Independence()] * (guess.efficiency >= GOOD_GUESS and not guess.lacks_tails)
    if options.draws:
        return quick or _ever_more_careful(NUTS())
    return [*quick, *[RandomWalk()] * (guess.efficiency >= _USEFUL_GUESS), *_ever_more_careful(NUTS())]


def _ever_more_careful(sampler: AbstractSampler) -> list[AbstractSampler]:
    if not isinstance(sampler, AbstractHamiltonian):
        return [sampler]
    return [
        sampler,
        *(dataclasses.replace(sampler, acceptance=rate) for rate in (0.95, 0.995) if rate > sampler.acceptance),
    ]


def _default_chains(target: Target, sampler: AbstractSampler, guess: Guess) -> int:
    devices = jax.device_count()
    if not on_cpu():
        return devices * (64 if isinstance(sampler, NUTS) or guess.mixture.dimension > 1000 else 1024)
    if runs_in_batches(sampler):
        return _BATCHED_CHAINS
    least = 64 if isinstance(sampler, ChEES) else 16 if target.lockstep and not sampler.needs_gradient else 4
    return max(least, devices)


def _starts(guess: Guess, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct starts; but beyond `GROUPS` chains each group shares one, as the nested R-hat requires."""
    groups = min(chains, GROUPS)
    rows = rng.choice(len(guess.draws), groups, replace=len(guess.draws) < groups)
    return guess.draws[rows[np.arange(chains) % groups]]


def _open_checkpoint(target: Target, guess: Guess, options: Options) -> Checkpoint | None:
    if options.checkpoint is None:
        return None
    path = f"{options.checkpoint}.host{jax.process_index()}" if jax.process_index() else options.checkpoint
    settings = f"sampler={options.sampler!r}, chains={options.chains}, thin={options.thin}, seed={options.seed}"
    return Checkpoint(path, settings, guess.draws[:4], target.signature or target)
