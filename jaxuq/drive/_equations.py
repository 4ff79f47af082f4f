"""The equations of the electro-thermal drive, and its constants."""

from typing import Any

import equinox as eqx
import numpy as np

from .._runtime.arrays import Array, namespace
from .._runtime.errors import InputError

NODES = ("coil", "magnet", "brush", "bearing_a", "bearing_b", "worm")
STATES = ("current", "speed", *(f"T_{node}" for node in NODES))
PARAMETERS = ("R0", "cm", "L", "J", "eps_iron", "mu_A", "mu_B", "mu_worm")


class Drive(eqx.Module):
    """A brushed DC motor with a worm gear, coupled both ways to a thermal network of six nodes.

    The defaults are our own, sized like a 12 V wiper drive; replace any with your drive's. Units are SI, and
    temperatures are in degrees Celsius. An instance is a Diffrax vector field, with `args=(voltage, load)`.
    """

    R0: Array = 0.45  # winding resistance at ambient temperature
    cm: Array = 0.028  # motor constant
    L: Array = 1.2e-3  # inductance
    J: Array = 1.2e-4  # inertia
    eps_iron: Array = 1.0  # factor on the iron losses
    mu_A: Array = 1.0  # factors on the friction of the two bearings
    mu_B: Array = 1.0
    mu_worm: Array = 0.12  # friction coefficient of the worm

    ambient: Array = 23.0
    alpha: Array = 0.00393  # the winding's temperature coefficient
    gear_ratio: Array = 69.0
    lead_angle: Array = float(np.deg2rad(8.0))
    current_scale: Array = 40.0  # x = current / current_scale
    magnet_scale: Array = 100.0  # theta = (T_magnet - ambient) / magnet_scale
    speed_scale: Array = 1.0  # dry friction goes with s = tanh(speed / speed_scale)
    lubricant_scale: Array = 150.0  # friction falls by a factor e over this rise in temperature
    # The motor constant is cm * sum of b[n][i] x^n theta^i. The two tables may have any size.
    b: Array = ((1.0, -0.19), (0.0, 0.0), (-0.12, 0.023), (0.0, 0.0), (0.02, 0.0))
    U_drop: Array = (0.0, 3.15, 0.0, -4.2, 0.0, 3.78, 0.0, -1.8, 0.0, 0.35)  # volts, by power of x
    # Loss torques: the coefficients of s and of the speed.
    iron_loss: Array = (4e-3, 1.5e-5)
    friction_a: Array = (3e-3, 2e-6)
    friction_b: Array = (1e-3, 1e-5)
    # By node: coil, magnet, brush, bearing_a, bearing_b, worm.
    heat_capacity: Array = (90.0, 250.0, 8.0, 15.0, 15.0, 120.0)
    to_ambient: Array = (0.0, 0.7, 0.05, 0.1, 0.1, 0.8)
    links: dict[tuple[str, str], Array] = eqx.field(
        default_factory=lambda: {
            ("coil", "magnet"): 0.6,
            ("coil", "brush"): 0.15,
            ("coil", "bearing_a"): 0.15,
            ("coil", "bearing_b"): 0.15,
            ("bearing_a", "worm"): 0.5,
            ("bearing_b", "magnet"): 0.5,
            ("brush", "magnet"): 0.1,
        }
    )

    def __check_init__(self) -> None:
        lengths = dict.fromkeys(("iron_loss", "friction_a", "friction_b"), 2)
        for name, length in (lengths | dict.fromkeys(("heat_capacity", "to_ambient"), len(NODES))).items():
            if not hasattr(value := getattr(self, name), "__len__") or len(value) != length:
                raise InputError(f"{name} must hold {length} numbers, not {value!r}.")
        for pair in self.links:
            if len(pair) != 2 or not set(pair) <= set(NODES):
                raise InputError(f"links must join two of {', '.join(NODES)}, not {pair!r}.")

    def __call__(self, time: Array, state: Array, inputs: tuple[Any, Any]) -> Array:
        """The state's rate of change. `inputs` are the voltage and the load: numbers or functions of time."""
        xp = namespace(self, time, state, inputs)
        voltage, load = (value(time) if callable(value) else value for value in inputs)
        current, speed, *temperatures = xp.unstack(state)
        rise = {node: value - self.ambient for node, value in zip(NODES, temperatures, strict=True)}
        x, sign = current / self.current_scale, xp.tanh(speed / self.speed_scale)

        def thinning(node: str) -> Array:
            return xp.exp(-rise[node] / self.lubricant_scale)

        def torque(coefficients: Array) -> Array:
            return coefficients[0] * sign + coefficients[1] * speed

        resistance = self.R0 * (1 + self.alpha * rise["coil"])
        theta = rise["magnet"] / self.magnet_scale
        constant = self.cm * _polynomial([_polynomial(row, theta) for row in self.b], x)
        drop = _polynomial(self.U_drop, x)
        iron = self.eps_iron * torque(self.iron_loss)
        bearing_a = self.mu_A * thinning("bearing_a") * torque(self.friction_a)
        bearing_b = self.mu_B * thinning("bearing_b") * torque(self.friction_b)
        friction, lead = self.mu_worm * thinning("worm"), xp.tan(self.lead_angle)
        efficiency = lead * (1 - friction * lead) / (lead + friction)  # tan(g) / tan(g + atan(friction))
        net = constant * current - iron - bearing_a - bearing_b

        sources = {
            "coil": resistance * current**2 + iron * speed,
            "magnet": 0.0,
            "brush": drop * current,
            "bearing_a": bearing_a * speed,
            "bearing_b": bearing_b * speed,
            "worm": (1 - efficiency) * net * speed,
        }
        heat = {node: sources[node] - self.to_ambient[i] * rise[node] for i, node in enumerate(NODES)}
        for (one, other), conductance in self.links.items():
            flow = conductance * (rise[one] - rise[other])
            heat[one], heat[other] = heat[one] - flow, heat[other] + flow
        return xp.stack(
            [
                (voltage - drop - resistance * current - constant * speed) / self.L,
                (efficiency * net - load * sign / self.gear_ratio) / self.J,
                *(heat[node] / self.heat_capacity[i] for i, node in enumerate(NODES)),
            ]
        )


def _polynomial(coefficients: Array, x: Array) -> Array:
    *lower, value = coefficients
    for coefficient in reversed(lower):
        value = value * x + coefficient
    return value
