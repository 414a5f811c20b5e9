"""Runs the probes, and turns their readings into figures of a GPU description."""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import tilegemm
from tilegemm.bench import figures, instruments, units
from tilegemm.bench.jobs import Problem
from tilegemm.bench.operands import make_operands
from tilegemm.bench.rig import Rig

# Clusters of 8 are the largest that every GPU takes. Those of 2 reach the SMs that larger ones cannot use.
CLUSTER_SIZES = (2, 4, 8)
COUNTER_STRIDE = 1056  # in words: each counter has a line of its own, and they spread over L2's slices
ROW_ELEMENTS, LARGE_BOX_ROWS = 64, 128  # of 2 bytes: rows of 128 bytes, as an operand's
BOXES_IN_L2 = 4  # large ones, for each SM


def _zeros(rig: Rig, *shape: int, dtype: Any = torch.int64) -> Any:
    return torch.zeros(shape, dtype=dtype, device=rig.device)


def gpc(rig: Rig) -> dict[str, Any]:
    clusters = []
    for size in CLUSTER_SIZES:
        sms = _zeros(rig, rig.effort.waves * rig.num_sms // size, size, dtype=torch.int32)
        instruments.cluster_sms[(len(sms),)](sms, rig.effort.spin_cycles, rig.ballast, size, num_warps=1, num_ctas=size)
        clusters += sms.tolist()
    groups = figures.sm_groups(clusters, rig.num_sms)
    return {"gpc_sms": [len(group) for group in groups], "sms": groups}


def relaunch(rig: Rig) -> dict[str, Any]:
    lives = _zeros(rig, rig.effort.waves * rig.num_sms, 3)
    instruments.cta_lifetimes[(len(lives),)](lives, rig.effort.spin_cycles, rig.ballast, num_warps=8)
    return figures.spread_of("cta_gap_cycles", figures.relaunch_gaps(lives.tolist()))


def atomic(rig: Rig) -> dict[str, Any]:
    found: dict[str, Any] = {}
    length = 4 * rig.effort.waves
    for name, stride in (("atomic_cycles", COUNTER_STRIDE), ("contended_atomic_cycles", 0)):
        counters, spent = _zeros(rig, rig.num_sms * COUNTER_STRIDE, dtype=torch.int32), _zeros(rig, rig.num_sms)
        instruments.atomic_chains[(rig.num_sms,)](counters, stride, spent, length, rig.ballast, num_warps=1)
        found |= figures.spread_of(name, [cycles / length for cycles in spent.tolist()])
    return found


def try_cancel(rig: Rig) -> dict[str, Any]:
    tallies = _zeros(rig, rig.effort.waves * rig.num_sms, 2)
    instruments.cancel_round_trips[(len(tallies),)](tallies, rig.ballast, num_warps=1)
    return figures.spread_of("clc_latency_cycles", [spent / grants for grants, spent in tallies.tolist() if grants])


def spread(rig: Rig) -> dict[str, Any]:
    """The same tiles on every SM, once the GPU has been under their load for a while."""
    waves, k = rig.effort.waves // 4 + 2, 128 * rig.effort.waves
    a, b, _, out = make_operands(Problem(128 * rig.num_sms, 256 * waves, k), rig.device)
    config = tilegemm.Config("static", (128, 256, 64), cluster=(1, 1), raster="n", swizzle=1)
    tilegemm.trace(a, b, None, config)
    for _ in range(round(rig.effort.warm_up_us / 2000)):
        tilegemm.matmul(a, b, config=config, out=out)
    records = tilegemm.trace(a, b, None, config).records
    return figures.sm_speeds((r.sm, r.end_cycles - r.start_cycles, r.end_ns - r.start_ns) for r in records)


def _cycles_each(rig: Rig, ctas: int, launch: Callable[[Any, int], object]) -> list[float]:
    spent, length = _zeros(rig, ctas), 4 * rig.effort.waves
    launch(spent, length)
    return [cycles / length for cycles in spent.tolist()]


def barrier(rig: Rig) -> dict[str, Any]:
    hops = _cycles_each(rig, rig.num_sms, units.barrier_hops[(rig.num_sms,)])
    return figures.spread_of("barrier_cycles", hops)


def tma(rig: Rig) -> dict[str, Any]:
    """Latencies are of boxes of 1 KiB on all SMs. Rates are of large boxes that stay in L2, on one SM and on all."""

    def timed(kernel: Any, ctas: int, rows: int, boxes: int, *more: int) -> list[float]:
        values = torch.randn(ctas * boxes * rows, ROW_ELEMENTS, dtype=torch.bfloat16, device=rig.device)
        matrix = TensorDescriptor.from_tensor(values, [rows, ROW_ELEMENTS], gl.NVMMASharedLayout(128, 16))
        _zeros(rig, rig.l2_bytes // 2)  # four times L2's size
        return _cycles_each(rig, ctas, lambda *given: kernel[(ctas,)](matrix, *given, boxes, *more, num_warps=1))

    def rate(kernel: Any, ctas: int, *more: int) -> float:
        cycles = statistics.mean(timed(kernel, ctas, LARGE_BOX_ROWS, BOXES_IN_L2, *more))
        return round(ctas * 2 * LARGE_BOX_ROWS * ROW_ELEMENTS / cycles, 1)

    return {
        **figures.spread_of("load_latency_cycles", timed(units.tma_loads, rig.num_sms, 8, 16, 1)),
        **figures.spread_of("missed_load_cycles", timed(units.tma_loads, rig.num_sms, 8, 8 * rig.effort.waves, 1)),
        "intake_bytes_per_cycle": rate(units.tma_loads, 1, 8),
        "l2_bytes_per_cycle": rate(units.tma_loads, rig.num_sms, 8),
        "store_bytes_per_cycle": rate(units.tma_stores, 1),
        "l2_store_bytes_per_cycle": rate(units.tma_stores, rig.num_sms),
    }


def wgmma(rig: Rig) -> dict[str, Any]:
    def step(n: int, pending: int) -> float:
        sink = _zeros(rig, 1, dtype=torch.float32)
        return _cycles_each(rig, 1, lambda *given: units.wgmma_steps[(1,)](sink, *given, n, pending))[0]

    steps = {n: step(n, 1) for n in (8, 32, 64, 128, 256)}
    latency = figures.spread_of("mma_latency_cycles", [step(256, 0) - steps[256]])
    return latency | {f"k_step_64x{n}_cycles": round(cycles, 1) for n, cycles in steps.items()}


PROBES: dict[str, Callable[[Rig], dict[str, Any]]] = {
    "gpc": gpc,
    "relaunch": relaunch,
    "atomic": atomic,
    "spread": spread,
    "barrier": barrier,
    "tma": tma,
    "wgmma": wgmma,
    "try-cancel": try_cancel,
}
