"""Maps a function over many rows on every local device, with one compiled program for any row count."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_SLOW_SECONDS = 0.3


def on_cpu() -> bool:
    """Whether JAX computes on the CPU, where adaptive solves run faster one by one than in lockstep."""
    return jax.default_backend() == "cpu"


class Shared:
    """A pytree taken apart for compiled code. Kept between calls of `map_rows`, it is sent to the devices once."""

    def __init__(self, tree: Any, earlier: "Shared | None" = None) -> None:
        """The arrays that `earlier` has already sent are not sent again."""
        leaves, structure = jax.tree.flatten(tree)
        is_array = [isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves]
        self._sources = [leaf for leaf, sent in zip(leaves, is_array, strict=True) if sent]
        placed = dict(zip(map(id, earlier._sources), earlier.arrays, strict=True)) if earlier else {}
        new = {id(leaf): leaf for leaf in self._sources if id(leaf) not in placed}
        placed |= jax.device_put(new, NamedSharding(_mesh(), PartitionSpec()))
        self.arrays: list[jax.Array] = [placed[id(leaf)] for leaf in self._sources]
        self.layout = (structure, tuple(None if sent else leaf for leaf, sent in zip(leaves, is_array, strict=True)))


def map_rows(
    function: Callable[[Any, Any], Any],
    shared: Any,
    rows: Any,
    *,
    width: int = 1,
    steps: int = 32,
    pick: Callable[[Any], Any] = lambda result: result,
) -> Any:
    """`function(shared, row)` for each row along the leading axis of the pytree `rows`, as NumPy arrays.

    A launch gives each device up to `steps` turns of `width` rows in lockstep. Only the turns that hold
    rows are run, so a short batch costs little and needs no program of its own. `function` keys the compile
    cache: define it at module level, and pass what varies in `shared`. `pick` takes from the result the
    part that is worth fetching.
    """
    leaves, structure = jax.tree.flatten(rows)
    count, devices = len(leaves[0]), jax.local_device_count()
    shared = shared if isinstance(shared, Shared) else Shared(shared)
    program = _program(function, shared.layout, width)
    capacity = devices * steps * width
    launches = []
    for start in range(0, count, capacity):
        size = min(capacity, count - start)
        # Turn t of device d takes the (t * devices + d)-th run of rows, which shares a short batch evenly.
        order = np.arange(capacity).reshape(steps, devices, width).swapaxes(0, 1)
        turns = (order[:, :, 0] < size).sum(axis=1)
        taken = start + np.minimum(order, size - 1)
        block = jax.tree.unflatten(structure, [np.asarray(leaf)[taken] for leaf in leaves])
        launches.append((size, pick(program(shared.arrays, block, turns))))
        if len(launches) > 1:  # fetch one launch behind, so that the devices never wait for Python
            launches[-2] = _fetch(*launches[-2])
    launches[-1] = _fetch(*launches[-1])
    return jax.tree.map(lambda *parts: np.concatenate(parts), *launches)


@contextlib.contextmanager
def meanwhile(prepare: Callable[[], Any]) -> Iterator[None]:
    """If the block proves slow, as when it compiles, run `prepare` beside it. `prepare` may only warm caches."""
    timer = threading.Timer(_SLOW_SECONDS, prepare)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def one_blas_thread() -> contextlib.AbstractContextManager:
    """For small matrices between compiled calls: idle BLAS threads spin, and take the cores from XLA's."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)

    return threadpoolctl.ThreadpoolController()


def across_hosts(run_here: Callable[[Any], Any], rows: Any) -> Any:
    """`run_here(rows)`, with the rows shared among the processes of `jax.distributed`. All get the whole."""
    if (hosts := jax.process_count()) == 1:
        return run_here(rows)
    from jax.experimental import multihost_utils

    count = len(jax.tree.leaves(rows)[0])
    share = -(-count // hosts)
    mine = np.minimum(jax.process_index() * share + np.arange(share), count - 1)
    results = run_here(jax.tree.map(lambda leaf: leaf[mine], rows))
    return jax.tree.map(lambda leaf: leaf[:count], multihost_utils.process_allgather(results, tiled=True))


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("rows",))


def _fetch(size: int, result: Any) -> Any:
    def in_row_order(leaf: jax.Array) -> np.ndarray:
        devices, _, width, *shape = leaf.shape
        used = np.asarray(leaf)[:, : -(-size // (devices * width))].swapaxes(0, 1)
        return used.reshape(used.shape[0] * devices * width, *shape)[:size]

    return jax.tree.map(in_row_order, result)


@functools.lru_cache(maxsize=128)
def _program(function: Callable, layout: tuple, width: int) -> Callable:
    def on_device(arrays: list, block: Any, turns: jax.Array) -> Any:
        (structure, others), remaining = layout, iter(arrays)
        shared = structure.unflatten([next(remaining) if leaf is None else leaf for leaf in others])

        @jax.jit  # traced once, for both the output shapes and the loop
        def run_turn(rows: Any) -> Any:
            if width > 1:
                return jax.vmap(lambda row: function(shared, row))(rows)
            result = function(shared, jax.tree.map(lambda leaf: leaf[0], rows))
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)

        def rows_of(turn: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[0, turn], block)

        def store_turn(turn: jax.Array, results: Any) -> Any:
            return jax.tree.map(lambda old, new: old.at[0, turn].set(new), results, run_turn(rows_of(turn)))

        steps = jax.tree.leaves(block)[0].shape[1]
        shapes = run_turn.eval_shape(rows_of(0))
        empty = jax.tree.map(lambda leaf: jnp.zeros((1, steps, *leaf.shape), leaf.dtype), shapes)
        return jax.lax.fori_loop(0, turns[0], store_turn, empty)

    split = PartitionSpec("rows")
    specs = (PartitionSpec(), split, split)
    return jax.jit(jax.shard_map(on_device, mesh=_mesh(), in_specs=specs, out_specs=split, check_vma=False))
