"""What a kernel is compiled for. Everything else, such as sizes, tile order and splits, is an argument."""

from dataclasses import astuple, dataclass

import triton.language as tl

STAGING_BUFFERS = 2
MAX_PART_ELEMENTS = 8192  # of a CTA: two parts of 16 KiB leave room for four stages of the largest tile


@dataclass(frozen=True)
class Variant:
    """`axis` is "m" or "k" for groups, and "" for one GEMM. An operand is transposed if its columns are contiguous.

    `bands` is how many roles share a tile's rows, and `ctas` how many CTAs share a tile of B: a pair
    for one MMA holds half each, and otherwise it `multicasts`.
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

    @property
    def band_rows(self) -> int:
        """The rows of one accumulator, over all the CTAs that share it."""
        return self.tile_m * self.ctas // self.bands

    @property
    def part_columns(self) -> int:
        """An accumulator leaves in parts of this width."""
        return min(self.tile_n, MAX_PART_ELEMENTS // self.tile_m)

    @property
    def stage_bytes(self) -> int:
        return 2 * (self.tile_m + self.tile_n // (1 if self.multicasts else self.ctas)) * self.tile_k

    @property
    def staging_bytes(self) -> int:
        return 2 * STAGING_BUFFERS * self.tile_m * self.part_columns


@dataclass(frozen=True)
class Constants:
    """A variant as device functions take it, under the name `V`: Triton needs each value wrapped."""

    variant: Variant

    def __getattr__(self, name: str) -> tl.constexpr:
        return tl.constexpr(getattr(self.variant, name))

    def __repr__(self) -> str:
        """Triton's cache goes by this and by the source of device functions, so it has the derived values too."""
        v = self.variant
        return "_".join(map(str, (*astuple(v), v.band_rows, v.part_columns, v.stage_bytes)))
