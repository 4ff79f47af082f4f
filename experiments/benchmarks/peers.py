"""Which peer script answers which workload, and how to read seconds from the JSON that it prints.

The scripts are other libraries' code tuned by hand, and are kept outside the project.
"""


def _sampling(goal):
    def read(printed):
        repeated = goal / printed["ess_per_s"]
        once = printed["surrogate_s"] + printed["compile_s"]
        return {"first": once + repeated, "repeated": repeated, "process": printed["import_s"] + once + repeated}

    return read


def _ode(printed):
    repeated = printed["us_per_solve"] / 1000
    return {"first": printed["compile_s"] + repeated, "repeated": repeated, "ok": printed["target_met"]}


def _part(name, seconds="seconds", error="rel_err"):
    return lambda printed: {
        "first": printed[name][seconds],
        "repeated": printed[name][seconds],
        "error": printed[name].get(error),
    }


_SAMPLERS = {
    "NumPyro": "bench_numpyro.py",
    "nutpie": "bench_nutpie.py",
    "OpenTURNS, by hand": "bench_openturns.py",
    "chaospy and emcee, by hand": "bench_emcee.py",
}
_CHAOS = {"OpenTURNS": "pce_openturns.py", "chaospy": "pce_chaospy.py"}


def _each(scripts, read):
    return {peer: (script, read) for peer, script in scripts.items()}


SCRIPTS = {
    "runs": _each(_SAMPLERS, _sampling(10_000)),
    "runs_long": _each(_SAMPLERS, _sampling(100_000)),
    "fleet": _each({"NumPyro": "fleet_numpyro.py", "nutpie": "fleet_nutpie.py"}, _sampling(2000)),
    "ode": _each(
        {"Diffrax Kvaerno3": "ode_diffrax.py", "CasADi": "ode_casadi.py", "SciPy and numba": "ode_scipy.py"}, _ode
    ),
    "pce_projection": _each(_CHAOS, _part("projection")),
    "pce_evaluation": _each(_CHAOS, _part("evaluation")),
    "pce_regression": _each(_CHAOS, _part("lars")) | {"OpenTURNS OMP": ("pce_openturns.py", _part("omp"))},
    "gp": _each(
        {"SMT": "gp_smt.py", "scikit-learn": "gp_sklearn.py", "OpenTURNS": "gp_openturns.py"},
        _part("borehole_400", "fit_s", "rmse_over_sd"),
    ),
}
# Scripts that read their table from the folder in DATA, and so can run at ten times the size.
SCALABLE = ("bench_numpyro.py", "fleet_numpyro.py")
# Peers written as workloads of this project.
WORKLOADS = {
    "lynx_hare": ("NumPyro", "numpyro_peer", "lynx_hare"),
    "theophylline": ("NumPyro", "numpyro_peer", "theophylline"),
    "identification": ("SciPy and numba", "identification", "identification_scipy"),
}
