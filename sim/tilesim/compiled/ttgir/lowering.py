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
_CLUSTER_BARRIER = re.compile(r"nvvm\.cluster\.|barrier\.cluster|mbarrier\.")
_ATOMIC = re.compile(r"\b(?:atom|red|ld|st)\.[\w.]*global|llvm\.(?:atomicrmw|cmpxchg|\w+ .*atomic)|ld_acquire")


class Barriers(NamedTuple):
    """Whether a partition's warps meet before an op touches memory, and after it has.

    Before an atomic that one CTA does for its cluster, the `cluster` may meet too.
    """

    before: bool = False
    after: bool = False
    cluster: bool = False


def with_lines_as_places(text: str) -> str:
    lines = enumerate(text.split("\n"))
    return "\n".join(_PLACE.sub(f' loc("op":{i}:0)', line) if line.startswith(" ") else line for i, line in lines)


def barriers_by_line(text: str, lowered: str) -> dict[int, Barriers]:
    atomics = {i for i, line in enumerate(text.split("\n")) if '"tt.atomic_' in line}
    lines = dict(re.findall(r'^(#loc\d*) = loc\("op":(\d+)', lowered, re.MULTILINE))
    found, has_acted = defaultdict[int, Barriers](Barriers), set[int]()
    for instruction in lowered.split("\n"):
        if (place := _PLACE.search(instruction)) and place[1] in lines:
            line = int(lines[place[1]])
            if _BARRIER.search(instruction):
                found[line] = found[line]._replace(**{"after" if line in has_acted else "before": True})
            elif line in atomics and line not in has_acted and _CLUSTER_BARRIER.search(instruction):
                found[line] = found[line]._replace(cluster=True)
            elif (_ATOMIC if line in atomics else _EFFECT).search(instruction):
                has_acted.add(line)
    return dict(found)
