"""Rodas5P, Steinebach's Rosenbrock method, as a Diffrax solver."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ._runtime.arrays import Array

_STAGES = 8
# Up to this size, elimination in JAX beats LAPACK, whose call stops XLA from fusing the solver's loop.
_SMALL_SYSTEM = 24


def _table(text: str) -> np.ndarray:
    rows = [line.split() for line in text.strip().splitlines()]
    return np.array([row + ["0"] * (_STAGES - len(row)) for row in rows], dtype=float)


# With J = df/dy, stage i solves (1 / (gamma h) - J) k_i = f(t + c_i h, y + A_i k) + C_i k / h + d_i h df/dt.
_GAMMA = 0.21193756319429014
_A = _table("""
    0
    3
    2.849394379747939 0.45842242204463923
    -6.954028509809101 2.489845061869568 -10.358996098473584
    2.8029986275628964 0.5072464736228206 -0.3988312541770524 -0.04721187230404641
    -7.502846399306121 2.561846144803919 -11.627539656261098 -0.18268767659942256 0.030198172008377946
    -7.502846399306121 2.561846144803919 -11.627539656261098 -0.18268767659942256 0.030198172008377946 1
    -7.502846399306121 2.561846144803919 -11.627539656261098 -0.18268767659942256 0.030198172008377946 1 1
""")
_C = _table("""
    0
    -14.155112264123755
    -17.97296035885952 -2.859693295451294
    147.12150275711716 -1.41221402718213 71.68940251302358
    165.43517024871676 -0.4592823456491126 42.90938336958603 -5.961986721573306
    24.854864614690072 -3.0009227002832186 47.4931110020768 5.5814197821558125 -0.6610691825249471
    30.91273214028599 -3.1208243349937974 77.79954646070892 34.28646028294783 -19.097331116725623 \
        -28.087943162872662
    37.80277123390563 -3.2571969029072276 112.26918849496327 66.9347231244047 -40.06618937091002 \
        -54.66780262877968 -9.48861652309627
""")
_NODES, _D = _table("""
    0 0.6358126895828704 0.4095798393397535 0.9769306725060716 0.4288403609558664 1 1 1
    0.21193756319429014 -0.42387512638858027 -0.3384627126235924 1.8046452872882734 2.325825639765069
""")
# The weights of the step, and of the three further terms of the quartic within it.
_WEIGHTS = _table("""
    -7.502846399306121 2.561846144803919 -11.627539656261098 -0.18268767659942256 0.030198172008377946 1 1 1
    25.948786856663858 -2.5579724845846235 10.433815404888879 -2.3679251022685204 0.524948541321073 \
        1.1241088310450404 0.4272876194431874 -0.17202221070155493
    -9.91568850695171 -0.9689944594115154 3.0438037242978453 -24.495224566215796 20.176138334709044 \
        15.98066361424651 -6.789040303419874 -6.710236069923372
    11.419903575922262 2.8879645146136994 72.92137995996029 80.12511834622643 -52.072871366152654 \
        -59.78993625266729 -0.15582684282751913 4.883087185713722
""")

# On a very stiff problem, a long step can be exact at its ends and far out between them. So the stages are
# followed by one more evaluation, of how well the quartic obeys the equation at a share S of the step.
_S = 0.3
_NEXT_A = np.vstack([_A[1:], [_S, _S * (1 - _S), _S**2 * (1 - _S), _S**3 * (1 - _S)] @ _WEIGHTS])
_NEXT_C = np.vstack([_C[1:], [-1, 2 * _S - 1, _S * (3 * _S - 2), _S**2 * (4 * _S - 3)] @ _WEIGHTS])
_NEXT_NODES, _NEXT_D = np.r_[_NODES[1:], _S], np.r_[_D[1:], 0]


class _Quartic(diffrax.AbstractLocalInterpolation):
    """The solution within one step. Its error is of the fifth order, like that of the steps."""

    t0: Array  # type: ignore[misc]
    t1: Array  # type: ignore[misc]
    y0: Any
    k: Any

    def evaluate(self, t0: Array, t1: Array = None, left: bool = True) -> Any:
        if t1 is not None:
            return jax.tree.map(jnp.subtract, self.evaluate(t1), self.evaluate(t0))
        s = (t0 - self.t0) / jnp.where(self.t1 == self.t0, 1, self.t1 - self.t0)
        return jax.tree.map(
            lambda y, k: (y + s * (k[0] + (1 - s) * (k[1] + s * (k[2] + s * k[3])))).astype(y.dtype), self.y0, self.k
        )


class Rodas(diffrax.AbstractAdaptiveSolver):
    """A solver for stiff ODEs in `diffrax.diffeqsolve`: order 5, L-stable, with dense output.

    A step takes one dense Jacobian, one factorisation and eight stages. It has no Newton iteration, so it
    compiles quickly, and a step that fails is rejected and never raises. The state may be any pytree, and the
    vector field may depend on time. Use it with `diffrax.PIDController`.
    """

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = _Quartic

    def order(self, terms: Any) -> int:
        return 5

    def init(self, terms: Any, t0: Array, t1: Array, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Array, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def step(self, terms: Any, t0: Array, t1: Array, y0: Any, args: Any, solver_state: None, made_jump: Array) -> tuple:
        y, unravel = ravel_pytree(y0)
        t0, t1 = jnp.asarray(t0, float), jnp.asarray(t1, float)
        h, control = t1 - t0, terms.contr(t0, t1)

        # In units of the step, h is 1. This also serves a solve backwards in time, and a step of length zero.
        @jax.jit  # traced once, for the derivatives and the stages
        def field(t: Array, y: Array) -> Array:
            return ravel_pytree(terms.vf_prod(t, unravel(y), args, control))[0].astype(y.dtype)

        jacobian = jax.jacfwd(field, 1, holomorphic=jnp.iscomplexobj(y))(t0, y)
        slope, drift = jax.jvp(lambda t: field(t, y), (t0,), (h,))
        # sqrt(t) and sqrt(y) have no slope at 0, and an infinite Jacobian would hold the state there for ever.
        # Without that slope the step loses order, and is shortened.
        drift, jacobian = (jnp.where(jnp.isfinite(part), part, 0) for part in (drift, jacobian))
        solve = _linear_solver(jnp.eye(y.size, dtype=y.dtype) / _GAMMA - jacobian)
        a, c, d = (jnp.asarray(table, y.dtype) for table in (_NEXT_A, _NEXT_C, _NEXT_D))

        # Each turn hands the next its right side. Within one turn, XLA would compute it anew for each row.
        def stage(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            k, right_side = carry
            k = jax.lax.dynamic_update_index_in_dim(k, solve(right_side), i, 0)
            slope = field(t0 + jnp.asarray(_NEXT_NODES)[i] * h, y + _times(k.T, a[i]))
            return k, slope + _times(k.T, c[i]) + d[i] * drift

        first = jnp.zeros((_STAGES, y.size), y.dtype), slope + _GAMMA * drift
        k, defect = jax.lax.fori_loop(np.uint32(0), np.uint32(_STAGES), stage, first)
        at_end, within = jax.lax.stop_gradient((k[-1], solve(defect)))
        error = jnp.where(jnp.abs(at_end) > jnp.abs(within), at_end, within)
        quartic = jax.vmap(_times, (None, 0))(k.T, _WEIGHTS.astype(y.dtype))
        dense = {"y0": y0, "k": jax.vmap(unravel)(quartic)}
        return unravel(y + quartic[0]), unravel(error), dense, None, diffrax.RESULTS.successful


def _times(matrix: Array, vector: Array) -> Array:
    # XLA hands even a tiny matrix product to a library, and then cannot fuse the solver's loop.
    return (matrix * vector).sum(axis=1) if len(matrix) <= _SMALL_SYSTEM else matrix @ vector


def _linear_solver(matrix: Array) -> Callable[[Array], Array]:
    """Factorises once. Derivatives of a solve reuse the factors, and do not pass through them."""
    frozen = jax.lax.stop_gradient(matrix)
    if len(matrix) <= _SMALL_SYSTEM:
        inverse = _invert(frozen)
        solve, transposed = (lambda _, b: _times(inverse, b)), (lambda _, b: _times(inverse.T, b))
    else:
        factors = jax.scipy.linalg.lu_factor(frozen)
        solve, transposed = (lambda _, b, trans=trans: jax.scipy.linalg.lu_solve(factors, b, trans) for trans in (0, 1))
    return lambda b: jax.lax.custom_linear_solve(lambda x: _times(matrix, x), b, solve, transposed)


def _invert(matrix: Array) -> Array:
    """Gauss-Jordan elimination in place, with partial pivoting. Rows are put in order only at the end."""
    size = len(matrix)
    index = np.arange(size, dtype=np.uint64)

    def eliminate(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, turn = carry  # the turn in which each row was the pivot, or `size` if it was not yet
        column = matrix[:, j]
        # Positive floats are ordered like their bits. With the row in the last five, one integer maximum
        # finds the pivot, far sooner than `argmax`.
        bits = jnp.where(turn == size, jnp.abs(column), 0).astype(np.float64).view(np.uint64)
        pivot = (bits >> 5 << 5 | index).max() & 31
        row = jnp.where(index == j, 1, matrix[pivot]) * (1 / column[pivot])
        others = jnp.where(index == j, 0, matrix) - column[:, None] * row
        return jax.lax.dynamic_update_index_in_dim(others, row, pivot, 0), jnp.where(index == pivot, j, turn)

    start = matrix, np.full_like(index, size)
    matrix, turn = jax.lax.fori_loop(np.uint64(0), np.uint64(size), eliminate, start)
    pivots = jnp.where(turn == index[:, None], index, 0).sum(axis=1)
    return matrix[pivots[:, None], turn]
