"""Upper bounds on a point's distance from the optimal objective.

Neither a small step nor a small violation proves a small error on correlated columns, so the solver stops only
on one of these bounds.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpenreg._arrays import Array, namespace
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import reduce_together

_PROBE_STEPS = 64
# The probe's one assumption: its random start has at least this component along the flattest direction.
_LEAST_COMPONENT = 1e-4


class Assessment(NamedTuple):
    """How far a point is from optimal."""

    error: Array  # An upper bound on the objective's excess, from the violations that rounding cannot explain.
    inside: Array  # The largest violation among free coefficients.
    outside: Array  # The largest among those at zero or at a bound.
    floor: Array  # The rounding level at this point.


def default_tol(dtype: np.dtype) -> float:
    return 1e-7 if dtype == np.float64 else 1e-5


def resolvable(square_norm: Array, tol: Array) -> Array:
    """Whether scaled coefficients of this size keep the Gram's own rounding, which no solver can undo, below `tol`."""
    xp, dtype = namespace(square_norm, tol), square_norm.dtype
    return xp.finfo(dtype).eps * square_norm <= xp.maximum(tol, default_tol(dtype))


def rounding_level(l1_norm: Array) -> Array:
    """The size below which a violation cannot be told from the rounding in `linear - gram @ coef`."""
    # Float64 can afford a wide margin, which keeps steps from chasing rounding along a dependency between columns.
    margin = 64 if l1_norm.dtype == np.float64 else 1.5
    return margin * float(np.finfo(l1_norm.dtype).eps) * (1 + l1_norm)


def damping(dtype: np.dtype) -> float:
    """Curvature that steps add to the Gram's, so as not to chase rounding along a singular direction."""
    return float(np.finfo(dtype).eps) ** 0.75


def assess(penalty: Penalty, point: Point, violation: Array, free: Array, curvature: Array, floor: Array) -> Assessment:
    """Measure `point`, given a lower bound on the Gram's eigenvalues and the previous point's rounding level."""
    tiny = jnp.finfo(violation.dtype).tiny
    size = abs(violation)
    excess = jnp.where(size > floor, size, 0)
    l1_norm, curved, weighted_norm, shrink, inside, outside = reduce_together(
        [
            abs(point.coef),
            excess * excess * (1 / (curvature + penalty.l2 + tiny)),
            abs(point.coef) * (abs(point.pull) + penalty.l1),
        ],
        [excess * (1 / (penalty.l1 + tiny)), jnp.where(free, size, 0), jnp.where(free, 0, size)],
    )
    # Two bounds. Strong convexity gives one of second order in the violations, by far the tighter where it applies.
    # The other is the duality gap, at the residual shrunk until it is feasible.
    error = jnp.minimum(curved / 2, shrink * (shrink / 2 + weighted_norm))
    return Assessment(error, inside, outside, rounding_level(l1_norm))


def least_curvature(gram: Array) -> Array:
    """A lower bound on the smallest eigenvalue of a well-conditioned Gram, or 0.

    Conjugate gradients from a random start multiply each eigenvector's component by a polynomial in its
    eigenvalue. The polynomial is 1 at zero and falls up to its first root. So wherever it is still large
    before that root, while the residual is small, there is no eigenvalue.
    """
    dtype = gram.dtype
    start = np.random.default_rng(0).standard_normal(len(gram)).astype(dtype) * gram.diagonal()
    levels = (0.8 ** np.arange(48)).astype(dtype)

    def cleared(state: tuple[Array, ...]) -> Array:
        _, square, _, _, polynomial, _ = state
        return polynomial * _LEAST_COMPONENT > jnp.sqrt(square)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, square, residual, direction, polynomial, companion = state
        image = direction @ gram
        length = square / (direction @ image)
        residual = residual - length * image
        # Minus infinity marks a level for good, once a root has passed below it.
        polynomial = polynomial - length * levels * companion
        polynomial = jnp.where((polynomial > 0) & (length > 0), polynomial, -jnp.inf)
        new_square = residual @ residual
        momentum = new_square / square
        direction, companion = residual + momentum * direction, polynomial + momentum * companion
        return count + 1, new_square, residual, direction, polynomial, companion

    def going(state: tuple[Array, ...]) -> Array:
        count, square, _, _, polynomial, _ = state
        return (count < _PROBE_STEPS) & (square > (_LEAST_COMPONENT / 100) ** 2) & (polynomial[-1] > 0)

    ones = jnp.ones_like(levels)
    state = lax.while_loop(going, step, (0, start @ start, start, start, ones, ones))
    return jnp.max(levels * cleared(state))
