import inspect
import io
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxuq as uq
from experiments.functions import PROBLEMS

INPUTS = {"b": uq.Normal(0, 2), "a": uq.Uniform(0, 1)}


def model(a, b, gain=3.0):
    return {"y": gain * a + b, "v $/": jnp.array([a * b, b**2])}


@pytest.fixture(scope="module")
def pce():
    return uq.fit(model, INPUTS, uq.Projection(2))


class Exact(uq.AbstractSurrogate):
    def predict(self, point):
        return {"output": PROBLEMS["ishigami"].model(**point)}


class Copy(uq.AbstractMethod):
    def fit(self, model, inputs, seed):
        return Exact(inputs)


def test_calls_broadcast_and_trace(pce):
    a, b = np.array([[0.2], [0.4]]), np.linspace(-1, 1, 3)
    for result in (pce(a=a, b=b), pce(b, a), jax.jit(pce)(a=a, b=b), jax.jit(lambda s: s(a=a, b=b))(pce)):
        np.testing.assert_allclose(result["y"], 3 * a + b, atol=1e-13)
        assert result["v $/"].shape == (2, 3, 2)
    assert jax.grad(lambda a: pce(a=a, b=2.0)["v $/"][0])(0.3) == pytest.approx(2)
    np.testing.assert_allclose(jax.vmap(lambda b: pce(a=1, b=b)["y"])(b), 3 + b)
    assert pce(a=[], b=0)["y"].shape == (0,)
    assert list(pce.signature.parameters) == list(pce.inputs) == ["b", "a"]
    assert isinstance(pce.signature, inspect.Signature)


def test_many_points_give_the_same_values_as_few():
    problem = PROBLEMS["otl"]
    pce = uq.fit(problem.model, problem.inputs, uq.Projection(2))
    points, _ = problem.sample(100_001)
    np.testing.assert_allclose(pce(**points)[::50], pce(**{k: v[::50] for k, v in points.items()}), rtol=1e-13)


def test_a_surrogate_is_a_model(pce):
    assert uq.fit(pce, INPUTS, uq.Projection(1), outputs="y").variance == pytest.approx({"y": 4.75})


def test_covariance(pce):
    np.testing.assert_allclose(pce.covariance("v $/"), [[4 / 3, 0], [0, 32]], atol=1e-12)
    np.testing.assert_allclose(pce.covariance("y", "v $/"), [2, 0], atol=1e-12)
    assert pce.covariance().loc["y", "v $/[0]"] == pytest.approx(2)


def test_quantiles_and_exceedance():
    pce = uq.fit(lambda a, b: a + b, {"a": uq.Normal(1, 3), "b": uq.Normal(0, 4)}, uq.Projection(1))
    exact, levels = scipy.stats.norm(1, 5), np.array([0.5, 1e-2, 1e-4, 1e-8])
    np.testing.assert_allclose(pce.quantile([0.01, 0.5, 0.9]), exact.ppf([0.01, 0.5, 0.9]), atol=0.02)
    np.testing.assert_allclose(pce.exceedance(exact.isf(levels)), levels, rtol=0.03)


def test_a_copula_on_uniform_inputs():
    inputs = {"a": uq.Uniform(0, 1), "b": uq.Uniform(0, 1)}
    pce = uq.fit(lambda a, b: a + b, inputs, uq.Projection(1), correlation=[[1, 0.6], [0.6, 1]])
    assert pce.variance == pytest.approx((1 + 6 / math.pi * math.asin(0.3)) / 6, rel=1e-3)


def test_a_users_surrogate_inherits_the_statistics():
    problem = PROBLEMS["ishigami"]
    surrogate = uq.fit(problem.model, problem.inputs, Copy())
    assert surrogate.error < 1e-14
    assert surrogate.model_runs == 18
    assert surrogate.mean == pytest.approx(3.5, abs=1e-3)
    np.testing.assert_allclose(surrogate.sobol().T, [problem.first, problem.total], atol=3e-3)
    assert surrogate.sobol_pairs().loc["x1", "x3"] == pytest.approx(problem.total[2], abs=3e-3)


def test_indices_of_a_poor_fit_come_with_a_warning():
    problem = PROBLEMS["ishigami"]
    with pytest.warns(UserWarning, match="say little about the model"):
        uq.fit(problem.model, problem.inputs, uq.Projection(2)).sobol()


@pytest.mark.parametrize("method", [uq.Projection(2), uq.AdaptiveProjection(max_runs=30), uq.Regression(30)])
def test_saving_and_loading(tmp_path, method):
    inputs = {"b": scipy.stats.t(3), "a": uq.Truncated(uq.LogNormal(0, 1), high=2)}
    saved = uq.fit(model, inputs, method, correlation={("a", "b"): 0.3})
    saved.save(tmp_path / "s.nc")
    loaded = uq.load(tmp_path / "s.nc")
    np.testing.assert_equal(loaded(a=0.3, b=[1, 2]), saved(a=0.3, b=[1, 2]))
    np.testing.assert_equal(loaded.inputs.correlation, saved.inputs.correlation)
    assert (loaded.errors, loaded.model_runs, list(loaded.inputs)) == (saved.errors, saved.model_runs, ["b", "a"])


def test_a_bare_value_stays_bare_when_loaded(tmp_path):
    uq.fit(lambda a, b: a + b, INPUTS, uq.Projection(1)).save(tmp_path / "s.nc")
    assert uq.load(tmp_path / "s.nc").mean == pytest.approx(0.5)


def test_plots_draw_and_leave_names_as_text():
    pce = uq.fit(lambda a, b: {"$x^$": jnp.exp(a) * b}, INPUTS, uq.AdaptiveProjection())
    for figure in (pce.plot_sobol(), pce.plot_fit(), pce.plot_convergence()):
        figure.savefig(picture := io.BytesIO(), dpi=30)
        assert picture.tell() > 1000


TABLE = {"a": np.linspace(0, 1, 9), "b": np.cos(np.arange(9)), "y": np.arange(9.0)}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((model, {"a": INPUTS["a"]}, uq.Projection(1)), {}, "'b' has no distribution"),
        ((model, INPUTS | {"gian": uq.Normal(0, 1)}, uq.Projection(1)), {}, "Did you mean 'gain'"),
        ((model, INPUTS | {"a": 0.5}, uq.Projection(1)), {}, "'a' must be a continuous distribution"),
        ((model, {}, uq.Projection(1)), {}, "inputs must be a dict"),
        ((model, INPUTS, uq.Projection), {}, "method must be"),
        ((model, INPUTS, uq.Projection(1)), {"outputs": ["z"]}, "no output 'z'"),
        ((model, INPUTS, uq.Projection(1)), {"correlation": {("a", "b"): 1.2}}, "not positive definite"),
        ((model, INPUTS, uq.Projection(1)), {"correlation": {("a", "c"): 0.2}}, "'c', which is no input"),
        ((model, INPUTS, uq.Projection(1)), {"correlation": 0.2}, "2 by 2 matrix"),
        ((TABLE, INPUTS, uq.Projection(1)), {}, "needs a function"),
        ((TABLE | {"y": [np.nan] * 9}, INPUTS, uq.Regression()), {}, "row 0.*'y' is empty"),
        ((TABLE | {"a": 100 + TABLE["a"]}, INPUTS, uq.Regression()), {}, "Are the units the same"),
        ((TABLE | {"a": 0.5, "b": 0.5}, INPUTS, uq.Regression()), {}, "4 different runs"),
    ],
)
@pytest.mark.filterwarnings("ignore:The runs have")
def test_bad_fits_are_refused(arguments, options, message):
    with pytest.raises(uq.InputError, match=message):
        uq.fit(*arguments, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s(a=1), "needs a value for 'b'"),
        (lambda s: s(a=1, b=1, B=1), "no input 'B'"),
        (lambda s: s(a=[1, 2], b=[1, 2, 3]), "broadcast"),
        (lambda s: s.sobol(), "Name one of the outputs"),
        (lambda s: s.quantile(95), "from 0 to 1"),
    ],
)
def test_bad_calls_are_refused(pce, call, message):
    with pytest.raises(uq.InputError, match=message):
        call(pce)


def test_a_surrogate_that_passes_through_jit_keeps_its_own_error():
    traces = []
    through = jax.jit(lambda surrogate: traces.append(1) or surrogate)
    for rate, checks in ((1, 10), (3, 20)):
        fitted = uq.fit(lambda a, b, r=rate: jnp.exp(r * a) + b, INPUTS, uq.Projection(2), check_runs=checks)
        assert (through(fitted).errors, through(fitted).model_runs) == (fitted.errors, fitted.model_runs)
    assert len(traces) == 1


@pytest.mark.parametrize("wrap", [lambda function: function, uq.BlackBox])
def test_outputs_selects_and_a_misspelt_one_is_refused(wrap):
    assert list(uq.fit(wrap(model), INPUTS, uq.Projection(1), outputs="y").errors) == ["y"]
    with pytest.raises(uq.InputError, match=r"no output 'yy'\. Did you mean 'y'"):
        uq.fit(wrap(model), INPUTS, uq.Projection(1), outputs="yy")


def test_a_file_of_format_1_opens(data):
    """It holds the order-2 projection of `model` over `INPUTS`."""
    stored = uq.load(data / "stored" / "chaos-1.nc")
    assert stored(a=0.25, b=3.0)["v $/"] == pytest.approx([0.75, 9])
    assert (stored.mean["y"], stored.variance["y"]) == pytest.approx((1.5, 4.75))
    assert stored.sobol("y")["first"].to_dict() == pytest.approx({"b": 4 / 4.75, "a": 0.75 / 4.75})
    assert stored.model_runs == 25
    assert stored.error < 1e-12
