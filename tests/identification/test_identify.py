import diffrax
import equinox
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import jaxuq as uq

X = np.linspace(0.1, 4, 30)
NOISE = np.random.default_rng(0).normal(size=(2, 30))
DECAY = {"x": X, "y": 2 * np.exp(-0.7 * X) + 0.02 * NOISE[0]}
LINE = {"x": X, "y": 1 + 3 * X + 0.1 * NOISE[0]}


def decay(x, a, k):
    return {"y": a * jnp.exp(-k * x)}


def line(x, a, b):
    return {"y": a + b * x}


@pytest.fixture(scope="module")
def reference():
    """SciPy's fit of the decay: the values and their covariance."""
    return scipy.optimize.curve_fit(lambda x, a, k: a * np.exp(-k * x), X, DECAY["y"], xtol=1e-14, ftol=1e-14)


def values(estimate):
    return np.array(list(estimate.values.values()))


def test_values_errors_and_correlation_match_scipy(reference):
    estimate = uq.identify(decay, DECAY, start={"a": 1, "k": 1})
    np.testing.assert_allclose(values(estimate), reference[0], rtol=1e-7)
    np.testing.assert_allclose(estimate.covariance, reference[1], rtol=1e-5)
    sd = np.sqrt(np.diag(reference[1]))
    assert estimate.correlation.loc["a", "k"] == pytest.approx(reference[1][0, 1] / sd.prod(), rel=1e-5)
    assert estimate.summary().determined.all() and not estimate.findings
    assert estimate.noise["y"] == pytest.approx(np.sqrt((estimate.residuals().residual ** 2).sum() / 28))


@pytest.mark.parametrize("start", [(0, 0), (1e-12, 1), (1, 1e-12), (1e6, 1), (1, 300), (-5, -3), (1e-8, 40)])
def test_zero_tiny_and_far_starts(reference, start):
    estimate = uq.identify(decay, DECAY, start=dict(zip("ak", start, strict=True)))
    np.testing.assert_allclose(values(estimate), reference[0], rtol=1e-7)
    assert estimate.undetermined == []


@pytest.mark.parametrize(("y", "x"), [(1e-15, 1e12), (1e15, 1e-12)])
def test_units_do_not_matter(reference, y, x):
    estimate = uq.identify(decay, {"x": X * x, "y": DECAY["y"] * y}, start={"a": y, "k": 1 / x})
    np.testing.assert_allclose(values(estimate), reference[0] * [y, 1 / x], rtol=1e-7)


def test_an_active_bound_is_met_exactly():
    estimate = uq.identify(decay, DECAY, start={"a": 1, "k": 0}, bounds={"k": (0, 0.5), "a": (0, None)})
    shape = np.exp(-0.5 * X)
    assert estimate.values == {"a": pytest.approx(shape @ DECAY["y"] / (shape @ shape)), "k": 0.5}
    assert estimate.at_bound == ["k"]


@pytest.mark.parametrize("seed", range(8))
def test_many_active_bounds_match_bounded_linear_least_squares(seed):
    random = np.random.default_rng(seed)
    design, y = random.normal(size=(20, 4)) + 2, 3 * random.normal(size=20)
    estimate = uq.identify(
        lambda p, q, r, s, a, b, c, d: {"y": a * p + b * q + c * r + d * s},
        dict(zip("pqrs", design.T, strict=True), y=y),
        start=dict.fromkeys("abcd", 0.0),
        bounds=dict.fromkeys("abcd", (-0.3, 0.4)),
        starts=1,
    )
    exact = scipy.optimize.lsq_linear(design, y, (-0.3, 0.4), method="bvls").x
    np.testing.assert_allclose(values(estimate), exact, atol=1e-9)


def test_a_product_is_reported_as_a_combination():
    estimate = uq.identify(
        lambda x, a, b, k, unused: decay(x, a * b, k), DECAY, start={"a": 1, "b": 3, "k": 1, "unused": 7}
    )
    assert estimate.undetermined == ["a", "b", "unused"]
    assert estimate.sd["a"] == np.inf and estimate.values["unused"] == pytest.approx(7)
    assert estimate.sd["k"] == pytest.approx(uq.identify(decay, DECAY, {"a": 1, "k": 1}).sd["k"])
    (pair,) = [c for c in estimate.combinations if len(c) == 2]
    assert pair["a"] / estimate.values["a"] == pytest.approx(-pair["b"] / estimate.values["b"])
    assert "undetermined" in repr(estimate)


@pytest.mark.parametrize("start", [0, 1])
def test_a_parameter_that_is_zero_is_still_determined(start):
    estimate = uq.identify(line, {"x": X, "y": 3 * X}, start={"a": start, "b": 1}, noise={"y": 0.1})
    assert estimate.values["a"] == pytest.approx(0, abs=1e-12) and estimate.undetermined == []


def test_a_parameter_with_next_to_no_effect_is_undetermined_wherever_noise_takes_it():
    estimate = uq.identify(lambda x, a, b, c: line(x + 1e-7 * c * x**2, a, b), LINE, dict.fromkeys("abc", 1))
    assert estimate.undetermined == ["c"] and abs(estimate.values["c"]) > 1000


def test_a_trial_at_which_the_model_raises_is_only_rejected(reference, caplog):
    def model(x, a, k):
        return decay(x, a, equinox.error_if(k, (k < 0.69) | (k > 1.05), "out of range"))

    np.testing.assert_allclose(values(uq.identify(model, DECAY, {"a": 1, "k": 1})), reference[0], rtol=1e-7)
    assert not caplog.records
    with pytest.raises(uq.ModelError, match="out of range"):
        uq.identify(model, DECAY, {"a": 1, "k": -1})


@pytest.mark.parametrize("seed", range(4))
def test_a_saturation_that_the_data_never_reach_leaves_only_a_ratio(seed):
    data = {"x": X, "y": 2e3 * X / (1e3 + X) + np.random.default_rng(seed).normal(0, 0.05, 30)}
    estimate = uq.identify(lambda x, v, k: {"y": v * x / (k + x)}, data, {"v": 100, "k": 100})
    assert estimate.undetermined == ["v", "k"]
    assert estimate.values["v"] / estimate.values["k"] == pytest.approx(2, rel=0.02)


def test_known_noise_by_row_gives_weighted_least_squares():
    sd = np.linspace(0.05, 0.5, 30)
    estimate = uq.identify(line, LINE | {"sd": sd}, start={"a": 0, "b": 0}, noise={"y": "sd"})
    design = np.c_[1 / sd, X / sd]
    np.testing.assert_allclose(values(estimate), np.linalg.lstsq(design, LINE["y"] / sd)[0])
    np.testing.assert_allclose(estimate.covariance, np.linalg.inv(design.T @ design))


def test_noise_stated_too_small_is_a_finding():
    assert "times its noise" in uq.identify(line, LINE, {"a": 0, "b": 0}, noise={"y": 1e-3}).findings[0]


def test_outputs_are_weighted_by_their_estimated_noise():
    data = {"x": X, "fine": 2 * X + 0.01 * NOISE[0], "rough": 2e6 * X + 1e6 * NOISE[1]}
    data["rough"][::7] = np.nan
    estimate = uq.identify(lambda x, b: {"fine": b * x, "rough": 1e6 * b * x, "unmeasured": x}, data, {"b": 1})

    def cost(b):
        errors = data["fine"] - b * X, data["rough"] - 1e6 * b * X
        return sum(np.isfinite(e).sum() * np.log(np.nansum(e**2)) for e in errors)

    assert estimate.values["b"] == pytest.approx(scipy.optimize.golden(cost, brack=(1.9, 2.1)), rel=1e-7)
    assert estimate.noise == pytest.approx({"fine": 0.01, "rough": 1e6}, rel=0.25)


def test_series_of_different_lengths_give_the_fit_of_their_rows():
    run = np.repeat(["a", "b", "c"], [5, 9, 16])
    gain = np.repeat([1.0, 2, 3], [5, 9, 16])
    data = {"run": run[::-1], "gain": gain[::-1], "t [s]": X[::-1], "y": (gain * DECAY["y"])[::-1]}
    fits = [
        uq.identify(lambda x, gain, a, k: decay(x, gain * a, k), data, {"a": 1, "k": 1}, **options)
        for options in ({"columns": {"x": "t [s]"}}, {"columns": {"x": "t [s]"}, "over": "x", "unit": "run"})
    ]
    assert fits[1].values == pytest.approx(fits[0].values) and fits[1].sd == pytest.approx(fits[0].sd)
    assert [len(fit.plot().axes) for fit in fits] == [2, 2]


def test_several_starts_find_the_best_of_many_minima():
    data = {"x": X, "y": np.sin(9 * X) + 0.05 * NOISE[0]}

    def wave(x, w):
        return {"y": jnp.sin(w * x)}

    assert uq.identify(wave, data, {"w": [1, 5, 8.6, 14]}).values["w"] == pytest.approx(9, abs=0.02)
    assert uq.identify(wave, data, {"w": 1}, bounds={"w": (0, 12)}, starts=40).values["w"] == pytest.approx(9, abs=0.02)


@pytest.mark.parametrize("make", [lambda: optax.adam(0.05), optax.lbfgs, lambda: optax.sgd(1e6)])
def test_any_optimiser_ends_at_full_accuracy(reference, make):
    estimate = uq.identify(decay, DECAY, {"a": 1, "k": 1}, optimizer=make(), starts=1)
    np.testing.assert_allclose(values(estimate), reference[0], rtol=1e-7)


@pytest.mark.parametrize("make", [lambda: optax.adam(0.05), optax.lbfgs])
def test_the_optimiser_itself_comes_close(reference, make, monkeypatch):
    from jaxuq._identification import search

    monkeypatch.setattr(search, "descend", lambda point, steps: search.Fit(point, True))
    estimate = uq.identify(decay, DECAY, {"a": 1, "k": 1}, optimizer=make(), starts=1)
    np.testing.assert_allclose(values(estimate), reference[0], rtol=0.05)


@pytest.mark.parametrize("adjoint", [diffrax.RecursiveCheckpointAdjoint(), diffrax.ForwardMode()])
def test_an_ode_with_either_adjoint(reference, adjoint):
    def model(x, a, k):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: -k * y),
            *(diffrax.Heun(), 0.0, 4.0, 0.002, a),
            saveat=diffrax.SaveAt(ts=x),
            adjoint=adjoint,
        )
        return {"y": solution.ys}

    estimate = uq.identify(model, DECAY, {"a": 1, "k": 1}, over="x")
    np.testing.assert_allclose(values(estimate), reference[0], rtol=1e-5)
    np.testing.assert_allclose(estimate.covariance, reference[1], rtol=1e-4)


@pytest.mark.parametrize(("decimals", "tolerance"), [(15, 1e-6), (4, 1e-3)])
def test_a_black_box_even_one_that_rounds_its_output(reference, decimals, tolerance):
    calls = []

    def simulator(x, a, k):
        calls.append(k)
        return {"y": np.round(a * np.exp(-k * x), decimals)}

    estimate = uq.identify(uq.BlackBox(simulator), DECAY, {"a": 1, "k": 1}, bounds={"k": (0, 1)}, over="x")
    np.testing.assert_allclose(values(estimate), reference[0], rtol=tolerance)
    np.testing.assert_allclose(estimate.covariance, reference[1], rtol=30 * tolerance)
    assert estimate.model_runs == len(calls) < 200 and max(calls) <= 1


def test_a_derivative_that_is_nan_where_the_value_is_fine():
    x = np.linspace(0, 2, 10)
    estimate = uq.identify(lambda x, a: {"y": jnp.sqrt(a * x)}, {"x": x, "y": np.sqrt(3 * x)}, {"a": 1})
    assert estimate.values["a"] == pytest.approx(3)


def test_as_many_parameters_as_measurements_leave_no_estimate_of_the_noise():
    estimate = uq.identify(line, {"x": [0, 1], "y": [1, 3]}, {"a": 0, "b": 0})
    assert estimate.values == pytest.approx({"a": 1, "b": 2})
    assert np.isnan(estimate.sd["a"]) and "noise=" in estimate.findings[0]


def test_a_fit_with_no_minimum_raises():
    with pytest.raises(uq.UnreliableResult, match="did not converge") as error:
        uq.identify(lambda x, a: {"y": jnp.exp(a * x)}, {"x": X, "y": -X}, {"a": 1})
    assert error.value.result.values["a"] < -10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {}}, "start is empty"),
        ({"start": [1, 2]}, "must be a dict"),
        ({"start": {"a": 1}}, "'k' has no start"),
        ({"start": {"a": 1, "K": 1}}, "Did you mean 'k'"),
        ({"start": {"a": 1, "k": np.nan}}, "finite number"),
        ({"start": {"a": [1, 2], "k": [1, 2, 3]}}, "equally long"),
        ({"bounds": {"k": (2, 3)}}, "outside its bounds"),
        ({"bounds": {"k": (3, 0)}}, "must be below"),
        ({"bounds": {"k": 3}}, "must be a pair"),
        ({"bounds": {"z": (0, 1)}}, "has no start"),
        ({"noise": {"y": 0}}, "positive sd"),
        ({"noise": {"y": uq.HalfNormal(1)}}, "positive sd"),
        ({"noise": {"z": 1}}, "no measured output"),
        ({"optimizer": "adam"}, "Optax optimiser"),
        ({"data": {"x": X, "z": X}}, "'y'"),
        ({"model": lambda x, a, k: a * x}, "dict of outputs"),
        ({"model": lambda x, a, k: {"y": jnp.nan * a}}, "not finite at the start"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.identify(**{"model": decay, "data": DECAY, "start": {"a": 1, "k": 1}} | options)


def test_a_false_minimum_that_explains_nothing_is_left_or_reported():
    def wave(x, rate, height):
        return {"y": height * jnp.sin(rate * x)}

    x = np.linspace(0, 5, 120)
    data = {"x": x, "y": 2 * np.sin(9 * x) + np.random.default_rng(0).normal(0, 0.1, 120)}
    estimate = uq.identify(wave, data, start={"rate": 3, "height": 1})
    assert estimate.values == pytest.approx({"rate": 9, "height": 2}, rel=0.02)
    assert not estimate.findings
    assert "misses most of the pattern in y" in uq.identify(wave, data, {"rate": 3, "height": 1}, starts=1).findings[-1]


def test_noise_that_swamps_the_signal_is_no_misfit():
    assert not uq.identify(line, {"x": X, "y": 10 + 0.1 * X + NOISE[0]}, start={"a": 1, "b": 1}).findings
