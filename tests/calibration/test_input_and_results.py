"""Refusals of bad input, findings, and what is stored and shown."""

import html.parser
import os
import shutil
import subprocess

import arviz
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxuq as uq

POPULATION = uq.Population(uq.Normal, mean=uq.Normal(0, 2), sd=uq.HalfNormal(1))
HOSTILE = "<script>document.title='x'</script> $a/b$"


def line(x, load=1.0):
    return {"y": x * load}


GOOD = {"model": line, "data": {"y": [1.0, 2.0, 1.5]}, "priors": {"x": POPULATION}, "noise": {"y": 0.1}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"priors": {"X": POPULATION}}, "no argument 'X'. Did you mean 'x'"),
        ({"model": lambda x, gain: {"y": x}}, "'gain' has no prior, column or default"),
        ({"model": lambda x: {"Y1": x}}, "no output 'y'"),
        ({"model": lambda x: {"y": jnp.ones(3) * x}}, r"'y' has shape \(3,\)"),
        ({"model": uq.BlackBox(lambda x: {"y": np.ones(3) * x})}, r"'y' has shape \(3,\)"),
        ({"model": lambda x: x}, "dict of named outputs"),
        ({"model": lambda x: {"y": np.sin(x)}}, "uq.BlackBox"),
        ({"model": lambda x: {"y": x if x > 0 else 0.0}}, "uq.BlackBox"),
        ({"model": lambda x: {"y": x * jnp.nan}}, "No feasible start"),
        ({"priors": {"x": 3.0}}, "prior of 'x' must be a continuous distribution"),
        ({"priors": {"x": uq.Population(uq.Normal, mean=0, sd=uq.Uniform(-1, 2))}}, "x.sd must be positive"),
        ({"priors": {"x": uq.Population(uq.Normal, mean=uq.Normal(0, 1), sd=-1)}}, "sd must be positive"),
        ({"noise": {"y": 0}}, "y.noise must be positive"),
        ({"noise": {"y": "error"}}, "'error'"),
        ({"noise": {"y": "s"}, "data": {"y": [1, 2], "s": [1, 0]}}, "Column 's' must be positive"),
        ({"noise": {"y": uq.LogNoise(0.1)}, "data": {"y": [1, -2]}}, "LogNoise"),
        ({"data": {"y": [1, 2], "x": [1, 2]}}, "'x' is to be inferred"),
        ({"correlated": ["x", "z"]}, "'z'"),
        ({"ess": 100, "draws": 100}, "not both"),
        ({"ess": 1e10}, "past the limit"),
        ({"chains": 0}, "chains"),
        ({"sampler": "NUTS"}, "sampler object"),
        ({"surrogate": "chaos"}, "surrogate must be"),
        (
            {"model": lambda x, t, load: {"y": x * t}, "data": {"y": [1, 2], "t": [1, 2], "load": [1, 2]}, "over": "t"},
            "'load' must be constant",
        ),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(uq.InputError, match=message):
        uq.calibrate(**GOOD | change)


def test_a_population_names_a_misspelt_parameter():
    with pytest.raises(uq.InputError, match=r"no parameter 'std'\. Did you mean 'sd'"):
        uq.Population(uq.Normal, mean=0, std=1)


def test_mild_misfit_and_outliers_inform():
    measured = np.random.default_rng(0).normal(1, 0.2, 200)
    measured[17] = 9
    posterior = uq.calibrate(line, {"y": measured}, {"x": uq.Normal(0, 2)}, {"y": 0.1})
    assert [finding[:11] for finding in posterior.findings] == ["Mild misfit", "Outlying un"]
    assert posterior.findings[1].endswith(": 17.")
    assert posterior.summary().attrs["findings"] == posterior.findings


def test_the_prior_check_shows_data_that_the_priors_cannot_give():
    table = uq.check_priors(**GOOD | {"data": {"y": [101.0, 102.0, 103.0]}}, draws=2000)
    assert table.loc[("y", "mean"), "share_above"] == 0
    assert table.loc[("y", "mean"), "q95"] == pytest.approx(1.645 * np.sqrt(4 + 1.01 / 3), rel=0.1)


@pytest.fixture(scope="module")
def posterior():
    table = {"motor": [HOSTILE, "b", "é"] * 2, HOSTILE: [1.0, 2.0, 1.5, 2.1, 3.9, 3.0], "load": [1] * 3 + [2] * 3}
    noise = {HOSTILE: uq.HalfNormal(0.3)}
    return uq.calibrate(lambda x, load: {HOSTILE: x * load}, table, {"x": POPULATION}, noise, unit="motor")


def test_a_stored_result_opens_whole(posterior, tmp_path):
    posterior.save(tmp_path / "p.nc")
    loaded = uq.load(tmp_path / "p.nc")
    assert str(loaded) == str(posterior)
    for question in (lambda p: p.summary(), lambda p: p.units(), lambda p: p.predictive_check()):
        pd.testing.assert_frame_equal(question(loaded), question(posterior))
    np.testing.assert_array_equal(loaded.share_outside("x", 0, 2), posterior.share_outside("x", 0, 2))
    with pytest.raises(uq.InputError, match="holds no code"):
        loaded.predict({"load": 3})
    loaded.model = posterior.model
    ask = {"conditions": {"load": 3}, "unit": "é", "noise": True}
    np.testing.assert_array_equal(loaded.predict(**ask)[HOSTILE], posterior.predict(**ask)[HOSTILE])


def test_arviz_opens_the_file_and_agrees_with_the_summary(posterior, tmp_path):
    posterior.save(tmp_path / "p.nc")
    theirs, ours = arviz.from_netcdf(tmp_path / "p.nc"), posterior.summary().loc["x.sd"]
    assert float(arviz.ess(theirs)["x.sd"]) == pytest.approx(ours.ess_bulk, rel=0.01)
    assert float(arviz.ess(theirs, method="tail", prob=(0.05, 0.95))["x.sd"]) == pytest.approx(ours.ess_tail, rel=0.01)
    assert float(arviz.rhat(theirs)["x.sd"]) == pytest.approx(ours.r_hat, abs=1e-6)
    assert float(arviz.mcse(theirs)["x.sd"]) == pytest.approx(ours.mcse, rel=0.01)


def test_the_report_is_self_contained_and_names_stay_text(posterior, tmp_path):
    posterior.report(tmp_path / "report.html")
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = (lambda tag, attrs: tags.append((tag, dict(attrs))), texts.append)
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8") + posterior._repr_html_())
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [attrs["src"][:10] for tag, attrs in tags if tag == "img"] == ["data:image"] * 4
    assert texts.count(f"{HOSTILE}.noise") == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
@pytest.mark.parametrize("count", [1, 20])
def test_the_report_in_a_browser(tmp_path, count):
    start = {f"{HOSTILE}{i}": 0.0 for i in range(count)}
    uq.sample(lambda p: -0.5 * sum(v**2 for v in p.values()), start, ess=400).report(tmp_path / "report.html")
    probe = "<script>onload = () => document.body.append('drawn ' + [...document.images].filter(i => i.naturalWidth).length + ' overflow ' + (document.documentElement.scrollWidth > innerWidth))</script>"  # noqa: E501
    page = tmp_path / "probed.html"
    page.write_text((tmp_path / "report.html").read_text(encoding="utf-8") + probe, encoding="utf-8")
    flags = "headless dump-dom disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "drawn 2 overflow false" in dom
    assert "<title>Posterior report</title>" in dom
    assert dom.count("&lt;script&gt;") == count


def test_a_seed_fixes_the_result():
    first, again, other = (uq.calibrate(**GOOD, seed=seed, draws=500, chains=3)["x.sd"] for seed in (1, 1, 2))
    assert first.shape == (3, 500)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "change",
    [
        {"data": {"y": [1.0, 2.0, 1.5001]}},
        {"model": lambda x: {"y": 1.0001 * x}},
        {"noise": {"y": 0.1001}},
        {"priors": {"x": uq.Population(uq.Normal, mean=uq.Normal(0, 2.001), sd=uq.HalfNormal(1))}},
    ],
)
def test_a_checkpoint_resumes_its_own_problem_and_no_other(tmp_path, change):
    first = uq.calibrate(**GOOD, draws=400, checkpoint=tmp_path / "chains.db")
    longer = uq.calibrate(**GOOD, ess=5000, checkpoint=tmp_path / "chains.db")
    np.testing.assert_array_equal(longer["x.sd"][:, :400], first["x.sd"])
    with pytest.raises(uq.InputError, match="have changed"):
        uq.calibrate(**GOOD | change, draws=400, checkpoint=tmp_path / "chains.db")


def test_files_of_format_1_open(data, tmp_path):
    """All three hold the posterior of a mean with prior N(0, 1), from units of sd 1 measured as 1, 2, 3."""
    calibration, bare = (uq.load(data / f"stored/{kind}-1.nc") for kind in ("calibration", "posterior"))
    priors = {"x": uq.Population(uq.Normal, mean=uq.Normal(0, 1), sd=1)}
    checkpoint = shutil.copy(data / "stored/checkpoint-1.db", tmp_path)
    resumed = uq.calibrate(line, {"y": [1, 2, 3]}, priors, {"y": 1}, draws=100, chains=8, checkpoint=checkpoint)
    np.testing.assert_allclose(resumed["x.mean"], calibration["x.mean"], rtol=1e-12)
    for draws in (calibration["x.mean"], bare["mean"]):
        assert (draws.mean(), draws.var()) == pytest.approx((6 / 5, 2 / 5), abs=0.1)
    np.testing.assert_allclose(calibration.units()["x.mean"], [1.1, 1.6, 2.1], atol=0.25)
    assert calibration.share_outside("x", high=6 / 5).mean() == pytest.approx(0.5, abs=0.15)
    calibration.report(tmp_path / "report.html")


def test_predictions_use_the_conditions_of_the_data_and_not_the_defaults(posterior):
    def model(x, load=1.0):
        return {"y": x * load, "unmeasured": jnp.sqrt(x - 2)}

    at_two = uq.calibrate(model, {"y": [3.8, 4.0, 4.2, 4.0], "load": [2] * 4}, {"x": POPULATION}, {"y": 0.1})
    assert np.median(at_two.predict()["y"]) == pytest.approx(4, abs=0.05)
    with pytest.raises(uq.InputError, match="Did you mean 'load'"):
        at_two.predict(pd.DataFrame({"Lod": [2, 3]}))
    with pytest.raises(uq.InputError, match="'load' varied in the data"):
        posterior.predict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": {"y": [1e12, 2e12, 3e12]}, "priors": {"x": uq.Uniform(0, 1)}}, "misses the typical measurement"),
        ({"data": {"y": [1, 1.1, -9999, 0.9]}, "priors": {"x": uq.Uniform(0.9, 1.1)}}, "units 2 lie over"),
        ({"data": {"y": [1.0] * 5}, "priors": {"x": uq.Uniform(0, 3)}, "noise": {"y": uq.HalfNormal(1)}}, "exactly"),
    ],
)
def test_data_that_cannot_be_measurements_are_refused(change, message):
    with pytest.raises(uq.UnreliableResult, match=message):
        uq.calibrate(**GOOD | change)


def test_dates_name_units():
    table = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03"]), "y": [1.0, 2.0, 3.0]})
    priors = {"x": uq.Population(uq.Normal, mean=uq.Normal(0, 1), sd=1)}
    posterior = uq.calibrate(lambda x: {"y": x}, table, priors, {"y": 1}, unit="day")
    assert list(posterior.units().index) == ["2020-01-01", "2020-01-02", "2020-01-03"]
    for day in (table.day[1], table.day[1].date(), table.day.to_numpy()[1], "2020-01-02"):
        assert posterior.predict(unit=day)["y"].mean() == pytest.approx(1.6, abs=0.08)
    table.loc[1, "day"] = pd.NaT
    with pytest.raises(uq.InputError, match="belongs to no unit"):
        uq.calibrate(lambda x: {"y": x}, table, priors, {"y": 1}, unit="day")


@pytest.mark.parametrize("sampler", [None, uq.RandomWalk(), uq.NUTS()])
def test_a_spent_budget_is_kept_to_and_keeps_the_draws(sampler):
    problem = (line, {"y": [0.4, 0.5]}, {"x": uq.Normal(0, 1)}, {"y": 0.1})
    options = {"surrogate": None, "max_runs": 20_000, "ess": 50_000, "sampler": sampler}
    with pytest.raises(uq.UnreliableResult, match="Raise max_runs") as refusal:
        uq.calibrate(*problem, **options)
    for result in (refusal.value.result, uq.calibrate(*problem, **options, check=False)):
        assert 19_000 < result.model_runs <= 20_000
        assert result["x"].mean() == pytest.approx(90 / 201, abs=0.01)


@pytest.mark.parametrize("score", [-6, 6])
def test_either_tail_of_a_positive_prior_is_a_finding(score):
    posterior = uq.calibrate(line, {"y": [np.exp(score)]}, {"x": uq.LogNormal(0, 1)}, {"y": uq.LogNoise(0.01)})
    assert posterior.findings == ["x lies 6.0 sds into the tail of its prior. Check that prior."]


def test_a_header_with_a_unit_is_not_silently_ignored():
    problem = (line, {"y": [2.0, 4.0], "Load [Nm]": [2, 4], "x (true)": [9, 9]}, {"x": uq.Normal(0, 9)}, {"y": 0.5})
    for columns, message in ((None, r"columns=\{'load': 'Load \[Nm\]'\}"), ({"Load [Nm]": "load"}, "wrong way round")):
        with pytest.raises(uq.InputError, match=message):
            uq.calibrate(*problem, columns=columns)
    posterior = uq.calibrate(*problem, columns={"load": "Load [Nm]"})
    assert posterior["x"].mean() == pytest.approx(1, abs=0.02)
    assert posterior.predict({"LOAD": 3})["y"].mean() == pytest.approx(3, abs=0.06)
    assert "2 rows, 2 units, with load known" in repr(posterior)
    assert uq.calibrate(*problem, columns={"load": None})["x"].mean() == pytest.approx(3, abs=0.05)
    with pytest.raises(uq.InputError, match="one value for all units"):
        posterior.share_outside("x", high=1)
    with pytest.raises(uq.InputError, match=r"one called 'z \[g\]'"):
        uq.identify(lambda x: {"y": x, "z": x}, {"y": [1, 2], "z [g]": [1, 2]}, {"x": 1.0})


def test_labels_that_differ_only_in_case_are_a_finding():
    table = {"unit": ["HS-1", "HS-2", "hs-2"], "y": [0.1, 0.2, 0.3]}
    findings = uq.calibrate(line, table, {"x": POPULATION}, {"y": 0.1}, unit="unit").findings
    assert any(finding.endswith("different units: HS-2, hs-2.") for finding in findings)


@pytest.mark.parametrize("header", ["Load [Nm]", None])
def test_a_table_of_conditions_may_use_the_models_own_names(header):
    table = {"y": [1.0, 1.0], "Load [Nm]": [1, 1]}
    posterior = uq.calibrate(line, table, {"x": uq.Normal(0, 9)}, {"y": 0.01}, columns={"load": header})
    for name in {"load", header or "load"}:
        assert posterior.predict(pd.DataFrame({name: [10.0]}))["y"].mean() == pytest.approx(10, abs=0.02)


@pytest.mark.parametrize("header", ["Load [Nm]", "Load / Nm", "Load in Nm"])
def test_a_file_with_units_in_all_its_headers_asks_for_columns(tmp_path, header):
    (tmp_path / "bench.csv").write_text(f"{header},y [rpm]\n1.0,3.01\n2.0,5.99\n")
    with pytest.raises(uq.InputError, match="but one called 'Load"):
        uq.calibrate(line, tmp_path / "bench.csv", {"x": uq.Normal(0, 9)}, {"y": 0.1})
