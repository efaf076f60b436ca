"""Losses of the linear predictor. A family never sees X, and its built-in code runs on NumPy and JAX arrays alike."""

from typing import Any

from jaxpenreg._families.base import Family
from jaxpenreg._families.cox import Cox
from jaxpenreg._families.custom import Custom, Loss
from jaxpenreg._families.multinomial import Multinomial
from jaxpenreg._families.scalar import SCALAR_FAMILIES

__all__ = ["FAMILIES", "Family", "Loss", "find_family"]

FAMILIES: dict[str, Family] = {family.name: family for family in (*SCALAR_FAMILIES, Multinomial(), Cox())}


def find_family(family: Any) -> Family:
    """The family that a user's `family=` stands for."""
    if isinstance(family, str) and family in FAMILIES:
        return FAMILIES[family]
    if isinstance(family, type) or not callable(getattr(family, "loss", None)):
        raise ValueError(
            f"family must be one of {', '.join(map(repr, FAMILIES))} or an object with a `loss` method, "
            f"but is {family!r}."
        )
    return Custom.wrap(family)
