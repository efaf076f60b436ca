"""Messages for people. Text from a file never reaches the terminal as control codes."""

import sys
from collections.abc import Sequence
from typing import SupportsIndex

_MOST_LISTED = 12


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in " ".join(text.split()))


def note(text: str, kind: str = "note") -> None:
    print(f"{kind}: {printable(text)}", file=sys.stderr)


def counted(count: SupportsIndex, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (f" and {rest} more" if rest > 0 else "")
