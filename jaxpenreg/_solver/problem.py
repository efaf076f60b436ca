"""What the solver minimises, and a point on the way there."""

from typing import NamedTuple

from jaxpenreg._arrays import Array
from jaxpenreg._penalties import Penalty


class Quadratic(NamedTuple):
    """The loss `1/2 - linear @ b + b @ gram @ b / 2`, which is never negative.

    The caller scales it so that the null model's loss is 1/2 and the Gram's diagonal is 1, or 0 for a column
    that the penalty holds at zero. Tolerances and rounding levels in the solver are therefore plain numbers.
    """

    gram: Array
    linear: Array


class Point(NamedTuple):
    """Coefficients with their pull, `linear - gram @ coef`; or the difference between two such points."""

    coef: Array
    pull: Array


def decrease(penalty: Penalty, first: Point, last: Point) -> Array:
    """How far the objective falls from `first` to `last`, to the digits of their difference."""
    net = (first.pull + last.pull - penalty.l2 * (first.coef + last.coef)) / 2
    return ((last.coef - first.coef) * net - penalty.l1 * (abs(last.coef) - abs(first.coef))).sum()
