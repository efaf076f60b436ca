"""The `predict` command: apply a saved model's recipe to new rows."""

import dataclasses
from argparse import Namespace
from typing import Any

import numpy as np

from jaxpenreg import _storage
from jaxpenreg._arrays import Array
from jaxpenreg._results import CrossValidation, Fit
from jaxpenreg.cli._cells import Cells, is_missing
from jaxpenreg.cli._header import tidy
from jaxpenreg.cli._outputs import as_csv, check_outputs, write
from jaxpenreg.cli._recipe import Recipe, Variable
from jaxpenreg.cli._tables import Table
from jaxpenreg.cli._terminal import listed, note


def predict(options: Namespace) -> None:
    check_outputs([options.file, options.model], [options.output])
    saved = _storage.read(options.model)
    model = _chosen(saved.result, options)
    recipe = _recipe_of(model) if saved.table is None else Recipe.from_json(saved.table)
    table = Table(options, [variable.name for variable in recipe.variables], keep_empty_rows=True)
    if options.offset:
        recipe = dataclasses.replace(recipe, offset=table.header.find(options.offset))
    elif model.has_offset and not recipe.offset:
        raise ValueError("The model was fitted with an offset. Name its column with --offset.")
    X, offset, usable = _prepare(Cells(table, options.decimal, options.na), recipe, options.missing)

    header, columns = _predictions(model, X, offset, recipe.targets, link=options.link)
    cells = np.full((len(columns), table.n_rows), "", object)
    cells[:, usable] = np.array(columns, object)
    kept = table.header.find_all(options.keep)
    write(as_csv([*kept, *header], [*map(table.text, kept), *cells]), options.output)


def _chosen(result: _storage.Result, options: Namespace) -> Fit:
    if isinstance(result, CrossValidation) and options.index is None:
        return result.fit_1se if options.rule == "1se" else result.fit_min
    if isinstance(result, Fit):
        if options.rule or options.index is not None:
            raise ValueError(f"{options.model} holds a single fit, so --rule and --index do not apply.")
        return result
    path = result.path if isinstance(result, CrossValidation) else result
    if options.index is None or not -len(path) <= options.index < len(path):
        raise ValueError(f"{options.model} holds a path. Choose a model with --index, from 0 to {len(path) - 1}.")
    return path[options.index]


def _recipe_of(model: Fit) -> Recipe:
    """For a model saved from Python, whose features are all columns of numbers."""
    if model.feature_names is not None:
        return Recipe([Variable(tidy(name)) for name in model.feature_names], [], None, None)
    return Recipe([Variable(f"column{k + 1}") for k in range(len(model.coef))], [], None, len(model.coef))


def _sources(table: Table, recipe: Recipe, names: list[str]) -> list[str]:
    """The table's column for each of the `names` in the recipe."""
    found = table.header.names
    if recipe.width is not None and (table.has_header or table.width != recipe.width):
        if len(found) != len(names) or recipe.offset:
            raise ValueError(
                f"The model knows its columns by position, so {table.file} must have {recipe.width} columns and no "
                f"header, or just the {len(recipe.variables)} that the model uses, but it has {len(found)}."
            )
        return found
    spelled = [table.header.spelling(name) for name in names]
    # Where the model has both "t" and "T", one column must not stand in for the two.
    sources = spelled if len(set(spelled)) == len(set(names)) else names
    if absent := [name for name in sources if name not in found]:
        raise ValueError(f"{table.file} lacks {listed(absent)}, which the model needs. It has {listed(found)}.")
    return sources


def _prepare(cells: Cells, recipe: Recipe, missing: str | None) -> tuple[Array, Array | None, Array]:
    """X and the offset for the rows that can be predicted, and a mask of those rows."""
    table, variables = cells.table, [*recipe.variables, *([Variable(recipe.offset)] if recipe.offset else [])]
    sources = _sources(table, recipe, [variable.name for variable in variables])
    blocks = [_encode(cells, name, variable, missing) for name, variable in zip(sources, variables, strict=True)]
    usable = ~np.any([np.isnan(block[:, 0]) for block in blocks], axis=0)
    if not usable.any():
        raise ValueError(f"Every row of {table.file} has a missing or unknown value.")
    if not usable.all():
        note(f"Left {(~usable).sum()} of {table.n_rows} predictions blank, for missing or unknown values.")
    offset = blocks.pop()[usable, 0] if recipe.offset else None
    return np.concatenate(blocks, axis=1)[usable], offset, usable


def _encode(cells: Cells, name: str, variable: Variable, missing: str | None) -> Array:
    """One column's features, with NaN in the rows that are to be left blank."""
    values = cells.numbers(name) if variable.levels is None else cells.labels(name)
    block = variable.encode(values)
    unknown = np.isnan(block[:, 0])
    if not unknown.any() or missing == "drop":
        return block
    if missing == "fill" and variable.means is not None:
        note(f"Used the training mean for {unknown.sum()} missing or unknown values of {name!r}.")
        return np.where(unknown[:, None], variable.means, block)
    row = int(unknown.argmax())
    problem = "no value" if is_missing(values)[row] else f"{values[row]!r}, a level that the model has not seen"
    fill = ", or --missing fill to use the training mean" if variable.means is not None else ""
    raise ValueError(
        f"{cells.table.place(row)}: column {name!r} has {problem}. Add --missing drop to leave such rows blank{fill}."
    )


def _predictions(
    model: Fit, X: Array, offset: Array | None, targets: list[str], *, link: bool
) -> tuple[list[str], list[list[Any]]]:
    """The names and the columns of the output."""
    columns = model.predict(X, offset=offset, kind="link" if link else "response").reshape(len(X), -1).T.tolist()
    # Of two classes, only the second has a column.
    outputs = model.classes[-len(columns) :] if model.classes else targets or range(1, len(columns) + 1)
    if model.classes and not link:
        labels = model.predict(X, offset=offset, kind="class").tolist()
        return ["prediction", *(f"probability_{output}" for output in outputs)], [labels, *columns]
    stem = "link" if link else "prediction"
    return [stem] if len(columns) == 1 else [f"{stem}_{output}" for output in outputs], columns
