"""Where the installed compiler puts `bar.sync`, found by letting it lower the kernel with each op's line as its place.

Releases differ: 3.9 has a barrier before a release atomic, and 3.6 has none.
"""

import re
from collections import defaultdict
from typing import NamedTuple

_PLACE = re.compile(r" loc\((#loc\d*|unknown)\)$")
_BARRIER = re.compile(r'\b(?:nvvm|ttg|gpu)\.barrier|inline_asm.*"(?:bar|barrier)(?:\.cta)?\.sync')
_EFFECT = re.compile(
    r"inline_asm|llvm\.(?:load|store|atomicrmw|cmpxchg)\b|nvg(?:pu)?\.(?:wgmma|ld)"
    r"|nvvm\.(?:cp\.|mbarrier|fence|tcgen05|stmatrix|ldmatrix|clusterlaunch)"
)


class Barriers(NamedTuple):
    """Whether a partition's warps meet before an op touches memory, and after it has."""

    before: bool = False
    after: bool = False


def with_lines_as_places(text: str) -> str:
    lines = enumerate(text.split("\n"))
    return "\n".join(_PLACE.sub(f' loc("op":{i}:0)', line) if line.startswith(" ") else line for i, line in lines)


def barriers_by_line(lowered: str) -> dict[int, Barriers]:
    lines = dict(re.findall(r'^(#loc\d*) = loc\("op":(\d+)', lowered, re.MULTILINE))
    found, has_acted = defaultdict[int, Barriers](Barriers), set[int]()
    for instruction in lowered.split("\n"):
        if (place := _PLACE.search(instruction)) and place[1] in lines:
            line = int(lines[place[1]])
            if _BARRIER.search(instruction):
                found[line] = found[line]._replace(**{"after" if line in has_acted else "before": True})
            elif _EFFECT.search(instruction):
                has_acted.add(line)
    return dict(found)
