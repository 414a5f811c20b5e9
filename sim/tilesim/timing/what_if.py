"""Tests the limit that a result names, by runs in which one thing is changed."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.violation import Violation
from tilesim.results.profile import WhatIf
from tilesim.results.run import Result

LEAST_GAIN_PERCENT = 3


class Experiment(NamedTuple):
    """It tests limits of those `kinds`. `run` gives its time, or nothing where it does not apply.

    If it gains where the limit that was named does not, its `cause` is named in place of that.
    """

    kinds: tuple[str, ...]
    change: str
    run: Callable[[], float | None]
    cause: str = ""
    is_remedy: bool = True


def ideal_gpus(gpu: Gpu, run: Callable[[Gpu], float | None]) -> Iterator[Experiment]:
    def experiment(kinds: str, change: str, cause: str, **factors: float) -> Experiment:
        changed = gpu.model_copy(update={name: getattr(gpu, name) * factor for name, factor in factors.items()})
        return Experiment(tuple(kinds.split()), change, lambda: run(changed), cause, False)

    yield experiment("l2", "twice the L2 bandwidth", "L2 bandwidth", l2_bytes_per_cycle=2)
    yield experiment("dram loads", "twice the DRAM bandwidth", "DRAM bandwidth", dram_peak_tbps=2)
    faster = {"intake_bytes_per_cycle": 2, "copy_bytes_per_cycle": 2, "tma_request_cycles": 0.5}
    faster |= {"copy_request_cycles": 0.5, "copy_issue_cycles": 0.5}
    yield experiment("port narrow", "loads that enter an SM twice as fast", "the rate of an SM's loads", **faster)
    free = {"drain_elements_per_cycle": 1000, "store_bytes_per_cycle": 1000, "fence_cycles": 0}
    yield experiment("epilogue", "drains and stores that take no time", "the epilogue", **free)
    latencies = dict.fromkeys(("load_latency_cycles", "dram_extra_cycles", "dram_queue_cycles"), 0.25)
    yield experiment("latency loads", "a quarter of the load latency", "the latency of loads", **latencies)
    launches = dict.fromkeys(("cta_setup_cycles", "cta_gap_cycles", "cluster_setup_cycles"), 0)
    yield experiment("launch empty", "CTAs that launch at no cost", "the launch of CTAs", **launches)


def explained(result: Result, experiments: Sequence[Experiment], runs_all: bool = False) -> Result:
    """Its limit gets the best gain that was found for it. The other experiments are run only if there is none."""

    def tried(chosen: Sequence[Experiment]) -> Iterator[tuple[WhatIf, str]]:
        for each in chosen:
            try:
                if time_us := each.run():
                    yield WhatIf(each.change, time_us, 100 * (1 - time_us / result.time_us), each.is_remedy), each.cause
            except (InputError, Violation):
                continue

    own = [found for found, _ in tried([each for each in experiments if result.limit_kind in each.kinds])]
    gaining, limit = [each for each in own if each.gain_percent >= LEAST_GAIN_PERCENT], result.limit
    is_refuted = not gaining and any(not each.is_remedy for each in own)
    rest = [each for each in experiments if result.limit_kind not in each.kinds and (runs_all or each.cause)]
    others = list(tried(rest)) if runs_all or is_refuted else []
    rivals = [(each, cause) for each, cause in others if cause and each.gain_percent >= LEAST_GAIN_PERCENT]
    if gaining:
        limit += _gain(max(gaining, key=lambda each: (each.is_remedy, each.gain_percent)))
    elif is_refuted and rivals:  # the more specific come first
        most = max(each.gain_percent for each, _ in rivals)
        best, cause = next(rival for rival in rivals if rival[0].gain_percent >= most / 2)
        limit = f"By experiment, {cause} limits it.{_gain(best)}"
    elif own:
        limit += f" Nothing that was tried gains {LEAST_GAIN_PERCENT}%."
    what_ifs = sorted([*own, *(each for each, _ in others)], key=lambda each: each.time_us)
    return dataclasses.replace(result, limit=limit, what_ifs=tuple(what_ifs))


def _gain(found: WhatIf) -> str:
    takes = "takes" if found.is_remedy else "would take"
    return f" With {found.change} it {takes} {found.time_us:,.2f} us, {found.gain_percent:.0f}% less."
