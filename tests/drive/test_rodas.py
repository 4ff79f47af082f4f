import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg

import jaxuq as uq
from jaxuq._rodas import _invert


def solve(field, y0, ts, t0=0.0, rtol=1e-8, atol=1e-12, **options):
    return diffrax.diffeqsolve(
        *(diffrax.ODETerm(field), uq.Rodas(), t0, ts[-1], None, y0),
        saveat=diffrax.SaveAt(ts=jnp.asarray(ts)),
        stepsize_controller=diffrax.PIDController(rtol, atol),
        **options,
    )


def test_steps_and_dense_output_are_of_fifth_order_on_a_time_dependent_problem():
    def exact(t):
        return 1 / (2 - np.sin(t))

    @jax.jit
    def run(h, times):
        term, saveat = diffrax.ODETerm(lambda t, y, _: jnp.cos(t) * y**2), diffrax.SaveAt(ts=times)
        return diffrax.diffeqsolve(term, uq.Rodas(), 0.0, 2.0, h, 0.5, saveat=saveat).ys

    times = np.linspace(0, 2, 1001)
    errors = np.array([np.abs(run(2 / steps, times) - exact(times)) for steps in (16, 32, 64)])
    for error in (errors[:, -1], errors.max(axis=1)):
        np.testing.assert_allclose(np.log2(error[:-1] / error[1:]), 5, atol=0.35)


def robertson(t, y, _=None):
    slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [-slow, slow - fast, fast]


def van_der_pol(t, y, _=None):
    return [y[1], 1e3 * (1 - y[0] ** 2) * y[1] - y[0]]


@pytest.mark.parametrize(
    ("field", "y0", "ts"),
    [(robertson, [1.0, 0.0, 0.0], np.geomspace(1e-3, 1e7, 11)), (van_der_pol, [2.0, 0.0], [500.0, 1000.0, 2000.0])],
)
def test_stiff_classics_match_lsoda(field, y0, ts):
    solution = solve(field, y0, ts, atol=1e-14)  # the state is a list, and so a pytree
    exact = scipy.integrate.odeint(field, y0, [0, *ts], tfirst=True, rtol=1e-12, atol=1e-18, mxstep=10**6)
    np.testing.assert_allclose(np.transpose(solution.ys), exact[1:], rtol=1e-6)
    assert solution.stats["num_steps"] < 5000


def test_a_very_stiff_forced_problem_is_right_between_its_few_steps():
    times = np.linspace(0, 10, 200)
    solution = solve(lambda t, y, _: -1e8 * (y - jnp.sin(t)) + jnp.cos(t), 0.0, times, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(solution.ys, np.sin(times), atol=1e-5)
    assert solution.stats["num_steps"] < 100


def test_a_large_system_and_its_derivative():
    matrix = 1e3 * (np.eye(60, k=1) + 0.8 * np.eye(60, k=-1) - 2 * np.eye(60))

    def final(k):
        return solve(lambda t, y, _: k * matrix @ y, jnp.ones(60), [0.02]).ys[0].sum()

    exact = scipy.linalg.expm(0.02 * matrix).sum(axis=1)
    np.testing.assert_allclose(jax.value_and_grad(final)(1.0), [exact.sum(), (0.02 * matrix @ exact).sum()], 1e-6)


def test_backwards_in_time_with_a_mixed_pytree():
    y0 = {"a": jnp.ones((2, 2)), "b": (jnp.array(1.0),)}
    ys = solve(lambda t, y, _: {"a": t * y["a"], "b": (-y["b"][0],)}, y0, [0.5, -2.0], t0=1.0).ys
    np.testing.assert_allclose(ys["a"][:, 1, 0], np.exp((np.array([0.25, 4]) - 1) / 2), rtol=1e-6)
    np.testing.assert_allclose(ys["b"][0], np.exp([0.5, 3]), rtol=1e-6)


def test_a_source_with_no_slope_at_the_start():
    assert solve(lambda t, y, _: jnp.sqrt(t), 0.0, [4.0]).ys[0] == pytest.approx(16 / 3, rel=1e-6)


def test_one_failed_lane_leaves_the_others_and_their_derivatives():
    def final(k):
        return solve(lambda t, y, _: k * y**2, 1.0, [1.0], throw=False, adjoint=diffrax.ForwardMode()).ys[0]

    values, slopes = jax.jvp(jax.vmap(final), (jnp.array([0.25, 0.5, 2.0]),), (jnp.ones(3),))
    np.testing.assert_allclose([values[:2], slopes[:2]], [[4 / 3, 2], [16 / 9, 4]], rtol=1e-6)
    assert not np.isfinite(values[2])


@pytest.mark.parametrize("size", [1, 3, 24])
def test_elimination_pivots(size):
    matrices = np.random.default_rng(size).normal(size=(20, size, size))
    matrices[:, 0, : size - 1] = 0
    np.testing.assert_allclose(jax.jit(jax.vmap(_invert))(matrices), np.linalg.inv(matrices), rtol=1e-7, atol=1e-9)


def test_a_tank_fills_from_empty_where_its_jacobian_is_infinite():
    levels = np.array([0.01, 0.25, 0.81])
    times = -2 * (np.sqrt(levels) + np.log1p(-np.sqrt(levels)))
    assert solve(lambda t, y, _: 1 - jnp.sqrt(y), 0.0, times).ys == pytest.approx(levels, rel=1e-5)
