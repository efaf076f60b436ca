"""A seeded sweep over family, storage, shape, options, scale, conditioning, schedule and interface.

`python -m tests.stress 5000` runs it. The reference's optimality conditions certify a path at `tol=0`, which then
judges the default fits.
"""

import collections
import sys
import warnings

import numpy as np
import scipy.sparse

import jaxpenreg as jpr
from jaxpenreg.reference import Glm
from tests.problems import excess, family_problem, random_options, regression

FAMILIES = ["gaussian", "gaussian", "responses", "binomial", "binomial", "poisson", "gamma", "multinomial", "cox"]
# Tall, nearly square, wide, and sparse enough to be solved by products.
SHAPES = [(60, 8), (60, 45), (30, 300), (400, 500)]


def make_case(seed, families=FAMILIES, shapes=SHAPES, wide_share=0.0):
    rng = np.random.default_rng([seed, 3])
    name, (n, p) = rng.choice(families), shapes[rng.choice(len(shapes))]
    family = "gaussian" if name == "responses" else str(name)
    X, y = regression(n, p, seed) if name == "gaussian" else family_problem(family, n, p, seed)
    conditioning = rng.choice(["plain", "plain", "chained", "duplicates", "heavy"])
    if conditioning == "heavy":
        X = X * rng.standard_t(2, X.shape)
    if n * p > 10**5:
        X = X * (rng.random(X.shape) < 0.02)
    if conditioning == "chained":
        X[:, 1::2] = X[:, : p - 1 : 2] + X[:, 1::2] * 10.0 ** rng.uniform(-3, -1)
    if conditioning == "duplicates":
        X[:, -3:] = 2 * X[:, :3]

    options = random_options(n, p, seed) | {"family": family, "l1_ratio": rng.choice([1, 1, 0.9, 0.3, 0.05, 0])}
    if "penalty_factor" in options:
        # More free columns could separate the classes, and leave no optimum.
        options["penalty_factor"][2:] += 0.1
    if name in ("responses", "multinomial") and rng.random() < 0.4:
        options["grouped"] = True
    x_scale, y_scale = 10.0 ** (rng.uniform(-12, 12, 2) * (rng.random(2) < 0.5) * [1, family == "gaussian"])
    for key, scale in (("lower", y_scale / x_scale), ("upper", y_scale / x_scale), ("offset", y_scale)):
        if key in options:
            options[key] = options[key] * scale
    sparse, interface = n * p > 10**5 or rng.random() < 0.2, rng.choice(["fit_path", "cross_validate", "fit"])
    # The wide schedule compiles anew for almost every problem.
    schedule = "wide" if rng.random() < wide_share else ["auto", 4][rng.choice(2)]
    return X * x_scale, y * y_scale, options, sparse, interface, schedule


def default_fits(interface, X, y, lambdas, options):
    if interface == "fit":
        return [jpr.fit(X, y, lam, **options) for lam in lambdas[::5]]
    if interface == "fit_path":
        return list(jpr.fit_path(X, y, lambdas=lambdas, **options))[::5]
    rows = np.arange(len(y))
    return list(jpr.cross_validate(X, y, lambdas=lambdas, folds=[(rows, rows)], **options).path)[::5]


def judge(X, y, options, sparse, interface, schedule):
    """One of right, wrong and unconverged."""
    given, problem = scipy.sparse.csr_array(X) if sparse else X, Glm(X, y, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jpr.ConvergenceWarning)
        exact = jpr.fit_path(given, y, n_lambdas=26, tol=0, **options)
        fits = default_fits(interface, given, y, exact.lambdas, options | {"schedule": schedule})
    if not all(fit.converged for fit in fits):
        return "unconverged"
    null = jpr.fit(given, y, 0, **options | {"penalty_factor": np.inf})
    size = np.sqrt(problem.objective(null.coef, null.intercept, 0))
    rows = np.flatnonzero(exact.converged[::5])
    path, exact = ([null, *(models[row] for row in rows)] for models in (fits, list(exact)[::5]))
    worst = max(problem.kkt_violation(fit.coef, fit.intercept, fit.lam) for fit in exact[1:])
    return "right" if worst <= 1e-7 * size and abs(excess(problem, path, exact)).max() <= 1e-7 else "wrong"


if __name__ == "__main__":
    outcomes = collections.Counter()
    # One family at a time, so that its compiled kernels are still at hand.
    for seed in sorted(range(*map(int, sys.argv[1:])), key=lambda seed: make_case(seed)[2]["family"]):
        outcomes[outcome := judge(*make_case(seed, wide_share=0.005))] += 1
        if outcome != "right":
            print(seed, outcome, flush=True)
    print(dict(outcomes))
