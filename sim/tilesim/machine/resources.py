"""What one CTA takes from its SM, whether that fits, and how many such CTAs an SM holds."""

from dataclasses import dataclass

from tilesim.errors import InputError
from tilesim.gpus import Gpu

KIB = 1024
MAX_WARPS = 32
MAX_CTAS_PER_SM = 32
MAX_NAMED_BARRIERS = 16
MIN_TMEM_COLUMNS = 32
MAX_REGISTERS, REGISTER_GRANULE = 255, 8  # a thread's
BASE_REGISTERS = 40  # a thread's, beside its share of an accumulator


def kib(nbytes: int) -> str:
    return f"{round(nbytes / KIB, 2):g} KiB"


def registers_of(each_thread: int, warps: int) -> int:
    return -(-each_thread // REGISTER_GRANULE) * REGISTER_GRANULE * 32 * warps


@dataclass
class Resources:
    gpu: Gpu
    smem_bytes: int = 0
    tmem_columns: int = 0
    registers: int = 0
    warps: int = 0
    named_barriers: int = 0
    overlapping_columns: int = 0  # of `tmem_columns`, those that lie in two accumulators

    def check(self) -> None:
        gpu = self.gpu
        if self.smem_bytes > gpu.smem_per_cta_kib * KIB:
            raise InputError(
                f"the design takes {kib(self.smem_bytes)} of shared memory, "
                f"over the {gpu.smem_per_cta_kib} KiB of {gpu.name}"
            )
        if self.tmem_columns > gpu.tmem_columns:
            raise InputError(
                f"the design takes {self.tmem_columns} columns of TMEM, over the {gpu.tmem_columns} of {gpu.name}"
            )
        if self.warps > min(MAX_WARPS, gpu.warps_per_sm):
            raise InputError(f"the design has {self.warps} warps, over a CTA's {min(MAX_WARPS, gpu.warps_per_sm)}")
        if self.registers > gpu.registers_per_sm:
            accumulators = self.registers - self.warps * 32 * BASE_REGISTERS
            raise InputError(
                f"{accumulators} accumulator registers + {self.warps} warps x 32 x {BASE_REGISTERS} = "
                f"{self.registers}, over the {gpu.registers_per_sm} of an SM; use a smaller tile"
            )
        if self.named_barriers > MAX_NAMED_BARRIERS:
            raise InputError(f"the design has {self.named_barriers} named barriers, over a CTA's {MAX_NAMED_BARRIERS}")

    @property
    def _tmem_taken(self) -> int:
        """It is allocated in powers of two."""
        return self.tmem_columns and max(MIN_TMEM_COLUMNS, 1 << (self.tmem_columns - 1).bit_length())

    @property
    def _needs(self) -> list[tuple[int, int]]:
        """What a CTA takes of each resource, and what an SM has."""
        gpu = self.gpu
        reserved = (gpu.smem_per_sm_kib - gpu.smem_per_cta_kib) * KIB
        return [
            (1, MAX_CTAS_PER_SM),
            (self.smem_bytes + reserved, gpu.smem_per_sm_kib * KIB),
            (self.warps, gpu.warps_per_sm),
            (self.registers, gpu.registers_per_sm),
            (self._tmem_taken, gpu.tmem_columns),
        ]

    @property
    def shares(self) -> list[float]:
        return [taken / max(1, whole) for taken, whole in self._needs]

    @property
    def scarcest(self) -> str:
        names = "the count of CTAs", "shared memory", "warps", "registers", "tensor memory"
        return max(zip(self.shares, names, strict=True))[1]

    @property
    def occupancy(self) -> int:
        return max(1, min(whole // taken for taken, whole in self._needs if taken))
