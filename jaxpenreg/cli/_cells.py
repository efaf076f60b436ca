"""What the cells of a column mean: numbers, labels or nothing."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from jaxpenreg._arrays import Array
from jaxpenreg.cli._header import tidy
from jaxpenreg.cli._numerals import CURRENCIES, fitting_marks, value_of
from jaxpenreg.cli._tables import Table

_MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
# Among labels, these are labels. They are compared in lower case.
_MISSING_NUMBER = {"none", "na", "nan", "null", "n/a", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_BOOLEANS = {"false": 0.0, "true": 1.0, "": np.nan}
_MARKS = {"point": ".", "comma": ","}
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d|\d{4}-\d\d$|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_DIGITS = re.compile(r"[-+]?[.,]?\d[\d.,]*")


class CellError(ValueError):
    """A column that cannot be read as asked."""


class Cells:
    """The columns of a table as numbers, with NaN for missing, or as labels, with "" for missing."""

    def __init__(self, table: Table, decimal: str | None, missing_words: Sequence[str]) -> None:
        self.table = table
        self._mark = _MARKS.get(decimal or "")
        self._missing = _MISSING | set(map(tidy, missing_words))
        self._distinct = functools.cache(self._find_distinct)
        self._codes = [code for word in missing_words for code in self._values_of_code(word)]

    def labels(self, name: str) -> Array:
        words, rows = self._distinct(name)
        return np.array([_label(word) for word in words], object)[rows]

    def has_numbers(self, name: str) -> bool:
        """Whether half of the cells or of the distinct values are numbers, so that any others must be mistakes."""
        if self._plain_mark(name):
            return True
        words, rows = self._distinct(name)
        filled = np.array([bool(word) and word.lower() not in _MISSING_NUMBER for word in words])
        numeric = np.array([bool(fitting_marks(word)) for word in words])
        return any(2 * numeric[pick].sum() >= max(filled[pick].sum(), 1) for pick in (rows, slice(None)))

    def numbers(self, name: str) -> Array:
        mark = self._mark or self._file_mark
        values = self.table.plain_numbers(name, mark) if mark else None
        if values is None:
            values = self._parsed(name)
        values = np.where(np.isin(values, self._codes), np.nan, values)
        if mark and not self._mark and (mark == "," or self.table.separator == ";"):
            self._refuse_thousands(name, values, mark)
        return values

    def why_not_categories(self, name: str) -> str | None:
        """What a text column holds, if indicators for its levels are unlikely to be what is meant."""
        words = [word for word in self._distinct(name)[0] if word]
        count = np.count_nonzero(self.labels(name) != "")
        if 2 * sum(bool(_DATE.match(word)) for word in words) > len(words) > 2:
            return f"dates or times, such as {words[0]!r}"
        shapes = Counter(_DIGITS.sub("0", word) for word in words if not word[0].isalpha() and _DIGITS.search(word))
        for shape, size in shapes.most_common(1):
            if shape.count("0") == 1 and 2 * size > len(words) > 2:
                example = next(word for word in words if _DIGITS.sub("0", word) == shape)
                return f"numbers with a unit or sign, such as {example!r}"
        if len(words) > max(count / 2, 10):
            return f"{len(words)} different texts in {count} rows, such as {words[0]!r}"
        return None

    def _values_of_code(self, word: str) -> list[float]:
        """The numbers that a word of --na stands for, however the file spells them."""
        if re.search(r"\d, ?-?\d", word) and (self._mark or self._file_mark) != ",":
            raise ValueError(f"--na takes one code, without commas, but is {word!r}. Repeat the option for several.")
        mark = "," if "," in word else "."
        if mark not in fitting_marks(word):
            return []
        code = value_of(word, mark)
        # Parquet may hold it in single precision, if that keeps all its digits.
        with np.errstate(over="ignore"):
            single = np.float32(code)
        return [code, float(single)] if float(str(single)) == code else [code]

    def _find_distinct(self, name: str) -> tuple[list[str], Array]:
        """The distinct cells in order of appearance, and each row's position among them."""
        positions: dict[str, int] = {}
        rows = np.array([positions.setdefault(cell, len(positions)) for cell in self.table.text(name)])
        return ["" if word in self._missing else word for word in map(tidy, positions)], rows

    def _plain_mark(self, name: str) -> str | None:
        return next((mark for mark in ".," if self.table.plain_numbers(name, mark) is not None), None)

    @functools.cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark of the numbers that leave no doubt, or None if they have both marks or are silent."""
        plain = {name: self._plain_mark(name) for name in self.table.header.names if self.has_numbers(name)}

        def words(mark: str | None) -> Iterator[str]:
            """Those of the columns that could have this mark, read only as far as they are asked for."""
            return (word for name in plain if plain[name] in (mark, None) for word in self._distinct(name)[0])

        # Semicolons are what spreadsheets write where 1.234 means over a thousand.
        if self.table.separator != ";" and not any("," in word for word in words(",")):
            return "."
        found = [mark for mark in ".," if any(mark in word and fitting_marks(word) == mark for word in words(mark))]
        return found[0] if len(found) == 1 else None

    def _refuse_thousands(self, name: str, values: Array, mark: str) -> None:
        """A column such as 980 and 60,710 may come from another country than the file's decimal mark does."""
        sizes = abs(values[abs(values) > 0])
        # This test is fast, and spares most columns a look at their text.
        if not ((sizes % 1 == 0).any() and ((sizes >= 1) & (sizes < 1000) & (sizes.round(3) == sizes)).all()):
            return
        words, rows = self._distinct(name)
        used = np.unique(rows[abs(values) > 0]).tolist()
        marked = [position for position in used if mark in words[position]]
        if 0 < len(marked) < len(used) and all(fitting_marks(words[position]) == ".," for position in marked):
            raise self._error(
                name,
                marked[0],
                f"which could be read two ways, beside whole numbers. For thousands, delete each {mark!r} in the "
                f"column. For decimals, add --decimal {'point' if mark == '.' else 'comma'}.",
            )

    def _error(self, name: str, position: int, problem: str) -> CellError:
        """For the first cell that holds the column's distinct value at this position."""
        words, rows = self._distinct(name)
        place = self.table.place(int(np.argmax(rows == position)))
        return CellError(f"{place}: column {name!r} has {words[position]!r}, {problem}")

    def _parsed(self, name: str) -> Array:
        words, rows = self._distinct(name)
        words = ["" if word.lower() in _MISSING_NUMBER else word for word in words]
        if all(word.lower() in _BOOLEANS for word in words):
            return np.array([_BOOLEANS[word.lower()] for word in words])[rows]
        fitting = [fitting_marks(word) if word else ".," for word in words]
        refuse = functools.partial(self._error, name)

        if "" in fitting:
            position = fitting.index("")
            if words[position] == name:
                raise refuse(position, "so the header is repeated there. Keep one table in the file.")
            raise refuse(position, "which is not a number. Correct it, or call it missing with --na.")
        signs = [sign for sign in CURRENCIES if any(sign in word for word in words)]
        if len(signs) > 1:
            raise refuse(next(k for k, word in enumerate(words) if signs[1] in word), f"but also has {signs[0]}.")

        decisive = [marks for marks in fitting if len(marks) == 1]
        mark = self._mark or (max(".,", key=decisive.count) if decisive else self._file_mark)
        if mark is None:
            for position, word in enumerate(words):
                if value_of(word, ".") != value_of(word, ",") and word:
                    raise refuse(position, "which could be read two ways. Add --decimal point or --decimal comma.")
            mark = "."
        for position, marks in enumerate(fitting):
            if mark not in marks:
                raise refuse(position, f"but its decimal mark is {mark!r}. Correct it.")
        values = np.array([value_of(word, mark) for word in words])
        for overflowed in np.flatnonzero(np.isinf(values)):
            raise refuse(int(overflowed), "which is too large.")
        return values[rows]


def _label(word: str) -> str:
    """One spelling for what programs write in several: TRUE and True, or 2 and 2.0."""
    if word.lower() in _BOOLEANS:
        return word.lower()
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", word)


def sorted_levels(labels: Array) -> list[str]:
    """The distinct labels, whole numbers first and by value."""
    return sorted(set(labels), key=lambda label: (0, int(label), label) if is_whole(label) else (1, 0, label))


def is_whole(label: str) -> bool:
    return re.fullmatch(r"0|-?[1-9]\d{0,17}", label, re.A) is not None


def is_missing(values: Array) -> Array:
    """Of labels or of numbers."""
    return values == "" if values.dtype == object else np.isnan(values)
