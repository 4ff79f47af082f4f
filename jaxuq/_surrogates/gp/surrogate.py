"""The surrogate that `GP` and `AdditiveGP` return."""

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np

from ..._designs.space_filling import latin_hypercube, sobol_points
from ..._runtime.arrays import Array, is_traced, namespace, special
from ..._runtime.errors import InputError, suggest, whole_number
from ..base import AbstractSurrogate
from ..record import Outputs, read_description
from .designs import spread_out
from .effects import Effects
from .kernel import Kernel, by_rows
from .process import Process, most_informative
from .scaling import Scaling

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

# Up to this many correlations, NumPy has finished before JAX has compiled.
_MOST_UNCOMPILED = 10**7
_MOST_SUGGESTED = 1000
_MOST_GUIDING_PROCESSES = 4
_SAMPLE = 4096
_SCORES = np.linspace(-6, 6, 301)


class GaussianProcess(AbstractSurrogate):
    """A fitted Gaussian process. Beyond what every surrogate offers, it knows its own uncertainty."""

    scaling: Scaling
    # For each output, the processes whose columns, side by side, are its elements.
    processes: tuple[tuple[Process, ...], ...]
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    kind: ClassVar[str] = "gp"

    def predict(self, point: dict[str, Array]) -> dict[str, Array]:
        return self._evaluate(Process.mean, point)

    def predict_sd(self, point: dict[str, Array]) -> dict[str, Array]:
        """The sd of a new run at one point, written in JAX. It includes any noise that the runs showed."""
        return self._evaluate(Process.sd, point)

    def predict_rows(self, points: dict[str, np.ndarray]) -> Outputs:
        size = sum(process.runs.size for processes in self.processes for process in processes)
        if size * len(next(iter(points.values()))) > _MOST_UNCOMPILED:
            return super().predict_rows(points)
        return self._evaluate(Process.mean, points)

    def sd(self, /, *values: Array, **named: Array) -> Any:
        """The predictive sd. It is called as the surrogate is."""
        return self._broadcast(self.predict_sd, self.predict_sd, values, named)

    def interval(self, probability: float = 0.95, /, **named: Array) -> tuple[Any, Any]:
        """The two ends of the Student-t interval that holds a new run with this probability."""
        if np.ndim(probability) or not 0 < probability < 1:
            raise InputError(f"An interval's probability must be between 0 and 1, not {probability}.")
        factor = special().stdtrit(self.processes[0][0].freedom, (1 + probability) / 2)
        reach = functools.partial(self._evaluate, lambda process, r: factor * process.t_scale(r))
        middle, half = self(**named), self._broadcast(reach, reach, (), named)
        return jax.tree.map(lambda m, h: m - h, middle, half), jax.tree.map(lambda m, h: m + h, middle, half)

    def next_runs(self, runs: int, seed: int = 0) -> dict[str, np.ndarray]:
        """The points at which this many more runs would most lower the average predictive variance."""
        if (runs := whole_number("runs", runs)) > _MOST_SUGGESTED:
            raise InputError(f"At most {_MOST_SUGGESTED} runs are suggested at once, not {runs}.")
        candidates = spread_out(self.inputs, latin_hypercube(max(600, 2 * runs), len(self.inputs), seed))
        processes = sorted((p for group in self.processes for p in group), key=Process.relative_left_out)
        chosen = most_informative(processes[-_MOST_GUIDING_PROCESSES:], self._scale(candidates), runs)
        return {name: values[chosen] for name, values in candidates.items()}

    def parameters(self, output: str | None = None) -> "pd.DataFrame":
        """Each input's range, warp and roughness, and the nugget; by element, for a short array.

        A range is in the input's units, or those of its logarithm if it is lognormal. It is no importance.
        """
        import pandas as pd

        tables = [
            pd.DataFrame(
                {"range": self.scaling.span / p.kernel.rate, "warp": p.kernel.warp}
                | {"roughness": p.kernel.roughness, "nugget": float(p.nugget)},
                index=pd.Index(self.inputs, name="input"),
            )
            for p in self._processes(self._output(output))
        ]
        return tables[0] if len(tables) == 1 else pd.concat(dict(enumerate(tables)), names=["element"])

    def main_effect(self, name: str, values: Array, output: str | None = None) -> np.ndarray:
        """How far the mean over the other inputs, at these values of one, lies from the overall mean."""
        (index,), points = self._along({name: values})
        effect = self._joined(self._output(output), lambda effects: effects.main(points)[:, index])
        return effect.reshape(np.shape(values) + effect.shape[1:])[()]

    def interaction(self, values: dict[str, Array], output: str | None = None) -> np.ndarray:
        """The effect of two inputs beyond their main effects, on the grid of their `values`."""
        if len(values) != 2:
            raise InputError("An interaction needs the values of two inputs, as in {'a': [0, 1], 'b': [2, 3]}.")
        indices, points = self._along(values)
        effect = self._joined(self._output(output), lambda effects: effects.interaction(points, *indices))
        return effect[tuple(slice(np.size(axis)) for axis in values.values())]

    def plot_effects(self, output: str | None = None, *, element: int | None = None) -> "Figure":
        """The centred main effects and the strongest interactions. For an array, name the flat `element`."""
        from .plots import effects

        return effects(self, self._output(output), element)

    def to_tree(self) -> "xr.DataTree":
        import xarray as xr

        def dataset(arrays: dict[str, Array]) -> xr.Dataset:
            present = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
            return xr.Dataset({k: ([f"{k}_{i}" for i in range(v.ndim)], v) for k, v in present.items()})

        nodes = {"scaling": dataset(vars(self.scaling) | {"shapes": None})}
        for i, group in enumerate(self.processes):
            for j, process in enumerate(group):
                nodes[f"output_{i}/{j}"] = dataset(process._asdict() | process.kernel._asdict() | {"kernel": None})
        tree = xr.DataTree.from_dict(nodes)
        tree.attrs["shapes"] = json.dumps({"inputs": self.scaling.shapes, "outputs": self.shapes})
        return tree

    @classmethod
    def from_tree(cls, tree: "xr.DataTree") -> Self:
        """The inverse of `save`."""

        def arrays(node: Any) -> dict[str, np.ndarray]:
            return {name: variable.values for name, variable in node.data_vars.items()}

        def process(node: Any) -> Process:
            stored: dict[str, Any] = arrays(node)
            kernel = Kernel(*(stored.pop(name, None) for name in Kernel._fields))
            return Process(kernel, **stored)

        inputs, record = read_description(tree)
        stored = json.loads(tree.attrs["shapes"])
        shapes = tuple((name, tuple(shape)) for name, shape in stored["outputs"])
        groups = [tree[f"output_{i}"] for i in range(len(shapes))]
        processes = tuple(tuple(process(group[str(j)]) for j in range(len(group.children))) for group in groups)
        return cls(
            inputs, Scaling(tuple(stored["inputs"]), **arrays(tree["scaling"])), processes, shapes, record=record
        )

    def _scale(self, points: dict[str, Array]) -> Array:
        return self.scaling([points[name] for name in self.inputs])

    def _processes(self, output: str) -> tuple[Process, ...]:
        return self.processes[list(dict(self.shapes)).index(output)]

    def _evaluate(self, quantity: Callable[[Process, Array], Array], points: dict[str, Array]) -> dict[str, Array]:
        """A quantity of every output, at one point or at NumPy rows of them."""
        xp, scaled = namespace(self, points), self._scale(points)

        def of(process: Process) -> Array:
            if scaled.ndim == 1 or is_traced(self, points):
                return quantity(process, process.kernel(scaled, process.runs))
            return by_rows(
                lambda rows: quantity(process, process.kernel.matrix(rows, process.runs)),
                len(process.ones) // 16,
                scaled,
                traced=False,
            )

        return {
            name: xp.concatenate([of(process) for process in group], axis=-1).reshape(scaled.shape[:-1] + shape)
            for (name, shape), group in zip(self.shapes, self.processes, strict=True)
        }

    def _along(self, values: dict[str, Array]) -> tuple[list[int], np.ndarray]:
        """The places of these inputs, and points that run through their values, repeated to one length."""
        for name in values.keys() - self.inputs.keys():
            raise InputError(f"The surrogate has no input {name!r}. {suggest(name, self.inputs)}")
        count = max(np.size(axis) for axis in values.values())
        medians = dict(zip(self.inputs, self.scaling.centre, strict=True))
        points = {name: np.resize(np.asarray(axis, dtype=float), count) for name, axis in (medians | values).items()}
        return [list(self.inputs).index(name) for name in values], self._scale(points)

    def _joined(self, output: str, quantity: Callable[[Effects], np.ndarray]) -> np.ndarray:
        """A quantity of each process of an output, with its axis of columns put in the output's shape."""
        weights = np.exp(-(_SCORES**2) / 2)
        nodes = self._scale({name: marginal.from_normal(_SCORES) for name, marginal in self.inputs.items()})
        parts = [quantity(Effects(p, nodes, weights / weights.sum())) for p in self._processes(output)]
        joined = np.concatenate(parts, axis=-1)
        return joined.reshape(joined.shape[:-1] + dict(self.shapes)[output])

    def _analysis(self, output: str) -> np.ndarray:
        """Rows of: the mean, the variance, each input's first-order variance, and each one's total."""
        sample = self._scale(self.inputs.from_unit(sobol_points(_SAMPLE, len(self.inputs))))
        return self._joined(output, lambda effects: effects.analysis(sample))

    def _moments(self) -> tuple[Outputs, Outputs]:
        if self.inputs.correlation is not None:
            return super()._moments()
        rows = {name: self._analysis(name) for name, _ in self.shapes}
        return {name: v[0] for name, v in rows.items()}, {name: v[1] for name, v in rows.items()}

    def _partial_variances(self, output: str) -> tuple[np.ndarray, np.ndarray]:
        first, total = np.split(self._analysis(output)[2:], 2)
        return first, total

    def _pair_variances(self, output: str) -> np.ndarray:
        return self._joined(output, Effects.pair_variances)
