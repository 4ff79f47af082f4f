"""The virtual test bench. Everything that it records is simulated."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._distributions.base import require_number
from .._distributions.derived import as_distribution, is_distribution
from .._models.model import Model
from .._runtime.arrays import Array
from .._runtime.errors import InputError, ModelError, suggest, whole_number
from ._equations import STATES, Drive
from ._models import NOMINAL_LOAD, NOMINAL_VOLTAGE, RUN_TIME, run, steady_state

# The paper's population of voltages and its error in the speed, both normalised.
_MEAN, _SD, _NOISE = 0.9, 0.047, 0.00603
_WARM_UP_TIME, _SETTLING_TIME, _MAX_CONDITIONING_TURNS = 60.0, 1e5, 1000

# Its eight parameters are not the nominal ones, and it also differs in ways that they cannot express.
_BENCH_DRIVE = Drive(
    R0=0.47,
    cm=0.0277,
    L=1.26e-3,
    J=1.16e-4,
    eps_iron=1.1,
    mu_A=0.9,
    mu_B=1.15,
    mu_worm=0.125,
    b=((1.0, -0.2), (0.0, 0.0), (-0.125, 0.023), (0.0, 0.0), (0.02, 0.0)),
    U_drop=(0.0, 3.2, 0.0, -4.3, 0.0, 3.8, 0.0, -1.8, 0.0, 0.35),
    lubricant_scale=140.0,
)
_SENSORS = {"current": 0.05, "speed": 2.8} | dict.fromkeys(STATES[2:], 0.05)
_BANDS = {"T_brush": 1.0, "T_magnet": 0.5, "T_coil": 0.5, "T_worm": 1.5}


def bench_runs(runs: int = 100, seed: int = 0) -> dict[str, np.ndarray]:
    """Simulated steady speeds as in the paper, with columns `run` and `speed` (over 480 rad/s).

    They come from `steady_state` itself, at voltages from N(0.9, 0.047), with noise of sd 0.00603.
    """
    runs, random = whole_number("runs", runs), np.random.default_rng(seed)
    speed = Model(steady_state).run({"voltage": random.normal(_MEAN, _SD, runs)})["speed"]
    return {"run": np.arange(1, runs + 1), "speed": speed + random.normal(0, _NOISE, runs)}


@dataclasses.dataclass(frozen=True)
class Bench:
    """A test bench with a drive on it, which by default differs a little from the model `simulate`.

    `noise` gives the sd of each sensor, in SI units; only those are recorded. A run starts once each
    temperature in `bands` is within so many kelvin of where it settles at 13.5 V and 3 Nm. `pause` is the
    time in seconds for which the drive is switched off after each run.
    """

    drive: Drive = dataclasses.field(default_factory=lambda: _BENCH_DRIVE)
    noise: Mapping[str, float] = dataclasses.field(default_factory=_SENSORS.copy)
    bands: Mapping[str, float] = dataclasses.field(default_factory=_BANDS.copy)
    pause: float = 2.0

    def __post_init__(self) -> None:
        require_number("Bench", "pause", self.pause, positive=True)
        for option, known in (("noise", STATES), ("bands", STATES[2:])):
            for name, value in getattr(self, option).items():
                if name not in known:
                    raise InputError(f"{option} cannot name {name!r}. {suggest(name, known)}")
                require_number("Bench", f"{option}[{name!r}]", value)
                if value < 0:
                    raise InputError(f"{option}[{name!r}] must not be negative.")

    def measure(
        self,
        runs: int = 1,
        *,
        time: Array = RUN_TIME,
        voltage: Any = NOMINAL_VOLTAGE,
        R0: Any = None,
        load: float | tuple[float, float] = NOMINAL_LOAD,
        seed: int = 0,
    ) -> dict[str, np.ndarray]:
        """Warm up from cold, then record voltage steps from rest: a table with a row per run and `time`.

        `voltage` and the winding resistance `R0` are each a number, or a distribution to draw from for each
        run. `load` is a torque, or the two ends of a ramp over the run. Besides the sensors, the table has
        `run`, `time`, `load`, the `clock` since switching on, and the draws, `set_voltage` and `set_R0`.
        """
        runs, random = whole_number("runs", runs), np.random.default_rng(seed)
        time = np.sort(np.asarray(time, float), axis=None)
        if not (time.size and time[0] >= 0 and 0 < time[-1] < np.inf):
            raise InputError("time must hold the seconds after the voltage step at which to record.")
        voltages = _draw("voltage", voltage, runs, random)
        resistances = _draw("R0", self.drive.R0 if R0 is None else R0, runs, random)
        torque = _ramp(load, time[-1])
        rig = _Rig(self, len(time))
        tables = []
        for number, (volts, ohms) in enumerate(zip(voltages, resistances, strict=True), 1):
            if ohms <= 0:
                raise InputError(f"R0 must be positive, but run {number} drew {ohms:.4g}.")
            rig.reach_bands()
            table = {"run": number, "time": time, "clock": rig.clock + time}
            table |= {"set_voltage": volts, "set_R0": ohms, "load": torque(time) if callable(torque) else torque}
            states = rig.advance(time, volts, torque, dataclasses.replace(self.drive, R0=ohms))
            rig.switch_off()
            tables.append(table | {k: random.normal(states[k], sd) for k, sd in self.noise.items()})
        return {k: np.concatenate([np.broadcast_to(t[k], time.shape) for t in tables]) for k in tables[0]}


class _Rig:
    """The bench while it works: the drive's state carries over from each phase to the next."""

    def __init__(self, bench: Bench, samples: int) -> None:
        self.bench, self.samples = bench, samples
        self.state: dict[str, Array] = {}
        self.clock = 0.0
        self.advance(_SETTLING_TIME, NOMINAL_VOLTAGE)
        self.stationary = self.state
        self.state, self.clock = dict.fromkeys(STATES[2:], bench.drive.ambient), 0.0

    def advance(
        self, time: Array, voltage: float, load: Any = NOMINAL_LOAD, drive: Drive | None = None
    ) -> dict[str, np.ndarray]:
        time = np.broadcast_to(time, self.samples)  # so that all phases share one compiled program
        states = run(drive or self.bench.drive, time, voltage, load, start=self.state)
        states = {name: np.asarray(values) for name, values in states.items()}
        if not all(np.isfinite(values).all() for values in states.values()):
            raise ModelError(f"The bench's drive could not be solved at {voltage:.4g} V.")
        self.state = {name: values[-1] for name, values in states.items()}
        self.clock += time[-1]
        return states

    def switch_off(self) -> None:
        self.advance(self.bench.pause, 0.0)
        self.state |= {"current": 0.0, "speed": 0.0}  # the brake holds what is left

    def reach_bands(self) -> None:
        """Warm up while anything is too cold, and wait while anything is too hot."""
        for _ in range(_MAX_CONDITIONING_TURNS):
            offsets = [(self.state[k] - self.stationary[k], band) for k, band in self.bench.bands.items()]
            if all(abs(offset) <= band for offset, band in offsets):
                return
            if any(offset < -band for offset, band in offsets):
                self.advance(_WARM_UP_TIME, NOMINAL_VOLTAGE)
            self.switch_off()
        raise InputError("The temperatures never reach their bands. Widen the bands, or shorten the pause.")


def _draw(name: str, value: Any, runs: int, random: np.random.Generator) -> np.ndarray:
    if is_distribution(value):
        return as_distribution(value, name).sample(runs, random)
    require_number("Bench.measure", name, value)
    return np.full(runs, float(value))


def _ramp(load: Any, duration: float) -> Any:
    if np.shape(load) not in ((), (2,)):
        raise InputError(f"load must be a torque or the two ends of a ramp, not {load!r}.")
    return (lambda time: load[0] + (load[1] - load[0]) * time / duration) if np.ndim(load) else load
