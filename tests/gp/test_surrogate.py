import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxuq as uq
from experiments.functions import PROBLEMS

UNIT = {"x": uq.Uniform(0, 1)}
CUBE = {name: uq.Uniform(0, 1) for name in "abc"}
METHODS = pytest.mark.parametrize("method", [uq.GP, uq.AdditiveGP])


def table_of(function, inputs, runs, seed=0):
    points = uq.space_filling_design(inputs, runs, seed=seed)
    return points | {"y": function(**points)}


@pytest.fixture(scope="module")
def ishigami():
    return uq.fit(PROBLEMS["ishigami"].model, PROBLEMS["ishigami"].inputs, uq.AdditiveGP(120))


@pytest.fixture(scope="module")
def several():
    def model(rate, gain):
        series = gain * jnp.exp(-rate * jnp.linspace(0, 2, 300))
        return {"n/s": series, "pair": jnp.array([[gain, rate]]), "flat": 273.15}

    return uq.fit(model, {"rate": uq.LogNormal(0, 0.3), "gain": uq.Normal(5, 1)}, uq.GP(40))


@METHODS
def test_repeated_runs(method):
    x = np.array([0, 0.25, 0.5, 0.5, 0.5 + 1e-13, 0.75, 1])
    gp = uq.fit({"x": x, "y": x**2}, UNIT, method())
    assert gp(x=0.5)["y"] == pytest.approx(0.25, abs=1e-6)
    assert (gp.sd(x=np.r_[x, np.linspace(0, 1, 101)])["y"] >= 0).all()


@METHODS
def test_ranges_follow_the_units(method):
    u, new = np.linspace(0, 1, 12), np.linspace(0, 1, 50)
    for c in (1e-9, 1, 1e9):
        gp = uq.fit({"x": c * u, "y": np.sin(2 * np.pi * u)}, {"x": uq.Uniform(0, c)}, method())
        assert gp(x=c * new)["y"] == pytest.approx(np.sin(2 * np.pi * new), abs=1e-5)


@METHODS
def test_outputs_keep_their_own_scales(method):
    def model(x):
        large, small = 1e6 * x, 1e-6 * jnp.sin(6 * jnp.pi * x)
        return {"large": large, "small": small, "both": jnp.array([large, small])}

    found = uq.fit(model, UNIT, method(40))(x=1 / 12)
    assert [found["large"], found["small"], *found["both"]] == pytest.approx([1e6 / 12, 1e-6] * 2, rel=1e-6, abs=0)


def test_derivatives_at_a_run():
    x = np.linspace(0, 1, 15)
    gp = uq.fit({"x": x, "y": np.sin(3 * x)}, UNIT, uq.GP())
    first, second = jax.jit(jax.value_and_grad(jax.grad(lambda x: gp(x=x)["y"])))(x[7])
    assert (first, second) == pytest.approx((3 * np.cos(1.5), -9 * np.sin(1.5)), rel=1e-3)


def test_moments_and_indices(ishigami):
    problem = PROBLEMS["ishigami"]
    assert (ishigami.mean, ishigami.variance) == pytest.approx((3.5, 13.84458794), rel=2e-3)
    assert ishigami.sobol()["first"].values == pytest.approx(problem.first, abs=2e-3)
    assert ishigami.sobol()["total"].values == pytest.approx(problem.total, abs=2e-3)
    assert ishigami.sobol_pairs().loc["x1", "x3"] == pytest.approx(problem.total[2], abs=2e-3)


@METHODS
def test_effects_are_the_centred_components(method):
    gp = uq.fit(
        table_of(lambda a, b, c: a * b + c**2 + 8 * (a - 0.5) * (b - 0.5) * (c - 0.5), CUBE, 60), CUBE, method()
    )
    a, b = np.linspace(0, 1, 7), np.array([0.1, 0.8])
    assert gp.main_effect("c", a) == pytest.approx(a**2 - 1 / 3, abs=1e-3)
    assert gp.interaction({"a": a, "b": b}) == pytest.approx(np.outer(a - 0.5, b - 0.5), abs=1e-3)
    assert gp.variance["y"] == pytest.approx(7 / 144 + 4 / 45 + 1 / 27, rel=2e-3)


def test_effects_figure(ishigami, several):
    assert [axes.get_xlabel() for axes in ishigami.plot_effects().axes[:4]] == ["x1", "x2", "x3", "x1"]
    assert several.plot_effects("n/s", element=100).axes[0].get_xlabel() == "rate"
    with pytest.raises(uq.InputError, match="element="):
        several.plot_effects("n/s")


def test_series_unbounded_inputs_and_a_flat_output(several):
    found, time = several(rate=[0.7, 1.5], gain=6.5), np.linspace(0, 2, 300)
    assert found["n/s"] == pytest.approx(6.5 * np.exp(-np.outer([0.7, 1.5], time)), abs=1e-3)
    assert found["pair"] == pytest.approx(np.array([[[6.5, 0.7]], [[6.5, 1.5]]]), abs=1e-3)
    assert (found["flat"] == 273.15).all()
    assert several.sd(rate=1, gain=5)["flat"] == 0
    assert several.mean["pair"][0] == pytest.approx([5, np.exp(0.045)], rel=1e-4)
    assert several.variance["pair"][0, 0] == pytest.approx(1, rel=1e-3)
    with pytest.warns(UserWarning, match="does not vary"):
        assert several.sobol("flat")["first"].isna().all()


def test_traced_predictions_match_numpy(several):
    points = {"rate": np.array([0.5, 1.0, 2.0]), "gain": np.array([2.0, 5.0, 6.0])}
    mean, sd = jax.jit(jax.vmap(lambda gp, p: (gp.predict(p), gp.predict_sd(p)), (None, 0)))(several, points)
    assert np.asarray(mean["n/s"]) == pytest.approx(several(**points)["n/s"], abs=1e-6)
    assert np.asarray(sd["n/s"]) == pytest.approx(several.sd(**points)["n/s"], abs=1e-5)


def test_a_refit_with_more_runs_is_not_traced_again():
    traces = []
    predict = jax.jit(lambda gp: traces.append(1) or gp.predict({"x": 0.3}))
    for runs in (4, 7, 12, 16):
        predict(uq.fit(table_of(lambda x: np.exp(x), UNIT, runs), UNIT, uq.GP()))
    assert len(traces) == 1


def test_saving_and_loading(several, ishigami, tmp_path):
    for gp, point in ((several, {"rate": 1.2, "gain": 4}), (ishigami, {"x1": 1, "x2": 2, "x3": 0})):
        gp.save(tmp_path / "gp.nc")
        loaded = uq.load(tmp_path / "gp.nc")
        np.testing.assert_equal(loaded(**point), gp(**point))
        np.testing.assert_equal(loaded.interval(**point), gp.interval(**point))
        assert (loaded.errors, loaded.model_runs) == (gp.errors, gp.model_runs)


@METHODS
@pytest.mark.parametrize("runs", [60, 300])
def test_noise_gets_a_nugget(method, runs):
    random = np.random.default_rng(0)
    x, new = random.random(runs), np.linspace(0.05, 0.95, 50)
    gp = uq.fit({"x": x, "y": np.sin(6 * x) + 0.1 * random.normal(size=runs)}, UNIT, method())
    assert np.std(gp(x=new)["y"] - np.sin(6 * new)) < 0.35 / np.sqrt(runs)
    assert np.median(gp.sd(x=new)["y"]) == pytest.approx(0.1, rel=0.25)


def test_fast_oscillation_is_not_taken_for_noise():
    gp = uq.fit(table_of(lambda x: np.sin(150 * x), UNIT, 240), UNIT, uq.GP())
    new = np.linspace(0.01, 0.99, 77)
    assert gp(x=new)["y"] == pytest.approx(np.sin(150 * new), abs=1e-4)


@pytest.mark.filterwarnings("ignore:The runs have")
def test_heavy_tails_and_an_input_that_never_varies():
    inputs = {"a": uq.HalfCauchy(1), "b": uq.Uniform(0, 1)}
    table = table_of(lambda a, b: np.log1p(a), inputs, 30) | {"b": np.full(30, 0.5)}
    new = np.array([0.2, 1, 5, 20])
    assert uq.fit(table, inputs, uq.GP())(a=new, b=0.5)["y"] == pytest.approx(np.log1p(new), rel=1e-3)


@pytest.mark.filterwarnings("ignore:The runs have")
def test_error_counts_what_the_runs_do_not_reach():
    x = np.linspace(0, 0.2, 12)
    assert uq.fit({"x": x, "y": np.sin(20 * x)}, UNIT, uq.GP()).error > 0.3


def test_added_runs_fill_the_gap():
    x = np.r_[np.linspace(0, 0.3, 6), np.linspace(0.8, 1, 4)]
    added = uq.fit({"x": x, "y": np.abs(x - 0.1) + np.sin(15 * x)}, UNIT, uq.GP()).next_runs(3)["x"]
    assert ((added > 0.3) & (added < 0.8)).all()
    assert np.diff(np.sort(added)).min() > 0.05


@pytest.mark.parametrize("design", ["latin", "sobol", "adaptive"])
def test_designs_spend_the_runs_given(design):
    problem = PROBLEMS["pepelyshev"]
    gp = uq.fit(problem.model, problem.inputs, uq.AdditiveGP(40, design=design))
    assert gp.model_runs == 40
    assert problem.true_error(gp, 1000) < 1e-3


def test_a_cut_design_is_checked_off_the_cuts():
    def model(a, b, c):
        return a + b * c + 20 * (a - 0.5) * (b - 0.5) * (c - 0.5)

    design = uq.cut_design(CUBE, 5)
    assert uq.fit(model, CUBE, uq.AdditiveGP(design=design)).error > 0.3
    with pytest.warns(UserWarning, match="off the cuts"):
        uq.fit(design | {"y": model(**design)}, CUBE, uq.AdditiveGP())


def test_defaults_stay_tame_between_the_levels_of_a_grid():
    problem = PROBLEMS["friedman"]
    gp = uq.fit(problem.model, problem.inputs, uq.AdditiveGP(design=uq.cut_design(problem.inputs, 5)))
    assert problem.true_error(gp, 1000) < 0.02


def test_papers_form_survives_a_singular_design():
    design = uq.cut_design(CUBE, corners=True)
    gp = uq.fit(lambda a, b, c: a * b + c + a * b * c / 10, CUBE, uq.AdditiveGP.paper(design=design))
    assert gp(a=0.3, b=0.6, c=0.8) == pytest.approx(0.9944, abs=0.01)
    assert gp.parameters()["nugget"].iloc[0] > 1e-10


def test_relaxed_estimation_fits_an_additive_function():
    table = table_of(lambda a, b, c: np.sin(5 * a) + b**2 - c, CUBE, 30)
    gp = uq.fit(table, CUBE, uq.AdditiveGP(order=1, estimation="relaxed"))
    assert gp(a=0.2, b=0.7, c=0.4)["y"] == pytest.approx(np.sin(1) + 0.09, abs=1e-3)


def test_with_no_method_the_better_family_is_kept():
    assert not isinstance(uq.fit(lambda a, b, c: a * b + c**2, CUBE), uq.GaussianProcess)
    table = table_of(lambda a, b, c: np.abs(a - 0.3) + np.sin(14 * b), CUBE, 50)
    chosen = uq.fit(table, CUBE)
    assert isinstance(chosen, uq.GaussianProcess)
    assert chosen.error < uq.fit(table, CUBE, uq.Regression()).error


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uq.GP(1), "at least 2"),
        (lambda: uq.GP(10**6), "at most 5,000"),
        (lambda: uq.GP(prior="flat"), "'reference'"),
        (lambda: uq.GP(nugget=-1), "nugget"),
        (lambda: uq.AdditiveGP(order=3), "order"),
        (lambda: uq.AdditiveGP(10, design=uq.cut_design(CUBE)), "not both"),
        (lambda: uq.fit(lambda x: x, UNIT, uq.GP(design={"z": [0, 1]})), "'x'"),
        (lambda: uq.fit(dict.fromkeys("xy", np.linspace(0, 1, 5001)), UNIT, uq.GP()), "at most 5,000"),
        (lambda: uq.fit(lambda x: x, UNIT, uq.GP(4000, prior="reference")), "robust"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(uq.InputError, match=message):
        call()


def test_a_file_of_format_1_opens(data):
    """It holds an additive process of sin(3 a) + log(b), from 30 runs, with a ~ U(0, 1) and b ~ LogNormal(0, 0.3)."""
    stored = uq.load(data / "stored" / "gp-1.nc")
    a, b = np.array([0.1, 0.5, 0.9]), np.array([1.3, 0.8, 1.0])
    assert stored(a=a, b=b)["y"] == pytest.approx(np.sin(3 * a) + np.log(b), abs=1e-3)
    assert np.all((stored.sd(a=a, b=b)["y"] > 0) & (stored.sd(a=a, b=b)["y"] < 1e-3))
    assert stored.mean["y"] == pytest.approx((1 - np.cos(3)) / 3, abs=1e-3)
    assert stored.model_runs == 30
    assert 0 < stored.error < 0.01
