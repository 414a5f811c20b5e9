"""What a kernel is compiled for. Everything else, such as sizes, tile order and splits, is an argument."""

from dataclasses import astuple, dataclass

import triton.language as tl

STAGING_BYTES = 32 * 1024  # leaves room for four stages of the largest tile
PART_COLUMNS = 64  # rows of 128 bytes
DENSE, STACKED, RAGGED = 2, 3, 4  # the axes of a descriptor: of one matrix, one for each group, or groups of its rows


@dataclass(frozen=True)
class Variant:
    """`axis` is the problem's: "m" or "k" for groups, "b" for a batch, and "" for one GEMM.

    All else is in the terms of the MMA, so where it `swaps`, A is the problem's B transposed, and so on. A matrix is
    transposed if its columns are contiguous.

    `bands` is how many roles share a tile's rows, and `sides` how many take turns with whole tiles. `ctas` is how many
    CTAs share a tile of B: a pair for one MMA holds half each, and otherwise it `multicasts`.
    Its scheduler `waits_early` for the kernel before, if it or a role with no operands yet reads global memory.
    """

    name: str
    axis: str
    tile_m: int
    tile_n: int
    tile_k: int
    ctas: int = 1
    multicasts: bool = False
    bands: int = 1
    stages: int = 0
    acc_stages: int = 0
    queue_stages: int = 0
    responses: int = 0
    a_transposed: bool = False
    b_transposed: bool = False
    throttles: bool = False
    reduces: bool = False
    traces: bool = False
    sides: int = 1
    swaps: bool = False
    waits_early: bool = False
    has_bias: bool = False
    gathers: bool = False
    is_scaled: bool = False
    swiglu: bool = False
    out_bytes: int = 2

    @property
    def band_rows(self) -> int:
        """The rows of one accumulator, over all the CTAs that share it."""
        return self.tile_m * self.ctas // self.bands

    @property
    def readers(self) -> int:
        """The roles that free a stage. Beside an MMA warp, the epilogue reads its scales."""
        return self.bands + bool(self.is_scaled and self.acc_stages)

    @property
    def held_sums(self) -> int:
        """Those in the registers of one role, unless they lie in TMEM."""
        return 0 if self.acc_stages and not self.is_scaled else self.tile_m * self.tile_n // self.bands

    @property
    def widths(self) -> tuple[int, ...]:
        """Triton's tensors have sides that are powers of two, so a tile 192 wide is two MMAs, of 128 and 64 columns."""
        first = 1 << self.tile_n.bit_length() - 1
        return (first,) if first == self.tile_n else (first, self.tile_n - first)

    @property
    def group_rows(self) -> int:
        """The rows of the problem's output in a cluster's tile."""
        return self.tile_n if self.swaps else self.tile_m * self.ctas

    @property
    def ranks(self) -> tuple[int, ...]:
        """Of the descriptors of A, B and C."""
        grouped = {"m": (RAGGED, STACKED, RAGGED), "k": (RAGGED, RAGGED, STACKED)}
        a, b, c = grouped.get(self.axis) or (STACKED if self.axis else DENSE,) * 3
        return (b, a, c) if self.swaps else (a, b, c)

    @property
    def prefetches(self) -> str:
        """PTX, since Gluon has no op that prefetches a descriptor. Its shape and strides follow each parameter."""
        sizes = [1 + 2 * rank for rank in self.ranks]
        places = (sum(sizes[:i]) for i in range(2 + len(self.widths)))
        return "; ".join(f"prefetch.param.tensormap [{self.name}_param_{place}]" for place in places)

    @property
    def part_columns(self) -> int:
        """An accumulator leaves in parts of this width."""
        most = PART_COLUMNS if self.tile_m <= 128 else PART_COLUMNS // 2
        is_crowded = self.acc_stages and (self.is_scaled or self.has_bias)  # a thread holds those for its whole row
        return min(self.widths[-1], most // 2 if self.out_bytes == 4 or is_crowded else most)

    @property
    def stored_columns(self) -> int:
        return self.part_columns // (1 + self.swiglu)

    @property
    def staging_buffers(self) -> int:
        """For each role that stores."""
        fit = STAGING_BYTES // (self.out_bytes * self.sides * self.tile_m * self.part_columns)
        return max(1, min(fit, 2 * self.tile_n // self.part_columns // self.sides))

    @property
    def stage_bytes(self) -> int:
        return (2 - self.is_scaled) * (self.tile_m + self.tile_n // (1 if self.multicasts else self.ctas)) * self.tile_k

    @property
    def staging_bytes(self) -> int:
        """What is kept for the buffers of all roles."""
        return min(STAGING_BYTES, 2 * self.out_bytes * self.tile_m * self.tile_n)


@dataclass(frozen=True)
class Constants:
    """A variant as device functions take it, under the name `V`: Triton needs each value wrapped."""

    variant: Variant

    def __getattr__(self, name: str) -> tl.constexpr:
        return tl.constexpr(getattr(self.variant, name))

    def __repr__(self) -> str:
        """Triton's cache goes by this and by the source of device functions, so it has the derived values too."""
        v = self.variant
        derived = v.band_rows, *v.widths, v.group_rows, *v.ranks, v.part_columns, v.staging_buffers, v.stage_bytes
        return "_".join(map(str, (*astuple(v), *derived, v.held_sums, v.stored_columns, v.readers)))
