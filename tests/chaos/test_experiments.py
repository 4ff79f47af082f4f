import pandas as pd
import pytest

from experiments.benchmarks.workloads import chaos
from experiments.chaos import accuracy
from experiments.functions import PROBLEMS


def test_the_accuracy_study_runs(tmp_path):
    accuracy.main(["--quick", "--out", str(tmp_path)])
    assert pd.read_csv(tmp_path / "chaos_accuracy.csv")["method"].nunique() == 3
    assert (tmp_path / "chaos_accuracy.png").stat().st_size > 1000


@pytest.mark.parametrize("workload", [chaos.pce_projection, chaos.pce_evaluation, chaos.pce_regression])
def test_workloads_give_right_answers(workload):
    job = workload(1)
    assert job.check(job.call())["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["borehole", "otl", "wing_weight"])
def test_indices_agree_with_sampling_the_true_function(name):
    import jaxuq as uq

    problem = PROBLEMS[name]
    indices = uq.fit(problem.model, problem.inputs, uq.AdaptiveProjection(1e-4, 3000)).sobol()
    assert pytest.approx(accuracy.reference_indices(problem), abs=3e-4) == indices.to_numpy().T
