"""How a measurement scatters around the model's output."""

import abc
from typing import Any

import equinox as eqx
import numpy as np

from ..._distributions.base import LOG_ROOT_TWO_PI
from ..._runtime.arrays import Array, namespace, special
from ..._runtime.modules import Module


class AbstractNoise(Module):
    """Each field is a number (known) or a distribution (inferred); `sd` may also name a column.

    The log likelihood is `-residual^2 / 2 + log_stretch + log_constant`.
    """

    sd: eqx.AbstractVar[Any]
    bias: eqx.AbstractVar[Any]

    @abc.abstractmethod
    def residual(self, measured: Array, output: Array) -> Array:
        """The misfit, scaled so that it is about a standard normal."""

    @abc.abstractmethod
    def measure(self, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Simulated measurements of these outputs."""

    def log_stretch(self, output: Array) -> Array:
        """The part of the log normaliser that depends on the output."""
        return 0.0

    def log_constant(self, measured: Array) -> Array:
        """The rest of the log normaliser."""
        return -namespace(self).log(self.sd) - LOG_ROOT_TWO_PI


class NormalNoise(AbstractNoise):
    """Normal errors of this sd, which is what a bare `sd` means. `bias` is added to the model's output."""

    sd: Any
    bias: Any = 0.0

    def residual(self, measured: Array, output: Array) -> Array:
        return (measured - self.bias - output) * (1 / self.sd)

    def measure(self, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return output + self.bias + self.sd * rng.standard_normal(output.shape)


class RelativeNoise(AbstractNoise):
    """Normal errors whose sd is this share of the output: 0.02 for 2%."""

    sd: Any
    bias: Any = 0.0

    def residual(self, measured: Array, output: Array) -> Array:
        return (measured - self.bias - output) / (self.sd * abs(output))

    def measure(self, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return output * (1 + self.sd * rng.standard_normal(output.shape)) + self.bias

    def log_stretch(self, output: Array) -> Array:
        return -namespace(output).log(abs(output))


class LogNoise(AbstractNoise):
    """Normal errors of this sd in the natural logarithm of a positive measurement."""

    sd: Any
    bias: Any = 0.0

    def residual(self, measured: Array, output: Array) -> Array:
        return namespace(self, measured, output).log(measured / (output + self.bias)) / self.sd

    def measure(self, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (output + self.bias) * np.exp(self.sd * rng.standard_normal(output.shape))

    def log_constant(self, measured: Array) -> Array:
        return -namespace(self, measured).log(self.sd * measured) - LOG_ROOT_TWO_PI


class StudentNoise(AbstractNoise):
    """Student-t errors of scale `sd`, for data with outliers. Their own sd is `sd * sqrt(df / (df - 2))`."""

    sd: Any
    df: Any = 4.0
    bias: Any = 0.0

    def residual(self, measured: Array, output: Array) -> Array:
        xp, ratio = namespace(self, measured, output), (measured - self.bias - output) / self.sd
        square = ratio**2 / self.df + 1e-30  # keeps the root differentiable at a perfect fit
        return ratio * xp.sqrt((1 + 1 / self.df) * xp.log1p(square) / square)

    def measure(self, output: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return output + self.bias + self.sd * rng.standard_t(self.df, output.shape)

    def log_constant(self, measured: Array) -> Array:
        xp = namespace(self)
        return -xp.log(self.sd * xp.sqrt(self.df)) - special(self).betaln(0.5, self.df / 2)
