"""Each SM's own costs. SMs differ in speed, GPC by GPC, as if each GPC had a clock of its own."""

import functools

from tilesim.gpus import Gpu
from tilesim.machine.instructions import Instructions
from tilesim.machine.launch import MmaShape, Rows
from tilesim.timing.costs import issue_costs, load_cycles, multiply_cycles
from tilesim.work.options import Options


def spread_of(gpu: Gpu, options: Options) -> float:
    """As a share of the mean speed."""
    return (gpu.sm_spread if options.sm_spread is None else options.sm_spread) / 100


@functools.lru_cache(maxsize=64)
def gpc_speeds(gpc_sms: tuple[int, ...], spread: float) -> list[float]:
    """They lie evenly around 1, which is the first GPC's and the mean of all SMs'. The GPCs after it are in turn
    slower and faster, by less and less, so that the large ones stand at both ends."""
    pairs = len(gpc_sms) // 2
    offsets = [0.0] + [(1 if i % 2 else -1) * (pairs - i // 2) for i in range(len(gpc_sms) - 1)]
    slow, fast = (sum(max(0, sign * x) * sms for x, sms in zip(offsets, gpc_sms, strict=True)) for sign in (-1, 1))
    if not fast:
        return [1.0] * len(gpc_sms)
    offsets = [x / (slow if x < 0 else fast) for x in offsets]
    return [1 + spread * x / (max(offsets) - min(offsets)) for x in offsets]


class SmCosts:
    """All that an engine knows of an SM. `gpu` has its latencies and rates."""

    def __init__(self, gpu: Gpu, speed: float) -> None:
        rates = ("drain_elements_per_cycle", "store_bytes_per_cycle")
        self.gpu = gpu.model_copy(update={key: getattr(gpu, key) * speed for key in rates})

        @functools.cache
        def multiply(shape: MmaShape) -> tuple[float, float]:
            cycles, latency = multiply_cycles(gpu, shape)
            return cycles / speed, latency / speed

        @functools.cache
        def load(nbytes: int, rows: Rows, receivers: int) -> float:
            return load_cycles(gpu, nbytes, rows, receivers) / speed

        @functools.cache
        def issue(instructions: Instructions) -> tuple[float, float]:
            cycles, latency = issue_costs(gpu, instructions)
            return cycles / speed, latency / speed

        self.speed, self.multiply, self.load, self.issue = speed, multiply, load, issue


def costs_by_sm(gpu: Gpu, spread: float) -> list[SmCosts]:
    speeds = gpc_speeds(gpu.gpc_sms, spread)
    alike = {speed: SmCosts(gpu, speed) for speed in set(speeds)}
    return [alike[speed] for speed, sms in zip(speeds, gpu.gpc_sms, strict=True) for _ in range(sms)]
