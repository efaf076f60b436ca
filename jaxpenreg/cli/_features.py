"""Turn the columns of a table into X and y, and into X again for new rows."""

from argparse import Namespace
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg.cli._cells import CellError, Cells, is_whole, sorted_levels
from jaxpenreg.cli._tables import Table
from jaxpenreg.cli._terminal import counted, listed, note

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


class Training(NamedTuple):
    X: Array
    y: Array
    family: str
    by_row: dict[str, Array]  # The library's keywords that take a value for each row.
    rows: Array  # Their positions in the table.
    recipe: Recipe


def find_roles(table: Table, targets: list[str], options: Namespace) -> dict[str, str]:
    """The columns that options such as --weights name."""
    special = {
        role: table.find(getattr(options, role))
        for role in ("event", "weights", "offset", "groups", "strata", "folds")
        if isinstance(getattr(options, role, None), str)
    }
    for role, name in special.items():
        if name in targets:
            raise ValueError(f"Column {name!r} cannot be both --target and --{role}.")
    return special


def prepare(cells: Cells, options: Namespace) -> Training:
    table = cells.table
    targets, categorical = table.find_all(options.target), table.find_all(options.categorical)
    special = find_roles(table, targets, options)
    family = options.family or _family(cells, targets, categorical, "event" in special)
    if (family == "cox") != ("event" in special):
        raise ValueError("--family cox and --event go together: --target is the time, and --event how it ended.")
    if len(targets) > 1 and family != "gaussian":
        raise ValueError(f"Only --family gaussian takes several targets, but there are {listed(targets)}.")

    required = {name: _outcome(cells, name, family) for name in targets}
    for role, name in special.items():
        required[name] = cells.numbers(name) if role in ("weights", "offset") else cells.labels(name)
    unused = {*required, *table.find_all(options.drop)}
    columns = _read_features(cells, [name for name in table.names if name not in unused], categorical)
    rows = _usable_rows(cells, required, columns, options.missing)

    variables, blocks = [], []
    for name, values in columns.items():
        variable, block = _learn(name, values[rows])
        variables.append(variable)
        blocks.append(block)
        if variable.levels and len({level.casefold() for level in variable.levels}) < len(variable.levels):
            note(f"Column {name!r} has levels that differ only in case: {listed(variable.levels)}.")
        if variable.levels is None and values[0] in (0, 1) and len(values) > 2 and (np.diff(values) == 1).all():
            note(f"Column {name!r} counts the rows. If it is not meant as a feature, leave it out with --drop.")

    by_row = {role: required[name][rows] for role, name in special.items()}
    outcomes = [required[name][rows] for name in targets]
    if family == "cox":
        outcomes.append(_events(by_row.pop("event"), special["event"], options.event_value))
    y = np.column_stack(outcomes) if len(outcomes) > 1 else _typed(outcomes[0])
    recipe = Recipe(variables, targets, special.get("offset"), None if table.has_header else table.width)
    by_row = {role: _typed(values) for role, values in by_row.items()}
    return Training(np.concatenate(blocks, axis=1), y, family, by_row, rows, recipe)


def prepare_new(cells: Cells, recipe: Recipe, missing: str | None) -> tuple[Array, Array | None, Array]:
    """X and the offset for the rows that can be predicted, and a mask of those rows."""
    table, variables = cells.table, [*recipe.variables, *([Variable(recipe.offset)] if recipe.offset else [])]
    names = [variable.name for variable in variables]
    if recipe.width is not None and (table.has_header or table.width != recipe.width):
        if len(table.names) != len(names) or recipe.offset:
            raise ValueError(
                f"The model knows its columns by position, so {table.file} must have {recipe.width} columns or just "
                f"the {len(recipe.variables)} that the model uses, but it has {len(table.names)}."
            )
        names = table.names
    if absent := [name for name in names if name not in table.names]:
        raise ValueError(f"{table.file} lacks {listed(absent)}, which the model needs. It has {listed(table.names)}.")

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
            problem = (
                "no value" if _is_missing(values)[row] else f"{values[row]!r}, a level that the model has not seen"
            )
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


def _family(cells: Cells, targets: list[str], categorical: list[str], has_event: bool) -> str:
    name = targets[0]
    if has_event:
        return "cox"
    if name not in categorical and cells.has_numbers(name):
        return "gaussian"
    if name not in categorical and (reason := cells.why_not_categories(name)):
        raise ValueError(f"Column {name!r} holds {reason}. Make it plain numbers, or add --family multinomial.")
    return "binomial" if len(set(cells.labels(name)) - {""}) <= 2 else "multinomial"


def _outcome(cells: Cells, name: str, family: str) -> Array:
    if family not in ("binomial", "multinomial"):
        return cells.numbers(name)
    labels = cells.labels(name)
    proportions = family == "binomial" and len(set(labels) - {""}) > 2 and cells.has_numbers(name)
    return cells.numbers(name) if proportions else labels


def _read_features(cells: Cells, names: list[str], categorical: list[str]) -> dict[str, Array]:
    columns, doubts = {}, []
    for name in names:
        if name not in categorical and cells.has_numbers(name):
            try:
                columns[name] = cells.numbers(name)
            except CellError as error:
                raise ValueError(f"{error} If the column holds categories, name it in --categorical.") from None
            continue
        columns[name] = cells.labels(name)
        if name not in categorical and (reason := cells.why_not_categories(name)):
            doubts.append(f"{name!r} holds {reason}")
    if doubts:
        raise ValueError(
            f"Column {'; '.join(doubts)}. Make such a column plain numbers, leave it out with --drop, "
            "or give each value an indicator with --categorical."
        )
    if empty := [name for name, values in columns.items() if _is_missing(values).all()]:
        note(f"Left out {listed(empty)}: no values.")
    if len(empty) == len(columns):
        raise ValueError(f"{cells.table.file} has no column left to be a feature.")
    return {name: values for name, values in columns.items() if name not in empty}


def _is_missing(values: Array) -> Array:
    return values == "" if values.dtype == object else np.isnan(values)


def _usable_rows(cells: Cells, required: dict[str, Array], features: dict[str, Array], missing: str | None) -> Array:
    table, columns = cells.table, {**required, **features}
    gaps = {name: gap for name, values in columns.items() if (gap := _is_missing(values)).any()}
    _refuse_totals(cells, columns)
    if not gaps:
        return np.arange(table.n_rows)
    counts = ", ".join(f"{name!r} ({gap.sum()})" for name, gap in list(gaps.items())[:12]) + ", ..." * (len(gaps) > 12)
    incomplete = np.any(list(gaps.values()), axis=0)
    if missing is None:
        raise ValueError(
            f"Values are missing in {counts}, first at {table.place(int(incomplete.argmax()))}. Add --missing drop to "
            f"leave out {counted(incomplete.sum(), 'row')}, or --missing fill to fill in the features."
        )
    dropped = np.zeros(table.n_rows, bool)
    for name, gap in gaps.items():
        dropped |= gap & (missing == "drop" or name in required)
    if dropped.all():
        raise ValueError(f"Every row has a missing value, in {counts}. Leave out columns with --drop.")
    if dropped.any():
        causes = [name for name in gaps if missing == "drop" or name in required]
        note(f"Dropped {dropped.sum()} of {table.n_rows} rows, for missing values in {listed(causes)}.")
    if filled := [name for name, gap in gaps.items() if (gap & ~dropped).any()]:
        note(f"Filled in {listed(filled)}: numbers with their mean, and text with the level {MISSING_LEVEL}.")
    return np.flatnonzero(~dropped)


def _refuse_totals(cells: Cells, columns: dict[str, Array]) -> None:
    """A spreadsheet's row of sums would pass for an extreme observation."""
    numbers = [values for values in columns.values() if values.dtype != object and np.isfinite(values[-1])]
    telling = [values for values in numbers if np.count_nonzero(np.nan_to_num(values[:-1])) > 3]
    if telling and all(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3, atol=0) for values in telling):
        raise ValueError(f"{cells.table.place(cells.table.n_rows - 1)} holds the totals of the rows above. Delete it.")


def _learn(name: str, values: Array) -> tuple[Variable, Array]:
    levels = None
    if values.dtype == object:
        levels = [MISSING_LEVEL] * bool((values == "").any()) + sorted_levels(values[values != ""])
    block = Variable(name, levels).encode(values)
    known = ~np.isnan(block[:, 0])
    means = block[known].sum(axis=0) / max(known.sum(), 1)
    return Variable(name, levels, means.tolist()), np.where(known[:, None], block, means)


def _typed(values: Array) -> Array:
    """Labels as integers if they all are, so that they sort by value."""
    if values.dtype != object:
        return values
    return values.astype(np.int64 if all(map(is_whole, set(values))) else str)


def _events(labels: Array, name: str, value: str | None) -> Array:
    levels = sorted_levels(labels)
    if value is None and not ({*levels} <= {"0", "1"} or {*levels} <= {"false", "true"}):
        raise ValueError(f"Column {name!r} holds {listed(levels)}. Say which marks an event with --event-value.")
    if value is not None and value not in levels:
        raise ValueError(f"--event-value is {value!r}, but column {name!r} holds {listed(levels)}.")
    return np.isin(labels, ["1", "true"] if value is None else [value]).astype(float)
