"""Detects a matrix product that faulty hardware got wrong."""

import math

import torch

from torch_npu._errors import ErrorCode, coded

# Source of the threshold: Ascend/pytorch, torch_npu/asd/checksum.py.
_BFLOAT16_ROUNDING = 2**-8
_MARGIN = 5
_PEAK_OVER_MEAN = 5


def matmul_checksum(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    """Whether `c` is not `a @ b`, by the sums of its rows. If in doubt, recomputes `c` in place."""
    if not all(isinstance(one, torch.Tensor) and one.device.type == "npu" for one in (a, b, c)):
        message = "tensor should be torch.Tensor, and device type should be npu"
        raise TypeError(coded(message, ErrorCode.BAD_PARAMETER))
    expected = (a.float() @ b.float().sum(-1, keepdim=True)).squeeze(-1)
    peak, mean, columns = c.abs().amax(-1), c.abs().mean(-1), c.size(-1)
    has_peaks = (peak / mean).min() > _PEAK_OVER_MEAN
    rounding = (peak * math.sqrt(columns) if has_peaks else mean * columns) * _BFLOAT16_ROUNDING
    in_doubt = ((c.float().sum(-1) - expected).abs() > _MARGIN * rounding.float()).any()
    if not in_doubt:
        return in_doubt
    torch.matmul(a, b, out=c)
    return (c.abs().mean(-1) != mean).any()
