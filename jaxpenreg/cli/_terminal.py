"""Messages for people. Text from a file never reaches the terminal as control codes."""

import functools
import sys
from typing import SupportsIndex

from jaxpenreg import _checks

listed = functools.partial(_checks.listed, most=12)


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return "".join(letter if letter.isprintable() else escaped(letter) for letter in " ".join(text.split()))


def escaped(letter: str) -> str:
    return ascii(letter)[1:-1]


def note(text: str, kind: str = "note") -> None:
    print(f"{kind}: {printable(text)}", file=sys.stderr)


def counted(count: SupportsIndex, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
