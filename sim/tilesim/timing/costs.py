"""What one k-step, copy or epilogue of a kernel costs an SM, in cycles. All three levels of detail use these."""

from tilesim.designs.kernel import Kernel
from tilesim.gpus import Gpu
from tilesim.machine.spans import RingShape
from tilesim.work.config import MMA_K_BYTES
from tilesim.work.problem import ceil_div

REQUEST_BYTES = 128
MAX_MMA_N = 256


def load_latency(gpu: Gpu, missing: float) -> float:
    """A load's latency, if this share of it misses L2."""
    return gpu.load_latency_cycles + missing * gpu.dram_extra_cycles


class Costs:
    def __init__(self, kernel: Kernel) -> None:
        gpu, tile = kernel.gpu, kernel.tile
        self.gpu, self.pair = gpu, kernel.pair_mma
        self.row_bytes = tile.k * kernel.problem.element_bytes
        self.out_tile_bytes = tile.m * tile.n * kernel.problem.out_element_bytes
        self.drain_cycles = tile.m * tile.n / gpu.drain_elements_per_cycle
        self.setup_cycles = gpu.cta_setup_cycles + (gpu.cluster_setup_cycles if kernel.cluster.size > 1 else 0)
        self.launch_us = gpu.graph_launch_us if kernel.options.launch == "graph" else gpu.stream_launch_us

        # An instruction takes 32 bytes of K, whatever the type. It runs at the math rate for its full height, even
        # if half of that is unused, unless reading its operands from shared memory takes longer.
        height, columns = 128 if gpu.is_blackwell else 64, ceil_div(tile.n, MAX_MMA_N)
        width = tile.n / columns
        math = height * width * MMA_K_BYTES / gpu.flops_per_cycle
        operands = (min(tile.m, height) + width / (2 if self.pair else 1)) * MMA_K_BYTES / gpu.smem_bytes_per_cycle
        instructions = ceil_div(tile.m, height) * columns * (self.row_bytes // MMA_K_BYTES)
        self.mma_cycles = max(gpu.mma_issue_cycles, instructions * max(math, operands))
        self.peak_mma_cycles = tile.m * tile.n * self.row_bytes / gpu.flops_per_cycle

    def load_cycles(self, nbytes: int, receivers: int) -> float:
        """How long a load holds its SM's TMA unit. With multicast, that SM takes in its peers' slices as well."""
        gpu = self.gpu
        requests = nbytes / self.row_bytes * ceil_div(self.row_bytes, REQUEST_BYTES)
        intake = nbytes * receivers / gpu.intake_bytes_per_cycle
        return max(gpu.tma_issue_cycles, requests * gpu.tma_request_cycles, intake)


class RingCosts:
    """The terms of an operand ring's recurrence."""

    def __init__(self, costs: Costs, ring: RingShape) -> None:
        gpu = costs.gpu
        self.costs, self.stages, self.mma_cycles = costs, ring.stages, costs.mma_cycles
        self.a_cycles = costs.load_cycles(ring.a_bytes // ring.a_parts, ring.a_parts)
        self.load_cycles = self.a_cycles + costs.load_cycles(ring.b_bytes // ring.b_parts, ring.b_parts)
        self.mma_latency = gpu.mma_latency_cycles
        self.frees_late = not gpu.is_blackwell  # wgmma frees a slot only once the next MMA is issued
        is_clustered = costs.pair or ring.a_parts + ring.b_parts > 2
        self.release_cycles = gpu.remote_cycles if is_clustered else gpu.barrier_cycles if self.frees_late else 0.0

    def fill_cycles(self, a_latency: float, b_latency: float) -> tuple[float, float]:
        """From when TMA starts on a slot until it is full: with no queue, and beyond the wait in a long one."""
        return max(self.a_cycles + a_latency, self.load_cycles + b_latency), max(a_latency, self.a_cycles + b_latency)

    def unqueued_fill_cycles(self, missing: float) -> float:
        return self.load_cycles + load_latency(self.costs.gpu, missing)

    def period(self, fill_cycles: float) -> float:
        """Cycles for each k-step in the steady state: the MMA, the loads, or a slot's round trip over the stages."""
        round_trip = fill_cycles + self.release_cycles
        period = max(self.mma_cycles, self.load_cycles, (round_trip + self.mma_cycles + self.mma_latency) / self.stages)
        if self.frees_late:
            return max(period, round_trip / (self.stages - 1), (self.mma_cycles + self.mma_latency) / 2)
        return period
