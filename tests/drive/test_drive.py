import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import jaxuq as uq
from jaxuq.drive import Drive, run, simulate, steady_state
from jaxuq.drive._equations import NODES, PARAMETERS, STATES

TIMES = np.array([0.001, 0.01, 0.1, 0.3, 1.0, 10.0])
FINE = np.r_[0, np.geomspace(1e-5, 10, 3000)]


def test_matches_the_reference_runs(data):
    for case in json.loads((data / "drive.json").read_text())["runs"]:
        result = simulate(case["time"], case["voltage"], case["load"], **case["parameters"])
        for name in STATES:
            np.testing.assert_allclose(result[name], case[name], rtol=1e-4)
        assert result["speed"][-1] == pytest.approx(case["speed"][-1], rel=1e-6)
    assert steady_state(0.9)["speed"] == pytest.approx(421.4304288 / 480, rel=1e-6)


def test_times_may_be_unsorted_repeated_zero_negative_or_nan(data):
    stationary = json.loads((data / "drive.json").read_text())["stationary"]
    plain, mixed = simulate(TIMES, 13.5), simulate([10, 0.1, 0, np.nan, 0.1, -1], 13.5)
    for name in STATES:
        start = stationary[name] if name.startswith("T_") else 0
        expected = [plain[name][5], plain[name][2], start, np.nan, plain[name][2], start]
        np.testing.assert_allclose(mixed[name], expected, rtol=1e-9)
    np.testing.assert_array_equal(simulate(np.zeros(6), 13.5)["speed"], 0)
    assert simulate([], 13.5)["speed"].shape == (0,)


def test_energy_balances():
    drive, voltage, load = Drive(), 12.0, 4.0
    result = {k: np.asarray(v) for k, v in run(drive, FINE, voltage, load, tolerance=1e-9).items()}
    current, speed = result["current"], result["speed"]
    rise = np.array([result[f"T_{node}"] for node in NODES]).T - drive.ambient
    stored = drive.L * current[-1] ** 2 / 2 + drive.J * speed[-1] ** 2 / 2 + rise[-1] @ drive.heat_capacity
    leaving = load * np.tanh(speed) * speed / drive.gear_ratio + rise @ drive.to_ambient
    supplied = scipy.integrate.simpson(voltage * current, x=FINE)
    assert stored + scipy.integrate.simpson(leaving, x=FINE) == pytest.approx(supplied, rel=1e-7)


def test_every_constant_can_be_replaced():
    # Without friction, brush drop or feedback from the heat, the drive is a linear system with a known end.
    zero = (0.0, 0.0)
    drive = Drive(b=np.eye(7)[:1].T @ np.eye(7)[:1], U_drop=[0], iron_loss=zero, friction_a=zero, friction_b=zero)
    result = run(dataclasses.replace(drive, ambient=-20, cm=0.03), 10, 12, load=0)
    assert result["speed"] == pytest.approx(12 / 0.03, rel=1e-6) and result["T_magnet"] < -19


def test_gradients_in_both_modes_match_differences():
    point = np.array([13.5, 3.0, *(getattr(Drive, name) for name in PARAMETERS), 1.0])

    def outputs(shares):
        voltage, load, *parameters, stretch = shares * point
        drive = Drive(**dict(zip(PARAMETERS, parameters, strict=True)))
        result = run(drive, stretch * TIMES, voltage, load, tolerance=1e-8)
        return result["speed"] + 10 * result["current"] + result["T_worm"]

    ones = np.ones(len(point))
    differences = np.transpose([(outputs(ones + h) - outputs(ones - h)) / 2e-4 for h in 1e-4 * np.diag(ones)])
    for jacobian in jax.jit(lambda x: (jax.jacfwd(outputs)(x), jax.jacrev(outputs)(x)))(ones):
        np.testing.assert_allclose(jacobian, differences, rtol=1e-5, atol=1e-5)


def test_batches_with_gradients_and_a_failed_lane():
    def speed(voltage):
        return steady_state(voltage)["speed"]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(speed)))(np.array([0.9, np.nan]))
    assert values[0] == pytest.approx(float(speed(0.9)), rel=1e-9) and not np.isfinite(values[1])
    assert slopes[0] == pytest.approx(float(speed(0.901) - speed(0.899)) / 0.002, rel=1e-5)
    assert not np.isfinite(steady_state(0.9, L=0)["speed"])


def test_inputs_as_functions_of_time_even_a_short_pulse():
    def voltage(t):
        return jnp.where((t > 5) & (t < 5.05), 13.5, 0.0)

    start = dict.fromkeys(STATES[2:], 23.0)
    late = run(Drive(), [5.01, 5.04, 10], voltage, lambda t: 3.0, start=start)["speed"]
    np.testing.assert_allclose(late[:2], run(Drive(), np.resize([0.01, 0.04], 6), 13.5)["speed"][:2], rtol=1e-3)


@pytest.mark.slow
def test_second_derivatives_through_a_function_of_time():
    def speed(level):
        return simulate(0.1, lambda t: level * (1 + t))["speed"]

    slope = jax.jit(jax.grad(speed))
    assert jax.grad(slope)(12.0) == pytest.approx(float(slope(12.01) - slope(11.99)) / 0.02, rel=1e-3)


def test_plain_calls_compile_once_and_hold_no_callback():
    from jaxuq.drive._models import _steady_state

    steady_state(0.9)
    programs = _steady_state._cache_size()
    steady_state(1), steady_state(np.float32(0.8), R0=0.5), steady_state(np.array(0.7))
    assert _steady_state._cache_size() == programs
    text = jax.jit(simulate).lower(TIMES, 13.5).as_text()
    assert "custom_call" not in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: steady_state([0.8, 0.9]), "vmap"),
        (lambda: simulate(TIMES, "high"), "voltage must be numeric"),
        (lambda: run(Drive(), 1, 12, start={"T_oil": 30}), "no state 'T_oil'"),
        (lambda: Drive(links={("coil", "rotor"): 1.0}), "links"),
        (lambda: Drive(heat_capacity=(1, 2)), "heat_capacity"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(uq.InputError, match=message):
        call()
