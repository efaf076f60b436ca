"""The names of a file's columns, and the ways that an option may refer to them."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from jaxpenreg.cli._terminal import listed, note

# What pandas calls an index that had no name.
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")


def tidy(text: str) -> str:
    """`text` without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split())


class Header:
    """The columns of a file.

    Attributes:
        positions: Where each is in the file, by name.
        names: Those that hold data, so not an index.
    """

    def __init__(self, file: str, cells: Sequence[str], empty: Collection[int] = ()) -> None:
        """The columns at the `empty` positions are margins, unless they have a name."""
        used = [k for k, name in enumerate(cells) if name or k not in empty]
        names = [cells[k] or f"column{k + 1}" for k in used]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{file} has more than one column named {listed(repeated)}. Rename them.")
        self.file, self.positions = file, dict(zip(names, used, strict=True))
        first_named = next((k for k, name in enumerate(cells) if name), len(cells))
        self.names = [name for name, k in self.positions.items() if k >= first_named and not _INDEX.fullmatch(name)]
        if len(self.names) < len(names):
            note("The unnamed column of row labels is not a feature.")

    def spelling(self, wanted: str) -> str:
        """`wanted` in the file's own capitals, if that leaves no doubt about the column."""
        if wanted in self.positions:
            return wanted
        alike = [name for name in self.positions if name.casefold() == wanted.casefold()]
        return alike[0] if len(alike) == 1 else wanted

    def find(self, wanted: str) -> str:
        """The column with this name or position."""
        names, wanted = list(self.positions), tidy(wanted)
        if (own := self.spelling(wanted)) in names:
            return own
        if re.fullmatch(r"-?[1-9]\d*", wanted) and abs(position := int(wanted)) <= len(names):
            return names[position - (position > 0)]
        hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(wanted, names, n=1))
        if len(names) == 1:
            hint = " If that is several, name what lies between them with --separator."
        raise ValueError(f"{self.file} has no column {wanted!r}. It has {listed(names)}.{hint}")

    def find_all(self, wanted: Sequence[str]) -> list[str]:
        """The columns in lists that are separated by commas, unless a comma is part of a name."""
        parts = (part for item in wanted for part in ([item] if tidy(item) in self.positions else item.split(",")))
        return list(dict.fromkeys(map(self.find, parts)))
