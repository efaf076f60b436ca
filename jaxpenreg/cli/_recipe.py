"""How columns become features. It is saved with a model, and applied again to new rows."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jaxpenreg._arrays import Array

MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Variable:
    """A column of the table, which gives one feature if it holds numbers and indicators if it holds text."""

    name: str
    levels: list[str] | None = None
    means: list[float] | None = None  # Of its features over the training rows: what stands in for an unknown value.

    @property
    def indicated(self) -> list[str]:
        """Every level, so that the penalty favours none as a baseline. Of two, the second says it all."""
        levels = self.levels or []
        return levels[1:] if len(levels) == 2 else levels

    @property
    def feature_names(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name}={level}" for level in self.indicated]

    def encode(self, values: Array) -> Array:
        """The (n, features) block, with NaN in the rows of a missing number or an unknown level."""
        if self.levels is None:
            return values[:, None]
        positions = {level: position for position, level in enumerate(self.levels)}
        codes = np.array([positions.get(label or MISSING_LEVEL, -1) for label in values])[:, None]
        return np.where(codes < 0, np.nan, codes == [positions[level] for level in self.indicated])


@dataclass(frozen=True)
class Recipe:
    """All that `predict` needs to know of the training table. It is saved with the model."""

    variables: list[Variable]
    targets: list[str]
    offset: str | None
    width: int | None  # The number of columns, if they had no names.

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for variable in self.variables for name in variable.feature_names)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        return cls(**{**saved, "variables": [Variable(**variable) for variable in saved["variables"]]})
