"""The inline PTX that is understood: any that only computes, and single instructions that have effects."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from tilesim.compiled.ptx.arithmetic import SPECIAL_FUNCTIONS
from tilesim.compiled.runtime.shapes import Array, NotModelled
from tilesim.compiled.ttgir import inline_ptx
from tilesim.compiled.ttgir.ir import Operation

OPS = ("tt.elementwise_inline_asm", "ttg.inline_asm")
FENCE = re.compile(r"membar\.(?:gl|sys|cta)|fence(?:\.sc|\.acq_rel|\.(acquire|release))?\.(?:gpu|sys|cta)")
VARYING = re.compile(r"%(?:n?smid|clock|globaltimer)")  # registers whose values differ from run to run
CTA_SCOPE = 2  # Triton's number
_PREFETCH = r"prefetch\.\S+ \[\$?\w+\]"


class Instruction(NamedTuple):
    """`detail` is the special register, the grid's control, an access's or a fence's ordering, or a fence's memory."""

    kind: Literal["register", "nothing", "grid", "fence", "proxy-fence", "math", "load", "store", "add"]
    detail: str = ""


_PATTERNS: tuple[tuple[str, str], ...] = (
    ("register", r"mov\.\w+ \$0, ?%(smid|nsmid|clock|clock64|globaltimer(?:_lo|_hi)?|cluster_ctarank)"),
    ("nothing", rf"nanosleep\.u32 \S+|bar\.sync 0|{_PREFETCH}"),
    ("grid", r"griddepcontrol\.(wait|launch_dependents)"),
    ("proxy-fence", r"fence\.proxy\.async(?:\.(shared|global)\S*)?"),
    ("fence", FENCE.pattern),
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
    function_of(op)
    return Instruction("math")


def is_narrow(op: Operation) -> bool:
    """Whether an atomic's or a fence's scope is its own CTA."""
    if op.name in OPS:
        return bool(re.search(r"\.cta\b", op.attributes["asm_string"]))
    return bool(op.attributes.get("scope") == CTA_SCOPE)


def function_of(op: Operation) -> Callable[..., list[Array]]:
    """For assembly that only computes. It takes and gives `packed_element` arrays for each operand and result."""
    text, (inputs, outputs) = (
        op.attributes["asm_string"],
        ([x.type.dtype for x in xs] for xs in (op.operands, op.results)),
    )
    try:
        if not outputs or any(value.type.element == "ptr" for value in op.operands):
            raise NotModelled("an effect")
        return inline_ptx.function_of(text, op.attributes["constraints"], pack_of(op), inputs, outputs)
    except NotModelled as error:
        raise NotModelled(f"{error} in the inline assembly {' '.join(text.split())[:80]!r}") from None


def pack_of(op: Operation) -> int:
    return int(op.attributes.get("packed_element", op.attributes.get("pack", 1)))


def instruction_counts(op: Operation) -> tuple[float, float]:
    """For each element: plain instructions, and special functions. Moves only rename registers."""
    opcodes = re.findall(r"(?:^|[;{}])\s*(?:@\S+\s+)?([a-z]\w*)\.", op.attributes["asm_string"], re.MULTILINE)
    special = sum(opcode in SPECIAL_FUNCTIONS for opcode in opcodes)
    return (len(opcodes) - opcodes.count("mov") - special) / pack_of(op), special / pack_of(op)
