"""Find the table in a sheet: its header and its rows."""

import re
from argparse import Namespace
from collections.abc import Iterable

import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg.cli._header import Header, tidy
from jaxpenreg.cli._reading import read_sheet
from jaxpenreg.cli._terminal import counted, note

_ABSENT, _BLANK, _PUNCTUATION, _FILLED = range(4)
_MOST_TITLE_ROWS = 100
_NUMBER_LIKE = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


class Table:
    """The rows of data in a file.

    Attributes:
        width: The number of all columns, with any index and empty margins.
    """

    def __init__(self, options: Namespace, expected: Iterable[str], *, keep_empty_rows: bool = False) -> None:
        """Read `options.file`. A row with one of the `expected` names is the header."""
        self.file = "standard input" if options.file == "-" else options.file
        self._sheet = sheet = read_sheet(options.file, options)
        self.separator = sheet.separator
        self._numbers: dict[str, Array] = {}
        self._states = self._each_cell(
            f"CASE WHEN COLUMNS(*) IS NULL THEN {_ABSENT} WHEN COLUMNS(*) = '' THEN {_BLANK} "
            f"WHEN regexp_matches(COLUMNS(*), '[^,; \t]') THEN {_FILLED} ELSE {_PUNCTUATION} END::TINYINT"
        )
        filled = (self._states == _FILLED).sum(axis=0)
        self._rows, self._start = np.flatnonzero(filled), 0
        if sheet.names is None and len(self._rows):
            header = self._take_header(filled, {tidy(name) for name in expected}, options)
        else:
            header = [tidy(name) for name in sheet.names or []]
        if not len(self._rows):
            raise ValueError(f"{self.file} has no rows of data.")
        self.has_header = header is not None
        if header is None:
            header = [f"column{k + 1}" for k in range(self._usual_width())]
            note(f"{self.file} has no header, so its columns are column1 to {header[-1]}.")
        self._check_widths(header)

        if keep_empty_rows:
            # An empty row is a case whose values are all missing, except in the margin below a spreadsheet's table.
            self._rows = np.arange(self._start, self._rows[-1] + 1 if sheet.names is None else len(filled))
        if n_empty := len(filled) - self._start - len(self._rows):
            note(f"Skipped {counted(n_empty, 'empty row')}.")
        self.n_rows, self.width = len(self._rows), len(header)
        unused = np.flatnonzero(~(self._states[:, self._rows] == _FILLED).any(axis=1))
        self.header = Header(self.file, header, set(unused.tolist()))

    def plain_numbers(self, name: str, mark: str = ".") -> Array | None:
        """The column, if it has only blanks and bare numbers with this decimal mark. Most do, and DuckDB is fast."""
        if mark not in self._numbers:
            # DuckDB would read a code such as 1_2 as 12.
            cell = "replace(COLUMNS(*), '_', '?')"
            cell = cell if mark == "." else f"replace(replace({cell}, '.', '?'), ',', '.')"
            self._numbers[mark] = self._each_cell(f"coalesce(TRY_CAST({cell} AS DOUBLE), 'nan'::DOUBLE)")
        values, states = (
            array[self.header.positions[name], self._rows] for array in (self._numbers[mark], self._states)
        )
        known = np.isfinite(values)
        return values if known.any() and (known | (states <= _BLANK)).all() else None

    def text(self, name: str) -> Array:
        return self._each_cell(f"coalesce(c{self.header.positions[name]}, '')")[0, self._rows]

    def place(self, row: int) -> str:
        """Where a row of the table is, for a message."""
        lines = self._sheet.lines
        if lines is None or len(lines) != self._states.shape[1]:
            return f"{self.file}, row {row + 1}"
        return f"{self.file}, line {lines[self._rows[row]]}"

    def _each_cell(self, expression: str) -> Array:
        """(columns, rows) values of an SQL expression."""
        return np.array(list(self._sheet.database.execute(f"SELECT {expression} FROM cells").fetchnumpy().values()))

    def _take_header(self, filled: Array, expected: set[str], options: Namespace) -> list[str] | None:
        """Move `_rows` and `_start` past any titles and the header, and return that header."""
        top = self._sheet.database.execute(f"FROM cells LIMIT {self._rows[0] + _MOST_TITLE_ROWS}").fetchall()
        rows = {row: [tidy(cell) for cell in top[row] if cell is not None] for row in self._rows[self._rows < len(top)]}
        expected = {name for name in expected if name and not _NUMBER_LIKE.fullmatch(name)}
        named = [row for row, cells in rows.items() if expected.intersection(cells)]
        titles = (row for row, cells in rows.items() if filled[row] > 1 or any(map(_NUMBER_LIKE.fullmatch, cells)))
        first = max(named, key=filled.__getitem__) if named else next(titles, self._rows[0])
        above = self._rows[self._rows < first]
        if (filled[above] >= filled[first]).any() and filled[first] > 1:
            first, above = self._rows[0], above[:0]
        self._rows = self._rows[len(above) :]

        if len(above):
            note(f"Skipped {counted(len(above), 'title row')} above the table.")
        has_header = (bool(named) or self._sheet.has_header) if options.header is None else options.header
        if has_header and not named and options.header is None and any(map(_NUMBER_LIKE.fullmatch, rows[first])):
            raise ValueError(f"{self.place(0)} could be names or data. Add --header or --no-header.")
        self._rows = self._rows[has_header:]
        self._start = int(first + has_header) if has_header or len(above) else 0
        return rows[first] if has_header else None

    def _usual_width(self) -> int:
        return int(np.bincount((self._states[:, self._rows] != _ABSENT).sum(axis=0)).argmax())

    def _check_widths(self, header: list[str]) -> None:
        states = self._states[:, self._rows]
        counts, needed = (states != _ABSENT).sum(axis=0), max(k + 1 if name else 0 for k, name in enumerate(header))
        long = (states[len(header) :] == _FILLED).any(axis=0)
        for row in np.flatnonzero((counts < needed) | long).tolist():
            advice = (
                "Name every column, row names too, and quote cells that hold the separator; or give --separator."
                if long[row]
                else "Complete or delete the row: a file holds one table, with no notes between or below its rows."
            )
            raise ValueError(
                f"{self.place(row)} has {counted(counts[row], 'cell')} between {self.separator!r}, "
                f"but the table has {counted(len(header), 'column')}. {advice}"
            )
