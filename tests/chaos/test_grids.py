import json
import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

import jaxuq as uq
from jaxuq._quadrature.polynomials import Polynomials

UNIFORM, NORMAL = uq.Uniform(-1, 1), uq.Normal(0, 1)


def copies(distribution, count):
    return {f"x{i}": distribution for i in range(count)}


@pytest.mark.parametrize(
    "table", ["clenshaw_curtis", "clenshaw_curtis_slow", "gauss_patterson", "gauss_patterson_slow"]
)
def test_node_counts_match_published_tables(shared, table):
    counts = json.loads((shared / "reference/sparse_grid_counts.json").read_text())[table]
    rule = table.replace("_", "-")
    for dimension, by_level in counts["points_by_dimension_then_level"].items():
        inputs = copies(UNIFORM, int(dimension))
        for level, count in enumerate(by_level):
            assert uq.sparse_grid_size(inputs, level, rule) == count
            if count < 1500 and level < 8:
                assert len(uq.sparse_grid(inputs, level, rule)[1]) == count


def test_genz_keister_counts_match_published_tables(shared):
    counts = json.loads((shared / "reference/sparse_grid_counts.json").read_text())["genz_keister_slow"]
    for level, count in enumerate(counts["points_1d_by_level"]):
        assert len(uq.sparse_grid({"x": NORMAL}, level, "genz-keister")[1]) == count
    for entry in counts["entries"]:
        arguments = copies(NORMAL, entry["dimension"]), entry["level"], "genz-keister"
        assert uq.sparse_grid_size(*arguments) == len(uq.sparse_grid(*arguments)[1]) == entry["points"]


@pytest.mark.parametrize(("dimension", "level", "count"), [(2, 5, 145), (40, 2, 3281)])
def test_clenshaw_curtis_sizes(dimension, level, count):
    nodes, weights = uq.sparse_grid(copies(uq.Uniform(0, 1), dimension), level, "clenshaw-curtis")
    assert len(weights) == len(np.unique(np.array(list(nodes.values())), axis=1).T) == count
    assert weights @ (nodes["x0"] ** 2 * nodes["x1"] ** 3) == pytest.approx(1 / 12, rel=1e-11)


@pytest.mark.parametrize("level", [0, 1, 2, 5, 6, {"a": 6, "b": 2, "c": 3}, {"a": 4, "b": 0, "c": 1}])
@pytest.mark.parametrize("rule", ["gauss", "leja", {"a": "clenshaw-curtis"}, {"b": "genz-keister", "c": "leja"}])
def test_the_count_is_known_beforehand(level, rule):
    inputs = {"a": UNIFORM, "b": NORMAL, "c": uq.Gamma(2, 1)}
    _, weights = uq.sparse_grid(inputs, level, rule)
    assert len(weights) == uq.sparse_grid_size(inputs, level, rule)
    assert weights.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("rule", "distribution", "level", "exactness"),
    [
        *(("gauss-patterson", UNIFORM, level, 3 * 2**level - 1) for level in (1, 2, 4, 6, 7)),
        *(("genz-keister", NORMAL, level, 2 * level + 1) for level in (2, 3, 7, 8, 14, 15, 16, 25)),
        ("clenshaw-curtis", UNIFORM, 7, 129),
        ("leja", NORMAL, 5, 62),
    ],
)
def test_rules_integrate_polynomials_exactly(rule, distribution, level, exactness):
    nodes, weights = uq.sparse_grid({"x": distribution}, level, rule)
    degrees = np.arange(exactness + 1)[:, None]
    if distribution is UNIFORM:
        values = scipy.special.eval_legendre(degrees, nodes["x"])
        assert weights.min() > 0
    else:
        values = scipy.special.eval_hermitenorm(degrees, nodes["x"]) / np.sqrt(scipy.special.factorial(degrees))
    np.testing.assert_allclose(values @ weights, degrees[:, 0] == 0, atol=1e-10)


def test_200_gauss_points():
    nodes, weights = uq.sparse_grid({"x": UNIFORM}, 199)
    assert len(weights) == 200
    assert weights @ np.cos(40 * nodes["x"]) == pytest.approx(math.sin(40) / 40, abs=1e-13)


def test_a_full_tensor_grid():
    nodes, weights = uq.sparse_grid({"a": UNIFORM, "b": NORMAL}, {"a": 2, "b": 3}, tensor=True)
    assert len(weights) == 12
    assert weights @ (nodes["a"] ** 4 * nodes["b"] ** 6) == pytest.approx(3)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (uq.Beta(0.5, 0.5, 1, 4), scipy.stats.beta(0.5, 0.5, 1, 3)),
        (uq.Beta(2, 7), scipy.stats.beta(2, 7)),
        (uq.Gamma(3, 2e-9), scipy.stats.gamma(3, scale=2e-9)),
        (uq.Exponential(4), scipy.stats.expon(scale=0.25)),
        (uq.Normal(5, 2), scipy.stats.norm(5, 2)),
        (uq.LogNormal(1, 0.5), scipy.stats.lognorm(0.5, scale=math.e)),
    ],
)
def test_the_numerical_basis_finds_the_classical_ones(ours, theirs):
    from jaxuq._distributions.derived import as_distribution

    exact, found = Polynomials.of(ours, 20), Polynomials.of(as_distribution(theirs, "x"), 20)
    assert found.coordinate == exact.coordinate
    np.testing.assert_allclose([found.shift, found.scale], [exact.shift, exact.scale], rtol=1e-9)
    np.testing.assert_allclose(found.diagonal, exact.diagonal, atol=1e-8)
    np.testing.assert_allclose(found.off_diagonal, exact.off_diagonal, rtol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "level", "rule", "message"),
    [
        (copies(UNIFORM, 10), 10, "clenshaw-curtis", "25,370,753 nodes.*AdaptiveProjection"),
        (copies(UNIFORM, 100), 50, "gauss", "nodes, and the limit"),
        ({"x": UNIFORM}, 30, "clenshaw-curtis", "nodes"),
        ({"x": uq.Gamma(2, 1)}, 500, "gauss", "overflow"),
        ({"x": NORMAL}, 2, "clenshaw-curtis", "bounded input, and 'x'"),
        ({"x": NORMAL}, 2, "gauss-patterson", "uniform input"),
        ({"x": UNIFORM}, 2, "genz-keister", "normal"),
        ({"x": UNIFORM}, 2, "clenshaw", "Did you mean 'clenshaw-curtis'"),
        ({"x": UNIFORM}, -1, "gauss", "level must be a whole number"),
        ({"x": UNIFORM}, {"y": 2}, "gauss", "'y', which is no input"),
    ],
)
def test_refusals(inputs, level, rule, message):
    with pytest.raises(uq.InputError, match=message):
        uq.sparse_grid(inputs, level, rule)
