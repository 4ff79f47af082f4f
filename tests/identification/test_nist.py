"""The 27 nonlinear regressions of NIST's Statistical Reference Datasets."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxuq as uq

PROBLEMS = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2
Lanczos1 Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Nelson Rat42 Rat43 Roszman1
Thurber"""


def load(shared, name, xp=jnp):
    """The model, the table and the certified answers. NIST's formulas are Python, but for their brackets."""
    problem = json.loads((shared / "data/nist/certified.json").read_text())[name]
    values = np.loadtxt(shared / f"data/nist/{name}.dat", skiprows=problem["skip_lines"])
    table = dict(zip(problem["columns"], values.T, strict=True))
    response, formula = problem["model"].replace("[", "(").replace("]", ")").split("=")[-2:]
    if "log" in response:
        table["y"] = np.log(table["y"])
    names = [f"b{i + 1}" for i in range(len(problem["certified"]))]
    arguments = ", ".join(names + problem["columns"][1:])
    functions = {key: getattr(xp, key) for key in ("exp", "cos", "sin", "arctan", "pi")}
    model = eval(f"lambda {arguments}: {{'y': {formula.rsplit('+', 1)[0]}}}", functions)
    return model, table, names, problem


@pytest.mark.parametrize("name", PROBLEMS.split())
def test_certified_values_and_sds_from_both_starts(shared, name):
    model, table, names, problem = load(shared, name)
    for start in ("start1", "start2"):
        estimate = uq.identify(model, table, dict(zip(names, problem[start], strict=True)))
        np.testing.assert_allclose(list(estimate.values.values()), problem["certified"], rtol=1e-7)
        if name != "Lanczos1":  # its residual is rounding error
            np.testing.assert_allclose(list(estimate.sd.values()), problem["certified_sd"], rtol=1e-4)
        assert estimate.undetermined == []
