"""The commands that fit a model, and the table of all commands."""

import dataclasses
import functools
import pathlib
import re
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import jaxpenreg as jpr
from jaxpenreg import _storage
from jaxpenreg._inputs import STEP_OPTIONS
from jaxpenreg._results import CrossValidation, Path
from jaxpenreg.cli import _report
from jaxpenreg.cli._arguments import ELASTIC_NET, KEYWORDS, parser
from jaxpenreg.cli._cells import Cells
from jaxpenreg.cli._features import Training, prepare
from jaxpenreg.cli._header import Header
from jaxpenreg.cli._outputs import as_csv, check_outputs, draw, picture_format, write
from jaxpenreg.cli._prediction import predict
from jaxpenreg.cli._recipe import Recipe
from jaxpenreg.cli._stream import Stream, open_stream
from jaxpenreg.cli._tables import Table

_PATHS: dict[str, Callable[..., Path]] = {
    "elastic_net": jpr.fit_path,
    "lars": jpr.lars_path,
    "lasso_lars": functools.partial(jpr.lars_path, lasso=True),
    "stagewise": jpr.stagewise_path,
    "stepwise": jpr.stepwise_path,
}


def fit(options: Namespace) -> None:
    check_outputs([options.file], [options.save, options.plot])
    if options.plot:
        picture_format(options.plot)
    stream = open_stream(options)
    result, recipe, n_rows = _fit_table(options) if stream is None else _fit_stream(stream, options)
    result = _named(result, recipe.feature_names)

    if options.save:
        _storage.write(_storage.Saved(result, recipe.to_json()), options.save)
    if options.plot:
        draw(result, options.plot)
    (_report.print_json if options.json else _report.print_tables)(result, recipe, n_rows)


def _fit_table(options: Namespace) -> tuple[Any, Recipe, int]:
    table = Table(options, [*options.target, *(part for item in options.target for part in item.split(","))])
    training = prepare(Cells(table, options.decimal, options.na), options)
    keywords = _keywords(options, table.header, training.recipe, training.family, training.by_row)
    try:
        if options.command == "cv":
            result: Any = jpr.cross_validate(training.X, training.y, method=options.method, **keywords)
        else:
            result = _PATHS[options.method](training.X, training.y, **keywords)
    except ValueError as error:
        raise ValueError(_in_terms_of_the_file(str(error), table, training)) from error
    return result, training.recipe, len(training.X)


def _fit_stream(stream: Stream, options: Namespace) -> tuple[Any, Recipe, int]:
    keywords = _keywords(options, stream.header, stream.recipe(), "gaussian", {})
    for name in ("folds", "seed", "metric"):
        keywords.pop(name, None)
    summary = stream.summarize()
    if options.command == "path":
        return summary.fit_path(**keywords), stream.recipe(), stream.n_used
    result = dataclasses.replace(summary.cross_validate(**keywords), metric=options.metric or "deviance")
    return result, stream.recipe(), stream.n_used


def demo(options: Namespace) -> None:
    check_outputs([], [options.write_data, options.save, options.plot])
    from sklearn.datasets import load_diabetes

    data = load_diabetes(scaled=False)
    text = as_csv([*data.feature_names, "progression"], [*data.data.T.tolist(), data.target.tolist()])
    if options.write_data:
        write(text, options.write_data)
    with tempfile.TemporaryDirectory() as folder:
        file = pathlib.Path(folder, "diabetes.csv")
        file.write_text(text)
        defaults = parser().parse_args(["cv", str(file), "--target", "progression"])
        fit(Namespace(**{**vars(defaults), **vars(options), "command": "cv"}))


COMMANDS: dict[str, Callable[[Namespace], None]] = {"cv": fit, "path": fit, "predict": predict, "demo": demo}


def _keywords(
    options: Namespace, header: Header, recipe: Recipe, family: str, by_row: dict[str, Any]
) -> dict[str, Any]:
    """The library's keywords for the options that were given."""
    keywords = {name: getattr(options, name) for name in KEYWORDS if getattr(options, name, None) is not None}
    keywords |= by_row
    if isinstance(options.l1_ratio, list) and len(options.l1_ratio) == 1:
        keywords["l1_ratio"] = options.l1_ratio[0]
    if family != "gaussian":
        keywords["family"] = family
    if free := header.find_all(options.unpenalized):
        variables = recipe.variables
        for name in set(free) - {variable.name for variable in variables}:
            raise ValueError(f"--unpenalized names {name!r}, which is not a feature.")
        keywords["penalty_factor"] = [float(item.name not in free) for item in variables for _ in item.feature_names]

    own = STEP_OPTIONS.get(options.method, ())
    foreign = {*ELASTIC_NET, "family", "offset", "strata", "penalty_factor"} if own else {"max_steps"}
    for name in sorted(keywords.keys() & (foreign | {"step"}).difference(own)):
        flag = {"penalty_factor": "unpenalized", "family": f"family {family}"}.get(name, name)
        raise ValueError(f"--{flag.replace('_', '-')} does not apply to --method {options.method}.")
    if "max_steps" in keywords:
        keywords[own[0]] = keywords.pop("max_steps")
    if sys.stderr.isatty() and (options.command == "cv" or not own):
        keywords["progress"] = True
    return keywords


def _in_terms_of_the_file(message: str, table: Table, training: Training) -> str:
    """A message of the library's, with the file's names and lines in place of arguments and indices."""
    message = re.sub(r"at row (\d+)", lambda row: f"in {table.place(training.rows[int(row[1])])}", message)
    names = training.recipe.feature_names
    message = re.sub(r"^Column (\d+) of X", lambda column: f"Column {names[int(column[1])]!r}", message)
    return re.sub(r"^y\b", lambda _: f"The target {training.recipe.targets[0]!r}", message)


def _named(result: Any, names: tuple[str, ...]) -> Any:
    if isinstance(result, CrossValidation):
        parts = {part: _named(getattr(result, part), names) for part in ("path", "fit_min", "fit_1se")}
        return dataclasses.replace(result, **parts)
    return dataclasses.replace(result, feature_names=names)
