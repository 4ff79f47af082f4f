"""The drive as models: functions of named arguments that return named outputs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._models.traced import Traced
from .._runtime.arrays import Array, namespace
from .._runtime.errors import InputError
from ._equations import NODES, PARAMETERS, STATES, Drive
from ._solve import solve

FULL_VOLTAGE, FULL_SPEED = 15.0, 480.0  # the paper's normalised values are shares of these
NOMINAL_VOLTAGE, NOMINAL_LOAD, RUN_TIME = 13.5, 3.0, 10.0
# The first keeps a transient within 1e-4. That error dies away: the final speed needs less for 1e-6.
_TOLERANCE, _STEADY_TOLERANCE = 7e-5, 5e-4


def simulate(
    time: Array,
    voltage: Any,
    load: Any = NOMINAL_LOAD,
    *,
    R0: Array = Drive.R0,
    cm: Array = Drive.cm,
    L: Array = Drive.L,
    J: Array = Drive.J,
    eps_iron: Array = Drive.eps_iron,
    mu_A: Array = Drive.mu_A,
    mu_B: Array = Drive.mu_B,
    mu_worm: Array = Drive.mu_worm,
) -> dict[str, Array]:
    """One bench run, in SI units: `current`, `speed` and six temperatures (`T_coil`, ...) at each `time`.

    The drive starts from rest at time 0, at the temperatures that are stationary for the nominal drive at
    13.5 V and 3 Nm. `voltage` and `load` are each a number or a function of time. A solve that fails gives
    values that are not finite.
    """
    time = _numbers("time", time)
    parameters = _parameters(R0, cm, L, J, eps_iron, mu_A, mu_B, mu_worm)
    return _simulate(time, _inputs(voltage, load), parameters)


def steady_state(
    voltage: Array,
    *,
    R0: Array = Drive.R0,
    cm: Array = Drive.cm,
    L: Array = Drive.L,
    J: Array = Drive.J,
    eps_iron: Array = Drive.eps_iron,
    mu_A: Array = Drive.mu_A,
    mu_B: Array = Drive.mu_B,
    mu_worm: Array = Drive.mu_worm,
) -> dict[str, Array]:
    """The paper's model: `voltage` over 15 V in, and `speed` after 10 s at 3 Nm, over 480 rad/s, out."""
    return _steady_state(_number("voltage", voltage), _parameters(R0, cm, L, J, eps_iron, mu_A, mu_B, mu_worm))


def run(
    drive: Drive,
    time: Array,
    voltage: Any,
    load: Any = NOMINAL_LOAD,
    *,
    start: dict[str, Array] | None = None,
    tolerance: float = _TOLERANCE,
) -> dict[str, Array]:
    """Like `simulate`, for any `Drive` and any state at time 0.

    `start` holds values by output name, such as the last ones of an earlier run. States that it leaves out
    start at rest and at the ambient temperature. `tolerance` is the solver's relative one.
    """
    time, start = _numbers("time", time), start or {}
    if unknown := set(start) - set(STATES):
        raise InputError(f"start has no state {unknown.pop()!r}. There are: {', '.join(STATES)}.")
    cold = dict.fromkeys(STATES, drive.ambient) | {"current": 0.0, "speed": 0.0}
    state = [_number(name, value) for name, value in (cold | start).items()]
    drive = jax.tree.map(functools.partial(_numbers, "Each constant of a drive"), drive)
    return _run(drive, time, _inputs(voltage, load), state, np.float64(tolerance))


def _outputs(drive: Drive, time: Array, inputs: tuple, start: Array, tolerance: Array) -> dict[str, Array]:
    if time.size:
        states = solve(drive, time.ravel(), inputs, jnp.asarray(start), tolerance)
    else:
        states = jnp.zeros((0, len(STATES)))
    return {name: states[:, i].reshape(time.shape) for i, name in enumerate(STATES)}


_run = jax.jit(_outputs)


# In these two, the other constants are compiled in, which makes the programs smaller and quicker.
@jax.jit
def _simulate(time: Array, inputs: tuple, parameters: dict[str, Array]) -> dict[str, Array]:
    return _outputs(Drive(**parameters), time, inputs, _warm_start(), _TOLERANCE)


@jax.jit
def _steady_state(voltage: Array, parameters: dict[str, Array]) -> dict[str, Array]:
    inputs = (FULL_VOLTAGE * voltage, NOMINAL_LOAD)
    outputs = _outputs(Drive(**parameters), np.array(RUN_TIME), inputs, _warm_start(), _STEADY_TOLERANCE)
    return {"speed": outputs["speed"] / FULL_SPEED}


@functools.cache
def _warm_start() -> np.ndarray:
    """At rest, and as warm as the nominal drive gets at 13.5 V and 3 Nm. By Newton's method, in NumPy."""
    rate = functools.partial(Drive(), 0.0, inputs=(NOMINAL_VOLTAGE, NOMINAL_LOAD))
    state = np.r_[4.0, 400.0, np.full(len(NODES), 45.0)]
    for _ in range(6):
        slopes = rate(state[:, None] + 1e-20j * np.eye(len(state))).imag / 1e-20  # the complex step
        state = state - np.linalg.solve(slopes, rate(state))
    return np.r_[0.0, 0.0, state[2:]]


def _inputs(voltage: Any, load: Any) -> tuple[Any, Any]:
    def prepare(name: str, value: Any) -> Any:
        if callable(value):
            return Traced(lambda time: _number(name, value(time)), np.float64(0))
        return _number(name, value)

    return prepare("voltage", voltage), prepare("load", load)


def _parameters(*values: Array) -> dict[str, Array]:
    return {name: _number(name, value) for name, value in zip(PARAMETERS, values, strict=True)}


def _number(name: str, value: Any) -> Array:
    value = _numbers(name, value)
    if value.shape:
        raise InputError(f"{name} must be one number, not an array. For many runs, use jax.vmap.")
    return value


def _numbers(name: str, value: Any) -> Array:
    """Floats of one type, so that ints, lists and arrays share a compiled program."""
    try:
        return namespace(value).asarray(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric, not {value!r}.") from None
