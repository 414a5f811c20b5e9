"""What one k-step, copy or epilogue of a kernel costs an SM, in cycles. Both engines and the closed form use these."""

import math

from tilesim.errors import InputError
from tilesim.gpus import Gpu
from tilesim.machine.instructions import Instructions
from tilesim.machine.launch import Launch, MmaShape, Rows
from tilesim.timing.arithmetic import SCALAR, Arithmetic, Value
from tilesim.timing.sequence import grid_wait_us, head_start_us, reuse_distance
from tilesim.work.dtypes import MMA_K_BYTES
from tilesim.work.options import Options

REQUEST_BYTES = 128
MAX_MMA_N = 256
PIECES_OF_A_LOAD = 8  # that hit or miss L2 independently
KERNELS_IN_A_GRAPH = 5
LATENCY_LEVELS = 8  # the steps in which a pass's latency goes from a hit's to a miss's
LINE_BYTES = 128
MAX_BUSY_DRAM_SHARE = 0.95
L1_HIT_CYCLES = 33  # about as long as a load from shared memory, which is the same SRAM
WINDOW_CYCLES = 500  # how often DRAM's load is looked at
RECENT_CYCLES = 3000  # and over how long it is averaged: a few round trips
# mma.sync reaches about 63% of Hopper's 4096 bf16 flops a cycle, and is taken to be no faster on Blackwell.
MMA_SYNC_FLOPS_PER_CYCLE = 0.63 * 4096
FMA_FLOPS_PER_CYCLE = 256
# From the CUDA Programming Guide: an SM has four schedulers, each with a quarter of the tensor cores, and 16 SFU lanes.
SCHEDULERS, SFU_CYCLES = 4, 2


def rotated_operand(options: Options) -> str:
    """The operand, as the kernel names it, that cycles through copies."""
    return "" if options.l2 != "rotating-b" else "A" if options.swap_ab else "B"


def rotating_copies(gpu: Gpu, rotated_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    """As many as fill L2. A graph has a kernel for each, and its full count of kernels if nothing rotates."""
    return xp.minimum(KERNELS_IN_A_GRAPH, xp.ceil(gpu.l2_mb * 2**20 / xp.maximum(1, rotated_bytes)))


def launch_cost_us(gpu: Gpu, in_graph: Value, rotated_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    replay_us = gpu.graph_replay_us / rotating_copies(gpu, rotated_bytes, xp)
    return xp.where(in_graph, gpu.graph_launch_us + replay_us, gpu.stream_launch_us)


def miss_rate(gpu: Gpu, distance_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    return xp.minimum(1.0, xp.maximum(0.0, (distance_bytes / 1e6 - gpu.l2_hit_mb) / (gpu.l2_miss_mb - gpu.l2_hit_mb)))


def first_miss_rate(gpu: Gpu, is_cold: Value, footprint: Value, rotated_bytes: Value, xp: Arithmetic = SCALAR) -> Value:
    """The share of a matrix that misses when first touched. Unless cold, the same GEMM ran before.

    A matrix that rotates was last read as many runs ago as it has copies.
    """
    copies = rotating_copies(gpu, rotated_bytes, xp)
    return xp.where(is_cold, 1.0, miss_rate(gpu, footprint + (copies - 1) * rotated_bytes, xp))


def slowed_share(missing: Value) -> Value:
    """The share of loads that wait for DRAM, if this share of their bytes misses L2. A load ends with its last byte."""
    return 1 - (1 - missing) ** PIECES_OF_A_LOAD


def at_clock(gpu: Gpu, clock_mhz: float) -> Gpu:
    """DRAM has a clock of its own, so a miss takes fewer of an SM's cycles when they are longer."""
    fixed_in_time = ("dram_extra_cycles", "dram_queue_cycles")
    return gpu.model_copy(update={key: getattr(gpu, key) * clock_mhz / gpu.boost_mhz for key in fixed_in_time})


def load_latency(gpu: Gpu, slowed: Value, dram_load: Value = 0.0) -> Value:
    """The mean latency of loads, if this share of them waits for DRAM, which is busy for that share of the time."""
    return gpu.load_latency_cycles + slowed * (gpu.dram_extra_cycles + dram_load * gpu.dram_queue_cycles)


def is_flushed(options: Options) -> bool:
    """A cold kernel on a stream is taken to be timed as `do_bench` does it: after a buffer has been written."""
    return options.l2 == "cold" and options.launch == "stream"


def mma_costs(
    gpu: Gpu,
    m: Value,
    n: Value,
    row_bytes: Value,
    pair: Value,
    xp: Arithmetic = SCALAR,
    warps: Value = 4,
    b_readers: int = 1,
    rest_n: Value = 0,
) -> tuple[Value, Value]:
    """How long one k-step of an m x n tile holds the tensor core, and how much later it is seen complete.

    An instruction takes 32 bytes of K, whatever the type. It runs at the math rate for its full height, even if half
    of that is unused, unless shared memory takes longer to give it its operands and to take in the next slot's.
    """
    height, columns = 128 if gpu.is_blackwell else 64, xp.ceil((n - rest_n) / MAX_MMA_N)
    if not gpu.is_blackwell:
        columns = xp.maximum(columns, warps // 4 // xp.ceil(m / height))
    each, math, read = xp.ceil(m / height) * (row_bytes // MMA_K_BYTES), 0.0, 0.0
    for width, instructions in (((n - rest_n) / columns, each * columns), (rest_n, each * (rest_n > 0))):
        own = xp.maximum(height * width * MMA_K_BYTES / gpu.flops_per_cycle, gpu.mma_instruction_cycles)
        math = math + instructions * own
        read = read + instructions * (xp.minimum(m, height) + width / (1 + pair)) * MMA_K_BYTES
    written = (m + n / (1 + pair) / b_readers) * row_bytes * gpu.smem_fill_share
    cycles = xp.maximum(math, (read + written) / gpu.smem_bytes_per_cycle)
    spare = xp.maximum(0.0, gpu.mma_issue_cycles - cycles)  # the issue floor holds up the next k-step, not this one
    return cycles + spare, xp.maximum(0.0, gpu.mma_latency_cycles - spare)


def sync_mma_costs(
    gpu: Gpu, m: Value, n: Value, row_bytes: Value, fragment_bytes: Value, warps: Value, xp: Arithmetic = SCALAR
) -> tuple[Value, Value]:
    """The same for `mma.sync`. Under four warps leave tensor cores to other CTAs, and take that much longer."""
    math = m * n * row_bytes / MMA_SYNC_FLOPS_PER_CYCLE
    moved = (fragment_bytes * warps + (m + n) * row_bytes * gpu.smem_fill_share) / gpu.smem_bytes_per_cycle
    cycles = xp.maximum(math, moved)
    return cycles, xp.maximum(0.0, math * SCHEDULERS / warps - cycles) + L1_HIT_CYCLES


def requests_of(nbytes: float, rows: Rows) -> float:
    """TMA asks for a row in pieces of 128 bytes. Threads ask for each line that it touches, wherever it starts."""
    if rows.by_tma:
        return nbytes / rows.nbytes * math.ceil(rows.nbytes / REQUEST_BYTES)
    return nbytes / rows.nbytes * (1 + (rows.nbytes - math.gcd(rows.nbytes, rows.alignment, LINE_BYTES)) / LINE_BYTES)


def tma_cycles(gpu: Gpu, nbytes: Value, requests: Value, receivers: Value, xp: Arithmetic = SCALAR) -> Value:
    """How long a load holds its SM's port. With multicast, that SM takes in its peers' slices as well."""
    intake = nbytes * receivers / gpu.intake_bytes_per_cycle
    return xp.maximum(gpu.tma_issue_cycles, xp.maximum(requests * gpu.tma_request_cycles, intake))


def copy_cycles(gpu: Gpu, nbytes: Value, requests: Value, xp: Arithmetic = SCALAR) -> Value:
    """The same for a load through pointers, to shared memory or to registers."""
    return xp.maximum(requests * gpu.copy_request_cycles, nbytes / gpu.copy_bytes_per_cycle)


def load_cycles(gpu: Gpu, nbytes: int, rows: Rows, receivers: int) -> float:
    requests, receivers = requests_of(nbytes, rows), rows.slices or receivers
    return float(tma_cycles(gpu, nbytes, requests, receivers) if rows.by_tma else copy_cycles(gpu, nbytes, requests))


def issue_costs(gpu: Gpu, each: Instructions, xp: Arithmetic = SCALAR) -> tuple[Value, Value]:
    """How long they hold the SM's schedulers or its SFUs, and how much longer their own warps."""
    slots = (each.alu + each.sfu) / SCHEDULERS + each.copies * gpu.copy_issue_cycles
    own = xp.maximum(slots + each.barriers * gpu.sync_issue_cycles, each.sfu * SFU_CYCLES)
    return own * each.warps, own * xp.maximum(0, SCHEDULERS - each.warps) + each.barriers * gpu.sync_cycles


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


def multiply_cycles(gpu: Gpu, shape: MmaShape) -> tuple[float, float]:
    """As `mma_costs`, on any unit."""
    if shape.unit == "fma":
        return 2 * shape.m * shape.n * shape.k / FMA_FLOPS_PER_CYCLE, 0.0
    if shape.unit == "mma.sync":
        cycles, latency = sync_mma_costs(gpu, shape.m, shape.n, shape.row_bytes, shape.fragment_bytes, shape.warps)
    elif shape.warps == 1 and not gpu.is_blackwell:  # one warp's rows of its warpgroup's wgmma
        cycles, latency = multiply_cycles(gpu, shape._replace(m=4 * shape.m, warps=4))
        cycles /= 4
    else:
        cycles, latency = mma_costs(
            gpu, shape.m, shape.n, shape.row_bytes, shape.pair, SCALAR, shape.warps, shape.b_readers, shape.rest_n
        )
    return float(cycles), float(latency)


class Costs:
    """What follows from one launch and its conditions. A compiled kernel's memory all counts as its output, "C"."""

    def __init__(self, launch: Launch, options: Options) -> None:
        gpu, mma, size, tiles = launch.gpu, launch.mma, launch.cluster.size, launch.tiles
        self.launch, self.gpu, self.options = launch, gpu, options
        self.setup_cycles = 0 if launch.spans_chip else gpu.cta_setup_cycles + (size > 1) * gpu.cluster_setup_cycles
        self.working_sms = launch.grid * size + options.busy_sms  # which may be more than the GPU has
        rotated = {name: nbytes * (name == rotated_operand(options)) for name, nbytes in launch.footprint.items()}
        self.times_launch, in_graph = options.launch != "none", options.launch == "graph"
        self.launch_us: float = self.times_launch * launch_cost_us(gpu, in_graph, sum(rotated.values()))
        total, is_cold = sum(launch.footprint.values()), options.l2 == "cold"
        self.first_miss = {name: float(first_miss_rate(gpu, is_cold, total, rotated[name])) for name in rotated}
        self.carried = self._carried(total)
        self.head_start_us = 0.0
        if ending := launch.before.ending:
            self.head_start_us = head_start_us(launch, ending, self.launch_us)
            self.launch_us = grid_wait_us(gpu, self.launch_us) - self.head_start_us
        self.accumulates = bool(tiles and tiles.problem.accumulate)
        self.mma_cycles = multiply_cycles(gpu, mma)[0] if mma else 0.0
        self.dirty_bytes = (
            (is_flushed(options) and not (launch.inputs and launch.before.stored)) * gpu.flush_dirty_mb * 1e6
        )
        self.roles_per_sm = len(launch.roles) * launch.resources.occupancy
        # Roughly the distinct bytes that the whole chip reads in one k-step, taking a wave to be square.
        self.step_bytes = 2 * math.sqrt(gpu.num_sms * mma.m * mma.n) * mma.k * (mma.bits / 8) if mma else 0.0

    def _carried(self, own_bytes: int) -> list[tuple[int, int, float]]:
        """Ranges of addresses that earlier kernels stored, each with the share that misses L2.

        A design has no addresses: its inputs are taken to be what was stored, as far as that goes.
        """
        launch, found = self.launch, []
        for start, end, *since in launch.before.stored:
            miss = float(miss_rate(self.gpu, reuse_distance(since[0], since[1], own_bytes)))
            found.append((start, end, min(miss, self.first_miss["C"])))
            made = min(1.0, (end - start) / max(1, sum(launch.footprint[name] for name in launch.inputs)))
            for name in launch.inputs:
                self.first_miss[name] -= made * max(0.0, self.first_miss[name] - miss)
        return found


def busy_dram_share(gpu: Gpu, options: Options) -> float:
    """What the kernel that holds SMs takes of DRAM's bandwidth."""
    share = options.busy_dram_gbps * 1e3 / gpu.dram_bytes_per_us
    if share and not options.busy_sms:
        raise InputError("busy_dram_gbps is the traffic of the kernel that holds SMs: give busy_sms too")
    if share > MAX_BUSY_DRAM_SHARE:
        raise InputError(
            f"busy_dram_gbps = {options.busy_dram_gbps:g} is over {MAX_BUSY_DRAM_SHARE:.0%} of the "
            f"{gpu.dram_bytes_per_us / 1e3:.0f} GB/s that kernels reach on {gpu.name}"
        )
    return share
