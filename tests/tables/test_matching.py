import numpy as np
import pandas as pd
import pytest

import jaxuq as uq
from jaxuq._data.matching import read_observations

TABLE = {
    "motor": ["M10", "M2", "M10", "M2", "M2"],
    "Time": [2.0, 3.0, 1.0, 1.0, 2.0],
    "load": [5, 4, 5, 4, 4],
    "speed": [0.2, 0.5, 0.1, np.nan, np.nan],
    "current": [1.0, np.nan, 2.0, 3.0, np.nan],
    "note": ["a", "b", "c", "d", "e"],
}
OPTIONS = {"outputs": ["speed", "current"], "arguments": ["time", "load", "R", "L"], "unknown": ["R"]}


def observe(table=TABLE, **options):
    return read_observations(table, **OPTIONS | options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("over", ["time", "Time"])
def test_series_are_the_same_in_any_row_order(seed, over):
    found = observe(pd.DataFrame(TABLE).sample(frac=1, random_state=seed), unit="motor", over=over)
    assert (found.labels.tolist(), found.unit.tolist(), found.over) == (["M2", "M10"], [0, 0, 0, 1, 1], "time")
    assert {k: v.tolist() for k, v in found.conditions.items()} == {"time": [1, 2, 3, 1, 2], "load": [4, 4, 4, 5, 5]}
    np.testing.assert_array_equal(found.measured["speed"], [np.nan, np.nan, 0.5, 0.1, 0.2])
    np.testing.assert_array_equal(found.measured["current"], [3, np.nan, np.nan, 2, 1])


def test_units_without_a_unit_column():
    assert observe().unit.tolist() == [0, 1, 2, 3]
    assert observe(TABLE | {"load": 3}, over="time").unit.tolist() == [0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [(["10", "9"], [9, 10]), ([10.0, 9.0], [9, 10]), (["07", "7"], ["07", "7"]), (["1.10", "1.1"], ["1.1", "1.10"])],
)
def test_labels_stay_distinct_and_sort_naturally(cells, labels):
    assert observe({"motor": cells, "speed": [1, 2]}, outputs=["speed"], unit="motor").labels.tolist() == labels


def test_a_header_serves_one_name():
    table = {"r": [1], "L": [2]}
    found = observe(table, outputs=["speed"], arguments=["r", "R", "L"], columns={"speed": "L"})
    assert (list(found.conditions), found.measured["speed"].tolist()) == (["r"], [2])


def test_outputs_from_a_run_of_the_model():
    examples = []

    def outputs(example):
        examples.append(example)
        return ["time", "torque", "SPEED"]

    assert list(observe(outputs=outputs, unit="motor", over="time").measured) == ["SPEED"]
    assert (examples[0]["time"].tolist(), examples[0]["load"]) == ([1, 2, 3], 4)


def test_an_extra_column_may_be_empty_where_nothing_is_measured():
    found = observe(TABLE | {"sd": [1, 2, 3, None, None]}, outputs=["speed"], extras=["sd"])
    assert found.extras["sd"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"r": 1}, {}, "'R' is to be inferred.*column 'r'"),
        ({}, {"over": "time"}, "'load' changes within a series"),
        ({"load": [5, None, 5, 4, 4]}, {}, "row 1.*'load' is empty"),
        ({"sd": [None, 1, 1, 1, 1]}, {"extras": ["sd"]}, "row 0.*'sd' is empty"),
        ({"motor": ["a", "a", None, "b", "b"]}, {"unit": "motor"}, "row 2.*no unit"),
        ({"speed": np.nan}, {}, "'speed' is empty"),
        ({}, {"unit": "motr"}, "no column 'motr'. Did you mean 'motor'"),
        ({}, {"over": "t"}, "no column 't'"),
        ({}, {"outputs": lambda _: ["torque"]}, "no column 'torque'"),
        ({}, {"columns": {"sped": "note"}}, "'sped'.*Did you mean 'speed'"),
        ({}, {"columns": {"speed": "nte"}}, "'nte'.*Did you mean 'note'"),
    ],
)
def test_mistakes_are_named(changes, options, message):
    with pytest.raises(uq.InputError, match=message):
        observe(TABLE | changes, **options)
