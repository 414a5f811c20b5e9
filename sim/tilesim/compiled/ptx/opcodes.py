"""A rule for each opcode that is modelled. A pattern must match a whole opcode, and any other is refused."""

import re
from collections.abc import Callable

from tilesim.compiled.ptx import copies, memory, synchronisation, tensor
from tilesim.compiled.ptx.arithmetic import formula_of, signed
from tilesim.compiled.ptx.state import RANK_SHIFT, SPACE_SHIFT, SPACES
from tilesim.compiled.ptx.syntax import Bracket, Instruction, Negated, Register
from tilesim.compiled.ptx.writer import Writer
from tilesim.compiled.runtime.shapes import NotModelled

Found = re.Match[str]
Rule = Callable[[Writer, Found], None]
_RULES: list[tuple[re.Pattern[str], Rule]] = []

_SHARED = r"\.shared(?:::cta|::cluster)?"
_SCOPE = r"\.(?:cta|cluster|gpu|sys)"
_ORDER = r"\.(?:relaxed|acquire|release|acq_rel)"
_SYNC = r"(?:\.sync|\.aligned)*"
_GROUP = r"\.cta_group::(?P<group>[12])"
_CACHE = r"\.(?:weak|nc|c[agsv]|lu|w[bt]|L[12]::(?:evict_\w+|no_allocate|cache_hint|\d+B))"
_ACCESS = (  # this group and that of `_COPY` are left open, for more qualifiers
    r"(?:\.(?P<space>global|shared|local|const|param)(?:::\w+)?|\.(?P<scope>cta|cluster|gpu|sys)"
    rf"|\.(?P<order>volatile|relaxed|acquire|release|acq_rel)|{_CACHE}"
)
_TYPE = r"(?:\.v(?P<count>[248]))?\.(?P<kind>[bsuf]|bf)(?P<bits>8|16|32|64|128)(?P<twice>x2)?"
_COPY = rf"(?:\.(?P<rank>[1-5])d|\.tile|{_GROUP}|\.L2::cache_hint"
_CLOCKS = {"%clock": 32, "%clock64": 64, "%globaltimer": 64, "%smid": 32, "%nsmid": 32}
_ELEMENTS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "f64": 64,
    "e4m3": 8,
    "e5m2": 8,
    "s8": 8,
    "u8": 8,
    "mxf4": 4,
    "mxf4nvf4": 4,
}
_TRITON_NAMES = {"tf32": "f32", "e4m3": "f8E4M3FN", "e5m2": "f8E5M2", "s8": "i8", "u8": "i8", "f8f6f4": "f8E4M3FN"}
_TRITON_NAMES |= {"mxf8f6f4": "mxfp8", "mxf4": "mxfp4", "mxf4nvf4": "nvfp4"}


def rule(pattern: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.append((re.compile(pattern), function))
        return function

    return register


def write(out: Writer) -> None:
    """Adds the statements of the writer's instruction."""
    opcode, operands = out.instruction.opcode, out.operands
    for pattern, function in _RULES:
        if found := pattern.fullmatch(opcode):
            return function(out, found)
    first, *negations = out.vector(0) if operands else ["_"]
    if not (formula := formula_of(opcode, len(operands) - 1, first.bits if isinstance(first, Register) else 0)):
        raise NotModelled(opcode)
    if formula.expression != "DATA":
        values = [out.value(*each) for each in zip(operands[1:], formula.bits, strict=True)]
        if negations and len(values) > 2:
            raise NotModelled(f"{opcode} with two results")
    out.assign(first, formula.expression if formula.expression == "DATA" else formula.expression.format(*values))
    for other in negations:
        out.assign(other, f"{out.value(first)} ^ True")
    return None


@rule(r"setmaxnreg\.(inc|dec)\.sync\.aligned\.u32|pmevent(\.mask)?")
@rule(rf"fence\.proxy\.(alias|tensormap::generic{_ORDER}{_SCOPE})")
@rule(r"prefetchu?(\.(global|param|const|local|L[12](::\w+)?|tensormap))+|cp\.async\.bulk\.prefetch(\.[\w:]+)+")
@rule(rf"tcgen05\.(fence::(before|after)_thread_sync|relinquish_alloc_permit{_GROUP}{_SYNC})")
def _no_effect(out: Writer, _: Found) -> None:
    pass


@rule(r"griddepcontrol\.(wait|launch_dependents)")
def _dependent_launch(out: Writer, found: Found) -> None:
    out.emit(synchronisation.control_grids, found[1] == "wait")


# Registers and lanes


@rule(r"mov\.(?:pred|[bsuf](16|32|64|128))")
def _move(out: Writer, found: Found) -> None:
    bits, targets, sources = int(found[1] or 1), out.vector(0), out.vector(1)
    if isinstance(name := sources[0], str) and name in _CLOCKS:
        out.found.add("clock")
        return out.add("question", targets, out.question(memory.read_register, repr(name[1:]), _CLOCKS[name]))
    narrow, width = bits // len(sources), bits // len(targets)
    parts = [f"({out.value(source, narrow)} & {(1 << narrow) - 1}) << {i * narrow}" for i, source in enumerate(sources)]
    whole = " | ".join(parts) if len(sources) > 1 else out.value(sources[0], bits)
    for i, target in enumerate(targets):
        out.assign(target, f"({whole}) >> {i * width} & {(1 << width) - 1}" if len(targets) > 1 else whole)
    return None


@rule(r"cvta(\.to)?\.(global|const|shared|param|local)(?:::\w+)?\.u(?:32|64)")
def _convert_address(out: Writer, found: Found) -> None:
    address, tag = out.value(out.operands[1], 64), SPACES[found[2]] << SPACE_SHIFT
    out.assign(out.operands[0], address if not tag else f"{address} & 0xFFFFFFFF" + f" | {tag}" * (not found[1]))


@rule(r"isspacep\.(global|shared|local)")
def _is_in_space(out: Writer, found: Found) -> None:
    out.assign(out.operands[0], f"({out.value(out.operands[1], 64)} >> {SPACE_SHIFT} ^ {SPACES[found[1]]}) < 1")


@rule(r"mapa(?:\.shared::cluster)?\.u(?:32|64)")
def _map_address(out: Writer, _: Found) -> None:
    target, address, rank = out.operands
    rest = (1 << 64) - 1 ^ 255 << RANK_SHIFT
    out.assign(target, f"{out.value(address, 64)} & {rest} | ({out.value(rank)} & 255) << {RANK_SHIFT}")


@rule(r"getctarank\.shared::cluster\.u(?:32|64)")
def _rank_at(out: Writer, _: Found) -> None:
    out.assign(out.operands[0], f"{out.value(out.operands[1])} >> {RANK_SHIFT} & 255")


@rule(r"(add|sub)(?:(c)|(?=\.cc))(\.cc)?\.[su](32|64)")
def _with_carry(out: Writer, found: Found) -> None:
    bits, whole, carry = int(found[4]), Register("the whole sum", 65), Register("the carry", 32)
    terms = [out.value(each, bits) for each in (out.operands[1], out.operands[2], *[carry] * bool(found[2]))]
    out.assign(whole, (" + " if found[1] == "add" else " - ").join(terms))
    out.assign(out.operands[0], f"{out.value(whole)} & {(1 << bits) - 1}")
    if found[3]:
        out.assign(carry, f"{out.value(whole)} >> {bits} & 1")


@rule(r"activemask\.b32|createpolicy\.fractional(\.L2::evict_\w+)+\.b64")
def _active(out: Writer, _: Found) -> None:
    out.assign(out.operands[0], "m")


@rule(r"elect\.sync")
def _elect(out: Writer, _: Found) -> None:
    lane, is_elected = out.vector(0)
    out.assign(lane, "(m & -m).bit_length() - 1")
    out.assign(is_elected, "True if m & m - 1 == 0 else truths(m & -m)")


def _members(out: Writer) -> str:
    """The lanes that an instruction names in its last operand, once they are known to be here."""
    return f"w.whole({out.site}, m, {out.value(out.operands[-1])})"


@rule(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
def _shuffle(out: Writer, found: Found) -> None:
    both = f"shuffle({found[1]!r}, {', '.join(map(out.value, out.operands[1:4]))}, {_members(out)})"
    for i, target in reversed(list(enumerate(out.vector(0)))):
        out.assign(target, f"{both}[{i}]")


@rule(r"vote\.sync\.(?:(all|any|uni)\.pred|(ballot)\.b32)")
def _vote(out: Writer, found: Found) -> None:
    out.assign(out.operands[0], f"vote({found[1] or found[2]!r}, {_members(out)}, {out.value(out.operands[1], 1)})")


@rule(r"redux\.sync\.(add|min|max|and|or|xor)\.([bsu])32")
def _reduce(out: Writer, found: Found) -> None:
    operands = f"{found[1]!r}, {found[2] == 's'}, {_members(out)}, {out.value(out.operands[1])}"
    out.assign(out.operands[0], f"reduce_lanes({operands})")


@rule(r"movmatrix\.sync\.aligned\.m8n8\.trans\.b16|(dp4a|dp2a|cvt\.pack|set)(\.\w+)+|setp(\.\w+)+\.b?f16x2")
def _on_data(out: Writer, _: Found) -> None:
    for target in out.vector(0):
        out.assign(target, "DATA")


# Control


@rule(r"bra(\.uni)?|ret(\.uni)?|exit")
def _branch(out: Writer, _: Found) -> None:
    out.add("jump", [], "")


@rule(r"brx\.idx(\.uni)?")
def _indexed_branch(out: Writer, _: Found) -> None:
    if out.instruction.guard:
        raise NotModelled("a brx.idx with a guard")
    out.add("jump", [], "", out.value(out.operands[0]))


@rule(r"trap|brkpt|call(\.uni)?")
def _call(out: Writer, found: Found) -> None:
    """Only a call that is reached is refused."""
    if "__assertfail" in out.operands or not found[0].startswith("call"):
        out.emit(synchronisation.fail, repr("a device assertion fails" if out.operands else "the kernel traps"))
    elif "vprintf" not in out.operands:
        callee = next((each for each in out.operands if each not in out.kernel.variables), "")
        out.emit(synchronisation.refuse, repr(f"a call of {callee}, which was not inlined,"))


@rule(r"nanosleep\.u32")
def _sleep(out: Writer, _: Found) -> None:
    out.do(f"w.cost += {synchronisation.SLEEP_CYCLES}")


# Barriers


def _barrier(out: Writer, idx: int) -> str:
    return out.address(out.operands[idx])


@rule(rf"mbarrier\.init(?:{_SHARED})?\.b64")
def _initialise(out: Writer, _: Found) -> None:
    out.emit(synchronisation.initialise, _barrier(out, 0), out.value(out.operands[1]))


@rule(rf"mbarrier\.inval(?:{_SHARED})?\.b64")
def _invalidate(out: Writer, _: Found) -> None:
    out.emit(synchronisation.invalidate, _barrier(out, 0))


@rule(rf"mbarrier\.expect_tx(?:{_ORDER}|{_SCOPE}|{_SHARED})*\.b64")
def _expect(out: Writer, _: Found) -> None:
    out.emit(synchronisation.arrive, _barrier(out, 0), 0, out.value(out.operands[1]))


@rule(rf"mbarrier\.arrive(?:(\.expect_tx)|\.noComplete|{_ORDER}|{_SCOPE}|{_SHARED})*\.b64")
def _arrive(out: Writer, found: Found) -> None:
    number = out.value([*out.operands[2:], 1][0])
    operands = _barrier(out, 1), *((1, number) if found[1] else (number, 0))
    question = out.question(synchronisation.arrive_for_phase, *operands)
    out.add("question", out.operands[:1], question, out.emission(synchronisation.arrive, *operands))


@rule(rf"mbarrier\.arrive_drop(?:\.release|\.cta|{_SHARED})*\.b64")
def _drop(out: Writer, _: Found) -> None:
    if len(out.operands) > 2:
        raise NotModelled("an arrive_drop with a count")
    out.emit(synchronisation.drop, _barrier(out, 1))


@rule(rf"mbarrier\.(?:try|test)_wait(?:\.parity|{_ORDER}|{_SCOPE}|{_SHARED})*\.b64")
def _wait(out: Writer, _: Found) -> None:
    passes, operands = out.operands[0], (_barrier(out, 1), out.value(out.operands[2]))
    if _spins(out.kernel.instructions, out.site):
        out.call(synchronisation.wait, *operands)
        out.assign(passes, "True")
    else:
        out.add("question", [passes], out.question(synchronisation.test, *operands))


def _spins(instructions: list[Instruction], site: int) -> bool:
    """Whether a test that fails is followed by nothing but the same test."""
    passes, at = instructions[site].operands[0], site + 1
    for _ in range(4):
        each = instructions[at]
        if at == site or not each.opcode.startswith("bra") or not isinstance(passes, Register):
            break
        if each.guard not in (None, passes, Negated(passes)):
            break
        at = at + 1 if each.guard == passes else each.targets[0]
    return at == site and not instructions[site].guard


@rule(r"bar(?:rier)?(?:\.cta)?\.(sync|arrive)(?:\.aligned)?")
def _meet(out: Writer, found: Found) -> None:
    out.do(f"w.whole({out.site}, k, -1)")
    if len(out.operands) > 1 or found[1] == "arrive":
        out.emit(synchronisation.meet, out.value(out.operands[0]), out.value(out.operands[1]), found[1] == "sync")
    else:
        out.emit(synchronisation.meet_whole_cta, out.value(out.operands[0]))


@rule(r"bar(?:rier)?(?:\.cta)?\.red\.(popc|and|or)(?:\.aligned)?\.(?:u32|pred)")
def _vote_in_cta(out: Writer, found: Found) -> None:
    target, *which, condition = out.operands
    place = [*map(out.value, which), None][:2]
    question = out.question(synchronisation.meet_and_vote, *place, repr(found[1]), out.value(condition, 1))
    unused = out.emission(synchronisation.meet_and_vote, *place, repr(found[1]), False)
    out.do(f"w.whole({out.site}, k, -1)")
    out.add("question", [target], question, unused)


@rule(r"bar\.warp\.sync")
def _meet_in_warp(out: Writer, _: Found) -> None:
    """Lanes that have parted meet soon after, and a warp's own accesses are in order anyway."""


@rule(r"barrier\.cluster\.(?:arrive(?:\.release|(\.relaxed))?|(wait)(?:\.acquire)?)(?:\.aligned)?")
def _meet_in_cluster(out: Writer, found: Found) -> None:
    out.do(f"w.whole({out.site}, k, -1)")
    out.emit(synchronisation.cluster_wait) if found[2] else out.emit(synchronisation.cluster_arrive, bool(found[1]))


@rule(rf"fence\.proxy\.async(?:\.(global)|({_SHARED}))?")
def _proxy_fence(out: Writer, found: Found) -> None:
    if out.is_checked:
        out.emit(synchronisation.proxy_fence, repr(found[1] or (found[2] and "shared")))


@rule(rf"fence(?:\.sc|\.mbarrier_init|{_ORDER}|{_SCOPE}|\.sync_restrict::shared::\w+)+|membar\.(?:cta|gl|sys)")
def _fence(out: Writer, found: Found) -> None:
    if out.is_checked:
        out.emit(synchronisation.memory_fence, ".release" not in found[0], ".acquire" not in found[0])


@rule(
    rf"clusterlaunchcontrol\.try_cancel\.async(?:{_SHARED})?\.mbarrier::complete_tx::bytes(\.multicast::cluster::all)?\.b128"
)
def _try_cancel(out: Writer, found: Found) -> None:
    out.found.add("cancel")
    out.emit(synchronisation.try_cancel, _barrier(out, 0), _barrier(out, 1), bool(found[1]))


@rule(r"clusterlaunchcontrol\.query_cancel\.(?:is_canceled\.pred|get_first_ctaid(?:::([xyz])|\.(v4))\.b32)\.b128")
def _query_cancel(out: Writer, found: Found) -> None:
    response = out.value(out.operands[1], 128)
    for axis, target in enumerate(out.vector(0), "xyz".find(found[1] or "x")):
        decoded = f"{out.name(synchronisation.cancelled_id)}({response}, {axis}, w.run.decodes_garbage)"
        out.assign(target, decoded if found[1] or found[2] else f"{response} >> 64 & 1 > 0")


# Memory


def _form(found: Found, name: str, is_used: bool) -> tuple[str, str, bool, bool]:
    return name, found["order"] or "relaxed", found["scope"] == "cta", is_used


def _is_polled(out: Writer, found: Found) -> bool:
    """Whether it is an ordered access to one word, which may be a flag."""
    is_polled = bool(found["order"]) and not found["count"] and found["space"] in (None, "global")
    out.polls |= {out.site} if is_polled else set()
    return is_polled


@rule(rf"ldu?{_ACCESS})*{_TYPE}")
def _load(out: Writer, found: Found) -> None:
    space, size, targets = found["space"] or "", int(found["bits"]) // 8 << bool(found["twice"]), out.vector(0)
    space, source = "global" if space == "const" else space, out.operands[1]
    if space == "param" and isinstance(source, Bracket) and source.base in out.kernel.variables:
        return _on_data(out, found)  # what a call gave
    address = out.address(source)
    if space in ("param", "local"):
        read = f"{out.name(memory.parameter)}(w" if space == "param" else f"{out.name(memory.load_local)}(w, m"
        for i, target in enumerate(targets):
            out.assign(target, f"{read}, {address} + {i * size}, {size})")
    else:
        operands = repr(space), address, size, len(targets)
        question = out.question(memory.load, *operands)
        if _is_polled(out, found):
            question = out.question(memory.atomic, *operands[:3], _form(found, "", True))
        unneeded = out.emission(memory.load_data, *operands) if space != "shared" or out.is_checked else ""
        out.add("question", targets, question, unneeded + "; w.is_loading = True" * (space != "shared"))
    for target in targets if found["kind"] == "s" else ():
        if isinstance(target, Register) and target.bits > 8 * size:
            narrow = f"({out.value(target)} & {(1 << 8 * size) - 1})"
            out.assign(target, f"{signed(narrow, 8 * size)} & {(1 << target.bits) - 1}")
    return None


@rule(rf"st{_ACCESS})*{_TYPE}")
def _store(out: Writer, found: Found) -> None:
    space, size = found["space"] or "", int(found["bits"]) // 8 << bool(found["twice"])
    if space == "param":  # for a call
        return
    address, values = out.address(out.operands[0]), [out.stored(each, 8 * size) for each in out.vector(1)]
    if space == "local":
        out.call(memory.store_local, address, size, f"[{', '.join(values)}]")
    elif _is_polled(out, found):
        out.emit(memory.atomic, repr(space), address, size, _form(found, "st", False), *values)
    elif space != "shared" or out.is_checked or set(values) != {"DATA"}:
        out.emit(memory.store, repr(space), address, size, *values)


@rule(rf"(?P<which>atom|red){_ACCESS}|\.(?P<name>and|or|xor|add|exch|min|max|inc|dec|cas)|\.noftz)*{_TYPE}")
def _atomic(out: Writer, found: Found) -> None:
    first, size = int(found["which"] == "atom"), int(found["bits"]) // 8 << bool(found["twice"])
    name = found["name"] + ".s" * (found["kind"] == "s" and found["name"] in ("min", "max"))
    if found["count"] or found["kind"] not in "bsu":
        values, size = ["DATA"], size * int(found["count"] or 1)
    else:
        values = [out.stored(each, 8 * size) for each in out.operands[first + 1 :][: 1 + (name == "cas")]]
    out.polls |= {out.site} if found["space"] != "shared" and (name in ("cas", "exch") or values == ["0"]) else set()
    place = repr(found["space"] or ""), out.address(out.operands[first]), size
    question = out.question(memory.atomic, *place, _form(found, name, True), *values)
    unused = out.emission(memory.atomic, *place, _form(found, name, False), *values)
    out.add("question", out.vector(0)[: first * 8], question, unused)


@rule(rf"(ld|st)matrix(?:\.sync|\.aligned|\.m8n8|\.m16n8|\.x([124])|\.trans|({_SHARED}))+\.b(?:8|16)")
def _matrix(out: Writer, found: Found) -> None:
    """Each of the first lanes gives the address of a row of 16 bytes."""
    is_load = found[1] == "ld"
    if is_load:
        _on_data(out, found)
    if out.is_checked:
        handler, rest = (memory.load_data, 1) if is_load else (memory.store, "DATA")
        emission = out.emission(handler, "'shared'", out.address(out.operands[is_load]), 16, rest)
        out.do(emission.replace(", k, ", f", k & {(1 << 8 * int(found[2])) - 1}, ", 1))


# Asynchronous copies


def _where(out: Writer, idx: int) -> list[str]:
    """A tensor map and a box's coordinates or, for a copy with no map, an address and the count of bytes."""
    address, operand = out.address(out.operands[idx]), out.operands[idx]
    assert isinstance(operand, Bracket)
    return [address, *map(out.value, operand.coordinates or out.operands[2:3])]


@rule(
    rf"cp\.async\.bulk(?P<map>\.tensor)?{_COPY}|{_SHARED}\.global|(?P<signals>\.mbarrier::complete_tx::bytes)|(?P<multicast>\.multicast::cluster))+(?(signals)|(?!))"
)
def _bulk_load(out: Writer, found: Found) -> None:
    at = 2 if found["map"] else 3
    receivers = out.value(out.operands[at + 1], 16) if found["multicast"] else None
    kind = bool(found["map"]), found["group"] == "2", receivers
    out.emit(copies.load, *kind, out.address(out.operands[0]), _barrier(out, at), *_where(out, 1))


@rule(
    rf"cp(?P<reduces>\.reduce)?\.async\.bulk(?P<map>\.tensor)?{_COPY}|\.global\.shared::cta|(?P<groups>\.bulk_group)|\.(?:add|min|max|noftz|b?f16|f32|f64))+(?(groups)|(?!))"
)
def _bulk_store(out: Writer, found: Found) -> None:
    out.call(copies.store, bool(found["map"]), bool(found["reduces"]), out.address(out.operands[1]), *_where(out, 0))


@rule(r"cp\.async\.bulk\.commit_group")
def _commit_stores(out: Writer, _: Found) -> None:
    out.do("w.store_groups.commit()")


@rule(r"cp\.async\.bulk\.wait_group(\.read)?")
def _wait_for_stores(out: Writer, found: Found) -> None:
    out.call(copies.wait_for_stores, out.value(out.operands[0]), bool(found[1]))


@rule(rf"cp\.async\.c[ag]\.shared(?:::cta)?\.global(?:{_CACHE})*")
def _copy(out: Writer, found: Found) -> None:
    target, source, nbytes, *rest = out.operands[: -1 if "cache_hint" in found[0] else None]
    is_ignored = bool(rest) and isinstance(rest[0], Register) and rest[0].bits == 1
    is_read = f"{out.value(rest[0])} {'^ True' if is_ignored else '> 0'}" if rest else True
    out.emit(copies.copy, out.address(target), out.address(source), out.value(nbytes), is_read)


@rule(r"cp\.async\.(commit_group|wait_group|wait_all)")
def _group_copies(out: Writer, found: Found) -> None:
    if found[1] != "wait_group":
        out.emit(copies.commit_copies)
    if found[1] != "commit_group":
        out.emit(copies.wait_for_copies, out.value([*out.operands, 0][0]))


@rule(rf"cp\.async\.mbarrier\.arrive(\.noinc)?(?:{_SHARED})?\.b64")
def _arrive_after_copies(out: Writer, found: Found) -> None:
    out.emit(copies.arrive_after_copies, _barrier(out, 0), bool(found[1]))


@rule(rf"st\.async(?:\.weak|\.shared::cluster)*\.mbarrier::complete_tx::bytes{_TYPE}")
def _send(out: Writer, found: Found) -> None:
    values = [out.value(each, int(found["bits"])) for each in out.vector(1)]
    out.emit(copies.send, out.address(out.operands[0]), _barrier(out, 2), int(found["bits"]) // 8, *values)


# The tensor core


def _multiplies(out: Writer, element: str) -> int:
    out.found.add("mma")
    out.element = _TRITON_NAMES.get(element, element)
    return _ELEMENTS.get(element, 8)


@rule(
    rf"wgmma\.mma_async{_SYNC}\.m64n(\d{{1,3}})k\d+(?:\.satfinite)?\.(?:f16|f32|s32)\.({'|'.join(_ELEMENTS)})\.\w+(?:\.satfinite)?"
)
def _wgmma(out: Writer, found: Found) -> None:
    (first, *_), (a, b, adds, *rest) = out.vector(0), out.operands[1:]
    assert isinstance(first, Register)
    kind = tensor.Kind(
        tensor.WGMMA_ROWS, int(found[1]), _multiplies(out, found[2]), False, False, out.data.accumulators[first]
    )
    transposed = [0, 0, *map(out.value, rest[2:])][-2:]
    left = -1 if isinstance(a, list) else out.value(a, 64)
    out.call(tensor.wgmma, out.name(kind), out.value(adds, 1), left, out.value(b, 64), *transposed)
    _on_data(out, found)


@rule(rf"wgmma\.(fence|commit_group|wait_group){_SYNC}")
def _order_wgmmas(out: Writer, found: Found) -> None:
    if found[1] == "wait_group":
        out.call(tensor.wait_for_wgmmas, out.value(out.operands[0]))
    else:
        out.do("w.is_fenced = True" if found[1] == "fence" else f"{out.name(tensor.commit_wgmmas)}(w)")


@rule(rf"mma\.sync\.aligned\.m(\d+)n(\d+)k(\d+)\.row\.col(?:\.satfinite)?\.\w+\.({'|'.join(_ELEMENTS)})\.\w+\.\w+")
def _mma(out: Writer, found: Found) -> None:
    out.products[out.site] = int(found[1]) * int(found[2]) * int(found[3]), _multiplies(out, found[4])
    _on_data(out, found)


@rule(
    rf"tcgen05\.mma{_GROUP}\.kind::(?P<kind>f16|tf32|(?:mx)?f8f6f4|i8|mxf4|mxf4nvf4)(?P<scaled>\.block_scale)?"
    r"(?:\.scale_vec::[124]X|\.block(?:16|32)|\.collector::a::\w+)*"
)
def _tcgen05_mma(out: Writer, found: Found) -> None:
    d, a, b, instruction, *rest = out.operands
    adds = next(each for each in rest if not isinstance(each, list | Bracket))
    scales = [out.address(each) for each in rest[:2]] if found["scaled"] else []
    operands = (
        out.address(d),
        -1 if isinstance(a, Bracket) else out.value(a, 64),
        out.value(b, 64),
        out.value(instruction),
    )
    out.call(
        tensor.tcgen05_mma,
        _multiplies(out, found["kind"]),
        found["group"] == "2",
        *operands,
        out.value(adds, 1),
        *scales,
    )


@rule(rf"tcgen05\.cp{_GROUP}(?:\.warpx[24][\w:]*)?\.(32|64|128)x(128|256)b(?:\.warpx[24][\w:]*)?")
def _copy_to_tmem(out: Writer, found: Found) -> None:
    target, source = out.address(out.operands[0]), out.value(out.operands[1], 64)
    out.emit(tensor.copy_to_tmem, found["group"] == "2", found[2], int(found[3]) // 8, target, source)


@rule(rf"tcgen05\.commit{_GROUP}\.mbarrier::arrive::one(?:\.shared::cluster|(\.multicast::cluster))*\.b64")
def _commit(out: Writer, found: Found) -> None:
    out.emit(tensor.commit, _barrier(out, 0), out.value(out.operands[1], 16) if found[2] else None)


@rule(rf"tcgen05\.(de)?alloc{_GROUP}{_SYNC}(?:\.shared::cta)?\.b32")
def _allocate(out: Writer, found: Found) -> None:
    place = out.value(out.operands[0]) if found[1] else out.address(out.operands[0])
    out.emit(tensor.free if found[1] else tensor.allocate, place, out.value(out.operands[1]), found["group"] == "2")


@rule(rf"tcgen05\.(ld|st){_SYNC}\.(16|32)x(32|64|128|256)b(x2)?\.x(\d{{1,3}})(\.(?:un)?pack::16b)?\.b32")
def _access_tmem(out: Writer, found: Found) -> None:
    is_load, columns = found[1] == "ld", int(found[3]) // 32 * int(found[5]) << bool(found[6])
    if is_load:
        _on_data(out, found)
    out.do(f"w.drained += {32 * len(out.vector(not is_load))}; w.has_drained = True")
    for offset in [0, *out.operands[1 + is_load :][: bool(found[4])]] if out.is_checked else ():
        out.emit(
            tensor.access_tmem,
            f"{out.address(out.operands[is_load])} + {out.value(offset)}",
            found[2],
            columns,
            not is_load,
        )


@rule(rf"tcgen05\.wait::(ld|st){_SYNC}")
def _wait_for_tmem(out: Writer, found: Found) -> None:
    if out.is_checked:
        out.emit(tensor.wait_for_tmem, repr(found[1]))
