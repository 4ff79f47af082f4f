import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import jaxuq as uq
from jaxuq._models import dispatch


@pytest.fixture
def impatient(monkeypatch):
    """Every run counts as slow, on a machine with two cores."""
    for name in ("_SLOW_RUN_SECONDS", "_PATIENCE_SECONDS", "_START_SECONDS"):
        monkeypatch.setattr(dispatch, name, 0)
    monkeypatch.setattr(dispatch, "_SEND_BYTES_PER_SECOND", np.inf)
    monkeypatch.setattr(dispatch, "usable_cores", lambda: 2)


def spawning_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def test_a_black_box_is_called_like_its_function():
    box = uq.BlackBox(lambda a, b=2: {"y": a * b})
    assert box(a=3) == {"y": 6}
    with pytest.raises(uq.InputError, match="'c'"):
        box(a=3, c=1)
    with pytest.raises(uq.ModelError, match=r"(?s)a=3.*ZeroDivisionError.*test_running"):
        uq.BlackBox(lambda a: 1 / 0)(a=3)
    with pytest.raises(uq.InputError, match="real numbers"):
        uq.BlackBox(lambda a: None)(a=3)


@pytest.mark.parametrize(
    "options", [{"executor": "dask"}, {"executor": 0}, {"timeout": 0}, {"retries": -1}, {"store": 3}, {"files": "none"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(uq.InputError):
        uq.BlackBox(lambda a: a, **options)


def test_runs_cannot_spoil_each_other_through_arrays():
    buffer, times = np.zeros(2), np.array([1.0, 2.0])

    def simulator(a, time):
        time *= a
        buffer[:] = time
        return buffer

    results, _ = uq.BlackBox(simulator).run_all([{"a": a, "time": times} for a in (2.0, 3.0)])
    np.testing.assert_array_equal(results, [[2, 4], [3, 6]])


def test_a_quick_function_stays_in_this_process(points):
    assert set(uq.BlackBox(lambda a: os.getpid()).run_all(points(*range(1000)))[0]) == {os.getpid()}


def test_a_slow_function_moves_to_workers_with_its_globals_as_they_are_now(impatient, module, points):
    helpers = module("GAIN = 1\ndef scale(a): return a * GAIN")
    for helpers.GAIN in (2, 3):
        results, _ = uq.BlackBox(lambda a: [helpers.scale(a), os.getpid()]).run_all(points(*range(5)))
        values, processes = np.transpose(results)
        assert values.tolist() == [a * helpers.GAIN for a in range(5)]
        assert processes[0] == os.getpid() not in processes[1:]


def test_a_slow_function_stays_if_workers_would_differ(impatient, points, caplog):
    generator, lock = np.random.default_rng(0), threading.Lock()
    results, _ = uq.BlackBox(lambda a: generator.random()).run_all(points(*range(6)))
    assert results == np.random.default_rng(0).random(6).tolist()
    assert uq.BlackBox(lambda a: a + lock.locked()).run_all(points(*range(6)))[0] == list(range(6))
    assert caplog.text.count("one point at a time") == 2
    with pytest.raises(uq.InputError, match="cannot be sent"):
        uq.BlackBox(lambda a: a + lock.locked(), executor=2)(a=1)


def test_workers_need_no_main_guard_and_no_jax(script):
    command = script("""
        import sys, jaxuq as uq
        print(uq.BlackBox(lambda a: a + ("jax" in sys.modules), executor=1)(a=2))
    """)
    assert subprocess.check_output(command, text=True) == "2.0\n"


@pytest.mark.parametrize("make", [ThreadPoolExecutor, spawning_pool])
@pytest.mark.parametrize("timeout", [None, 100])
def test_any_executor_runs_a_closure(make, timeout, points):
    gain = 3.0
    with make() as executor:
        results, paid = uq.BlackBox(lambda a: gain / float(a), executor, timeout=timeout).run_all(points(2, 0, 3))
    assert (results[0], results[2], paid) == (1.5, 1, 3)
    assert "ZeroDivisionError" in results[1].reason


def test_runs_overlap(points):
    barrier = threading.Barrier(8, timeout=60)
    with ThreadPoolExecutor(8) as executor:
        assert sorted(uq.BlackBox(lambda a: barrier.wait(), executor).run_all(points(*range(8)))[0]) == [*range(8)]


def test_a_crash_or_a_hang_costs_only_its_own_run(points):
    def simulator(a):
        print("solver at", a, file=sys.stderr)
        if a == 1:
            os._exit(7)
        time.sleep(1000 * (a == 2))
        return a

    results, _ = uq.BlackBox(simulator, executor=2, timeout=2).run_all(points(*range(5)))
    assert [results[i] for i in (0, 3, 4)] == [0, 3, 4]
    assert results[1].reason == "its process died EXIT(7). It said:\nsolver at 1.0"
    assert results[2].reason == "it was stopped at the time limit of 2 s. It said:\nsolver at 2.0"


def test_a_broken_executor_is_reported(points):
    with spawning_pool() as executor, pytest.raises(uq.ModelError, match=r"executor stopped.*a=5"):
        uq.BlackBox(lambda a: os._exit(1), executor).run_all(points(5, 6))


@pytest.mark.parametrize(("retries", "succeeds"), [(1, False), (5, True)])
def test_retries(points, retries, succeeds):
    attempts = itertools.count()
    box = uq.BlackBox(lambda a: a if a == 0 or next(attempts) == 2 else sys.exit("no licence"), retries=retries)
    results, paid = box.run_all(points(0, 1))
    assert (results[1] == 1, not box.failures, paid) == (succeeds, succeeds, 4 if succeeds else 3)
