"""A call that needs gradients. They need the sums from before the epilogue, so torch does that and the gather."""

import torch
from torch import Tensor
from torch.nn import functional

from tilegemm import ops
from tilegemm.problem import Extras, problem_of


def multiply(a: Tensor, b: Tensor, offsets: Tensor | None, config: str, extras: Extras) -> Tensor:
    """Rows that no group has come out as zeros."""
    problem_of(a, b, offsets, extras)
    if extras.rows is not None:
        a = a[extras.rows.clamp(0, a.shape[0] - 1)]
    out = ops.matmul(a, b, offsets, config, True, *extras._replace(bias=None, rows=None, swiglu=False))
    if (bias := extras.bias) is not None and offsets is not None:
        places = torch.arange(out.shape[0], dtype=torch.int32, device=out.device)
        groups = torch.bucketize(places, offsets.contiguous(), right=True)
        out = (out + functional.pad(bias, (0, 0, 0, 1))[groups]).to(out.dtype)
    elif bias is not None:
        out = (out + bias.unsqueeze(-2)).to(out.dtype)
    return functional.silu(out[..., ::2]) * out[..., 1::2] if extras.swiglu else out
