"""Every operator in PyTorch's OpInfo list, against the CPU."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

import opinfo
from helpers import compatible_impl

# docs/differences.md gives the reasons.
CAST_TO_FLOAT64 = {"double", "float_power", "to"}
KNOWN_DIFFERENCES = opinfo.COMPRESSED_SPARSE | CAST_TO_FLOAT64
# In 16 bits the CPU rounds these at each step, so its float32 is the reference.
COARSE_ON_CPU = {
    "addbmm",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "histc",
    "nn.functional.conv_transpose2d",
    "nn.functional.conv_transpose3d",
    "nn.functional.grid_sample",
}


def cases(dtype, keep=lambda op: True):
    known = pytest.mark.xfail(strict=True)
    return [
        pytest.param(op, dtype, id=f"{name}-{dtype}", marks=[known] * (name in KNOWN_DIFFERENCES))
        for op in opinfo.operators(dtype)
        if keep(op) and (name := opinfo.full_name(op))
    ]


def has_dense_gradient(op):
    return torch.float32 in op.supported_backward_dtypes("cpu") and op.name != "to_sparse"


@pytest.fixture(autouse=True)
def _pytorch_meanings():
    with compatible_impl():
        yield


def check_forward(op, dtype, limit):
    for sample in opinfo.samples(op, dtype, limit):
        expected, _ = opinfo.call(op, "cpu", sample)
        if op.name in COARSE_ON_CPU and dtype in (torch.float16, torch.bfloat16):
            wide = tree_map_only(torch.Tensor, torch.Tensor.float, sample)
            expected = opinfo.call(op, "cpu", wide)[0].to(dtype)
        # The second call finds the plan that the first one left.
        for _ in range(2):
            opinfo.assert_same(opinfo.call(op, "npu", sample)[0], expected)


@pytest.mark.parametrize(("op", "dtype"), cases(torch.float32))
def test_float32(op, dtype):
    check_forward(op, dtype, limit=8)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        case
        for dtype in (
            torch.float32,
            torch.float16,
            torch.bfloat16,
            torch.int64,
            torch.int32,
            torch.bool,
        )
        for case in cases(dtype)
    ],
)
def test_every_dtype(op, dtype):
    check_forward(op, dtype, limit=60)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "dtype"), cases(torch.float32, lambda op: op.supports_out and op.name != "float_power")
)
def test_out(op, dtype):
    for args, kwargs in opinfo.samples(op, dtype, limit=8):
        expected, _ = opinfo.call(op, "cpu", (args, kwargs))
        if not isinstance(expected, torch.Tensor | tuple | list):
            continue
        blank = opinfo.tree_map(lambda result: result.new_empty(0), expected)
        sample = (
            args,
            kwargs | {"out": blank if isinstance(blank, torch.Tensor) else tuple(blank)},
        )
        try:
            expected, _ = opinfo.call(op, "cpu", sample)
        except (RuntimeError, TypeError):
            continue  # This overload has no out=, or does not resize it.
        opinfo.assert_same(opinfo.call(op, "npu", sample)[0], expected)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "dtype"),
    cases(torch.float32, has_dense_gradient),
)
def test_backward(op, dtype):
    def gradients(device, sample):
        results, inputs = opinfo.call(op, device, sample)
        inputs = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        results = [y for y in opinfo.tree_leaves(results) if getattr(y, "requires_grad", False)]
        if not results:
            return results
        loss = sum(result.abs().sum() for result in results)
        return results, torch.autograd.grad(loss, inputs, allow_unused=True)

    for sample in opinfo.samples(op, dtype, limit=8, requires_grad=op.supports_autograd):
        opinfo.assert_same(gradients("npu", sample), gradients("cpu", sample))
