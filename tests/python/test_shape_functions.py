"""A call learns its results' shapes without running its kernel, and runs as it was launched."""

import contextlib

import pytest
import torch
from torch import nn
from torch.nn import functional

import softnpu
from helpers import captured, faults, held_stream, names, on_npu, run_python


def replayed(function, *args):
    graph, result = captured(function, *(argument.npu() for argument in args))
    graph.replay()
    return result.cpu()


def test_a_first_launch_runs_no_kernel():
    # The kernel would need days for this product, so the launch can only return by not running it.
    with torch.npu.graph(torch.npu.NPUGraph()):
        row = torch.empty(1, 1, device="npu").expand(1000, 1 << 40)
        assert (row @ row.T).shape == (1000, 1000)
        assert row.var(1).shape == (1000,)
        assert torch.cdist(row, row, p=1).shape == (1000, 1000)


def test_a_first_call_is_one_task():
    tensor = torch.randn(3, 11, 13).npu()
    with softnpu.trace() as tasks:
        functional.layer_norm(tensor, [13]).nonzero()
    assert names(tasks) == ["aten::native_layer_norm", "aten::nonzero"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.linalg.inv_ex(x, check_errors=True)[0],
        lambda x: torch.linalg.cholesky_ex(x, check_errors=True)[0],
        lambda x: torch.linalg.solve_ex(x, x + 1, check_errors=True)[0],
        torch.cholesky_inverse,
    ],
)
def test_calls_that_zeros_and_ones_would_fail(function):
    matrix = torch.tensor([[4.0, 1], [1, 3]])
    torch.testing.assert_close(replayed(function, matrix), function(matrix.double()).float())


def test_shapes_never_come_from_other_data():
    dense, jagged = torch.arange(12.0).view(3, 4, 1), torch.ops.aten._padded_dense_to_jagged_forward
    for offsets in torch.tensor([[0, 4, 8, 12], [0, 0, 2, 3], [0, 1, 2, 6]]):
        assert torch.equal(on_npu(jagged, dense, [offsets]).cpu(), jagged(dense, [offsets]))


def test_scalars_change_values_and_their_types_change_dtypes():
    counts = torch.tensor([1, 2]).npu()
    with held_stream():
        products = [counts * factor for factor in (2, 3, 0.5, True)]
        ranges = [torch.arange(end, device="npu") for end in (2, 3)]
    for product, factor in zip(products, (2, 3, 0.5, True), strict=True):
        torch.testing.assert_close(product.cpu(), counts.cpu() * factor)
    assert [one.tolist() for one in ranges] == [[0, 1], [0, 1, 2]]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16])
@pytest.mark.parametrize("number", [2, 0.5])
def test_a_shape_function_that_converts_its_input(dtype, number):
    base = torch.tensor([0, 1, 4]).to(dtype)
    with softnpu.trace() as tasks:
        result = base.npu() ** number
    assert names(tasks) == ["CopyHostToDevice", "aten::pow"]
    torch.testing.assert_close(result.cpu(), base**number)


def test_masks_and_counts_that_leave_shapes_known():
    def clip_and_repeat(values, counts):
        values[values > 2] = -1.0
        values[:, values[0] < 0] = 7.0
        return values.repeat_interleave(counts, dim=1, output_size=5)

    values, counts = torch.tensor([[1.0, 3, 0], [4, 2, 2]]), torch.tensor([2, 1, 2])
    assert torch.equal(replayed(clip_and_repeat, values, counts), clip_and_repeat(values, counts))


def test_a_wrong_output_size_is_a_fault():
    torch.repeat_interleave(torch.tensor([1, 2]).npu(), output_size=4)
    with faults("size"):
        torch.npu.synchronize()


BAD_CALLS = {
    "dtype without a kernel": lambda x: x & x,
    "mixed dtypes": lambda x: x @ x.long(),
    "lossy out": lambda x: torch.add(x, x, out=x.long()),
    "overlapping out": lambda x: x.view(-1)[1:].add_(x.view(-1)[:-1]),
    "out that is an input": lambda x: torch.add(x, x.expand(2, 4, 4), out=x),
    "out of a gather": lambda x: torch.gather(x, 0, x.long(), out=x.half()),
    "expanded out": lambda x: torch.index_select(x, 0, x[0, :2].long(), out=x[0, :1].expand(3)),
    "mask": lambda x: x.masked_fill_(x[:, :3] > 0, 1),
    "index dtype": lambda x: x.index_select(0, x[0]),
    "values": lambda x: x.index_put_((x[0].long(),), x[:, :3]),
    "channels": lambda x: functional.conv1d(x[None], x[None, :3]),
    "normalized shape": lambda x: functional.layer_norm(x, [3]),
    "Meta kernel": lambda x: torch.addr(x, x[0, :3], x[0]),
}


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("call", BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_arguments_raise_at_the_call(call, held):
    tensor = torch.ones(4, 4).npu()
    with held_stream() if held else contextlib.nullcontext(), pytest.raises(RuntimeError):
        call(tensor)
    assert tensor.sum().item() == 16


def test_a_scalar_that_only_the_kernel_rejects():
    tensor = torch.ones(2, dtype=torch.int8).npu()
    with pytest.raises(RuntimeError, match="overflow"):
        tensor.fill_(1000)
    with held_stream():
        tensor.fill_(1000)
    with pytest.raises(RuntimeError, match=r"(?s)aten::fill_.*161002.*overflow"):
        torch.npu.synchronize()


def test_out_is_resized_at_the_call():
    tensor, out = torch.randn(3, 4).npu(), torch.empty(2, device="npu")
    with held_stream(), pytest.warns(UserWarning, match="resized"):
        assert torch.sum(tensor, 0, out=out).shape == (4,)
    torch.testing.assert_close(out.cpu(), tensor.cpu().sum(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / 7,
        lambda x: x * 0.3,
        lambda x: x > 1001.5,
        lambda x: x**0.5,
        torch.sqrt,
        torch.logit,
        lambda x: torch.atan2(x, x + 1),
        lambda x: torch.bucketize(1001.5, x),
    ],
)
def test_a_replay_keeps_the_default_dtype_of_its_capture(function):
    counts = torch.tensor([1001, 1002, 2003])
    graph, result = captured(function, counts.npu())
    torch.set_default_dtype(torch.bfloat16)
    try:
        graph.replay()
        torch.npu.synchronize()
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(result.cpu(), function(counts), equal_nan=True)


def test_products_ignore_the_cpus_reduced_precision():
    matrix = torch.randn(96, 96)
    torch.set_float32_matmul_precision("medium")
    try:
        product = replayed(lambda x: x @ x, matrix)
    finally:
        torch.set_float32_matmul_precision("highest")
    exact = matrix.double() @ matrix.double()
    torch.testing.assert_close(product.double(), exact, rtol=0, atol=1e-4)


def test_a_replay_keeps_the_denormal_mode_of_its_capture():
    graph, result = captured(lambda x: x / 1e10, torch.tensor([1e-30]).npu())
    torch.set_flush_denormal(True)
    try:
        graph.replay()
        torch.npu.synchronize()
    finally:
        torch.set_flush_denormal(False)
    assert result.item() > 0


def test_results_too_large_for_the_device():
    run_python(
        """
        import pytest, torch
        from torch.nn import functional

        x, n = torch.ones(1, 1, 4, 4, device="npu"), 1 << 22
        tall, wide = x.new_ones(1).expand(n, 1), x.new_ones(1).expand(1, n)
        for call in [
            lambda: tall * wide,
            lambda: torch.logical_and(tall, wide),
            lambda: torch.addr(x[0, 0, 0, 0], tall[:, 0], wide[0]),
            lambda: tall.expand(n, n).flip(0),
            lambda: functional.interpolate(x, (n, n)),
            lambda: functional.conv_transpose2d(x, x, stride=n),
            lambda: torch.eye(n, device="npu"),
            lambda: torch.repeat_interleave(x.new_full([1], n * n, dtype=torch.long)),
        ]:
            with pytest.raises(torch.OutOfMemoryError):
                call()
        assert x.sum().item() == 16
        """,
        SOFTNPU_MEMORY="256M",
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_beside_its_inputs_rounds_once(dtype):
    buffer = torch.randn(3, 70, 70).to(dtype)
    exact, on_device = buffer[0].double() @ buffer[1].double(), buffer.npu()
    for out in (on_device[2], on_device.new_empty(0)):
        torch.mm(on_device[0], on_device[1], out=out)
        torch.testing.assert_close(
            out.cpu().double(), exact, rtol=torch.finfo(dtype).eps, atol=1e-4
        )


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("hooked", [False, True])
def test_transformer_encoder_with_a_padding_mask(hooked):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, tokens = nn.TransformerEncoder(layer, 2).eval(), torch.randn(3, 6, 8)
    if hooked:  # The layer then takes its nested input apart, operator by operator.
        model.layers[1].register_forward_hook(lambda *_: None)
    padding = torch.arange(6) >= torch.tensor([[2], [6], [4]])
    with torch.no_grad():
        expected = model.double()(tokens.double(), src_key_padding_mask=padding)
        actual = on_npu(model.float().npu(), tokens, src_key_padding_mask=padding)
    torch.testing.assert_close(actual.cpu(), expected.float(), rtol=1e-4, atol=1e-4)
