"""Finish an unpenalized fit from the rows, where their Gram has lost digits: it squares the condition number."""

from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg._design.remote import Remote
from jaxpenreg._design.scaling import Units
from jaxpenreg._design.tiles import Data, Tiles, read_tiles
from jaxpenreg._inputs import Job

# A Gram with no eigenvalue below this loses two digits at most that the rows would keep.
_FLAT = 1e-4
# A column that the others leave less of than this share of its size differs from them by the rounding of its values.
_DEPENDENT, _DEPENDENT_FLOAT32 = 1e-12, 1e-6
# Among dependent columns, the solver's choice stands unless another explains this much more.
_WORTHWHILE = 1e-9
_NUMBERS_AT_ONCE = 2**18


class LeastSquares(NamedTuple):
    coef: Array
    intercept: Array
    explained: Array


def from_rows(job: Job, units: Units, gram: Array, coef: Array) -> LeastSquares | None:
    """Least squares by a QR factorization, or None if the solver's `coef` should stand. All arrays are NumPy's."""
    X, centre, spread, used = job.data.X, units.centre[0], units.spread[0], np.flatnonzero(units.unit[0])
    if isinstance(X, Remote) or job.model.bounded or not (units.valid[0] and spread[-1] and len(used)):
        return None
    if np.linalg.eigvalsh(gram[0][np.ix_(used, used)])[0] > _FLAT:
        return None
    import scipy.linalg

    # In units of each column's size, not of its spread, the rounding of the values is the same in all.
    sizes = np.hypot(centre, spread)[used]
    triangle = _triangle(job.data, np.append(used, -1), centre)
    columns, target = triangle[:, :-1] / sizes, triangle[:, -1]
    projected, factor, order = scipy.linalg.qr_multiply(columns, target, pivoting=True)
    pivots = abs(factor.diagonal())
    rank = np.count_nonzero(pivots > _DEPENDENT)
    if X.dtype == np.float32 and (pivots[:rank] < _DEPENDENT_FLOAT32).any():
        # The exact answer would be vast coefficients on that rounding.
        return None
    solution = np.zeros(len(used))
    solution[order[:rank]] = scipy.linalg.solve_triangular(factor[:rank, :rank], projected[:rank])

    before, after = (
        1 - (((target - columns @ scaled) / spread[-1]) ** 2).sum() for scaled in (coef[used] * sizes, solution)
    )
    if rank < len(used) and after < before + _WORTHWHILE:
        return None
    exact = np.zeros(len(coef))
    exact[used] = solution / sizes
    return LeastSquares(exact, centre[-1] - centre[:-1] @ exact, after)


def _triangle(data: Data, columns: Array, centre: Array) -> Array:
    """R of the QR factorization of these centred columns of `[X, y]`, under weights that sum to 1."""
    n_rows, width = len(data.y), len(centre)
    triangle, step = np.zeros((0, len(columns))), max(_NUMBERS_AT_ONCE // width, 4 * width)
    for rows in np.split(np.arange(n_rows), range(step, n_rows, step)):
        values, weights = read_tiles(data, Tiles(rows[None], np.array([len(rows)])))
        values = (values[0] - centre)[:, columns] * (1 if weights is None else np.sqrt(weights.T))
        triangle = np.linalg.qr(np.vstack([triangle, values]), mode="r")
    return triangle / np.sqrt(n_rows if data.weights is None else data.weights.sum())
