"""The older operators that move, reduce and pack values, and those about memory."""

import numpy
import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import FLOATS, assert_matches, check, check_gradients, ints, randn
from helpers import run_python

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


@pytest.mark.parametrize(
    ("parts", "masks", "subscript"),
    [
        (([1, 0, 1], [3, 9, -1], [1, 2, 3]), {}, numpy.s_[1:3, 0:9:2, 1:-1:3]),
        (([2, -2, 9], [0, -9, 1], [-1, -2, -3]), {}, numpy.s_[2:0:-1, -2:-9:-2, 9:1:-3]),
        (([1, 1], [2, 2], [1, -1]), {"begin_mask": 2, "end_mask": 1}, numpy.s_[1:, :2:-1]),
        (([0, -1], [0, 0], [1, 1]), {"ellipsis_mask": 1, "shrink_axis_mask": 2}, (..., -1)),
        (([0, 1], [0, 3], [1, 1]), {"new_axis_mask": 1}, numpy.s_[None, 1:3]),
    ],
)
def test_indexing(parts, masks, subscript):
    check(
        lambda x: torch_npu.npu_indexing(x, *parts, **masks),
        lambda x: torch.tensor(x.numpy()[subscript].copy()),
        randn(4, 5, 6),
    )


LAYOUTS = {
    "npu_slice": (([1, 0, 2], [2, 1, 3]), lambda x: x[1:3, :, 2:5]),
    "npu_transpose": (([2, 0, 1],), lambda x: x.permute(2, 0, 1)),
    "npu_reshape": (([3, 8],), lambda x: x.reshape(3, 8)),
    "npu_broadcast": (([2, 4, 3, 6],), lambda x: x.expand(2, 4, 3, 6)),
    "npu_sort_v2": ((0, True), lambda x: x.sort(0, descending=True).values),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_and_its_out_form(name):
    options, formula = LAYOUTS[name]
    operator, x = getattr(torch_npu, name), randn(4, 1, 6)
    (result,) = check(lambda x: operator(x, *options), formula, x)
    assert result.is_contiguous()
    for out in (torch.zeros_like(result), result.new_empty(0)):
        assert operator(x.npu(), *options, out=out).data_ptr() == out.data_ptr()
        assert torch.equal(out, result)


def test_pad_starts_from_the_first_axis():
    check(lambda x: torch_npu.npu_pad(x, [1, 2, 3]), lambda x: F.pad(x, [3, 0, 1, 2]), randn(2, 3))


def test_one_hot():
    (result,) = check(
        lambda x: torch_npu.npu_one_hot(x, -1, 3, 5, -2),
        lambda x: torch.tensor([[-2.0, -2, 5], [5, -2, -2], [-2, -2, -2], [-2, -2, -2]]),
        ints(2, 0, 3, -1),
    )
    assert result.dtype == torch.float32


def test_the_950_has_its_own_one_hot_and_iou():
    run_python(
        """
        import torch, torch_npu

        hot = torch_npu.npu_one_hot(torch.tensor([2, 0]).npu(), 0, 3, 7, 1)
        assert (hot.dtype, hot.tolist()) == (torch.int64, [[1, 7], [1, 1], [7, 1]])
        touching = torch.tensor([[0.0, 0, 1, 1], [1, 0, 2, 1]]).npu()
        expected = torch.tensor([[1, 0.01 / 1.01], [0.01 / 1.01, 1]])
        torch.testing.assert_close(torch_npu.npu_iou(touching, touching, 1).cpu(), expected)
        """,
        SOFTNPU_SOC="Ascend950PR_9599",
    )


def test_one_fills_in_place():
    x = torch.zeros(2, 3).npu()
    torch_npu.one_(x[1])
    assert x.tolist() == [[0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_mish(dtype):
    def formula(x):
        return x * x.exp().log1p().tanh()

    check(torch_npu.npu_mish, formula, randn(3, 17, dtype=dtype))
    check_gradients(torch_npu.npu_mish, formula, randn(3, 17, dtype=dtype))


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes(name):
    ours, theirs = getattr(torch_npu, f"npu_{name}"), getattr(torch, name)
    x = randn(3, 5, 4, dtype=torch.float32)
    _, indices = check(lambda x: ours(x, 1, True), lambda x: tuple(theirs(x, 1, True)), x)
    assert indices.dtype == torch.int32
    check_gradients(lambda x: ours(x, -1)[0], lambda x: theirs(x, -1)[0], x)


def test_stride_add_counts_in_blocks_of_channels():
    check(
        lambda x, y: torch_npu.npu_stride_add(x, y, 1, 0, 2),
        lambda x, y: F.pad(x[:, 16:], [0, 0, 0, 0, 0, 8]) + y[:, :32],
        randn(2, 40, 2, 3),
        randn(2, 48, 2, 3),
    )


def test_layer_norm_eval():
    def formula(x, weight, bias):
        variance, mean = torch.var_mean(x, (1, 2), correction=0, keepdim=True)
        return (x - mean) / (variance + 0.1).sqrt() * weight + bias

    check(
        lambda x, *factors: torch_npu.npu_layer_norm_eval(x, [3, 5], *factors, 0.1),
        formula,
        *(randn(2, 3, 5), randn(3, 5), randn(3, 5)),
    )


def test_batch_norm_reduce():
    check(
        lambda x: torch_npu.batch_norm_reduce(x, 1e-5),
        lambda x: (x.sum((0, 2, 3)), (x * x).sum((0, 2, 3))),
        randn(2, 3, 4, 5),
    )


def test_scatter_update():
    def formula(cache, indices, updates):
        cache = cache.clone()
        for batch, (start, update) in enumerate(zip(indices.tolist(), updates, strict=True)):
            cache[batch, :, start : start + 2] = update
        return cache

    arguments = randn(3, 2, 5, 4), ints(3, 1), randn(2, 2, 2, 4)
    (result,) = check(lambda *tensors: torch_npu.scatter_update(*tensors, -2), formula, *arguments)
    cache, *others = (tensor.npu() for tensor in arguments)
    torch_npu.scatter_update_(cache, *others, 2)
    assert torch.equal(cache, result)


def test_a_run_must_end_inside_the_tensor():
    with pytest.raises(RuntimeError, match="indices holds 4"):
        torch_npu.scatter_update(randn(1, 5).npu(), ints(4).npu(), randn(1, 2).npu(), 1).cpu()


def test_sign_bits():
    x = torch.cat([randn(28), torch.zeros(1).half()])
    (packed,) = check(
        lambda x: torch_npu.npu_sign_bits_pack(x, 2),
        lambda x: torch.tensor(numpy.packbits(x.numpy() >= 0, bitorder="little")).view(2, 2),
        x,
    )
    check(
        lambda packed: torch_npu.npu_sign_bits_unpack(packed, 4, torch.float16),
        lambda _: F.pad(torch.where(x >= 0, 1.0, -1.0), [0, 3], value=-1).view(4, 8),
        packed.cpu().flatten(),
    )


def test_dropout_returns_the_bits_that_it_used():
    x = randn(30, 100, dtype=torch.float32).npu().requires_grad_()
    result, mask = torch_npu._npu_dropout(x, 0.25)
    assert mask.shape == (384,)
    bits = numpy.unpackbits(mask.cpu().numpy(), bitorder="little")[:3000]
    assert bits.mean() == pytest.approx(0.75, abs=0.04)
    factors = torch.tensor(bits).view(30, 100).double() / 0.75
    assert_matches(result, x.cpu() * factors)
    assert_matches(torch.autograd.grad(result.sum(), x)[0], factors)
    assert torch.equal(torch_npu.npu_dropout_do_mask(x, mask, 0.25)[0], result)
    assert not torch.equal(torch_npu._npu_dropout(x, 0.25)[1], mask)


def test_copy_memory_takes_as_many_values_as_fit():
    target = torch.zeros(2, 2).npu()
    torch_npu.copy_memory_(target, torch.arange(6.0).npu())
    assert target.tolist() == [[0, 1], [2, 3]]


def test_a_prefetch_must_start_inside_the_tensor():
    weight = torch.ones(8).npu()
    assert torch_npu.npu_prefetch(weight, None, 1000, 31) is None
    with pytest.raises(RuntimeError, match="offset out of range"):
        torch_npu.npu_prefetch(weight, None, 1, 32)


def test_swapped_memory_is_not_the_devices():
    before = torch.npu.memory_allocated(), torch.npu.mem_get_info()
    swapped = torch_npu.empty_with_swapped_memory([1024, 1024], dtype=torch.int32, device="npu")
    assert (torch.npu.memory_allocated(), torch.npu.mem_get_info()) == before
    assert (swapped.device.type, swapped.dtype) == ("npu", torch.int32)
    assert (swapped.fill_(3).mul_(2)[5:].cpu() == 6).all()
    with pytest.raises(RuntimeError, match="device must be an NPU"):
        torch_npu.empty_with_swapped_memory([1], device="cpu")


def test_the_overflow_register_cannot_be_read():
    status = torch_npu.npu_alloc_float_status(torch.ones(1).npu())
    assert status.tolist() == torch_npu.npu_clear_float_status(status).tolist() == [0] * 8
    torch.npu.amp.GradScaler.clear_npu_overflow_flag()
    with pytest.raises(NotImplementedError, match="overflow register"):
        torch.npu.amp.GradScaler.get_npu_overflow_flag()
