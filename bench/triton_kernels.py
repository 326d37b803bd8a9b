"""The kernels that bench_triton.py times, written as Triton's users write them."""

import triton
import triton.language as tl


@triton.jit
def rms_norm(x, weight, out, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns + at
    values = tl.load(x + row, at < columns, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 0) / columns + 1e-6)
    tl.store(out + row, values * scale * tl.load(weight + at, at < columns), at < columns)


@triton.jit
def softmax(x, weight, out, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns + at
    values = tl.load(x + row, at < columns, float("-inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + row, powers / tl.sum(powers, 0), at < columns)


@triton.jit
def matmul(a, b, out, size, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, size, BLOCK):
        depth = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * size + depth[None, :], (rows < size) & (depth[None, :] < size))
        right = tl.load(b + depth[:, None] * size + columns, depth[:, None] < size)
        sums += tl.dot(left, right)
    tl.store(out + rows * size + columns, sums, (rows < size) & (columns < size))


@triton.jit
def add(a, b, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at, at < count) + tl.load(b + at, at < count), at < count)
