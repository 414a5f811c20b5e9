"""Runs the probes, and turns their readings into figures of a GPU description."""

from collections.abc import Callable
from typing import Any

import torch

from tilegemm.bench import figures, instruments
from tilegemm.bench.rig import Rig

# Clusters of 8 are the largest that every GPU takes. Those of 2 reach the SMs that larger ones cannot use.
CLUSTER_SIZES = (2, 4, 8)
COUNTER_STRIDE = 1056  # in words: each counter has a line of its own, and they spread over L2's slices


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


PROBES: dict[str, Callable[[Rig], dict[str, Any]]] = {
    "gpc": gpc,
    "relaunch": relaunch,
    "atomic": atomic,
    "try-cancel": try_cancel,
}
