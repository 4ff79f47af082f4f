"""One face for every kind of model: its arguments, running it over many points, and tracing it."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.arrays import Array
from .._runtime.errors import InputError, ModelError, show_point, suggest
from .._runtime.modules import Module
from .._runtime.parallel import map_rows, on_cpu
from .simulator import AbstractSimulator, FailedRun
from .traced import Traced

# The name under which the library handles the output of a model that returns one bare value.
BARE = "output"
_SHOWN_FAILURES = 3
_NOT_FINITE = "an output is NaN or infinite"


class Model:
    """Wraps a JAX function, a surrogate or a simulator for the length of one call, and counts its runs."""

    def __init__(self, function: Any, wanted: Collection[str] = ()) -> None:
        """Given `wanted` outputs, the model's others are dropped, so that a NaN there is no failure."""
        self.function, self._wanted = function, wanted
        self.is_black_box = isinstance(function, AbstractSimulator)
        if not self.is_black_box and not callable(function):
            raise InputError(f"The model must be a function of named arguments, not {type(function).__name__}.")
        signature = function.signature if hasattr(function, "signature") else inspect.signature(function)
        parameters = signature.parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.arguments = tuple(p.name for p in named)
        self.required = tuple(p.name for p in named if p.default is p.empty)
        self.takes_any_name = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.returns_bare_value = False  # known after the first run or trace
        self.runs = 0
        self.failed_runs = 0
        self.failures: list[FailedRun] = []  # the first few, for messages
        self.interrupted: BaseException | None = None  # raised in a callback, which XLA hands on only as text
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._traces: dict[tuple, Any] = {}

    def check_names(self, given: Iterable[str], sources: str) -> None:
        """Refuse a name that is no argument, and an argument left without any of `sources`."""
        given = list(given)
        for name in given:
            if name not in self.arguments and not self.takes_any_name:
                raise InputError(f"The model has no argument {name!r}. {suggest(name, self.arguments)}")
        for name in self.required:
            if name not in given:
                raise InputError(f"The model's argument {name!r} has no {sources}.")

    def run(self, points: Mapping[str, Array], *, allow_failures: bool = False) -> dict[str, np.ndarray]:
        """The outputs at each row of `points`. A failed run raises `ModelError`, or else is left as NaN."""
        points = {name: np.asarray(values, dtype=float) for name, values in points.items()}
        count = len(next(iter(points.values())))
        outputs, reasons = self._run_simulator(points, count) if self.is_black_box else self._run_traced(points, count)
        finite = np.all([np.isfinite(v).reshape(count, -1).all(axis=1) for v in outputs.values()], axis=0)
        failed = np.flatnonzero(~finite) if outputs else np.arange(count)
        shown = [FailedRun(_row(points, i), reasons.get(i, _NOT_FINITE)) for i in failed[:_SHOWN_FAILURES]]
        self.failed_runs += len(failed)
        self.failures = (self.failures + shown)[:_SHOWN_FAILURES]
        if len(failed) and not (allow_failures and outputs):
            raise ModelError(f"{len(failed)} of {count} model runs failed.\n{describe_failures(shown)}")
        return outputs

    def trace(self, example: Mapping[str, Array]) -> "Traced | Callback":
        """The model as a pytree that maps a dict shaped like `example` to a dict of outputs, inside JAX.

        It has `shapes` and `has_loops`. Runs of a JAX model made through it are the caller's to count.
        """
        example = {name: np.asarray(value, dtype=float) for name, value in example.items()}
        key = tuple(sorted((name, value.shape) for name, value in example.items()))
        if key not in self._traces:
            self._traces[key] = self._callback(example) if self.is_black_box else self._trace(example)
        return self._traces[key]

    def explain(self, error: Exception, points: Mapping[str, Array]) -> ModelError:
        """The error to raise when compiled code stopped: it names the first of `points` that does it."""
        points = {name: np.asarray(values, dtype=float) for name, values in points.items()}
        while (count := len(next(iter(points.values())))) > 1:
            half = {name: values[: count // 2] for name, values in points.items()}
            try:
                self._map(half)
                points = {name: values[count // 2 :] for name, values in points.items()}
            except Exception as again:
                if not stopped_compiled_code(again):
                    raise
                points = half
        lines = [line.strip() for line in str(error).splitlines() if "Error: " in line]
        cause = (lines or [str(error)])[-1].split("Error: ", 1)[-1]
        return ModelError(
            f"The model raised an error at {show_point(_row(points, 0))}: {cause}\n"
            "If it calls diffrax.diffeqsolve, pass throw=False there: a failed solve is then counted as a "
            "rejection instead of ending the run."
        )

    def _trace(self, example: dict[str, np.ndarray]) -> Traced:
        def outputs_at(point: dict[str, Array]) -> dict[str, Array]:
            return self._named(self.function(**point), jnp)

        try:
            return Traced(outputs_at, example)
        except InputError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            is_jax_error = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
            if not is_jax_error and not self._works_on_numbers(example):
                if "integer" in str(error):
                    error.add_note("jaxuq passes every argument as a float. To index with one, use .astype(int).")
                elif isinstance(error, IndexError) or "unsized" in str(error):
                    error.add_note("Each argument is one number, except for a series that over= names.")
                raise
            raise InputError(
                f"JAX cannot trace the model ({str(error).splitlines()[0]}). Write it with jax.numpy and "
                "without Python branches on its arguments, or wrap it: uq.BlackBox(function)."
            ) from error

    def _works_on_numbers(self, example: dict[str, np.ndarray]) -> bool:
        try:
            self.function(**{name: value[()] for name, value in example.items()})
        except Exception:
            return False
        return True

    def _callback(self, example: dict[str, np.ndarray]) -> "Callback":
        outputs = self.run({name: value[None] for name, value in example.items()}, allow_failures=True)
        ranks = tuple((name, value.ndim) for name, value in example.items())
        return Callback(self, ranks, tuple((name, value.shape[1:]) for name, value in outputs.items()))

    def _named(self, result: Any, xp: Any) -> dict[str, Array]:
        self.returns_bare_value = not isinstance(result, Mapping)
        if self._wanted and not self.returns_bare_value:
            for name in self._wanted:
                if name not in result:
                    raise InputError(f"The model has no output {name!r}. {suggest(name, result)}")
            result = {name: result[name] for name in self._wanted}
        outputs = {}
        for name, value in ({BARE: result} if self.returns_bare_value else result).items():
            try:
                if value is None or xp.iscomplexobj(xp.asarray(value)):
                    raise TypeError
                outputs[name] = xp.asarray(value, dtype=float)
            except (TypeError, ValueError):
                raise InputError(
                    f"The model must return a dict of real numbers or arrays, but {name!r} is {value!r}."
                ) from None
        return outputs

    def _map(self, points: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        traced = self.trace(_row(points, 0))
        values = sum(int(np.prod(shape)) for shape in traced.shapes.values())
        width = 1 if traced.has_loops and on_cpu() else int(np.clip(2**16 // values, 1, 128 if on_cpu() else 4096))
        return map_rows(
            _apply, traced, points, width=width, steps=int(np.clip(2**13 // values, 16, 512)) if width == 1 else 16
        )

    def _run_traced(self, points: dict[str, np.ndarray], count: int) -> tuple[dict[str, np.ndarray], dict]:
        self.runs += count
        try:
            return self._map(points), {}
        except Exception as error:
            if not stopped_compiled_code(error):
                raise
            raise self.explain(error, points) from None

    def _run_simulator(self, points: dict[str, np.ndarray], count: int) -> tuple[dict[str, np.ndarray], dict]:
        results, paid = self.function.run_all([_row(points, i) for i in range(count)])
        self.runs += paid
        reasons = {i: result.reason for i, result in enumerate(results) if isinstance(result, FailedRun)}
        finished = {i: self._named(result, np) for i, result in enumerate(results) if i not in reasons}
        if finished:
            self._shapes = {name: value.shape for name, value in next(iter(finished.values())).items()}
        outputs = {name: np.full((count, *shape), np.nan) for name, shape in self._shapes.items()}
        for i, result in finished.items():
            if (shapes := {name: value.shape for name, value in result.items()}) != self._shapes:
                where = show_point(_row(points, i))
                raise InputError(f"The model's outputs changed from {self._shapes} to {shapes} at {where}.")
            for name, value in result.items():
                outputs[name][i] = value
        return outputs, reasons


class Callback(Module):
    """A simulator called from compiled code. `vmap` hands it whole batches; it has no derivative."""

    model: Model = eqx.field(static=True)
    input_ranks: tuple[tuple[str, int], ...] = eqx.field(static=True)
    output_shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    has_loops = True

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(self.output_shapes)

    def __call__(self, point: dict[str, Array]) -> dict[str, Array]:
        shapes = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in self.output_shapes}
        return jax.pure_callback(self._run, shapes, point, vmap_method="broadcast_all")

    def _run(self, points: dict[str, Array]) -> dict[str, np.ndarray]:
        name, rank = self.input_ranks[0]
        batch = points[name].shape[: points[name].ndim - rank]
        rows = {k: np.reshape(np.asarray(v), (-1, *v.shape[len(batch) :])) for k, v in points.items()}
        try:
            outputs = self.model.run(rows, allow_failures=True)
        except BaseException as error:
            self.model.interrupted = error
            raise
        return {name: outputs[name].reshape(batch + shape) for name, shape in self.output_shapes}


def stopped_compiled_code(error: Exception) -> bool:
    """Whether a model raised this from inside a compiled program. JAX's fast path reports it as a ValueError."""
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "callback" in str(error).lower()


def describe_failures(failures: Iterable[FailedRun]) -> str:
    """A line for each failed run, with its inputs and what it said."""
    return "\n".join(f"  at {show_point(failure.inputs)}: {failure.reason}" for failure in failures)


def _apply(function: Callable, point: dict[str, Array]) -> dict[str, Array]:
    return function(point)


def _row(points: Mapping[str, np.ndarray], index: int) -> dict[str, Any]:
    return {name: values[index] for name, values in points.items()}
