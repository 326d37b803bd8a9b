"""A Triton kernel on the device. Its tile is a whole row, which need not be a power of two."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, out, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    values = tl.load(x + row).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    tl.store(out + row, powers / tl.sum(powers))


def softmax(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    softmax_kernel[(x.shape[0],)](x.contiguous(), out, x.shape[1])
    return out


if __name__ == "__main__":
    print(softmax(torch.arange(6.0, device="npu").view(2, 3)))
