import numpy as np
import pandas as pd
import pytest

import jaxuq as uq
from jaxuq.drive import Bench, Drive, bench_runs, run, simulate
from jaxuq.drive._equations import STATES

TIME = np.linspace(0, 10, 6)
EXACT = dict.fromkeys(STATES, 0.0)


def test_runs_start_from_rest_within_the_bands_and_follow_their_distributions():
    bench = Bench(noise=EXACT)
    table = pd.DataFrame(bench.measure(60, time=TIME, voltage=uq.Normal(13.5, 0.7), R0=uq.Uniform(0.4, 0.5)))
    starts, stationary = table[table.time == 0], run(bench.drive, np.full(6, 1e5), 13.5)
    for name, band in bench.bands.items():
        assert np.abs(starts[name] - float(stationary[name][0])).max() <= band
    assert (starts.speed == 0).all()
    assert starts.clock.iloc[0] > 600 and np.diff(starts.clock).min() == pytest.approx(10 + bench.pause)
    assert starts.set_voltage.std() == pytest.approx(0.7, rel=0.25) and starts.set_R0.between(0.4, 0.5).all()


def test_it_waits_after_a_hot_run():
    table = Bench().measure(4, time=TIME, voltage=15, load=9)
    assert np.diff(table["clock"][::6]).min() > 12


def test_the_model_fits_its_default_drive_only_up_to_a_model_error():
    time, names = np.geomspace(1e-3, 10, 6), ("R0", "cm", "L", "J", "eps_iron", "mu_A", "mu_B", "mu_worm")

    def error(bench):
        model = simulate(time, 13.5, **{name: getattr(bench.drive, name) for name in names})
        return np.abs(bench.measure(time=time)["speed"] / model["speed"] - 1)[-1]

    assert error(Bench(Drive(), EXACT)) < 0.001 < error(Bench(noise=EXACT))


def test_a_load_ramp_gives_the_motor_characteristic():
    table = Bench(noise=EXACT).measure(time=TIME, load=(0, 10))
    np.testing.assert_allclose(table["load"], TIME)
    assert np.all(np.diff(table["speed"][1:]) < 0) and np.all(np.diff(table["current"][1:]) > 0)


def test_sensors_add_their_noise_and_the_seed_fixes_it():
    clean, noisy, again = (Bench(noise={"speed": sd}).measure(50, time=TIME, seed=3) for sd in (0, 2, 2))
    assert np.std(noisy["speed"] - clean["speed"]) == pytest.approx(2, rel=0.12) and "current" not in noisy
    np.testing.assert_array_equal(noisy["speed"], again["speed"])


def test_bench_runs_follow_the_papers_population():
    speed = bench_runs(2000, seed=1)["speed"]
    assert speed.mean() == pytest.approx(0.878, abs=0.004)
    assert speed.std() == pytest.approx(np.hypot(1.125 * 0.047, 0.00603), rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bench(noise={"sped": 1}), "Did you mean 'speed'"),
        (lambda: Bench(noise={"speed": -1}), "negative"),
        (lambda: Bench(pause=100).measure(time=TIME), "never reach their bands"),
        (lambda: Bench().measure(time=TIME, R0=-1), "R0 must be positive"),
        (lambda: Bench().measure(time=[-1, 1]), "time must"),
        (lambda: Bench().measure(load=(1, 2, 3)), "ramp"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(uq.InputError, match=message):
        call()
