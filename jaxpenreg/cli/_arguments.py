"""The commands and their options."""

import argparse
import re
from typing import NoReturn

from jaxpenreg import __version__
from jaxpenreg._families import FAMILIES
from jaxpenreg._inputs import STEP_OPTIONS
from jaxpenreg.cli._terminal import note

ELASTIC_NET = ("l1_ratio", "lambdas", "n_lambdas", "lambda_min_ratio", "tol", "max_iter", "grouped", "ties")
# The options that go to the library as they are.
KEYWORDS = (*ELASTIC_NET, "max_steps", "step", "standardize", "intercept", "folds", "metric", "seed")
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in (*KEYWORDS, "weights", "groups", "strata")}
_FLAGS |= {limit: "--max-steps" for limit, *_ in STEP_OPTIONS.values()}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{message}. See `{self.prog} --help`.", "error")
        self.exit(2)


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="jaxpenreg",
        description="The lasso, elastic net and LARS on a CSV, TSV or Parquet file. Try `jaxpenreg demo`.",
    )
    root.add_argument("--version", action="version", version=f"jaxpenreg {__version__}")
    commands = root.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, summary: str, usage: str) -> argparse.ArgumentParser:
        usage = f"%(prog)s {usage}[options]"
        return commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)

    cv = command("cv", "Choose a model by cross-validation, and show its coefficients.", "FILE --target COLUMN ")
    path = command("path", "Fit a path on all rows, and show how the features enter.", "FILE --target COLUMN ")
    predict = command("predict", "Write a saved model's predictions for new rows, as CSV.", "MODEL FILE ")
    demo = command("demo", "Cross-validate the lasso on the diabetes data of Efron et al. (2004).", "")
    _add_prediction(predict)
    demo.add_argument("--write-data", metavar="FILE", help="also write the data as CSV, to try the other commands on")
    for fitting in (cv, path):
        _add_columns(fitting)
        _add_model(fitting, several=fitting is cv)
    _add_folds(cv)
    for fitting in (cv, path, demo):
        _add_outputs(fitting)
    for reading in (cv, path, predict):
        _add_reading(reading)
    return root


def _add_columns(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("columns", "Give a name, or a position from 1; -1 is the last.").add_argument
    add("-t", "--target", required=True, action="append", metavar="COLUMN", help="what to predict")
    for flag, meaning in (
        ("--drop", "columns to leave out; all others are features"),
        ("--categorical", "columns whose values each get an indicator, as text does"),
        ("--unpenalized", "columns that are in every model"),
    ):
        add(flag, action="append", default=[], metavar="COLUMN,...", help=meaning)
    add("--weights", metavar="COLUMN", help="row weights")
    add("--offset", metavar="COLUMN", help="a known term of the linear predictor")
    add("--event", metavar="COLUMN", help="for Cox: 1 or true if the target's time ended in an event")
    add("--event-value", metavar="VALUE", help="for Cox: another value that marks an event")
    add("--strata", metavar="COLUMN", help="for Cox: rows with a baseline hazard of their own")
    add(
        "--missing",
        choices=("drop", "fill"),
        help="drop rows with missing values, or fill in the features: numbers with their mean, text with a new level",
    )


def _add_model(command: argparse.ArgumentParser, *, several: bool) -> None:
    add = command.add_argument_group("model").add_argument
    add("--family", choices=list(FAMILIES), help="default: gaussian for numbers, binomial or multinomial for text")
    add("--grouped", action="store_const", const=True, help="keep or drop a feature for all classes or targets at once")
    add("--ties", choices=("breslow", "efron"), help="for Cox: how to treat events at the same time (breslow)")
    add("--method", choices=("elastic_net", *STEP_OPTIONS), default="elastic_net", help="default: elastic_net")
    ratio = "from 0 (ridge) to 1 (lasso, the default)"
    if several:
        add("--l1-ratio", type=numbers, action="extend", metavar="RATIO,...", help=f"{ratio}; several are compared")
    else:
        add("--l1-ratio", type=float, metavar="RATIO", help=ratio)
    add("--lambdas", type=numbers, action="extend", metavar="LAMBDA,...", help="instead of the default grid")
    add("--n-lambdas", type=int, metavar="N", help="the length of the default grid (100)")
    add("--lambda-min-ratio", type=float, metavar="RATIO", help="its last lambda over its first")
    add("--max-steps", type=int, metavar="N", help="where a greedy method stops")
    add("--step", type=float, metavar="SIZE", help="the size of a stagewise step (0.004)")
    add("--no-standardize", dest="standardize", action="store_false", help="penalize in the columns' own units")
    add("--no-intercept", dest="intercept", action="store_const", const=False, help="fit no intercept")
    add("--tol", type=float, help="the objective's relative distance from its optimum (1e-7)")
    add("--max-iter", type=int, metavar="N", help="the most passes for one lambda (10000)")


def _add_folds(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("cross-validation").add_argument
    add("--folds", type=_count_or_name, metavar="N|COLUMN", help="a count (10), or the name of a column of fold labels")
    add("--groups", metavar="COLUMN", help="labels of rows that must stay in one fold")
    add("--metric", help="deviance (the default), mse, mae, misclassification, auc or c_index")
    add("--seed", type=int, metavar="N", help="shuffles the folds (0)")


def _add_outputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the whole result as JSON")
    add("--plot", metavar="FILE", help="draw the result: .png, .svg or .pdf")
    add("--save", metavar="MODEL", help="save it for `jaxpenreg predict` and `jaxpenreg.load`")


def _add_prediction(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="from --save, or from `jaxpenreg.save`")
    choice = command.add_mutually_exclusive_group().add_argument
    choice("--rule", choices=("min", "1se"), help="which choice of a cross-validation to use (min)")
    choice("--index", type=int, metavar="N", help="use this model of the path, from 0; -1 is the last")
    add("--link", action="store_true", help="write the linear predictor")
    add("--keep", action="append", default=[], metavar="COLUMN,...", help="columns to copy to the output")
    add("--offset", metavar="COLUMN", help="the offset, if not in the column that the model was fitted with")
    add(
        "--missing",
        choices=("drop", "fill"),
        help="for a missing value or a new level: leave the prediction blank, or use the training mean",
    )
    add("-o", "--output", metavar="FILE", help="write here instead of printing")


def _add_reading(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="CSV or TSV, perhaps .gz, or .parquet; - is standard input")
    add = command.add_argument_group("reading", "Needed only when a message asks for them.").add_argument
    add("--encoding", default="utf-8-sig", metavar="NAME", help="such as cp1252 or utf-16 (utf-8)")
    add("--separator", metavar="CHARACTER", help=r"between cells; \t is a tab")
    add("--decimal", choices=("point", "comma"), help="the decimal mark")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--skip", type=int, default=0, metavar="N", help="lines to pass over at the top")
    add("--na", action="append", default=[], metavar="TEXT", help="another spelling of a missing value; repeatable")


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _count_or_name(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def with_flags(message: str) -> str:
    """A message of the library's, with flags in place of the keywords that it starts with or quotes."""
    message = re.sub(r"family='(\w+)'", r"--family \1", message)
    keywords = "|".join(_FLAGS)
    pattern = rf"^({keywords})(?= (?:must|is|applies|leaves|holds|shapes) )|`({keywords})`"
    return re.sub(pattern, lambda found: _FLAGS[found[1] or found[2]], message)
