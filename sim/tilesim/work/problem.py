"""What is to be multiplied."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tilesim.errors import InputError
from tilesim.work.options import MAX_GROUPS, Options, sizes_of

DTYPE_BITS = {"fp8": 8, "bf16": 16, "fp16": 16, "tf32": 32, "fp32": 32}
DTYPE_BYTES = {name: bits // 8 for name, bits in DTYPE_BITS.items()}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Operand(NamedTuple):
    """Something that a mainloop loads in every k-step. It has `bits` for each k and each row along `axis`."""

    name: str
    axis: Literal["m", "n"]
    bits: int


@dataclass(frozen=True)
class Problem:
    """GEMMs that share `n`. A dense problem is one group, and a batch is several equal ones."""

    ms: tuple[int, ...]
    n: int
    ks: tuple[int, ...]
    dtype: str = "bf16"
    out_dtype: str = "bf16"
    accumulate: bool = False
    group_axis: str | None = None
    capacity: int | None = None
    padding: str = "tail"
    asked: "Problem | None" = None  # the user's problem, where `swap_ab` or `k_slices` made this one of it

    @property
    def num_groups(self) -> int:
        return len(self.ms)

    @property
    def is_grouped(self) -> bool:
        """Whether the sizes are known on the device only."""
        return self.group_axis is not None

    @property
    def element_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @property
    def out_element_bytes(self) -> int:
        return DTYPE_BYTES[self.out_dtype]

    @property
    def flops(self) -> int:
        return 2 * self.n * sum(m * k for m, k in zip(self.ms, self.ks, strict=True))

    @property
    def bf16_flops(self) -> float:
        """The useful work, in flops that take as long as bf16's."""
        return (self.asked or self).flops * DTYPE_BITS[self.dtype] / 16

    @property
    def operands(self) -> tuple[Operand, ...]:
        return Operand("A", "m", DTYPE_BITS[self.dtype]), Operand("B", "n", DTYPE_BITS[self.dtype])

    def bytes_read(self, operand: Operand) -> int:
        """A group with no rows reads nothing."""
        sizes = zip(self.ms, self.ks, strict=True)
        return sum((m if operand.axis == "m" else self.n) * k for m, k in sizes if m) * operand.bits // 8

    @property
    def a_bytes(self) -> int:
        """Of all operands along M."""
        return sum(self.bytes_read(operand) for operand in self.operands if operand.axis == "m")

    @property
    def b_bytes(self) -> int:
        return sum(self.bytes_read(operand) for operand in self.operands if operand.axis == "n")

    @property
    def summed_bytes(self) -> int:
        """What the second kernel of `k_slices` moves, beside the slices that it reads."""
        asked = self.asked
        return asked.out_bytes * (1 + asked.accumulate) if asked and self.num_groups > asked.num_groups else 0

    @property
    def out_bytes(self) -> int:
        return sum(self.ms) * self.n * self.out_element_bytes

    def parameters(self) -> dict[str, object]:
        """The problem in the public vocabulary."""
        if self.asked:
            return self.asked.parameters()
        sizes: dict[str, object] = {"m": self.ms[0], "n": self.n, "k": self.ks[0], "batch": self.num_groups}
        if self.group_axis:
            del sizes[self.group_axis], sizes["batch"]
            sizes |= {"groups": list(self.ms if self.group_axis == "m" else self.ks), "group_axis": self.group_axis}
        if self.capacity:
            sizes |= {"capacity": self.capacity, "padding": self.padding}
        return sizes | {"dtype": self.dtype, "out_dtype": self.out_dtype, "accumulate": self.accumulate}


def problem_of(options: Options) -> Problem:
    sizes, groups = sizes_of(options), options.groups
    axis = options.group_axis if groups else None
    missing = [name for name, size in sizes.items() if size is None and name != axis]
    if missing:
        way = "" if groups else ": give a shape such as 4096x4096x4096, or groups with n and k"
        raise InputError(f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} missing{way}")
    if groups:
        _check_groups(options, groups, sizes[options.group_axis])
    elif options.capacity or options.padding != "tail" or options.group_axis != "m":
        raise InputError("capacity, padding and group_axis describe a grouped GEMM: give groups too")

    def along(name: str) -> tuple[int, ...]:
        return groups if groups and name == axis else (sizes[name] or 0,) * (len(groups) if groups else options.batch)

    out_dtype = options.out_dtype or {"fp8": "bf16", "tf32": "fp32"}.get(options.dtype, options.dtype)
    problem = Problem(
        along("m"),
        sizes["n"] or 0,
        along("k"),
        options.dtype,
        out_dtype,
        options.accumulate,
        axis,
        options.capacity,
        options.padding,
    )
    return _as_launched(problem, options) if options.swap_ab or options.k_slices > 1 else problem


def _as_launched(asked: Problem, options: Options) -> Problem:
    """The GEMMs that the kernel itself runs: transposed, and one for each slice of K."""
    m, n, k, slices = asked.ms[0], asked.n, asked.ks[0], options.k_slices
    count = asked.num_groups * slices
    if asked.is_grouped:
        raise InputError("swap_ab and k_slices apply to dense and batched GEMMs, not to groups")
    if slices > k:
        raise InputError(f"k = {k} cannot be cut into {slices} slices")
    if count > MAX_GROUPS:
        raise InputError(f"batch {asked.num_groups} x {slices} k_slices is over the limit of {MAX_GROUPS:,} GEMMs")
    if options.swap_ab:
        m, n = n, m
    launched = replace(asked, ms=(m,) * count, n=n, ks=(ceil_div(k, slices),) * count, asked=asked)
    return replace(launched, out_dtype="fp32", accumulate=False) if slices > 1 else launched


def _check_groups(options: Options, groups: tuple[int, ...], replaced: int | None) -> None:
    total, capacity = sum(groups), options.capacity
    if options.batch != 1:
        raise InputError("give groups or batch, not both")
    if replaced not in (None, total):
        axis = options.group_axis
        raise InputError(f"groups replace {axis}: they sum to {total}, but {axis} = {replaced} is given too")
    if capacity is None:
        if options.padding == "per-group":
            raise InputError("per-group padding needs a capacity")
    elif total > capacity:
        raise InputError(f"the groups hold {total} rows, over the capacity of {capacity}")
    elif options.padding == "per-group" and max(groups) > capacity // len(groups):
        raise InputError(
            f"per-group padding gives each group {capacity} / {len(groups)} = {capacity // len(groups)} rows, "
            f"but one has {max(groups)}; a capacity of {max(groups) * len(groups)} fits"
        )
