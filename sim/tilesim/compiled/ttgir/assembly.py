"""The inline PTX that is understood: single instructions that kernels use for lack of a builtin."""

import re
from typing import Literal, NamedTuple

import numpy as np

from tilesim.compiled.runtime import numbers
from tilesim.compiled.runtime.shapes import NotModelled
from tilesim.compiled.ttgir import elementwise
from tilesim.compiled.ttgir.ir import Operation

OPS = ("tt.elementwise_inline_asm", "ttg.inline_asm")
FENCE = re.compile(r"membar\.(?:gl|sys|cta)|fence(?:\.sc|\.acq_rel|\.(acquire|release))?\.(?:gpu|sys|cta)")
VARYING = re.compile(r"%(?:n?smid|clock|globaltimer)")  # registers whose values differ from run to run
CTA_SCOPE = 2  # Triton's number
_SUFFIXES = r"(?:\.(?:approx|full|ftz|rn))*\.f32"
_PREFETCH = r"prefetch\.\S+ \[\$?\w+\]"
_MATH = {"ex2": "exp2", "lg2": "log2", "div": "fdivide"}


class Instruction(NamedTuple):
    """`detail` is the special register, the function's name, an access's or a fence's ordering, or a fence's memory."""

    kind: Literal["register", "nothing", "fence", "proxy-fence", "math", "load", "store", "add"]
    detail: str = ""


_PATTERNS: tuple[tuple[str, str], ...] = (
    ("register", r"mov\.\w+ \$0, ?%(smid|nsmid|clock|clock64|globaltimer(?:_lo|_hi)?|cluster_ctarank)"),
    ("nothing", rf"nanosleep\.u32 \S+|griddepcontrol\.\w+|bar\.sync 0|{_PREFETCH}"),
    ("proxy-fence", r"fence\.proxy\.async(?:\.(shared|global)\S*)?"),
    ("fence", FENCE.pattern),
    ("math", rf"(tanh|ex2|lg2|rcp|rsqrt|sqrt|sin|cos){_SUFFIXES} \$0, ?\$1|(div){_SUFFIXES} \$0, ?\$1, ?\$2"),
    ("math", r"cvt\.rna\.(tf32)\.f32 \$0, ?\$1|(mov)\.[bfsu]\d+ \$0, ?\$1"),
    ("load", r"ld(?:\.global)?\.(acquire|relaxed|volatile)\S*\.[bsu](?:32|64) \$0, ?\[\$1\]"),
    ("store", r"st(?:\.global)?\.(release|relaxed|volatile)\S*\.[bsu](?:32|64) \[\$1\], ?\$2"),
    ("add", r"red(?:\.global)?\.(release|relaxed)\S*\.add\.[su](?:32|64) \[\$1\], ?\$2"),
)


def instruction_of(op: Operation) -> Instruction:
    text = op.attributes["asm_string"]
    statements = [" ".join(part.split()) for part in re.sub(r"//.*|[{}]", "", text).split(";") if part.strip()]
    if len(statements) > 1:  # the op must have a result, so one with none of its own sets a dummy
        statements = [statement for statement in statements if not re.fullmatch(r"mov\.\w+ \$0, ?0(x0)?", statement)]
    statements = statements[:1] if all(re.fullmatch(_PREFETCH, statement) for statement in statements) else statements
    if len(statements) == 1 and len(op.results) <= 1 and op.attributes.get("packed_element", 1) == 1:
        for kind, pattern in _PATTERNS:
            if found := re.fullmatch(pattern, statements[0]):
                return Instruction(kind, next(filter(None, found.groups()), ""))  # type: ignore[arg-type]
    raise NotModelled(f"the inline assembly {' '.join(text.split())[:80]!r}")


def is_narrow(op: Operation) -> bool:
    """Whether an atomic's or a fence's scope is its own CTA."""
    if op.name in OPS:
        return bool(re.search(r"\.cta\b", op.attributes["asm_string"]))
    return bool(op.attributes.get("scope") == CTA_SCOPE)


def function_of(op: Operation, name: str) -> elementwise.Function:
    if name == "tf32":
        return lambda x: numbers.to_tf32(x, nearest=True)
    if name == "mov":
        return lambda x: np.asarray(x).view(op.type.dtype)
    return elementwise.MATH[_MATH.get(name, name)]
