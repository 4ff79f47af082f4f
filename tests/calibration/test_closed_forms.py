"""Each feature on a problem whose posterior is known: linear and normal, or one unknown on a grid."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxuq as uq
from jaxuq._calibration import calibrate as calibration
from jaxuq._calibration.likelihood.rules import gauss_hermite

STANDARD = uq.Normal(0, 1)


def linear_posterior(design, measured, covariance):
    """Means and sds of coefficients with standard normal priors."""
    weighted = np.linalg.solve(covariance, design).T
    spread = np.linalg.inv(weighted @ design + np.eye(design.shape[1]))
    return zip(spread @ weighted @ measured, np.sqrt(np.diag(spread)), strict=True)


def on_grid(grid, log_density):
    weights = special.softmax(log_density)
    return weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)


def identity(x):
    return {"y": x}


@pytest.fixture(scope="module")
def three_units():
    priors = {"x": uq.Population(uq.Normal, mean=STANDARD, sd=1)}
    return uq.calibrate(identity, {"y": [1, 2, 3]}, priors, {"y": 1}, ess=10_000)


def test_the_closed_form_of_a_population(three_units, agrees):
    agrees(three_units["x.mean"], 6 / 5, np.sqrt(2 / 5), 0.04, 0.03)
    agrees(three_units.population("x"), 6 / 5, np.sqrt(7 / 5), 0.04, 0.03)
    units = three_units.units()
    np.testing.assert_allclose(units["x.mean"], (np.array([1, 2, 3]) + 6 / 5) / 2, atol=0.05)
    np.testing.assert_allclose(units["x.sd"], np.sqrt(1 / 2 + 2 / 5 / 4), rtol=0.05)


def test_predictions_and_shares(three_units, agrees):
    agrees(three_units.predict()["y"], 6 / 5, np.sqrt(7 / 5))
    agrees(three_units.predict(noise=True)["y"], 6 / 5, np.sqrt(12 / 5))
    agrees(three_units.predict(unit=2)["y"], 21 / 10, np.sqrt(3 / 5))
    exact = stats.norm(6 / 5, np.sqrt(7 / 5))
    for name in ("x", "y"):
        shares = three_units.share_outside(name, low=-1, high=3)
        assert shares.mean() == pytest.approx(exact.cdf(-1) + exact.sf(3), abs=0.015)
        assert shares.std() > 0.03
    assert three_units.predictive_check().share_above.between(0.02, 0.98).all()


def ragged_table(rng, units=9):
    rows = [(f"m{u}", t, 1 + u % 3 + 0.1 * u) for u in range(units) for t in rng.uniform(0, 2, 2 + u % 4)]
    table = pd.DataFrame(rows, columns=["motor", "time", "load"])
    offsets = dict(zip(table.motor.unique(), rng.normal(0.5, 0.4, units), strict=True))
    table["y"] = table.motor.map(offsets) + 0.7 * table.time * table.load + rng.normal(0, 0.2, len(table))
    table.loc[[1, 7], "y"] = np.nan
    return table.sample(frac=1, random_state=0)


@pytest.mark.parametrize("over", [None, "time"])
@pytest.mark.parametrize("wrap", [lambda model: model, uq.BlackBox], ids=["jax", "black box"])
def test_ragged_shuffled_series_with_conditions_and_gaps(agrees, over, wrap):
    table = ragged_table(np.random.default_rng(0))
    priors = {"offset": uq.Population(uq.Normal, mean=STANDARD, sd=0.4), "slope": STANDARD}
    model = wrap(lambda time, load, offset, slope: {"y": offset + slope * time * load})
    posterior = uq.calibrate(model, table, priors, {"y": 0.2}, unit="motor", over=over)
    table = table.dropna()
    same_unit = table.motor.to_numpy()[:, None] == table.motor.to_numpy()
    design = np.column_stack([np.ones(len(table)), table.time * table.load])
    exact = list(linear_posterior(design, table.y.to_numpy(), 0.16 * same_unit + 0.04 * np.eye(len(table))))
    agrees(posterior["offset.mean"], *exact[0])
    agrees(posterior["slope"], *exact[1])
    change = np.diff(posterior.predict({"time": [3.0, 1.0], "load": 2.0}, unit="m4", draws=2000)["y"])
    agrees(change, -4 * exact[1][0], 4 * exact[1][1], 0.15, 0.1)


@pytest.mark.parametrize("wrap", [lambda model: model, uq.BlackBox], ids=["jax", "black box"])
def test_a_model_that_uses_the_whole_series_is_not_padded(agrees, wrap):
    table = ragged_table(np.random.default_rng(1), units=3).dropna()
    model = wrap(lambda time, slope: {"y": slope * (time - time.mean())})
    noise = {"y": 2.0}
    posterior = uq.calibrate(model, table, {"slope": STANDARD}, noise, unit="motor", over="time")
    design = (table.time - table.groupby("motor").time.transform("mean")).to_numpy()[:, None]
    agrees(posterior["slope"], *next(linear_posterior(design, table.y.to_numpy(), 4 * np.eye(len(table)))))


def test_padding_is_not_judged_on_a_control_unit_or_inside_a_dead_band(agrees):
    table = ragged_table(np.random.default_rng(1), units=4).dropna()
    table["load"] *= table.motor != "m0"
    design = table.load * (table.time - table.groupby("motor").time.transform("mean"))
    table["y"] = design

    def model(time, load, slope):
        return {"y": jnp.maximum(slope - 0.5, 0) * load * (time - time.mean())}

    posterior = uq.calibrate(model, table, {"slope": STANDARD}, {"y": 0.01}, unit="motor", over="time")
    agrees(posterior["slope"], 1.5, 0.01 / np.linalg.norm(design))


def test_the_units_of_a_large_fleet_are_precise():
    measured = np.random.default_rng(0).normal(0, np.sqrt(2), 12_000)
    posterior = uq.calibrate(identity, {"y": measured}, {"x": uq.Population(uq.Normal, mean=STANDARD, sd=1)}, {"y": 1})
    units, means = posterior.units(), (measured + measured.mean()) / 2
    np.testing.assert_allclose(units["x.mean"], means, atol=0.01)
    np.testing.assert_allclose(units["x.q05"], means - 1.645 * np.sqrt(0.5), atol=0.04)


def test_a_series_starts_at_its_first_time_even_if_nothing_was_measured_then(agrees):
    table = {"run": ["a", "a", "b"], "time": [1.0, 2.0, 0.0], "y": [np.nan, 2.0, np.nan]}
    model = lambda time, slope: {"y": slope * (time - time[0])}  # noqa: E731
    posterior = uq.calibrate(model, table, {"slope": STANDARD}, {"y": 1.0}, unit="run", over="time")
    agrees(posterior["slope"], 1, np.sqrt(0.5))


@pytest.mark.parametrize(
    ("noise", "log_likelihood"),
    [
        (uq.RelativeNoise(0.2), lambda y, x: stats.norm.logpdf(y, x, 0.2 * x)),
        (uq.LogNoise(0.2), lambda y, x: stats.lognorm.logpdf(y, 0.2, scale=x)),
        (uq.StudentNoise(0.2, 3), lambda y, x: stats.t.logpdf(y, 3, x, 0.2)),
        (uq.NormalNoise(0.4, bias=0.5), lambda y, x: stats.norm.logpdf(y, x + 0.5, 0.4)),
    ],
)
def test_noise_models_and_their_evidence(agrees, noise, log_likelihood):
    measured, grid = np.array([1.8, 2.1, 2.3, 3.2]), np.linspace(0.5, 5, 5000)
    posterior = uq.calibrate(identity, {"y": measured}, {"x": uq.Uniform(0.5, 5)}, {"y": noise}, sampler=uq.SMC())
    log_density = log_likelihood(measured[:, None], grid).sum(axis=0)
    agrees(posterior["x"], *on_grid(grid, log_density))
    assert posterior.log_evidence == pytest.approx(special.logsumexp(log_density) - np.log(len(grid)), abs=0.12)


def test_inferred_noise_and_bias(agrees):
    measured = np.random.default_rng(0).normal(1.0, 0.5, 12)
    noise = {"y": uq.NormalNoise(stats.lognorm(1.0), bias=STANDARD)}
    posterior = uq.calibrate(identity, {"y": measured}, {"x": STANDARD}, noise)
    grid = np.linspace(0.1, 2, 400)
    marginal = [stats.multivariate_normal(np.zeros(12), 2 + sd**2 * np.eye(12)).logpdf(measured) for sd in grid]
    agrees(posterior["y.noise"], *on_grid(grid, marginal + stats.lognorm(1.0).logpdf(grid)))
    assert np.corrcoef(posterior["x"].ravel(), posterior["y.bias"].ravel())[0, 1] < -0.95


def test_an_inferred_correlation(agrees):
    covariance = np.array([[1.09, 0.6], [0.6, 1.09]])
    measured = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 40)
    known = uq.Population(uq.Normal, mean=0, sd=1)
    table, noise = {"u": measured[:, 0], "v": measured[:, 1]}, {"u": 0.3, "v": 0.3}
    posterior = uq.calibrate(
        lambda a, b: {"u": a, "v": b}, table, {"a": known, "b": known}, noise, correlated=["b", "a"]
    )
    grid = np.linspace(-1, 1, 400)
    marginal = [stats.multivariate_normal([0, 0], [[1.09, r], [r, 1.09]]).logpdf(measured).sum() for r in grid]
    agrees(posterior["b.a.correlation"], *on_grid(grid, np.array(marginal)))
    drawn = np.corrcoef(posterior.population("a"), posterior.population("b"))[0, 1]
    assert drawn == pytest.approx(posterior["b.a.correlation"].mean(), abs=0.03)


def test_many_values_per_unit_are_sampled_jointly(agrees):
    def series(time, a, b, c, d, e, f, g):
        return {"y": sum(weight * jnp.cos(k * time) for k, weight in enumerate((a, b, c, d, e, f, g)))}

    rng, time = np.random.default_rng(0), np.linspace(0, 3, 9)
    design = np.cos(np.outer(time, np.arange(7)))
    measured = rng.normal(0.5, 0.3, (5, 7)) @ design.T + rng.normal(0, 0.5, (5, 9))
    table = {"unit": np.repeat(np.arange(5), 9), "time": np.tile(time, 5), "y": measured.ravel()}
    priors = dict.fromkeys("abcdefg", uq.Population(uq.Normal, mean=STANDARD, sd=0.3))
    posterior = uq.calibrate(series, table, priors, {"y": 0.5}, unit="unit", over="time")
    assert posterior.facts["units"] == "sampled jointly"
    covariance = (0.09 * design @ design.T + 0.25 * np.eye(9)) / 5
    exact = list(linear_posterior(design, measured.mean(axis=0), covariance))
    for name, moments in zip(posterior, exact, strict=True):
        agrees(posterior[name], *moments)
    means = np.array([mean for mean, _ in exact])
    own = np.linalg.solve(design.T @ design / 0.25 + np.eye(7) / 0.09, (measured @ design / 0.25 + means / 0.09).T)
    np.testing.assert_allclose(posterior.units()["c.mean"], own[2], atol=0.05)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_do_not_matter(agrees, scale):
    posterior = uq.calibrate(identity, {"y": [scale]}, {"x": uq.Normal(0, scale)}, {"y": scale})
    agrees(posterior["x"], scale / 2, scale / np.sqrt(2))


def test_an_ignored_unknown_keeps_its_prior(agrees):
    priors = {"x": uq.Uniform(1, 100), "far": uq.Truncated(STANDARD, low=40)}
    posterior = uq.calibrate(lambda x, far: {"y": 0 * x}, {"y": [0.1]}, priors, {"y": 1})
    agrees(posterior["x"], 50.5, 99 / np.sqrt(12))
    assert posterior["far"].mean() == pytest.approx(40.0249688, abs=0.0023)
    assert sum("did not inform" in finding for finding in posterior.findings) == 2


def test_the_evidence_of_a_one_sided_likelihood():
    noise = 1 / np.sqrt(100)  # so that the log likelihood is -50 x and a constant
    model, priors = lambda x: {"y": jnp.sqrt(x)}, {"x": uq.Exponential(1)}
    posterior = uq.calibrate(model, {"y": [0.0]}, priors, {"y": noise}, sampler=uq.SMC())
    assert posterior.log_evidence - stats.norm.logpdf(0, 0, noise) == pytest.approx(-3.931826, abs=0.1)


def test_a_model_that_is_nan_over_most_of_the_prior(agrees):
    def model(x):
        return {"y": jnp.where(x > 0.99, x, jnp.nan)}

    posterior = uq.calibrate(model, {"y": [1.0]}, {"x": uq.Uniform(0, 1)}, {"y": 1.0})
    agrees(posterior["x"], 0.995, 0.01 / np.sqrt(12))
    assert posterior.failed_runs > 0
    assert any("cut off part of the posterior" in finding for finding in posterior.findings)


def blow_up(adjoint, throw=False):
    def model(k):
        term, controller = diffrax.ODETerm(lambda t, y, _: k * y**2), diffrax.PIDController(1e-7, 1e-7)
        options = {"stepsize_controller": controller, "adjoint": adjoint, "throw": throw, "max_steps": 64}
        solution = diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0.0, 1.0, 0.1, jnp.ones(()), saveat=diffrax.SaveAt(ts=[1.0]), **options
        )
        return {"y": solution.ys[0]}

    return model


@pytest.mark.parametrize(
    "adjoint", [diffrax.RecursiveCheckpointAdjoint(), diffrax.ForwardMode()], ids=["reverse", "forward"]
)
def test_any_adjoint_serves_a_gradient_sampler(agrees, adjoint):
    # Student noise gives tails too heavy to expand, so the sampler has to go through the solver.
    noise, grid = {"y": uq.StudentNoise(0.2, 3)}, np.linspace(0, 0.999, 5000)
    posterior = uq.calibrate(
        blow_up(adjoint), {"y": [2.0]}, {"k": uq.Uniform(0, 2)}, noise, sampler=uq.MALA(), ess=4000
    )
    agrees(posterior["k"], *on_grid(grid, stats.t.logpdf(2, 3, 1 / (1 - grid), 0.2)), sd_error=0.12)
    assert posterior.failed_runs > 0


def test_a_solver_that_raises_is_explained():
    with pytest.raises(uq.ModelError, match=r"(?s)at k=[01]\.\d+.*throw=False"):
        uq.calibrate(blow_up(diffrax.ForwardMode(), True), {"y": [2.0]}, {"k": uq.Uniform(0, 2)}, {"y": 0.2})


def test_a_changed_global_is_never_served_stale(agrees):
    settings = {"gain": 1.0}

    def model(x):
        return {"y": settings["gain"] * x}

    for settings["gain"] in (1.0, 2.0):
        gain = settings["gain"]
        posterior = uq.calibrate(model, {"y": [1.0]}, {"x": STANDARD}, {"y": 1.0})
        agrees(posterior["x"], gain / (1 + gain**2), (1 + gain**2) ** -0.5)


def test_a_rule_less_its_trend_keeps_the_tolerance(monkeypatch):
    rng, time = np.random.default_rng(0), np.linspace(0.3, 6, 8)

    def pulse(time, height, rise, fall):
        return {"y": height * (1 - jnp.exp(-rise * time)) * jnp.exp(-fall * time)}

    logs = {"height": 1.0, "rise": 0.5, "fall": -1.5}
    curves = pulse(time, **{name: rng.lognormal(log, 0.2, (12, 1)) for name, log in logs.items()})["y"]
    table = {"unit": np.repeat(np.arange(12), 8), "time": np.tile(time, 12), "y": rng.normal(curves, 0.3).ravel()}
    priors = {
        k: uq.Population(uq.LogNormal, log_mean=uq.Normal(v, 0.5), log_sd=uq.HalfNormal(0.3)) for k, v in logs.items()
    }
    surveys, sample = [], calibration.sample
    monkeypatch.setattr(calibration, "sample", lambda survey, *rest: surveys.append(survey) or sample(survey, *rest))
    for seed in range(8):  # until one finds a trend worth taking off
        uq.calibrate(pulse, table, priors, {"y": uq.HalfNormal(1)}, unit="unit", over="time", ess=200, seed=seed)
        if surveys[-1].likelihood.rule.trend is not None:
            break
    likelihood, draws = surveys[-1].likelihood, surveys[-1].guess.draws[:100]
    assert likelihood.rule.trend is not None
    assert np.std(likelihood(draws) - likelihood.replace(rule=gauss_hermite(3, 13, 8))(draws)) < 0.02
    assert jax.jit(lambda x: likelihood.density()(x))(draws[0]) == pytest.approx(likelihood(draws[:1])[0], abs=1e-3)


@pytest.mark.slow
def test_a_rule_that_fails_only_in_a_tail_is_not_used(agrees):
    """Past the turn of the parabola a unit has a second peak, which only a wide population reaches."""

    def curved(a, b, c, d):
        return {f"y{i}": value + 0.3 * value**2 for i, value in enumerate((a, b, c, d))}

    rng = np.random.default_rng(0)
    table = {name: rng.normal(y, 0.5) for name, y in curved(*rng.normal(0, 0.5, (4, 30))).items()}
    priors = {name: uq.Population(uq.Normal, mean=0, sd=uq.HalfNormal(1) if name == "a" else 0.5) for name in "abcd"}
    posterior = uq.calibrate(curved, table, priors, dict.fromkeys(table, 0.5), ess=20_000)
    sds, scores = np.linspace(0.002, 3, 750), np.linspace(-8, 8, 801)
    values = sds[:, None, None] * scores
    integrands = np.exp(-(scores**2) / 2 - 2 * (table["y0"][:, None] - values - 0.3 * values**2) ** 2)
    agrees(posterior["a.sd"], *on_grid(sds, np.log(integrands.sum(axis=2)).sum(axis=1) - sds**2 / 2), 0.03, 0.03)
