"""One launch of a PTX kernel, as a call that the runtime can time and check."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilesim.checking.adversary import Adversary
from tilesim.checking.choices import Scripted
from tilesim.compiled.ptx import tensor
from tilesim.compiled.ptx.state import (
    RESERVED_SHARED_BYTES,
    TMEM_COLUMNS,
    TMEM_LANES,
    TMEM_ROW_LANES,
    Grid,
    Habits,
    KernelLaunch,
    Triple,
)
from tilesim.compiled.ptx.syntax import Kernel
from tilesim.compiled.ptx.translate import Translated, translate
from tilesim.compiled.ptx.values import ALL_LANES, WARP, Value, lanes
from tilesim.compiled.ptx.warp import Warp
from tilesim.compiled.ptx.writer import packed
from tilesim.compiled.runtime.launch import MAX_GRID, Binary, Call, Code, MainMma
from tilesim.compiled.runtime.memory import Allocation
from tilesim.compiled.runtime.state import Run
from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.findings import KINDS, allowing
from tilesim.machine.launch import IN_ORDER, Assumption
from tilesim.machine.resources import KIB, MAX_REGISTERS, MAX_WARPS, REGISTER_GRANULE, kib
from tilesim.machine.state import Cta
from tilesim.machine.violation import Violation

VARIABLES_AT = 0x0100_0000_0000
FEW_REGISTERS = 32  # a thread's, where it holds no accumulator
TRIAL_STEPS = 300  # after the first MMA, by when every role has shown its habits
NOT_COMPUTED = "Its output tensors were not computed: through PTX, only integers and control run."


class _Warp(Warp):
    def issue_mmas(self) -> None:
        tensor.issue_mmas(self)


def call_of(kernel: Kernel, launch: KernelLaunch, gpu: Gpu, is_checked: bool, dropped: frozenset[Assumption]) -> Call:
    """A kernel that steals is taken to rely on ids that come in order, unless that is `dropped`."""
    launch = _completed(kernel, launch, gpu)
    assert launch.block and launch.cluster
    symbols, parameters, habits = _symbols(kernel, launch), _parameters(kernel, launch), Habits()
    warps, clusters = -(-math.prod(launch.block) // WARP), tuple(np.floor_divide(launch.grid, launch.cluster).tolist())

    wide = [int.from_bytes(each, "little", signed=True) for each in launch.parameters if len(each) == 8]

    def call(translated: Translated, is_tracked: bool) -> Call:
        def programs(run: Run, _: Sequence[Any]) -> dict[str, Callable[[Cta], Any]]:
            grid = Grid(run, launch, symbols, parameters, warps, habits)
            specials = functools.partial(_specials, launch, run)
            return {f"warp {i}": functools.partial(_Warp, grid, translated.code, i, specials) for i in range(warps)}

        smem_bytes, found = translated.static_bytes + launch.shared_bytes, translated.found
        if smem_bytes > gpu.smem_per_cta_kib * KIB:
            raise InputError(
                f"{kernel.title} takes {kib(smem_bytes)} of shared memory; {gpu.name} has {gpu.smem_per_cta_kib} KiB"
            )
        registers, ctas = (
            launch.registers or _registers(kernel, warps, "mma" in found, gpu),
            math.prod(launch.cluster or ()),
        )
        code = Code(
            compiled=Binary(kernel.title, True, ctas, warps, registers, 0, smem_bytes, habits.tmem_columns, False),
            programs=programs,
            main_mma=habits.main_mma and MainMma(habits.main_mma, habits.element or translated.element),
            tmem_bytes=TMEM_LANES // TMEM_ROW_LANES * TMEM_COLUMNS,
            arithmetic=False,
            spins="poll" in found,
            reads_clock="clock" in found,
            multipliers=habits.multipliers,
            sharers=habits.multipliers,
            assumes=frozenset([IN_ORDER] * ("cancel" in found)) - dropped,
            smem_start=RESERVED_SHARED_BYTES,
        )
        return Call(code, clusters, launch.memory, wide, gpu, is_tracked)

    translated = translate(kernel, is_checked)
    if "mma" in translated.found:
        _learn(call(translated, False), habits)
    return call(translated, is_checked)


def _learn(call: Call, habits: Habits) -> None:
    """PTX does not say how large a kernel's tiles are, so its first cluster runs until that shows."""
    adversary, steps = Adversary(lambda: call.start()[1], 1, frozenset(Assumption), Scripted(), watch=False), []

    def tick() -> None:
        steps.extend([adversary.steps] * bool(habits.main_mma))
        if steps and steps[-1] - steps[0] > TRIAL_STEPS:
            raise Violation("livelock", "enough")

    adversary.tick = tick
    with (
        contextlib.suppress(Violation, InputError),
        allowing(frozenset(KINDS)),
    ):  # the runs that count will find the same
        adversary.run()


def _triple(sizes: Sequence[int]) -> Triple:
    x, y, z = [*sizes, 1, 1, 1][:3]
    return x, y, z


def _completed(kernel: Kernel, launch: KernelLaunch, gpu: Gpu) -> KernelLaunch:
    """With the kernel's own sizes. What the driver would refuse is refused."""
    name, limits = kernel.title, kernel.limits
    if kernel.target[-1:] in "af" and kernel.target.startswith("sm_10") != gpu.is_blackwell:
        raise InputError(f"{name} was compiled for {kernel.target}, not {gpu.name}")
    if not (block := launch.block or limits.get("reqntid") or limits.get("maxntid")):
        raise InputError(f"{name} does not say how many threads it has; give block")
    block, cluster = _triple(block), _triple(launch.cluster or limits.get("reqnctapercluster", ()))
    for directive, given in (("reqntid", block), ("reqnctapercluster", cluster)):
        if directive in limits and _triple(limits[directive]) != given:
            raise InputError(f"{name} has .{directive} {_triple(limits[directive])}, and is launched with {given}")
    if not 0 < math.prod(block) <= (most := min(MAX_WARPS * WARP, math.prod(limits.get("maxntid", (math.inf,))))):
        raise InputError(f"{name} is launched with {math.prod(block)} threads a CTA, and takes 1 to {most}")
    if not all(0 < size <= limit for size, limit in zip(launch.grid, MAX_GRID, strict=True)):
        raise InputError(f"{name} has the grid {launch.grid}; a GPU takes from 1 up to {MAX_GRID}")
    if not all(cluster) or any(np.remainder(launch.grid, cluster)):
        raise InputError(f"the grid {launch.grid} of {name} is no whole number of clusters of {cluster}")
    return dataclasses.replace(launch, block=block, cluster=cluster)


def _registers(kernel: Kernel, warps: int, multiplies: bool, gpu: Gpu) -> int:
    """As many as the assembler may give it."""
    room = gpu.registers_per_sm // (WARP * warps * max((1, *kernel.limits.get("minnctapersm", ()))))
    most = MAX_REGISTERS if multiplies else FEW_REGISTERS
    return min(most, room // REGISTER_GRANULE * REGISTER_GRANULE, *kernel.limits.get("maxnreg", ()))


def _parameters(kernel: Kernel, launch: KernelLaunch) -> bytes:
    wanted, given = [each.nbytes for each in kernel.parameters], [len(each) for each in launch.parameters]
    if wanted != given:
        raise InputError(f"{kernel.title} takes {len(wanted)} parameters, of {wanted} bytes, and is given {given}")
    offsets, end = packed(kernel.parameters)
    space = bytearray(end)
    for variable, value in zip(kernel.parameters, launch.parameters, strict=True):
        space[offsets[variable.name] : offsets[variable.name] + len(value)] = value
    return bytes(space)


def _symbols(kernel: Kernel, launch: KernelLaunch) -> dict[str, int]:
    """The module's variables in global memory."""
    variables = [each for each in kernel.variables.values() if each.space in ("global", "const")]
    offsets, _ = packed([each._replace(alignment=256, nbytes=each.nbytes + 1) for each in variables], VARIABLES_AT)
    for each in variables:
        content = launch.variables.setdefault(each.name, each.content())
        allocation = launch.memory.add(Allocation(each.name, offsets[each.name], content))
        allocation.uncomputed = (allocation.start, allocation.end) if each.initial is None else (0, 0)
    return offsets


@functools.lru_cache(maxsize=256)
def _by_thread(block: Triple, idx: int) -> dict[str, Value]:
    threads, (x, y, _) = range(WARP * idx, WARP * (idx + 1)), block
    masks = {"eq": (1, 0), "lt": (1, -1), "le": (2, -1), "ge": (-1, 0), "gt": (-2, 0)}
    return {
        "tid.x": lanes(thread % x for thread in threads),
        "tid.y": lanes(thread // x % y for thread in threads),
        "tid.z": lanes(thread // (x * y) for thread in threads),
        "laneid": lanes(range(WARP)),
        "warpid": idx,
        "alive": (1 << min(WARP, math.prod(block) - WARP * idx)) - 1,
        **{
            f"lanemask_{name}": lanes((factor << lane) + offset & ALL_LANES for lane in range(WARP))
            for name, (factor, offset) in masks.items()
        },
    }


def _specials(launch: KernelLaunch, run: Run, cta: Cta, idx: int) -> dict[str, Value]:
    assert launch.block and launch.cluster
    specials = {"cluster_ctarank": cta.rank, "cluster_nctarank": math.prod(launch.cluster)}
    for i, axis in enumerate("xyz"):
        size, cluster = launch.cluster[i], run.program_id(cta.cluster_idx, i)
        within = cta.rank // math.prod(launch.cluster[:i]) % size
        own = {"ntid": launch.block[i], "nctaid": launch.grid[i], "ctaid": cluster * size + within}
        own |= {"nclusterid": run.grid[i], "clusterid": cluster, "cluster_nctaid": size, "cluster_ctaid": within}
        specials |= {f"{name}.{axis}": value for name, value in own.items()}
    return _by_thread(launch.block, idx) | specials | {"dynamic_smem_size": launch.shared_bytes}
