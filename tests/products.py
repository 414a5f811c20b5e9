"""Problems for tilegemm with poison wherever it must not read or write, and their float64 references."""

import itertools
from dataclasses import dataclass

import torch

import tilegemm

GUARD = 8  # rows and columns around each tensor; 8 keep it aligned


def framed(shape, dtype, transposed=False, misaligned=False):
    """A view of this shape inside a larger tensor of NaN, and that tensor."""
    *outer, rows, columns = shape
    if transposed:
        view, frame = framed((*outer, columns, rows), dtype, False, misaligned)
        return view.mT, frame
    left = GUARD + misaligned
    frame = torch.full((*outer, rows + 2 * GUARD, (columns // 8 + 3) * 8 + misaligned), torch.nan, dtype=dtype)
    return frame[..., GUARD : GUARD + rows, left : left + columns], frame


@dataclass(frozen=True)
class Case:
    """With `groups`, the size named by `axis` is the capacity, and what the groups leave of it holds NaN."""

    m: int
    n: int
    k: int
    axis: str = ""
    groups: tuple[int, ...] = ()
    dtype: torch.dtype = torch.bfloat16
    layout: str = "nn"  # "t" for an operand whose columns are contiguous
    misaligned: bool = False

    @property
    def spans(self):
        return list(itertools.pairwise([0, *itertools.accumulate(self.groups)]))

    @property
    def offsets(self):
        return torch.tensor([end for _, end in self.spans], dtype=torch.int32) if self.axis else None

    @property
    def shapes(self):
        return (self.m, self.k), (len(self.groups), self.k, self.n)[self.axis != "m" :]

    def operands(self):
        generator = torch.Generator().manual_seed(self.m + self.n + self.k)
        a, b = (
            framed(shape, self.dtype, letter == "t", self.misaligned)[0].copy_(
                torch.randn(shape, generator=generator, device="cpu")
            )
            for shape, letter in zip(self.shapes, self.layout, strict=True)
        )
        used = sum(self.groups)
        if self.axis == "m":
            a[used:] = torch.nan
            b[[group for group, size in enumerate(self.groups) if not size]] = torch.nan
        elif self.axis == "k":
            a[:, used:] = b[used:] = torch.nan
        return a, b, self.offsets

    def unfilled(self):
        """Operands for a plan or a run without arithmetic. Their memory is never touched."""
        a, b = (
            torch.empty(*outer, columns, rows, dtype=self.dtype).mT
            if letter == "t"
            else torch.empty(*outer, rows, columns, dtype=self.dtype)
            for (*outer, rows, columns), letter in zip(self.shapes, self.layout, strict=True)
        )
        return a, b, self.offsets

    def reference(self, a, b):
        """Rows that no group has are NaN."""
        a, b = a.double(), b.double()
        if not self.axis:
            return a @ b
        expected = a.new_full((len(self.groups), self.m, self.n)[self.axis == "m" :], torch.nan)
        for group, (begin, end) in enumerate(self.spans):
            if self.axis == "m":
                expected[begin:end] = a[begin:end] @ b[group]
            else:
                expected[group] = a[:, begin:end] @ b[begin:end]
        return expected

    def check(self, **fields):
        """Multiplies into a poisoned output, on the default device."""
        a, b, offsets = self.operands()
        expected = self.reference(a, b)
        out, frame = framed(expected.shape, self.dtype, misaligned=self.misaligned)
        assert multiply(a, b, offsets, out=out, **fields) is out
        assert_rounds(out, expected)
        out.fill_(torch.nan)
        assert frame.isnan().all(), "it wrote outside the output"

    def twin(self):
        """The problem as `tilesim.simulate` takes it."""
        sizes = {"m": self.m, "n": self.n, "k": self.k, "dtype": self.dtype}
        if self.axis:
            sizes |= {"groups": self.groups, "group_axis": self.axis, "capacity": sizes.pop(self.axis)}
        return sizes


def multiply(a, b, offsets, **named):
    return tilegemm.matmul(a, b, **named) if offsets is None else tilegemm.grouped_matmul(a, b, offsets, **named)


def assert_rounds(actual, expected):
    """Within one rounding of the output, and the error of fp32 sums. One lost product is off by about 1."""
    atol = 2e-4 if actual.is_cpu else 2e-3  # a tensor core truncates its sums
    torch.testing.assert_close(actual.double(), expected, rtol=torch.finfo(actual.dtype).eps, atol=atol, equal_nan=True)


def leaves(*tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def check_gradients(case):
    a, b, offsets = case.operands()
    ours, exact = leaves(a, b), leaves(a.double().nan_to_num(), b.double().nan_to_num())
    expected = case.reference(*exact)
    grad = torch.where(expected.isnan(), torch.nan, torch.randn(expected.shape)).to(case.dtype)
    multiply(*ours, offsets).backward(grad)
    expected.backward(grad.double().nan_to_num())
    for actual, wanted in zip(ours, exact, strict=True):
        assert_rounds(actual.grad, wanted.grad)
