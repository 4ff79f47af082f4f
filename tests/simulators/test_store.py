import contextlib
import json
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import jaxuq as uq

CAMPAIGN = """
    import os, sys, time
    import numpy as np, jaxuq as uq

    folder, count, workers, pause = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])

    def simulator(a):
        time.sleep(pause)
        with open(folder + "/finished.log", "a") as log:
            print(a, file=log)
        return {"y": np.sin(a * np.arange(200))}

    box = uq.BlackBox(simulator, executor=workers or None, store=folder, fingerprint="campaign")
    if len(sys.argv) > 5:
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[5]),) * 2)
    results, paid = box.run_all([{"a": np.float64(a)} for a in range(count)])
    assert all(np.array_equal(r["y"], np.sin(a * np.arange(200.0))) for a, r in enumerate(results))
    print(paid)
"""


def stored(folder):
    with contextlib.closing(sqlite3.connect(folder / "runs.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [json.loads(row[0])["a"] for row in database.execute("SELECT inputs FROM runs")]


def finished(folder):
    log = folder / "finished.log"
    return [float(line) for line in log.read_text().split()] if log.exists() else []


def test_only_new_points_are_paid_for(tmp_path, points):
    calls = []

    def simulator(a):
        calls.append(a)
        return {"y": a / 3, "series": np.array([[a, 0.1 * a]])}

    first, paid = uq.BlackBox(simulator, store=tmp_path).run_all(points(1, 2, 2))
    assert (paid, calls) == (2, [1, 2])
    second, paid = uq.BlackBox(simulator, store=tmp_path).run_all(points(1, 2, 2, np.nextafter(2, 3)))
    assert (paid, len(calls)) == (1, 3)
    np.testing.assert_equal(second[:3], first)


def test_a_changed_model_gets_its_own_runs(tmp_path, caplog):
    state = {"gain": 2.0, "calls": 0}

    def simulator(a):
        state["calls"] += 1
        return a * state["gain"]

    box = uq.BlackBox(simulator, store=tmp_path)
    original = box.fingerprint
    assert (box(a=1), box(a=1), state["calls"]) == (2, 2, 1)
    state["gain"] = 3.0
    assert box(a=1) == 3
    assert original in caplog.text
    assert uq.BlackBox(simulator, store=tmp_path, fingerprint=original)(a=1) == 2


def test_failed_runs_are_run_again(tmp_path, points):
    def simulator(a):
        return a if a == 1 or (tmp_path / "licence").exists() else {2: np.nan}[a]

    box = uq.BlackBox(simulator, store=tmp_path)
    box.run_all(points(1, 2, 3))
    assert [(f.inputs["a"], f.reason[:8]) for f in box.failures] == [(2, "the outp"), (3, "KeyError")]
    (tmp_path / "licence").touch()
    assert box.run_all(points(1, 2, 3)) == ([1, 2, 3], 2)
    assert box.run_all(points(1, 2, 3)) == ([1, 2, 3], 0)


def test_other_files_are_refused_and_left_alone(tmp_path):
    def run(path):
        return uq.BlackBox(lambda a: a, store=path)(a=1)

    (notes := tmp_path / "notes.txt").write_text("not a database " * 20)
    run(tmp_path / "later.db")
    for name, statement in [("other.db", "CREATE TABLE t (x)"), ("later.db", "PRAGMA user_version = 2")]:
        with contextlib.closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    for name, message in [("notes.txt", "not a run store"), ("other.db", "not a run store"), ("later.db", "later")]:
        with pytest.raises(uq.InputError, match=message):
            run(tmp_path / name)
    assert notes.read_text() == "not a database " * 20


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_a_killed_campaign_resumes(tmp_path, script, wait_until, kills):
    command, moments = [*script(CAMPAIGN), tmp_path, str(50 * kills), "0", "0.001"], random.Random(0)
    for _ in range(kills):
        before = len(finished(tmp_path))
        with subprocess.Popen(command) as process:
            wait_until(lambda: len(finished(tmp_path)) > before)  # noqa: B023
            time.sleep(moments.uniform(0, 0.02))
            process.kill()
        # Only the run that the kill caught on its way to the store can be missing.
        assert set(finished(tmp_path)) - set(stored(tmp_path)) <= {finished(tmp_path)[-1]}
    left = 50 * kills - len(stored(tmp_path))
    assert 0 < left == int(subprocess.check_output(command))


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_an_interrupted_campaign_keeps_its_runs_and_leaves_no_process(tmp_path, script, wait_until, how):
    command = [*script(CAMPAIGN), tmp_path, "100000", "2", "0.05"]
    listen = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=listen) as process:
        wait_until(lambda: len(finished(tmp_path)) > 10)
        children, done = psutil.Process(process.pid).children(recursive=True), finished(tmp_path)
        process.send_signal(getattr(signal, how))
    assert len(set(done) - set(stored(tmp_path))) <= 2

    def is_gone(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, children)))


def test_two_processes_share_a_store(tmp_path, script):
    command = [*script(CAMPAIGN), tmp_path, "300", "0", "0.001"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(stored(tmp_path)) == list(range(300))


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on file size stands in for the full disk")
def test_a_full_disk_stops_the_campaign_and_spoils_nothing(tmp_path, script):
    command = [*script(CAMPAIGN), tmp_path, "100", "0", "0"]
    result = subprocess.run([*command, "200000"], capture_output=True, text=True)
    assert "Cannot write to the run store" in result.stderr
    assert stored(tmp_path) == finished(tmp_path)[:-1] != []
    left = 100 - len(stored(tmp_path))
    assert int(subprocess.check_output(command)) == left


def test_a_store_of_format_1_opens(data, tmp_path):
    """It holds runs of {"y": a / 3, "series": [a, 2 a]} at a = 0.1 and 2, and a failed one at 5."""
    store = shutil.copy(data / "stored" / "runs-1.sqlite", tmp_path)
    box = uq.BlackBox(lambda a: {"y": -1.0, "series": np.zeros(2)}, store=store, fingerprint="stored")
    assert box(a=0.1)["y"] == 0.1 / 3
    assert box(a=2)["series"].tolist() == [2, 4]
    assert box(a=5)["y"] == -1
