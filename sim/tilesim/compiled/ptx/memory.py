"""Loads, stores and atomics. Integers that can steer the kernel are kept, and data only has its place noted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tilesim.compiled.ptx.state import OFFSET_MASK, SPACE_SHIFT, SPACES, Bytes, shared_span
from tilesim.compiled.ptx.synchronisation import read_response
from tilesim.compiled.ptx.values import (
    ALL_LANES,
    DATA,
    UNSET,
    UNWRITTEN,
    WARP,
    Lanes,
    Unknown,
    Value,
    distinct,
    each,
    known,
    lanes,
    members,
    spread,
)
from tilesim.compiled.ptx.warp import Warp, quiet
from tilesim.compiled.runtime import atomics, probes
from tilesim.compiled.runtime.footprints import Lanes as Elements
from tilesim.compiled.runtime.ownership import Touch
from tilesim.compiled.runtime.pointers import from_addresses
from tilesim.compiled.runtime.shapes import NotModelled, Split
from tilesim.compiled.runtime.state import Steps
from tilesim.compiled.runtime.transfers import Access, fetch
from tilesim.compiled.runtime.views import Span
from tilesim.machine.accesses import Fence, Hop
from tilesim.machine.boxes import Put
from tilesim.machine.clc import RESPONSE_BYTES
from tilesim.machine.state import Cta
from tilesim.machine.violation import Violation
from tilesim.work.config import MAX_CLUSTER_SIZE

# The checker compares integers between schedules. Anything else only has to be written.
DATA_TYPES: dict[int, np.dtype[Any]] = {1: np.dtype(ml_dtypes.float8_e5m2), **{n: np.dtype(f"f{n}") for n in (2, 4, 8)}}
_NAMES = {number: name for name, number in reversed(SPACES.items())}
UPDATES: dict[str, atomics.Update] = {
    **{
        name: atomics.READ_MODIFY_WRITES[n] for name, n in (("and", 1), ("or", 2), ("xor", 3), ("add", 4), ("exch", 10))
    },
    **{name: atomics.READ_MODIFY_WRITES[n] for name, n in (("max.s", 6), ("min.s", 7), ("max", 8), ("min", 9))},
    "inc": lambda old, top: np.where(old.view("u4") >= top.view("u4"), 0, old + 1),
    "dec": lambda old, top: np.where((old == 0) | (old.view("u4") > top.view("u4")), top, old - 1),
    "cas": atomics.compare_and_swap,
    "st": atomics.overwrite,
}


def addresses_of(mask: int, address: Value, nbytes: int) -> list[int]:
    """Of the lanes in order."""
    values = spread(address)
    found = [known(values[lane], "an address") for lane in members(mask)]
    if any(at % nbytes for at in found):
        raise Violation("undefined", f"an access of {nbytes} bytes is misaligned")
    return found


def _space_of(space: str, mask: int, address: Value) -> str:
    if space:
        return space
    (number,), *others = distinct(mask, address >> SPACE_SHIFT)
    if others or number not in _NAMES:
        raise NotModelled("a generic access whose lanes reach no one state space")
    return _NAMES[number]


def _by_lane(mask: int, values: Sequence[Value]) -> Value:
    """The other lanes take the first's, so that a value which they share stays one number."""
    own = dict(zip(members(mask), values, strict=True))
    return lanes(own.get(lane, values[0]) for lane in range(WARP))


def parameter(w: Warp, address: Value, size: int) -> Value:
    if address.__class__ is not int:
        return address if address.__class__ is Unknown else each(parameter, w, address, size)
    field = w.grid.parameters[address & 0xFFFF_FFFF :][:size]
    return int.from_bytes(field, "little") if len(field) == size else UNSET


def load_local(w: Warp, mask: int, address: Value, size: int) -> Value:
    places = zip(members(mask), addresses_of(mask, address, size), strict=True)
    return _by_lane(mask, [w.locals.get(lane, Bytes()).load(at & 0xFFFF_FFFF, size) for lane, at in places])


def store_local(w: Warp, site: int, mask: int, address: Value, size: int, values: Sequence[Value]) -> None:
    w.site = site
    for lane, at in zip(members(mask), addresses_of(mask, address, size), strict=True):
        for i, value in enumerate(values):
            w.locals.setdefault(lane, Bytes()).store((at & 0xFFFF_FFFF) + i * size, size, spread(value)[lane])


def shared_places(w: Warp, mask: int, address: Value, nbytes: int) -> list[tuple[Cta, Span]]:
    key = "places", mask, address, nbytes
    if (found := w.grid.cache.get(key)) is None:
        offsets: dict[int, set[int]] = {}
        for at in addresses_of(mask, address, nbytes):
            cta, offset = w.place(at, nbytes)
            offsets.setdefault(cta.rank, set()).add(offset)
        found = w.grid.cache[key] = [(rank, shared_span(tuple(sorted(own)), nbytes)) for rank, own in offsets.items()]
    return [(w.cta.peer(rank), span) for rank, span in found]


def _touch_shared(w: Warp, mask: int, address: Value, nbytes: int, writes: bool) -> Steps:
    for cta, span in shared_places(w, mask, address, nbytes):
        if cta is not w.cta:
            yield Hop()
            w.machine.reach(w.role, cta)
        if writes:
            cta[w.grid.ctas].responses -= {span.offset - span.offset % RESPONSE_BYTES}
        w.touch(w.role, cta, span, writes)


def elements(w: Warp, mask: int, address: Value, nbytes: int, dtype: np.dtype[Any], verb: str) -> Elements:
    starts = np.array(addresses_of(mask, address, nbytes), np.uint64).astype(np.int64)
    addresses = starts[:, None] + np.arange(0, nbytes, dtype.itemsize)
    first = w.memory.holding(int(starts[0]), verb)
    origin = first if first.start <= starts.min() and starts.max() < first.end else None
    return Elements(w.memory, from_addresses(addresses, origin), True, addresses.shape, dtype, verb)


def load(w: Warp, mask: int, space: str, address: Value, size: int, count: int) -> Steps:
    """Gives the values."""
    space, nbytes = _space_of(space, mask, address), size * count
    if space in ("param", "local"):
        read = functools.partial(load_local, w, mask) if space == "local" else functools.partial(parameter, w)
        return [read(address + i * size, size) for i in range(count)]
    if space == "shared":
        return (yield from _load_shared(w, mask, address, size, count))
    footprint, values = w.grid.cache.get(key := ("load", mask, address, size, count), (None, ()))
    if not footprint or not footprint.origin or footprint.origin.initial is not None or footprint.origin in w.grid.data:
        footprint = elements(w, mask, address, nbytes, np.dtype(f"i{min(size, 8)}"), "reads")
        values = _fields(mask, address, size, count, functools.partial(_global_field, w, size))
        w.grid.cache[key] = footprint, values
    w.run.read(w.machine, w.role, footprint)
    w.fetches.append(footprint)
    op = fetch(w)
    op.is_tensor = len(op.boxes) > 1
    yield op
    return values


def _fields(mask: int, address: Value, size: int, count: int, read: Callable[[int], Value]) -> list[Value]:
    rows = addresses_of(1 if address.__class__ is int else mask, address, size * count)
    if address.__class__ is int:
        return [read(address + i * size) for i in range(count)]
    return [_by_lane(mask, [read(at + i * size) for at in rows]) for i in range(count)]


def _global_field(w: Warp, size: int, address: int) -> Value:
    allocation = w.memory.holding(address, "reads")
    if w.grid.holds_data(allocation, address):
        return DATA
    return int.from_bytes(allocation.bytes[address - allocation.start :][:size].tobytes(), "little")


def _load_shared(w: Warp, mask: int, address: Value, size: int, count: int) -> Steps:
    yield from _touch_shared(w, mask, address, size * count, False)
    if w.run.tracker and address.__class__ is int and address & OFFSET_MASK in w.state.tmem_words:
        yield Fence("shared")
    responses = {}
    for (at,) in distinct(mask, address) if w.state.responses else ():
        if (start := at - at % RESPONSE_BYTES) & ALL_LANES ^ w.window in w.state.responses and start not in responses:
            responses[start] = yield from read_response(w, start & OFFSET_MASK)

    def read(at: int) -> Value:
        if (response := responses.get(at - at % RESPONSE_BYTES)) is not None:
            return response >> 8 * (at % RESPONSE_BYTES) & (1 << 8 * size) - 1
        cta, offset = w.place(at, size)
        state = cta[w.grid.ctas]
        is_unwritten = (
            w.run.tracker and offset not in state.known and all(offset not in each.units for each in state.written)
        )
        return state.known.load(offset, size, UNWRITTEN if is_unwritten else UNSET)

    return _fields(mask, address, size, count, read)


@quiet
def load_data(w: Warp, mask: int, space: str, address: Value, size: int, count: int) -> Steps:
    """A load whose values nothing needs. From global memory, it takes its time at their first use."""
    if (space := _space_of(space, mask, address)) == "shared":
        yield from _touch_shared(w, mask, address, size * count, False)
    elif space == "global":
        w.fetches.append(footprint := elements(w, mask, address, size * count, DATA_TYPES[min(size, 8)], "reads"))
        w.read_data(w.role, footprint)


def use_loads(w: Warp, mask: int) -> Steps:
    if w.fetches:
        yield fetch(w)


@quiet
def store(w: Warp, mask: int, space: str, address: Value, size: int, *values: Value) -> Steps:
    space, nbytes = _space_of(space, mask, address), size * len(values)
    if space == "local":
        return store_local(w, w.site, mask, address, size, values)
    if space == "param":
        raise Violation("undefined", "a kernel's parameters cannot be written")
    if space == "shared":
        return (yield from _store_shared(w, mask, address, size, values))
    rows = [[spread(value)[lane] for value in values] for lane in members(mask)] if DATA not in values else [[DATA]]
    is_known = size <= 8 and not any(value.__class__ is Unknown for row in rows for value in row)
    footprint = elements(
        w, mask, address, nbytes, np.dtype(f"i{size}") if is_known else DATA_TYPES[min(size, 8)], "writes"
    )
    if is_known:
        footprint.write(_as_array(rows, size))
    elif footprint.nbytes:
        w.grid.note_data(*footprint.box[:2])
    w.run.touch(w.machine, w.role, Touch(footprint, None, True))
    w.deeds += 1
    yield Put(footprint.box)
    return None


def _store_shared(w: Warp, mask: int, address: Value, size: int, values: Sequence[Value]) -> Steps:
    """Compilers have every warp store a value that they share, so one that is there already is no access."""
    fields, is_uniform = [], False
    if any(value is not DATA for value in values):
        is_uniform = address.__class__ is int and not any(value.__class__ is Lanes for value in values)
        storing = mask & -mask if is_uniform else mask
        for lane, at in zip(members(storing), addresses_of(storing, address, size * len(values)), strict=True):
            cta, offset = w.place(at, size * len(values))
            state = cta[w.grid.ctas]
            fields += [
                (state, offset + i * size, spread(value)[lane] & (1 << 8 * size) - 1) for i, value in enumerate(values)
            ]
    if not is_uniform or any(
        value.__class__ is Unknown or value != state.known.load(at, size) or at - at % RESPONSE_BYTES in state.responses
        for state, at, value in fields
    ):
        yield from _touch_shared(w, mask, address, size * len(values), True)
        for state, at, value in fields:
            state.known.store(at, size, value)


def _as_array(values: Any, size: int) -> Any:
    return (np.array(values, object) & (1 << 8 * size) - 1).astype(f"u{size}").view(f"i{size}")


def atomic(
    w: Warp, mask: int, space: str, address: Value, size: int, form: tuple[str, str, bool, bool], *operands: Value
) -> Steps:
    """`form` is its operation, its ordering, whether its scope is the CTA, and whether its result is used.

    A load has no operation, and what is not computed has `DATA` for an operand.
    """
    name, order, is_narrow, is_used = form
    if (space := _space_of(space, mask, address)) != "global":
        return (yield from _update_shared(w, mask, space, address, size, name, operands))
    rows = [[spread(operand)[lane] for lane in members(mask)] for operand in operands]
    is_known = size in (4, 8) and not any(value.__class__ is Unknown for row in rows for value in row)
    dtype, count = np.dtype(f"i{size}") if is_known else DATA_TYPES[min(size, 8)], mask.bit_count()
    starts = addresses_of(mask, address, min(size, 8))
    if not is_known:
        if not name:
            yield from load_data(w, mask, space, address, size, 1)
            return (DATA,)
        w.grid.note_data(min(starts), max(starts) - min(starts) + size)
    elif name != "st" and any(w.grid.holds_data(w.memory.holding(at, "reads"), at) for at in starts):
        raise NotModelled(f"an atomic or a poll on {DATA.what}")
    access = Access(Split((count,), (count,), ((0,),) * MAX_CLUSTER_SIZE, 0), dtype, True, w.sites)
    acquires, releases = order in ("acquire", "acq_rel", "volatile") and name != "st", order in ("release", "acq_rel")
    spec = atomics.Atomic(
        access, UPDATES.get(name), acquires, releases, is_used, is_known, is_narrow, order == "volatile"
    )
    pointers = from_addresses(np.array(starts, np.uint64).astype(np.int64))
    arrays = tuple(_as_array(row, size) if is_known else None for row in rows)
    old = yield from atomics.perform(w, spec, pointers, True, arrays, (w.site, w.deeds, w.registers[:]))
    return (_by_lane(mask, old.view(f"u{size}").tolist()) if is_known else DATA,)


def _update_shared(
    w: Warp, mask: int, space: str, address: Value, size: int, name: str, operands: Sequence[Value]
) -> Steps:
    """Such atomics need no order among themselves, and give none to other accesses."""
    if not name:
        return (yield from load(w, mask, space, address, size, 1))
    if name == "st":
        return (yield from store(w, mask, space, address, size, *operands))
    if space != "shared":
        raise Violation("undefined", f"an atomic on {space} memory")
    if w.run.tracker:
        for cta, span in shared_places(w, mask, address, size):
            w.run.tracker.touch_chip(w.machine, w.role, cta, cta[w.run.chips].cells, Touch(span, None, True, True))
    w.run.has_probed, olds = True, []
    for lane, at in zip(members(mask), addresses_of(mask, address, size), strict=True):
        cta, offset = w.place(at, size)
        memory = cta[w.grid.ctas].known
        values = [memory.load(offset, size), *(spread(operand)[lane] for operand in operands)]
        is_known = not any(value.__class__ is Unknown for value in values)
        new = UPDATES[name](*(_as_array([value], size) for value in values))[0] if is_known else None
        memory.store(offset, size, DATA if new is None else int(new))
        olds.append(values[0])
    return (_by_lane(mask, olds),)


def read_register(w: Warp, mask: int, name: str, bits: int) -> Steps:
    value = yield from probes.read_register(w, name, np.dtype(f"i{bits // 8}"), 0)
    return (value % (1 << bits),)
