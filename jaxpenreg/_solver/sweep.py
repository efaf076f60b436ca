"""One cyclic pass of coordinate descent with covariance updates."""

import jax
import jax.numpy as jnp

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty
from jaxpenreg._solver.problem import Point
from jaxpenreg._solver.rows import Index, Rows, for_rows, get, put


def sweep(gram: Array, penalty: Penalty, start: Point, live: Rows) -> Point:
    """Minimise over each live coordinate in turn."""

    # Each move reaches the pull one step late. XLA then updates the pull in place; if the step read the pull
    # before writing it, XLA would copy it for every coordinate, which doubles the time.
    def update(j: Array, carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
        point, moved, move = carry
        pull = point.pull - move * get(gram, moved)
        old, curvature = get(start.coef, j), get(get(gram, j), j)
        new = jax.tree.map(lambda array: get(array, j), penalty).minimiser(get(pull, j) + curvature * old, curvature)
        return Point(put(point.coef, j, new), pull), j, new - old

    point, moved, move = for_rows(live, update, (start, Index(0), jnp.zeros((), gram.dtype)))
    return Point(point.coef, point.pull - move * get(gram, moved))
