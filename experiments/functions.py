"""Standard test functions as models, with their inputs and, where they have a closed form, their indices."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jaxuq as uq  # isort: skip (before JAX starts)

import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Problem:
    """`model` returns one bare value, and takes arrays too. Indices are in the order of `inputs`."""

    model: Callable
    inputs: dict
    first: np.ndarray | None = None
    total: np.ndarray | None = None

    def sample(self, count, seed=12345):
        """Random points, and the model's values there."""
        random = np.random.default_rng(seed)
        points = {name: distribution.sample(count, random) for name, distribution in self.inputs.items()}
        return points, np.asarray(self.model(**points))

    def true_error(self, surrogate, count=20_000):
        """The surrogate's root mean square error over the model's standard deviation."""
        points, values = self.sample(count)
        return float(np.sqrt(np.mean((surrogate(**points) - values) ** 2)) / values.std())


def ishigami(x1, x2, x3):
    return jnp.sin(x1) * (1 + 0.1 * x3**4) + 7 * jnp.sin(x2) ** 2


def borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    """Water flow through a borehole between two aquifers."""
    return 2 * math.pi * Tu * (Hu - Hl) / (jnp.log(r / rw) * (1 + Tu / Tl) + 2 * L * Tu / (rw**2 * Kw))


def otl(Rb1, Rb2, Rf, Rc1, Rc2, beta):
    """The midpoint voltage of an output-transformerless push-pull circuit."""
    base, gain = 12 * Rb2 / (Rb1 + Rb2), beta * (Rc2 + 9)
    return ((base + 0.74) * gain + 11.35 * Rf + 0.74 * Rf * gain / Rc1) / (gain + Rf)


def wing_weight(Sw, Wfw, A, sweep, q, taper, tc, Nz, Wdg, Wp):
    """The weight of a light aircraft's wing. The sweep is in degrees."""
    cosine = jnp.cos(jnp.radians(sweep))
    shape = (A / cosine**2) ** 0.6 * taper**0.04 * (100 * tc / cosine) ** -0.3
    return 0.036 * Sw**0.758 * Wfw**0.0035 * q**0.006 * shape * (Nz * Wdg) ** 0.49 + Sw * Wp


_G = np.array([0, 1, 4.5, 9, 99, 99])


def sobol_g(x1, x2, x3, x4, x5, x6):
    """A product of kinks, which no polynomial fits quickly."""
    factors = zip((x1, x2, x3, x4, x5, x6), _G, strict=True)
    return math.prod((jnp.abs(4 * x - 2) + a) / (1 + a) for x, a in factors)


def friedman(x1, x2, x3, x4, x5):
    return 10 * jnp.sin(math.pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5


def pepelyshev(x1, x2, x3):
    return 4 * (x1 - 2 + 8 * x2 - 8 * x2**2) ** 2 + (3 - 4 * x2) ** 2 + 16 * jnp.sqrt(x3 + 1) * (2 * x3 - 1) ** 2


def park(x1, x2, x3, x4):
    """Written without the usual division by x1, so that it holds at x1 = 0."""
    return (jnp.sqrt(x1**2 + (x2 + x3**2) * x4) - x1) / 2 + (x1 + 3 * x4) * jnp.exp(1 + jnp.sin(x3))


def _box(**bounds):
    return {name: uq.Uniform(*pair) for name, pair in bounds.items()}


def _cube(dimension, low=0.0, high=1.0):
    return {f"x{i + 1}": uq.Uniform(low, high) for i in range(dimension)}


def _ishigami_indices():
    alone = np.array([(1 + 0.1 * math.pi**4 / 5) ** 2 / 2, 49 / 8, 0])
    joint = 0.01 * math.pi**8 * (1 / 18 - 1 / 50)
    variance = alone.sum() + joint
    return alone / variance, (alone + joint * np.array([1, 0, 1])) / variance


def _sobol_g_indices():
    alone = 1 / (3 * (1 + _G) ** 2)
    product = np.prod(1 + alone)
    return alone / (product - 1), alone * product / (1 + alone) / (product - 1)


PROBLEMS = {
    "ishigami": Problem(ishigami, _cube(3, -math.pi, math.pi), *_ishigami_indices()),
    "borehole": Problem(
        borehole,
        _box(rw=(0.05, 0.15), r=(100, 50_000), Tu=(63_070, 115_600), Hu=(990, 1110), Tl=(63.1, 116))
        | _box(Hl=(700, 820), L=(1120, 1680), Kw=(9855, 12_045)),
    ),
    "otl": Problem(
        otl, _box(Rb1=(50, 150), Rb2=(25, 70), Rf=(0.5, 3), Rc1=(1.2, 2.5), Rc2=(0.25, 1.2), beta=(50, 300))
    ),
    "wing_weight": Problem(
        wing_weight,
        _box(Sw=(150, 200), Wfw=(220, 300), A=(6, 10), sweep=(-10, 10), q=(16, 45), taper=(0.5, 1))
        | _box(tc=(0.08, 0.18), Nz=(2.5, 6), Wdg=(1700, 2500), Wp=(0.025, 0.08)),
    ),
    "sobol_g": Problem(sobol_g, _cube(6), *_sobol_g_indices()),
    "friedman": Problem(friedman, _cube(5)),
    "pepelyshev": Problem(pepelyshev, _cube(3)),
    "park": Problem(park, _cube(4)),
}
