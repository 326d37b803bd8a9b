"""What the chip's ATen kernels take and the CPU's refuse, against the CPU in float64."""

import contextlib

import pytest
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

import softnpu
from helpers import captured, faults, held_stream, names

aten = torch.ops.aten
HALF, BFLOAT, FLOAT = torch.float16, torch.bfloat16, torch.float32


def random(*shape, dtype=FLOAT):
    generator = torch.Generator().manual_seed(hash(shape) % 1000)
    return torch.randn(shape, generator=generator).to(dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def widest(tensor):
    """The tensor in the dtype that every CPU kernel takes."""
    dtypes = {torch.int32: torch.int64, torch.uint8: torch.bool}
    return tensor.to(dtypes.get(tensor.dtype, torch.float64), copy=True)


def assert_rounded(actual, exact, dtype):
    assert actual.dtype == dtype
    tolerance = max(torch.finfo(dtype).eps, 1e-5) if dtype.is_floating_point else 0
    torch.testing.assert_close(
        actual.cpu().double(), exact.double(), rtol=tolerance, atol=tolerance / 8
    )


MASK = torch.tensor([[1, 0, 1], [0, 0, 1]], dtype=torch.uint8)
PLANE = random(1, 1, 2, 2)
PLACES = ints(5, 2, 12, 15).view(1, 1, 2, 2)

# The function, its arguments and the dtype of its result.
CONVERTED = {
    "take": (torch.take, [random(2, 3), ints(4, 0)], FLOAT),
    "put_": (torch.Tensor.put_, [random(2, 3), ints(4, 0), random(2)], FLOAT),
    "index_fill_": (torch.Tensor.index_fill_, [random(2, 3), 1, ints(2), 7], FLOAT),
    "index_copy_": (torch.Tensor.index_copy_, [random(2, 3), 0, ints(1), random(1, 3)], FLOAT),
    "nll_loss": (functional.nll_loss, [random(2, 3, dtype=HALF), ints(2, 0)], HALF),
    "max_unpool2d": (aten.max_unpool2d, [PLANE, PLACES, [4, 4]], FLOAT),
    "max_pool2d backward": (
        aten.max_pool2d_with_indices_backward,
        [PLANE, random(1, 1, 4, 4), [2], [2], [0], [1], False, PLACES],
        FLOAT,
    ),
    "masked_fill_": (torch.Tensor.masked_fill_, [random(2, 3), MASK, 7], FLOAT),
    "masked_scatter_": (torch.Tensor.masked_scatter_, [random(2, 3), MASK, random(4)], FLOAT),
    "mm": (torch.mm, [random(3, 40, dtype=HALF), random(40, 5)], HALF),
    "bmm": (torch.bmm, [random(2, 3, 40), random(2, 40, 5, dtype=BFLOAT)], FLOAT),
    "addmm": (torch.addmm, [random(5), random(3, 40, dtype=HALF), random(40, 5)], FLOAT),
    "addmm_": (torch.Tensor.addmm_, [random(3, 5, dtype=HALF), random(3, 9), random(9, 5)], HALF),
    "baddbmm": (torch.baddbmm, [random(5, dtype=HALF), random(2, 3, 9), random(2, 9, 5)], HALF),
    "addbmm": (torch.addbmm, [random(5, dtype=HALF), random(2, 3, 9), random(2, 9, 5)], HALF),
    "addmv": (torch.addmv, [random(3, dtype=HALF), random(3, 9), random(9)], FLOAT),
    "silu_backward": (aten.silu_backward, [random(2, 3, dtype=HALF), random(3)], FLOAT),
    "binary_cross_entropy_with_logits": (
        functional.binary_cross_entropy_with_logits,
        [random(3, 2), random(2, 3, dtype=HALF).sigmoid().T],
        HALF,
    ),
    "inverse": (lambda x: torch.linalg.inv_ex(x)[0], [random(2, 4, 4, dtype=HALF)], HALF),
}


@pytest.mark.parametrize(("function", "args", "dtype"), CONVERTED.values(), ids=CONVERTED)
def test_a_conversion_is_part_of_one_task_that_can_be_captured(function, args, dtype):
    exact = function(*tree_map_only(torch.Tensor, widest, args))
    on_device = tree_map_only(torch.Tensor, torch.Tensor.npu, args)
    with softnpu.trace() as tasks:
        result = function(*on_device)
    assert len(names(tasks)) == 1
    assert_rounded(result, exact, dtype)

    graph, result = captured(function, *tree_map_only(torch.Tensor, torch.Tensor.npu, args))
    graph.replay()
    assert_rounded(result, exact, dtype)


def test_a_call_that_waits_for_its_data_is_converted_too():
    values = random(2, 3)
    assert torch.equal(values.npu().masked_select(MASK.npu()).cpu(), values[MASK.bool()])


def test_an_int32_index_out_of_range_is_a_fault():
    random(2, 3).npu().take(ints(6).npu())
    with faults("out of range"):
        torch.npu.synchronize()


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x, **out: torch.amax(x, 1, **out), HALF),
        (lambda x, **out: torch.lerp(x, x.T, 0.3, **out), BFLOAT),
        (lambda x, **out: torch.where(x > 0, x, x.T, **out), HALF),
        (lambda x, **out: torch.addmm(x, x, x, **out), HALF),
        (lambda x, **out: torch.argmax(x, 1, **out), torch.int32),
    ],
)
def test_out_of_another_dtype(function, dtype):
    matrix, out = random(4, 4).npu(), torch.empty(0, dtype=dtype, device="npu")
    with held_stream():
        assert function(matrix, out=out) is out
    assert_rounded(out, function(matrix.cpu().double()), dtype)


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.mm(x.half(), x, out=torch.empty_like(x)),
        lambda x: torch.mm(x, x.int()),
        lambda x: torch.mm(x, x.half()[:3]),
        lambda x: torch.mm(x, x, out_dtype=HALF),
        lambda x: x.take(x.short()),
    ],
)
def test_what_the_chip_refuses_is_still_refused(call, held):
    matrix = torch.ones(4, 4).npu()
    with held_stream() if held else contextlib.nullcontext(), pytest.raises(RuntimeError):
        call(matrix)


def gradients(function, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*inputs)
    grad = random(*result.shape, dtype=BFLOAT).to(result)
    return result.detach(), *torch.autograd.grad(result, inputs, grad)


def test_gradients_of_a_mixed_product_have_their_inputs_dtypes():
    inputs = [random(3, 40, dtype=HALF), random(5, 40), random(5)]
    actual = gradients(functional.linear, [tensor.npu() for tensor in inputs])
    exact = gradients(functional.linear, map(widest, inputs))
    for ours, theirs, dtype in zip(actual, exact, [FLOAT, HALF, FLOAT, FLOAT], strict=True):
        assert_rounded(ours, theirs, dtype)


@pytest.mark.parametrize("dtype", [HALF, BFLOAT])
@pytest.mark.parametrize("softmax", [torch._softmax, torch._log_softmax])
def test_half_to_float(softmax, dtype):
    logits = random(3, 40, dtype=dtype)
    result, grad = gradients(lambda x: softmax(x, 1, True), [logits.npu()])
    exact, exact_grad = gradients(lambda x: softmax(x, 1, False), [logits.double()])
    assert_rounded(result, exact, FLOAT)
    assert_rounded(grad, exact_grad, dtype)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (torch.mm, [(3, 40), (40, 5)]),
        (torch.bmm, [(2, 3, 40), (2, 40, 5)]),
        (torch.addmm, [(3, 5), (3, 40), (40, 5)]),
        (torch.baddbmm, [(2, 3, 5), (2, 3, 40), (2, 40, 5)]),
    ],
)
def test_products_with_out_dtype(function, shapes):
    inputs = [random(*shape, dtype=BFLOAT).npu() for shape in shapes]
    exact = function(*(tensor.cpu().double() for tensor in inputs))
    assert_rounded(function(*inputs, out_dtype=FLOAT), exact, FLOAT)
    out = torch.empty(0, device="npu")
    function(*inputs, out_dtype=FLOAT, out=out)
    assert_rounded(out, exact, FLOAT)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.add(x, x.flip(0), alpha=1.003),
        lambda x: x.clone().sub_(x.flip(0), alpha=1.003),
        lambda x: (x.abs() * 64).pow(2.007),
        lambda x: x.pow(3),
        lambda x: x.prod(0),
        lambda x: x.prod(0, dtype=x.dtype),
    ],
)
def test_bfloat16_is_rounded_once(function):
    values = random(30, 37, dtype=BFLOAT) * 2
    result = function(values.npu()).cpu()
    assert result.dtype == BFLOAT
    torch.testing.assert_close(result.double(), function(values.double()), rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("parameter_dtype", [HALF, FLOAT])
def test_layer_norm_sums_its_parameters_gradients_in_float32(parameter_dtype):
    def normalise(x, weight, bias):
        return functional.layer_norm(x, [7], weight, bias)

    inputs = [random(4000, 7, dtype=HALF), *random(2, 7, dtype=parameter_dtype)]
    actual = gradients(normalise, [tensor.npu() for tensor in inputs])
    assert_rounded(actual[3], gradients(normalise, map(widest, inputs))[3], parameter_dtype)


def test_integers_and_bools():
    numbers = ints(-4, 2, 3, 1250, 1351)
    assert functional.hardsigmoid(numbers.npu()).tolist() == [0, 0, 1, 1, 1]
    assert numbers.npu().round(decimals=-2).tolist() == [0, 0, 0, 1200, 1400]
    assert torch.tensor([2**60 + 1]).npu().round(decimals=1).item() == 2**60 + 1
    padded = functional.pad(MASK.bool().npu(), [1, 0], "reflect")
    assert padded.dtype == torch.bool and padded.tolist() == [[0, 1, 0, 1], [0, 0, 0, 1]]
    hot = functional.one_hot(ints(2, 0).npu())
    assert hot.dtype == torch.int32 and hot.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_renorm_of_order_zero_counts_elements():
    rows = torch.tensor([[3.0, 0, 0], [1, 2, 6]])
    assert_rounded(rows.npu().renorm(0, 0, 1.5), rows * torch.tensor([[1], [0.5]]), FLOAT)


def test_a_cpu_tensor_is_written_at_device_indices():
    written = torch.zeros(3).index_put((torch.tensor([2, 2]).npu(),), torch.ones(2), True)
    assert written.tolist() == [0, 0, 2]


def test_convolutions_that_the_cpu_lacks():
    image, weight, bias = random(2, 3, 6, 6), random(6, 1, 3, 3), random(6)
    args = image.npu(), weight.npu(), [3, 3], bias.npu(), [2, 1], [1, 0], [1, 2]
    exact = functional.conv2d(*map(widest, (image, weight, bias)), [2, 1], [1, 0], [1, 2], 3)
    assert_rounded(aten._conv_depthwise2d(*args), exact, FLOAT)
    result = torch._nnpack_spatial_convolution(image[:, :1].npu(), weight.npu(), None, [1, 0])
    exact = functional.conv2d(image[:, :1].double(), weight.double(), padding=[1, 0])
    assert_rounded(result, exact, FLOAT)


@pytest.mark.parametrize("shapes", [[(4,), (4,)], [(4,), (2, 4, 5)], [(2, 1, 3, 4), (6, 4, 5)]])
def test_matmul_backward(shapes):
    inputs = [random(*shape) for shape in shapes]
    product, *exact = gradients(torch.matmul, map(widest, inputs))
    grad = random(*product.shape, dtype=BFLOAT).float()
    actual = aten.matmul_backward(grad.npu(), *(tensor.npu() for tensor in inputs), [True, True])
    for ours, theirs in zip(actual, exact, strict=True):
        assert_rounded(ours, theirs, FLOAT)


def test_masked_scale():
    values = random(2, 3, dtype=HALF)
    result = aten._masked_scale(values.npu(), MASK.npu(), 1.25)
    assert_rounded(result, values.double() * MASK * 1.25, HALF)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_tensors(dtype, per_channel):
    values = random(3, 5).T * 10
    if per_channel:
        scale, zero = torch.tensor([0.5, 0.125, 2]), torch.tensor([3, 0, 10])
        quantized = torch.quantize_per_channel(values.npu(), scale.npu(), zero.npu(), 1, dtype)
        assert quantized.q_per_channel_scales().tolist() == scale.tolist()
    else:
        scale, zero = 0.125, 3
        quantized = torch.quantize_per_tensor(values.npu(), scale, zero, dtype)
        assert (quantized.q_scale(), quantized.q_zero_point()) == (scale, zero)
    limits = torch.iinfo(dtype)
    exact = ((values.double() / scale).round() + zero).clamp(limits.min, limits.max)
    assert quantized.is_quantized and quantized.device.type == "npu"
    assert quantized.int_repr().tolist() == exact.tolist()
    assert_rounded(quantized.dequantize(), (exact - zero) * scale, FLOAT)


def test_a_normal_draw_of_integers_is_truncated():
    drawn = torch.empty(20000, dtype=torch.int32, device="npu").normal_(0, 1).cpu()
    assert (drawn == 0).float().mean() == pytest.approx(0.683, abs=0.02)
    assert drawn.min() < 0 < drawn.max()
