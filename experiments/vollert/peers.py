"""The errors of scikit-learn, SMT and OpenTURNS on the designs of `accuracy`, which reads peer_errors.csv.

It needs those three libraries and not jaxuq, so it can run in an environment of its own:

    python -m experiments.vollert.accuracy --export designs.npz
    python experiments/vollert/peers.py designs.npz > experiments/vollert/peer_errors.csv

Each has a range for every input and is tried with a Matern 5/2 and a Gaussian correlation.
"""

import itertools
import sys
import warnings

import numpy as np


def scikit_learn(x, y, new, smooth):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern

    shape = Matern(np.ones(x.shape[1]), (0.02, 1e4), nu=np.inf if smooth else 2.5)
    settings = {"alpha": 1e-9, "normalize_y": True, "n_restarts_optimizer": 2, "random_state": 0}
    return GaussianProcessRegressor(ConstantKernel(5, (0.01, 1e7)) * shape, **settings).fit(x, y).predict(new)


def smt(x, y, new, smooth):
    from smt.surrogate_models import KRG

    model = KRG(corr="squar_exp" if smooth else "matern52", theta0=[0.1], n_start=1, print_global=False)
    model.set_training_values(x, y)
    model.train()
    return model.predict_values(new)[:, 0]


def openturns(x, y, new, smooth):
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    k = x.shape[1]
    shape = ot.SquaredExponential([1.0] * k) if smooth else ot.MaternModel([1.0] * k, 2.5)
    search = ot.NLopt("LN_NELDERMEAD")
    search.setCheckStatus(False)
    fitter = ot.GaussianProcessFitter(x, y[:, None], shape, ot.ConstantBasisFactory(k).build())
    fitter.setOptimizationAlgorithm(search)
    fitter.setOptimizationBounds(ot.Interval([0.05] * k, [1000.0] * k))
    fitter.run()
    regression = ot.GaussianProcessRegression(fitter.getResult())
    regression.run()
    return np.array(regression.getResult().getMetaModel()(new))[:, 0]


def main(argv):
    warnings.simplefilter("ignore")
    stored = np.load(argv[0])
    print("function,runs,peer,correlation,error")
    for case in (key for key in stored if " " in key):
        name, runs = case.split()
        new, truth = stored[name][:, :-1], stored[name][:, -1]
        for peer, smooth in itertools.product((scikit_learn, smt, openturns), (False, True)):
            misses = [peer(rows[:, :-1], rows[:, -1], new, smooth) - truth for rows in stored[case]]
            error = np.median(np.sqrt(np.mean(np.square(misses), axis=1))) / truth.std()
            print(name, runs, peer.__name__, "gaussian" if smooth else "matern", f"{error:.4g}", sep=",", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
