"""A guess at the next lambda's solution: the parabola through the last three, with their gradients carried along."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpenreg._arrays import Array, nonzero
from jaxpenreg._solver.problem import Point

# A segment of the path says little about one that is more than this many times as long.
_STRETCH = 2


class History(NamedTuple):
    """The last solution, at `lam`, and how far it lies from the one at `earlier`. Infinity stands for none."""

    point: Point
    move: Point
    lam: Array
    earlier: Array


def no_history(like: Point) -> History:
    endless = np.full((), np.inf, like.coef.dtype)
    return History(like, like, endless, endless)


def forecast(past: History, point: Point, lam: Array, next_lam: Array) -> tuple[Point, Array, History]:
    """The guess at `next_lam`, given that `point` solves `lam`; coefficients to start from; and the longer history.

    Those lie on the secant. On the parabola, what the solver leaves unsolved would grow from lambda to lambda.
    """
    fall, last, before = lam - next_lam, past.lam - lam, past.earlier - past.lam
    straight = (past.lam < np.inf) & (fall <= _STRETCH * last)
    bent = straight & (past.earlier < np.inf) & (last <= _STRETCH * before)
    length = jnp.where(straight, fall / nonzero(last), 0)
    bend = jnp.where(bent, length * (fall + last) / nonzero(last + before), 0)
    back = jnp.where(bent, bend * last / nonzero(before), 0)
    move = jax.tree.map(jnp.subtract, point, past.point)
    ahead = jax.tree.map(lambda here, new, old: here + (length + bend) * new - back * old, point, move, past.move)
    return ahead, point.coef + length * move.coef, History(point, move, lam, past.lam)
