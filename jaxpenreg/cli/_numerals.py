"""Numbers as people write them: with either decimal mark, thousands separators, a currency or an accountant's minus."""

import re

import numpy as np

CURRENCIES = "$\N{EURO SIGN}\N{POUND SIGN}\N{YEN SIGN}\N{INDIAN RUPEE SIGN}"
_SPELLING = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"} | dict.fromkeys(CURRENCIES, "")
)
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} '])\d{{3}}(\2\d{{3}})*)([{mark}]\d*)?([eE][-+]?\d+)?", re.A
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def fitting_marks(word: str) -> str:
    """The decimal marks under which `word` is a number: "", ".", "," or both."""
    spelled = _spelled(word)
    return "".join(mark for mark in ".," if _NUMBER[mark].fullmatch(spelled))


def value_of(word: str, mark: str) -> float:
    """`word` under a mark that fits it, or NaN if it is blank."""
    return float(_spelled(word).translate(_TO_PYTHON[mark])) if word else np.nan


def _spelled(word: str) -> str:
    """A number without its currency, and with a minus in front in place of an accountant's."""
    word = word.translate(_SPELLING).strip()
    if word.startswith("(") and word.endswith(")"):
        return f"-{word[1:-1].strip()}"
    return word
