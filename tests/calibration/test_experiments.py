import pytest

from experiments.benchmarks import chains, run
from experiments.calibration import ranks, traps


@pytest.fixture
def quick(tmp_path):
    return ["--quick", "--out", str(tmp_path)]


def test_ranks(quick):
    assert ranks.main(quick)["inside the band"].all()


def test_traps(quick):
    assert list(traps.main(quick).outcome) == ["right", "right"]


def test_chain_benchmark(quick):
    assert chains.main(quick).r_hat.max() < 1.5


def test_benchmark_runner(quick, tmp_path):
    assert run.main(quick).ok.all()
    assert "few_units" in (tmp_path / "benchmarks.md").read_text()
