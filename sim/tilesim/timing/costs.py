"""What one k-step, copy or epilogue of a kernel costs an SM, in cycles. All three levels of detail use these."""

from tilesim.designs.kernel import Kernel
from tilesim.gpus import Gpu
from tilesim.machine.spans import RingShape
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value
from tilesim.work.config import MMA_K_BYTES
from tilesim.work.options import Options

REQUEST_BYTES = 128
MAX_MMA_N = 256
PIECES_OF_A_LOAD = 8  # that hit or miss L2 independently
KERNELS_IN_A_GRAPH = 5


def rotated_operand(options: Options) -> str:
    """The operand, as the kernel names it, that cycles through copies."""
    return "" if options.l2 != "rotating-b" else "A" if options.swap_ab else "B"


def rotating_copies(gpu: Gpu, rotated_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    """As many as fill L2. A graph has a kernel for each, and its full count of kernels if nothing rotates."""
    return xp.minimum(KERNELS_IN_A_GRAPH, xp.ceil(gpu.l2_mb * 2**20 / xp.maximum(1, rotated_bytes)))


def launch_cost_us(gpu: Gpu, in_graph: Value, rotated_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    replay_us = gpu.graph_replay_us / rotating_copies(gpu, rotated_bytes, xp)
    return xp.where(in_graph, gpu.graph_launch_us + replay_us, gpu.stream_launch_us)


def slowed_share(missing: Value) -> Value:
    """The share of loads that wait for DRAM, if this share of their bytes misses L2. A load ends with its last byte."""
    return 1 - (1 - missing) ** PIECES_OF_A_LOAD


def at_clock(gpu: Gpu, clock_mhz: float) -> Gpu:
    """DRAM has a clock of its own, so a miss takes fewer of an SM's cycles when they are longer."""
    return gpu.model_copy(update={"dram_extra_cycles": gpu.dram_extra_cycles * clock_mhz / gpu.boost_mhz})


def load_latency(gpu: Gpu, slowed: Value) -> Value:
    """The mean latency of loads, if this share of them waits for DRAM."""
    return gpu.load_latency_cycles + slowed * gpu.dram_extra_cycles


def mma_costs(
    gpu: Gpu, m: Value, n: Value, row_bytes: Value, pair: Value, xp: Arithmetic = SCALAR
) -> tuple[Value, Value]:
    """How long one k-step of an m x n tile holds the tensor core, and how much later it is seen complete.

    An instruction takes 32 bytes of K, whatever the type. It runs at the math rate for its full height, even if half
    of that is unused, unless shared memory takes longer to give it its operands and to take in the next slot's.
    """
    height, columns = 128 if gpu.is_blackwell else 64, xp.ceil(n / MAX_MMA_N)
    width, instructions = n / columns, xp.ceil(m / height) * columns * (row_bytes // MMA_K_BYTES)
    math = xp.maximum(height * width * MMA_K_BYTES / gpu.flops_per_cycle, gpu.mma_instruction_cycles)
    read = instructions * (xp.minimum(m, height) + width / (1 + pair)) * MMA_K_BYTES
    written = (m + n / (1 + pair)) * row_bytes * gpu.smem_fill_share
    cycles = xp.maximum(instructions * math, (read + written) / gpu.smem_bytes_per_cycle)
    spare = xp.maximum(0.0, gpu.mma_issue_cycles - cycles)  # the issue floor holds up the next k-step, not this one
    return cycles + spare, xp.maximum(0.0, gpu.mma_latency_cycles - spare)


def load_cycles(gpu: Gpu, nbytes: Value, row_bytes: Value, receivers: Value, xp: Arithmetic = SCALAR) -> Value:
    """How long a load holds its SM's TMA unit. With multicast, that SM takes in its peers' slices as well."""
    requests = nbytes / row_bytes * xp.ceil(row_bytes / REQUEST_BYTES)
    intake = nbytes * receivers / gpu.intake_bytes_per_cycle
    return xp.maximum(gpu.tma_issue_cycles, xp.maximum(requests * gpu.tma_request_cycles, intake))


def release_cycles(gpu: Gpu, is_clustered: Value, xp: Arithmetic = SCALAR) -> Value:
    """From the end of a slot's last use until its loaders know."""
    return xp.where(is_clustered, gpu.remote_cycles, 0.0 if gpu.is_blackwell else gpu.barrier_cycles)


def ring_period(
    gpu: Gpu, mma: Value, mma_latency: Value, load: Value, stages: Value, refill: Value, xp: Arithmetic = SCALAR
) -> Value:
    """Cycles for each k-step in the steady state: the MMA, the loads, or a slot's round trip over the stages.

    `refill` runs from a slot's last use until it is full again.
    """
    held = mma + mma_latency
    period = xp.maximum(xp.maximum(mma, load), (refill + held) / stages)
    if gpu.is_blackwell:
        return period
    return xp.maximum(period, xp.maximum(refill / (stages - 1), held / 2))  # wgmma frees a slot one MMA late


class Costs:
    def __init__(self, kernel: Kernel) -> None:
        gpu, tile, problem = kernel.gpu, kernel.tile, kernel.problem
        self.gpu, self.pair = gpu, kernel.pair_mma
        self.row_bytes = tile.k * problem.element_bytes
        self.out_tile_bytes = tile.m * tile.n * problem.out_element_bytes
        self.drain_cycles = tile.m * tile.n / gpu.drain_elements_per_cycle
        self.setup_cycles = gpu.cta_setup_cycles + (gpu.cluster_setup_cycles if kernel.cluster.size > 1 else 0)
        rotated_bytes = {"A": problem.a_bytes, "B": problem.b_bytes}.get(rotated_operand(kernel.options), 0)
        self.launch_us: float = launch_cost_us(gpu, kernel.options.launch == "graph", rotated_bytes)
        mma: tuple[float, float] = mma_costs(gpu, tile.m, tile.n, self.row_bytes, self.pair)
        self.mma_cycles, self.mma_latency = mma
        self.peak_mma_cycles = tile.m * tile.n * self.row_bytes / gpu.flops_per_cycle

    def load_cycles(self, nbytes: int, receivers: int) -> float:
        return float(load_cycles(self.gpu, nbytes, self.row_bytes, receivers))


class RingCosts:
    """The terms of an operand ring's recurrence."""

    def __init__(self, costs: Costs, ring: RingShape) -> None:
        self._periods: dict[int, float] = {}
        gpu = costs.gpu
        self.costs, self.stages, self.mma_cycles = costs, ring.stages, costs.mma_cycles
        self.a_cycles = costs.load_cycles(ring.a_bytes // ring.a_parts, ring.a_parts)
        self.load_cycles = self.a_cycles + costs.load_cycles(ring.b_bytes // ring.b_parts, ring.b_parts)
        self.mma_latency = costs.mma_latency
        self.frees_late = not gpu.is_blackwell  # wgmma frees a slot only once the next MMA is issued
        self.release_cycles: float = release_cycles(gpu, costs.pair or ring.a_parts + ring.b_parts > 2)

    def fill_cycles(self, a_latency: float, b_latency: float) -> tuple[float, float]:
        """From when TMA starts on a slot until it is full: with no queue, and beyond the wait in a long one."""
        return max(self.a_cycles + a_latency, self.load_cycles + b_latency), max(a_latency, self.a_cycles + b_latency)

    def unqueued_fill_cycles(self, slowed: float) -> float:
        return float(self.load_cycles + load_latency(self.costs.gpu, slowed))

    def period(self, fill_cycles: float) -> float:
        whole = round(fill_cycles)  # a convoy asks at every k-step, and the answers repeat
        if whole not in self._periods:
            refill = whole + self.release_cycles
            terms = self.mma_cycles, self.mma_latency, self.load_cycles, self.stages, refill
            self._periods[whole] = ring_period(self.costs.gpu, *terms)
        return self._periods[whole]
