"""Turn the columns of a table into X and y, and learn the recipe for doing so again."""

import unicodedata
from argparse import Namespace
from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxpenreg._arrays import Array, shares
from jaxpenreg.cli._cells import CellError, Cells, is_missing, is_whole, sorted_levels
from jaxpenreg.cli._header import Header
from jaxpenreg.cli._numerals import fitting_marks
from jaxpenreg.cli._recipe import MISSING_LEVEL, Recipe, Variable
from jaxpenreg.cli._terminal import counted, listed, note


class Training(NamedTuple):
    X: Array
    y: Array
    family: str
    by_row: dict[str, Array]  # The library's keywords that take a value for each row.
    rows: Array  # Their positions in the table.
    recipe: Recipe


def find_roles(header: Header, targets: list[str], options: Namespace) -> dict[str, str]:
    """The columns that options such as --weights name."""
    special = {
        role: header.find(getattr(options, role))
        for role in ("event", "weights", "offset", "groups", "strata", "folds")
        if isinstance(getattr(options, role, None), str)
    }
    if options.event_value is not None and "event" not in special:
        raise ValueError("--event-value applies only with --event.")
    for role, name in special.items():
        if name in targets:
            raise ValueError(f"Column {name!r} cannot be both --target and --{role}.")
    return special


def prepare(cells: Cells, options: Namespace) -> Training:
    table = cells.table
    targets, categorical = table.header.find_all(options.target), table.header.find_all(options.categorical)
    special = find_roles(table.header, targets, options)
    family = options.family or _family(cells, targets, categorical, "event" in special)
    if (family == "cox") != ("event" in special):
        raise ValueError("--family cox and --event go together: --target is the time, and --event how it ended.")
    if len(targets) > 1 and family != "gaussian":
        raise ValueError(f"Only --family gaussian takes several targets, but there are {listed(targets)}.")

    required = {name: _outcome(cells, name, family, name in categorical) for name in targets}
    by_row = {
        role: cells.numbers(name) if role in ("weights", "offset") else cells.labels(name)
        for role, name in special.items()
    }
    required |= {special[role]: values for role, values in by_row.items()}
    for name in targets:
        if family == "multinomial":
            _note_twins(name, sorted_levels(required[name]))
        elif family == "gaussian" and options.family is None and len(targets) == 1:
            _note_two_values(name, required[name])
    unused = {*required, *table.header.find_all(options.drop)}
    columns = _read_features(cells, [name for name in table.header.names if name not in unused], categorical)
    rows = _usable_rows(cells, required, columns, options.missing)

    by_row = {role: values[rows] for role, values in by_row.items()}
    variables, blocks = [], []
    for name, values in columns.items():
        variable, block = _learn(name, values[rows], by_row.get("weights", np.ones(len(rows))))
        variables.append(variable)
        blocks.append(block)
        if variable.levels:
            _note_twins(name, variable.levels)
        elif len(values) > 2 and (np.diff(values) == 1).all():
            note(f"Column {name!r} counts the rows. If it is not meant as a feature, leave it out with --drop.")

    outcomes = [required[name][rows] for name in targets]
    if family == "cox":
        outcomes.append(_events(by_row.pop("event"), special["event"], options.event_value))
    y = np.column_stack(outcomes) if len(outcomes) > 1 else _typed(outcomes[0])
    recipe = Recipe(variables, targets, special.get("offset"), None if table.has_header else table.width)
    by_row = {role: _typed(values) for role, values in by_row.items()}
    return Training(np.concatenate(blocks, axis=1), y, family, by_row, rows, recipe)


def _family(cells: Cells, targets: list[str], categorical: list[str], has_event: bool) -> str:
    name = targets[0]
    if has_event:
        return "cox"
    if name not in categorical and cells.has_numbers(name):
        return "gaussian"
    if name not in categorical and (reason := cells.why_not_categories(name)):
        raise ValueError(f"Column {name!r} holds {reason}. Make it plain numbers, or add --family multinomial.")
    return "binomial" if len(set(cells.labels(name)) - {""}) <= 2 else "multinomial"


def _note_two_values(name: str, values: Array) -> None:
    if len(np.unique(values[~np.isnan(values)])) == 2:
        note(f"Column {name!r} has two values, and is fitted as a number. For classes, add --family binomial.")


def _note_twins(name: str, levels: list[str]) -> None:
    """They may be one level typed in two ways, or two codes such as "m" and "M". Only the user knows."""
    keys = [unicodedata.normalize("NFKC", level).casefold().rstrip(".") for level in levels]
    counts = Counter(keys)
    if twins := [level for level, key in zip(levels, keys, strict=True) if counts[key] > 1]:
        note(f"Column {name!r} has levels that look alike, and are kept apart: {listed(twins)}.")


def _outcome(cells: Cells, name: str, family: str, categorical: bool) -> Array:
    if family == "binomial":
        return cells.numbers(name) if _holds_proportions(cells, name, categorical) else cells.labels(name)
    return cells.labels(name) if family == "multinomial" else cells.numbers(name)


def _holds_proportions(cells: Cells, name: str, categorical: bool) -> bool:
    """Whether a binomial target is proportions. Two values such as 0.25 and 0.75 are, as they are in Python."""
    levels = set(cells.labels(name)) - {""}
    if len(levels) > 2:
        return cells.has_numbers(name)
    if categorical or all(map(is_whole, levels)) or not all(map(fitting_marks, levels)):
        return False
    values = cells.numbers(name)
    return not ((values < 0) | (values > 1)).any()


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
    if empty := [name for name, values in columns.items() if is_missing(values).all()]:
        note(f"Left out {listed(empty)}: no values.")
    if len(empty) == len(columns):
        raise ValueError(f"{cells.table.file} has no column left to be a feature.")
    return {name: values for name, values in columns.items() if name not in empty}


def _usable_rows(cells: Cells, required: dict[str, Array], features: dict[str, Array], missing: str | None) -> Array:
    table, columns = cells.table, {**required, **features}
    gaps = {name: gap for name, values in columns.items() if (gap := is_missing(values)).any()}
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
        place = cells.table.place(cells.table.n_rows - 1)
        raise ValueError(f"{place} holds the totals of the rows above. Delete it or, if it is data, move it up.")


def _learn(name: str, values: Array, weights: Array) -> tuple[Variable, Array]:
    levels = None
    if values.dtype == object:
        levels = [MISSING_LEVEL] * bool((values == "").any()) + sorted_levels(values[values != ""])
    block = Variable(name, levels).encode(values)
    known = ~np.isnan(block[:, 0])
    weights, values = weights * known, np.nan_to_num(block)
    # Measured from one of its values, a constant column's mean is exact, so filling in leaves it constant.
    origin = values[weights.argmax()]
    means = origin + shares(weights) @ (values - origin)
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
