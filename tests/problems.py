"""Seeded problems, and judges that share no code with the solver."""

import numpy as np
from hypothesis import strategies as st

from jaxpenreg import reference

seeds = st.integers(0, 2**32 - 1)
ratios = st.sampled_from([1.0, 1.0, 0.9, 0.3, 0.0])


def regression(n=60, p=8, seed=0, correlation=0.3):
    """Columns of unequal means and spreads, of which the first three carry signal."""
    rng = np.random.default_rng(seed)
    Z = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    y = Z[:, :3] @ np.array([2, -1.5, 1])[:p] + rng.normal(size=n) + 3
    return (Z + rng.normal(size=p) / 2) * rng.lognormal(size=p), y


def random_options(n, p, seed):
    """Each model option, on or off at random."""
    rng = np.random.default_rng([seed, 1])
    options = {
        "weights": rng.uniform(0.1, 3, n) * (rng.random(n) > 0.1),
        "offset": rng.normal(size=n),
        "penalty_factor": rng.choice([0, 0.5, 1, 1, 3, np.inf], p),
        "lower": rng.choice([-np.inf, -0.3, 0], p),
        "upper": rng.choice([np.inf, np.inf, 0.4, 0], p),
        "standardize": False,
        "intercept": False,
    }
    return {name: value for name, value in options.items() if rng.random() < 0.5}


def objectives(X, y, path, lambdas, l1_ratio=1.0, **options):
    """Each model's objective as a share of the null model's."""
    null = reference.fit(X, y, 0, **{**options, "penalty_factor": np.inf})
    values = [
        reference.objective(X, y, coef, intercept, lam, l1_ratio=l1_ratio, **options)
        for coef, intercept, lam in zip(np.asarray(path.coef), np.asarray(path.intercept), lambdas, strict=True)
    ]
    return np.array(values) / reference.objective(X, y, *null, 0, **options)


def worst_violation(X, y, path, **options):
    return max(reference.kkt_violation(X, y, fit.coef, fit.lam, l1_ratio=path.l1_ratio, **options) for fit in path)


def least_squares(X, y):
    solution = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    return solution[:-1], solution[-1]


def family_problem(family, n=60, p=8, seed=0):
    """X and a noisy y of this family, as the reference takes it: one-hot for classes, time and event for Cox."""
    X, y = regression(n, p, seed)
    rng, signal = np.random.default_rng([seed, 2]), (y - y.mean()) / y.std()
    noisy = signal + rng.normal(size=n)
    return X, {
        "gaussian": np.column_stack([y, noisy, rng.normal(size=n)]),
        "binomial": (noisy > np.median(noisy)) * 1.0,
        "poisson": rng.poisson(np.exp(signal)) * 1.0,
        "gamma": rng.gamma(2, np.exp(signal)),
        "multinomial": np.eye(3)[noisy.argsort().argsort() * 3 // n],
        "cox": np.column_stack([np.ceil(5 * rng.exponential(np.exp(-signal))), rng.random(n) < 0.7]),
    }[family]


def excess(problem, path, exact):
    """How far each objective of `path` is above that of `exact`, as a share of the first of `exact`."""
    ours, best = ([problem.objective(fit.coef, fit.intercept, fit.lam) for fit in models] for models in (path, exact))
    return (np.array(ours) - best) / best[0]


def worst_step(problem, path):
    return max(problem.kkt_violation(fit.coef, fit.intercept, fit.lam) for fit in path)
