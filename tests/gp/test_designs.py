import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import qmc

import jaxuq as uq
from jaxuq._designs.space_filling import latin_hypercube, sobol_points


def cube(k):
    return {f"x{i}": uq.Uniform(0, 1) for i in range(k)}


def rows(design):
    return [tuple(row) for row in np.round(np.transpose(list(design.values())), 12)]


@pytest.mark.parametrize(("n", "d"), [(1, 1), (2, 3), (3, 2), (50, 5), (300, 8), (4000, 2)])
def test_hypercube_has_a_point_in_every_slice(n, d):
    slices = np.sort((n * latin_hypercube(n, d, 1)).astype(int), axis=0)
    assert (slices == np.arange(n)[:, None]).all()


def test_hypercube_is_more_even_than_random_ones():
    design = latin_hypercube(50, 5, 0)
    plain = [qmc.LatinHypercube(5, rng=seed).random(50) for seed in range(30)]
    assert pdist(design).min() > max(pdist(points).min() for points in plain)
    assert qmc.discrepancy(design) < min(map(qmc.discrepancy, plain))


def test_sobol_points_are_nested_and_balanced():
    points = sobol_points(64, 3, 2)
    assert (sobol_points(37, 3, 2) == points[:37]).all()
    assert len({tuple(cell) for cell in (8 * points[:, :2]).astype(int)}) == 64


@pytest.mark.parametrize("kind", ["latin", "sobol"])
def test_space_filling_design_follows_the_distributions(kind):
    design = uq.space_filling_design({"a": uq.Normal(3, 2), "b": uq.Uniform(1, 2)}, 256, kind)
    assert (design["a"].mean(), design["a"].std(), design["b"].mean()) == pytest.approx((3, 2, 1.5), abs=0.03)


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8])
def test_cut_design_sizes(k):
    for settings, size in [((3, 1), 2 * k + 1), ((3, 2), 2 * k**2 + 1), ((5, 2), 8 * k**2 - 4 * k + 1)]:
        design = rows(uq.cut_design(cube(k), *settings))
        assert len(design) == len(set(design)) == size
    cornered = rows(uq.cut_design(cube(k), corners=True))
    assert len(cornered) == len(set(cornered)) == 2 * k**2 + 1 + 2**k * (k > 2)


def test_cut_designs_are_nested_and_finite():
    inputs = {"a": uq.Normal(0, 1), "b": uq.LogNormal(0, 1), "c": uq.Uniform(2, 5)}
    coarse, fine = (rows(uq.cut_design(inputs, levels)) for levels in (3, 5))
    assert set(coarse) < set(fine)
    assert np.isfinite(fine).all()


def test_cuts_pass_through_the_anchor():
    design = np.array(rows(uq.cut_design(cube(4), 5, anchor={"x0": 0.2, "x3": 1})))
    assert (design != [0.2, 0.5, 0.5, 1]).sum(axis=1).max() == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uq.cut_design(cube(3), order=3), "order"),
        (lambda: uq.cut_design(cube(40), corners=True), "limit"),
        (lambda: uq.cut_design(cube(3), anchor={"x9": 0}), "x9"),
        (lambda: uq.cut_design(cube(3), anchor={"x0": 7}), "outside"),
        (lambda: uq.space_filling_design(cube(3), 10, "grid"), "latin"),
    ],
)
def test_bad_designs_are_refused(call, message):
    with pytest.raises(uq.InputError, match=message):
        call()
