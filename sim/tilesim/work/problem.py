"""What is to be multiplied."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tilesim.errors import InputError
from tilesim.work.dtypes import DTYPES, usual_output
from tilesim.work.options import MAX_GROUPS, Options, sizes_of


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class Operand(NamedTuple):
    """Something that a mainloop loads in every k-step. It has `bits` for each k and each row along the tile's `axis`.

    One that `is_input` is the user's A or its scales, which the kernel before may have made.
    """

    name: str
    axis: Literal["m", "n"]
    bits: float
    is_input: bool = False

    @property
    def is_scale(self) -> bool:
        return self.name.startswith("SF")

    def nbytes(self, rows: int, depth: int) -> int:
        return math.ceil(rows * depth * self.bits / 8)


@dataclass(frozen=True)
class Problem:
    """GEMMs that share `n`. A dense problem is one group, and a batch is several equal ones.

    One that `is_swapped` has the user's B as its A. Its sizes are exchanged too, unless its groups differ in `m`:
    then they are the user's, and `ms` lie along the tile's N.
    """

    ms: tuple[int, ...]
    n: int
    ks: tuple[int, ...]
    dtype: str = "bf16"
    out_dtype: str = "bf16"
    accumulate: bool = False
    group_axis: str | None = None
    capacity: int | None = None
    padding: str = "tail"
    asked: "Problem | None" = None  # the user's problem, where the kernel runs this one in its place
    epilogue_ops: tuple[str, ...] = ()
    gather: bool = False
    is_swapped: bool = False

    @property
    def num_groups(self) -> int:
        return len(self.ms)

    @property
    def is_grouped(self) -> bool:
        """Whether the sizes are known on the device only."""
        return self.group_axis is not None

    @property
    def is_transposed(self) -> bool:
        return self.is_swapped and self.group_axis == "m"

    def sizes_along(self, axis: str) -> tuple[int, ...]:
        """Each group's, along the tile's "m" or "n"."""
        return self.ms if (axis == "m") != self.is_transposed else (self.n,) * len(self.ms)

    @property
    def element_bytes(self) -> float:
        return _bytes(DTYPES[self.dtype].bits)

    @property
    def out_element_bytes(self) -> float:
        """What is stored for each sum, with its share of a scale. SwiGLU makes one value of two."""
        out = DTYPES[self.out_dtype]
        return _bytes((out.bits + out.scale_share) / (1 + ("swiglu" in self.epilogue_ops)))

    @property
    def flops(self) -> int:
        return 2 * self.n * sum(m * k for m, k in zip(self.ms, self.ks, strict=True))

    @property
    def bf16_flops(self) -> float:
        """The useful work, in flops that take as long as bf16's."""
        return (self.asked or self).flops * DTYPES[self.dtype].bits / 16

    @property
    def operands(self) -> tuple[Operand, ...]:
        """A and B, then their scales. Those of `fp8-block` weights cover 128 rows each, and are too few to count."""
        dtype = DTYPES[self.dtype]
        data = Operand("A", "m", dtype.bits, not self.is_swapped), Operand("B", "n", dtype.bits, self.is_swapped)
        scaled = (x for x in data if dtype.needs_blackwell or (dtype.block and x.is_input))
        return *data, *(x._replace(name=f"SF{x.name}", bits=dtype.scale_share) for x in scaled)

    def bytes_read(self, operand: Operand) -> int:
        """A group with no rows reads nothing."""
        sizes = zip(self.sizes_along(operand.axis), self.ks, self.ms, strict=True)
        return operand.nbytes(sum(rows * k for rows, k, m in sizes if m), 1)

    @property
    def a_bytes(self) -> int:
        """Of all operands along M."""
        return sum(self.bytes_read(operand) for operand in self.operands if operand.axis == "m")

    @property
    def b_bytes(self) -> int:
        return sum(self.bytes_read(operand) for operand in self.operands if operand.axis == "n")

    @property
    def is_sliced(self) -> bool:
        return self.num_groups > (self.asked or self).num_groups

    @property
    def summed_bytes(self) -> int:
        """What a second kernel moves, beside this one's output: it adds up `k_slices`, or does what is not fused."""
        asked = self.asked or self
        has_second = self.is_sliced or asked.epilogue_ops != self.epilogue_ops
        return has_second * asked.out_bytes * (1 + asked.accumulate)

    @property
    def out_bytes(self) -> int:
        return math.ceil(sum(self.ms) * self.n * self.out_element_bytes)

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
        sizes |= {"dtype": self.dtype, "out_dtype": self.out_dtype, "accumulate": self.accumulate}
        extras = {"epilogue_op": "+".join(self.epilogue_ops), "gather": self.gather}
        return sizes | {name: value for name, value in extras.items() if value}


def _bytes(bits: float) -> float:
    """A whole number where it is one, since designs size their buffers by it."""
    return bits / 8 if bits % 8 else int(bits) // 8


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

    if options.gather and (axis == "k" or options.layout[0] != "k"):
        raise InputError("gather picks whole rows of A, so K must be A's contiguous axis, and not the groups'")
    ops = tuple(name for name in options.epilogue_op.split("+") if name != "none")
    out_dtype = options.out_dtype or usual_output(options.dtype, "quantize" in ops)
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
        epilogue_ops=ops,
        gather=options.gather,
    )
    _check_epilogue(problem)
    is_as_asked = not options.swap_ab and options.k_slices == 1 and options.fuse_epilogue
    return problem if is_as_asked else _as_launched(problem, options)


def _as_launched(asked: Problem, options: Options) -> Problem:
    """The GEMMs that the kernel itself runs: transposed, one for each slice of K, and with what it fuses."""
    launched, slices = replace(asked, asked=asked, is_swapped=options.swap_ab), options.k_slices
    if options.swap_ab and asked.group_axis != "m":
        launched = replace(launched, ms=(asked.n,) * asked.num_groups, n=asked.ms[0])
    if asked.epilogue_ops and not options.fuse_epilogue:
        launched = replace(launched, epilogue_ops=(), out_dtype=usual_output(asked.dtype))
    if slices == 1:
        return launched
    k, count = asked.ks[0], asked.num_groups * slices
    if asked.is_grouped:
        raise InputError("k_slices applies to dense and batched GEMMs, not to groups")
    if slices > k:
        raise InputError(f"k = {k} cannot be cut into {slices} slices")
    if count > MAX_GROUPS:
        raise InputError(f"batch {asked.num_groups} x {slices} k_slices is over the limit of {MAX_GROUPS:,} GEMMs")
    sizes = {"ms": launched.ms * slices, "ks": (ceil_div(k, slices),) * count}
    return replace(launched, **sizes, out_dtype="fp32", accumulate=False, epilogue_ops=())  # type: ignore[arg-type]


def _check_epilogue(problem: Problem) -> None:
    ops, out = problem.epilogue_ops, DTYPES[problem.out_dtype]
    if "quantize" in ops and out.bits > 8:
        raise InputError(f"quantize makes a narrow output, such as fp8 or nvfp4, and out_dtype is {problem.out_dtype}")
    if out.block and "quantize" not in ops:
        raise InputError(f"an output in {problem.out_dtype} has scales to compute: add quantize to epilogue_op")
    if "swiglu" in ops and problem.n % 2:
        raise InputError(f"swiglu pairs a gate column with an up column, so n must be even, not {problem.n}")
    if problem.accumulate and set(ops) - {"bias"}:
        raise InputError("accumulate adds to plain sums, and cannot go with swiglu or quantize")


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
