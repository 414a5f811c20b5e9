"""Numbers as spreadsheets in different countries write them."""

import math
import re
from collections.abc import Iterable

from tilesim.errors import InputError

_SPACED = re.compile(r"[+-]?\d{1,3}([ '\u00a0\u2009\u202f\u2019_]\d{3})+([.,]\d*)?")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?") for mark, other in (".,", ",.")}
_SPACES = " '\u00a0\u2009\u202f\u2019"  # between thousands
_NUMBER = re.compile(rf"\d{{1,3}}(,\d{{3}})+(\.\d+)?|\d[\d.{_SPACES}]*(,\d+)?([eE][+-]?\d+)?")
SHAPE = re.compile(rf"\d[\d.,{_SPACES}]*([xX\u00d7] *\d[\d.,{_SPACES}]*){{2}}")
_OTHER = {".": ",", ",": "."}


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _read(text: str, mark: str) -> float | None:
    """The number, if `mark` is the decimal mark."""
    if _SPACED.fullmatch(text):
        text = re.sub(r"[^\d.,+-]", "", text)
    if _GROUPED[mark].fullmatch(text):
        text = text.replace(_OTHER[mark], "")
    if _OTHER[mark] in text or not _PLAIN.fullmatch(text := text.replace(mark, ".")):
        return None
    return float(text) if math.isfinite(float(text)) else None


def decimal_mark(texts: Iterable[str], whole: bool = False) -> str | None:
    """The mark, if these cells show which it is. In `whole` numbers, 4.096 shows it too."""
    marks: set[str] = set()
    for text in texts:
        if "." in text or "," in text:
            readings = {mark: _read(text, mark) for mark in ".,"}
            fitting = [mark for mark, value in readings.items() if value is not None and (not whole or value % 1 == 0)]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, mark: str | None, whole: bool = False) -> float:
    """`mark` settles a text that reads both ways. Without one, such a text is refused."""
    values = {each: value for each in ".," if (value := _read(text, each)) is not None}
    if not values:
        raise InputError(f"{text[:40]!r} is not a number")
    if whole and not (values := {each: value for each, value in values.items() if value % 1 == 0}):
        raise InputError(f"{text[:40]!r} is not a whole number")
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    if mark is None:
        raise InputError(
            f"{text!r} may be {values['.']:g} or {values[',']:g}; say which with --decimal . or --decimal ,"
        )
    return values[mark]


def plain(value: float) -> str:
    return str(int(value)) if value % 1 == 0 else repr(value)
