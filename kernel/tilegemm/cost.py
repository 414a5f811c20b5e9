"""A small model of a launch's time, which ranks the kernels that a call could run.

Its constants and the kernels are in `rates.json`, which `benchmarks/kernel_defaults.py fit` writes.
"""

import functools
import json
import math
from pathlib import Path
from typing import NamedTuple

from tilegemm.config import STEALING
from tilegemm.grid import Tile, sides_of
from tilegemm.problem import Problem, ceil_div

RATES_FILE = Path(__file__).with_name("rates.json")
MIN_K_STEPS = 8  # in a stream-K piece, as in CUTLASS
SHARPNESS = 6  # two limits that are near each other both slow a kernel: they combine as a norm of this order


class Kernel(NamedTuple):
    pipeline: str
    tile: Tile
    ctas: int
    swaps: bool

    def __str__(self) -> str:
        return f"{self.pipeline} {'x'.join(map(str, self.tile))} {self.ctas}" + " swapped" * self.swaps


class Choice(NamedTuple):
    kernel: Kernel
    scheduler: str
    splits: int = 1


class Rates(NamedTuple):
    """Rates are for each microsecond: an SM's, or the chip's for L2 and DRAM."""

    flops: float
    intake_bytes: float
    l2_bytes: float
    dram_bytes: float
    cached_bytes: float  # what L2 keeps from one wave to the next
    sag: float  # how much longer an MMA takes while every tensor core is busy
    launch_us: float
    pair_us: float  # for two CTAs to meet at their start and end
    drained_elements: float  # of a tile's epilogue that holds up the next tile
    stored_elements: float  # of one that is hidden, or is the last
    written_bytes: float  # by the chip
    exchange_us: float  # to set a flag and see it from another SM
    left_elements: float  # of a partial sum that is written
    added_elements: float  # and of one that is read
    scatter: float  # how many times the bytes that stream-K's clusters load, being at different k
    stall: float  # how much a busy DRAM holds up MMAs that it could keep up with
    claim_us: float  # the least that a tile takes, if it is stolen or drawn from a counter
    tile_us: float  # what the tensor core loses at each tile, however small


class Table(NamedTuple):
    """`factors` has the kernels that defaults choose from, each with what its k-steps take over the model's."""

    rates: Rates
    factors: dict[Kernel, float]


def parse_kernel(text: str) -> Kernel:
    pipeline, tile, ctas, *swapped = text.split()
    m, n, k = map(int, tile.split("x"))
    return Kernel(pipeline, (m, n, k), int(ctas), bool(swapped))


@functools.cache
def table_for(arch: str) -> Table:
    stored = json.loads(RATES_FILE.read_text(encoding="utf-8"))[arch]
    return Table(Rates(**stored["rates"]), {parse_kernel(name): factor for name, factor in stored["kernels"].items()})


def _both(x: float, y: float) -> float:
    return float((x**SHARPNESS + y**SHARPNESS) ** (1 / SHARPNESS))


def time_us(table: Table, problem: Problem, choice: Choice, workers: int) -> float:
    """Groups are taken to fill their capacity, each with a last tile row that is half empty."""
    (axis, groups, m, n, k, fusion), (kernel, scheduler, splits), rates = problem, choice, table.rates
    if fusion.is_scaled:  # it moves and multiplies as a 16-bit GEMM of half the depth does
        k, kernel = ceil_div(k, 2), kernel._replace(tile=(*kernel.tile[:2], kernel.tile[2] // 2))
    k *= groups if axis == "b" else 1
    (tile_m, tile_n, tile_k), ctas, workers = kernel.tile, kernel.ctas, max(workers, splits)
    (height, width), elements = sides_of(kernel.tile, ctas, kernel.swaps), tile_m * tile_n
    rows, columns = ceil_div(m, height), ceil_div(n, width)
    if axis == "m":
        rows = max(min(m, groups), rows + groups // 2)
    outputs, weights = problem.outputs, min(m, groups) if axis == "m" else 1
    tiles, steps = rows * columns * outputs, ceil_div(ceil_div(k, outputs), tile_k)
    fill, loaded = m * n / (rows * height * columns * width), 2 * tile_k * (m / rows + n / columns)

    mma = 2 * elements * tile_k / rates.flops
    received = 2 * tile_k * (tile_m + tile_n / (ctas if kernel.pipeline == "tmem" else 1))
    alone = table.factors.get(kernel, 1) * max(mma, received / rates.intake_bytes)
    between = rates.tile_us + (elements / rates.drained_elements if kernel.pipeline == "cooperative" else 0)
    last = elements / rates.stored_elements
    least = max(last, rates.claim_us if scheduler in ("atomic", *STEALING) else 0)

    def wave(clusters: float, count: float) -> float:
        step = _both(
            alone + rates.sag * mma * mma / alone * fill * clusters / workers, clusters * loaded / rates.l2_bytes
        )
        return _both(count * step + between, least)

    (waves, rest), piece = divmod(tiles, workers // splits), ceil_div(steps, splits)
    running = waves * wave(workers, piece) + (wave(rest * splits, piece) if rest else 0)
    peers, exchanges, inputs = splits - 1, ceil_div(tiles, workers // splits), 2 * k * (m + n * weights)
    # What L2 cannot keep is read again by each wave, which is about square.
    again = 2 * k / outputs * 2 * math.sqrt(workers * height * width) * tiles / workers
    read = inputs + max(0, again - inputs) * min(1, max(0, inputs / weights / outputs / rates.cached_bytes - 0.5))
    if scheduler == "stream-k" and rest and steps > MIN_K_STEPS:
        shared = min(tiles, rest + workers)
        units = min(workers, shared * steps // MIN_K_STEPS)
        running = (tiles - shared) / workers * wave(workers, steps) + wave(units, shared * steps / units) + between
        peers, exchanges = ceil_div(units, shared), 1
        read *= 1 + rates.scatter * shared / tiles * min(1, inputs / rates.cached_bytes) * (shared > units / 4)
    ending = last - between + rates.pair_us * (ctas - 1)
    if peers:
        ending += exchanges * (
            rates.exchange_us + elements / rates.left_elements + peers * elements / rates.added_elements
        )
    written = 2 * m * n * outputs
    memory = _both((read + written) / rates.dram_bytes, written / rates.written_bytes)
    multiplying = (
        ceil_div(tiles * splits, workers) * piece * mma if scheduler != "stream-k" else tiles / workers * steps * mma
    )
    memory = max(memory, math.sqrt(multiplying**2 + rates.stall * memory**2))
    return rates.launch_us + _both(running, memory) + ending
