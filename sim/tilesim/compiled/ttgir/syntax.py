"""The brackets, strings and attribute dictionaries of MLIR's text."""

import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|->|[<>()\[\]{},]')
_INTEGER = re.compile(r"(-?\d+)(?: : \w+)?")


def _punctuation(text: str) -> Iterator[tuple[str, int, int]]:
    """Each bracket and comma outside strings, with its position and the depth after it."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if len(mark := token[0]) == 1:
            depth += (mark in "<([{") - (mark in ">)]}")
            yield mark, token.start(), depth


def split_list(text: str) -> list[str]:
    """The items between the commas that are outside all brackets."""
    cuts = [-1, *(at for mark, at, depth in _punctuation(text) if mark == "," and not depth), len(text)]
    return [item for i in range(len(cuts) - 1) if (item := text[cuts[i] + 1 : cuts[i + 1]].strip())]


def take_group(text: str, opening: str) -> tuple[str, str]:
    """If the text starts with that bracket: what is inside it, and what follows it. Otherwise nothing and the text."""
    if not text.startswith(opening):
        return "", text
    end = next(at for _, at, depth in _punctuation(text) if not depth)
    return text[len(opening) : end + 1 - len(opening)], text[end + 1 :].lstrip()


def unquote(text: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if len(match[1]) == 2 else match[1]

    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", unescape, text[1:-1].encode()).decode(errors="replace")


def parse_attributes(text: str) -> dict[str, Any]:
    """Integers, flags, strings and integer arrays become Python's. Anything else stays text."""
    items = (item.partition(" = ") for item in split_list(text))
    return {key.strip('"'): _parse_value(value) for key, _, value in items}


def _parse_value(text: str) -> Any:
    if text in ("", "true", "false"):
        return text != "false"
    if number := _INTEGER.fullmatch(text):
        return int(number[1])
    if text.startswith("array<"):
        return [int(item) for item in split_list(text[:-1].partition(":")[2])]
    return unquote(text) if text.startswith('"') else text
