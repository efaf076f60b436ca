"""How columns become features. It is saved with a model, and applied again to new rows."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg.cli._cells import Cells, is_missing
from jaxpenreg.cli._terminal import listed, note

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
        return (self.levels or [])[len(self.levels or []) == 2 :]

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


def prepare_new(cells: Cells, recipe: Recipe, missing: str | None) -> tuple[Array, Array | None, Array]:
    """X and the offset for the rows that can be predicted, and a mask of those rows."""
    table, variables = cells.table, [*recipe.variables, *([Variable(recipe.offset)] if recipe.offset else [])]
    names, found = [variable.name for variable in variables], table.header.names
    if recipe.width is not None and (table.has_header or table.width != recipe.width):
        if len(found) != len(names) or recipe.offset:
            raise ValueError(
                f"The model knows its columns by position, so {table.file} must have {recipe.width} columns or just "
                f"the {len(recipe.variables)} that the model uses, but it has {len(found)}."
            )
        names = found
    if absent := [name for name in names if name not in found]:
        raise ValueError(f"{table.file} lacks {listed(absent)}, which the model needs. It has {listed(found)}.")

    blocks, usable = [], np.ones(table.n_rows, bool)
    for name, variable in zip(names, variables, strict=True):
        values = cells.numbers(name) if variable.levels is None else cells.labels(name)
        block = variable.encode(values)
        unknown = np.isnan(block[:, 0])
        if unknown.any() and missing == "fill" and variable.means is not None:
            block = np.where(unknown[:, None], variable.means, block)
            note(f"Used the training mean for {unknown.sum()} missing or unknown values of {name!r}.")
        elif unknown.any() and missing != "drop":
            row = int(unknown.argmax())
            problem = "no value" if is_missing(values)[row] else f"{values[row]!r}, a level that the model has not seen"
            fill = ", or --missing fill to use the training mean" if variable.means is not None else ""
            raise ValueError(
                f"{table.place(row)}: column {name!r} has {problem}. Add --missing drop to leave such rows blank{fill}."
            )
        usable &= ~np.isnan(block[:, 0])
        blocks.append(block)
    if not usable.any():
        raise ValueError(f"Every row of {table.file} has a missing or unknown value.")
    if not usable.all():
        note(f"Left {(~usable).sum()} of {table.n_rows} predictions blank, for missing or unknown values.")
    offset = blocks.pop()[usable, 0] if recipe.offset else None
    return np.concatenate(blocks, axis=1)[usable], offset, usable
