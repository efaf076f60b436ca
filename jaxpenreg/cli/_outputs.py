"""The files that commands write."""

import csv
import io
import pathlib
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from jaxpenreg import plot
from jaxpenreg._files import replacing
from jaxpenreg._results import CrossValidation, Path
from jaxpenreg.cli._terminal import escaped

# A spreadsheet would run a cell that starts like this, unless it is a number.
_FORMULA = re.compile(r"(?![-+]?[\d.,]*([eE][-+]?\d+)?$)[-+=@]")


def check_outputs(inputs: list[str], outputs: list[str | None]) -> None:
    """Fail before the work, and never write over an input or another output."""
    taken = [pathlib.Path(file) for file in inputs]
    for file in (pathlib.Path(output) for output in outputs if output):
        if file.is_dir() or not file.parent.is_dir():
            raise ValueError(f"Cannot write {file}: {'it is a' if file.is_dir() else 'there is no such'} folder.")
        for other in taken:
            if file.samefile(other) if file.exists() and other.exists() else file.resolve() == other.resolve():
                raise ValueError(f"Writing {file} would replace a file that this command uses. Choose another name.")
        taken.append(file)


def picture_format(file: str) -> str:
    ending = pathlib.Path(file).suffix.lower().removeprefix(".")
    if ending not in ("png", "svg", "pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, but is {file}.")
    return ending


def draw(result: CrossValidation | Path, file: str) -> None:
    from matplotlib.figure import Figure

    panels = 2 if isinstance(result, CrossValidation) else 1
    figure = Figure(figsize=(1.5 + 5 * panels, 4.2), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    if isinstance(result, CrossValidation):
        plot.cv_curve(result, ax=axes[0])
        result = result.path
    plot.coefficients(result, ax=axes[-1])
    with replacing(file) as stream:
        figure.savefig(stream, format=picture_format(file))


def as_csv(header: Sequence[str], columns: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    rows = (header, *zip(*columns, strict=True))
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """Text that neither a spreadsheet nor a terminal will act on. The rest of it is kept, since it may be a key."""
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: escaped(control[0]), cell.strip())
    return f"'{text}" if _FORMULA.match(text) else text


def write(text: str, file: str | None) -> None:
    if file is None:
        sys.stdout.write(text)
        return
    with replacing(file) as stream:
        stream.write(text.encode())
