"""Standard operators that have kernels of ours. Small arithmetic must give PyTorch's bits."""

import pytest
import torch

import torch_npu
from formulas import assert_matches
from helpers import captured, held_stream

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
NUMBERS = [3, 0.1, -0.0, 1e-42, 70000.5, float("inf"), 2**40 + 1]


def values(count, dtype):
    special = torch.tensor([0.0, -0.0, float("inf"), float("nan"), 1e-40, 6e-8, 65504.0])
    spread = torch.randn(count) * torch.randn(count).mul(4).exp()
    return torch.cat([special, spread])[torch.randperm(count + 7)][:count].to(dtype)


def assert_same_bits(ours, expected):
    torch.testing.assert_close(ours.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(ours.cpu().nan_to_num().signbit(), expected.nan_to_num().signbit())


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_results_are_the_cpus(isa, name, dtype):
    for count in (1, 17, 1000):
        left, right = values(count, dtype), values(count, dtype)
        for other in (right, *NUMBERS):
            expected = getattr(left, name)(other)
            on_device = other.npu() if other is right else other
            assert_same_bits(getattr(left.npu(), name)(on_device), expected)
            assert_same_bits(getattr(left.npu(), f"{name}_")(on_device), expected)


def test_a_later_call_of_one_signature_may_have_another_alpha():
    left, right = torch.randn(5), torch.randn(5)
    for alpha in (1, 2, 1.0, 0.5):
        assert_same_bits(left.npu().add(right.npu(), alpha=alpha), left.add(right, alpha=alpha))


def test_views_that_overlap_in_part_are_refused():
    whole = torch.arange(9.0, device="npu")
    assert whole[4:8].add_(whole[:4]).tolist() == [4, 6, 8, 10]
    with pytest.raises(RuntimeError, match="single memory location"):
        whole[1:5].add_(whole[:4])


def test_queued_and_replayed_calls_keep_their_numbers():
    tensor = torch.ones(3, device="npu")
    with held_stream():
        tensor.mul_(2).mul_(3)
    graph, _ = captured(tensor.add_, 4)
    graph.replay()
    graph.replay()
    assert tensor.tolist() == [14] * 3


@pytest.mark.parametrize("dtype", DTYPES)
def test_gelu_with_tanh(isa, dtype):
    x = torch.linspace(-12, 12, 70_001).to(dtype)
    expected = torch.nn.functional.gelu(x.double(), approximate="tanh")
    assert_matches(torch.nn.functional.gelu(x.npu(), approximate="tanh"), expected)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_a_long_strided_dot_product_rounds_once(isa, dtype):
    left, right = torch.rand(2, 20_002).to(dtype)
    assert_matches(left.npu()[::2] @ right.npu()[1::2], left[::2].double() @ right[1::2].double())


@pytest.mark.parametrize("transposed", [False, True])
def test_many_bfloat16_rows_by_an_nz_weight(transposed):
    x, weight, bias = (torch.randn(size).bfloat16() for size in [(70, 150), (150, 150), (150,)])
    packed = torch_npu.npu_format_cast(weight.npu(), 29)
    ours = torch.addmm(bias.npu(), x.npu(), packed.T if transposed else packed, beta=2)
    assert_matches(ours, x.double() @ (weight.T if transposed else weight).double() + 2 * bias)


def test_dropout_in_place_drops_the_same_elements():
    results = []
    for in_place in (False, True):
        leaf = torch.arange(1.0, 200, device="npu", requires_grad=True)
        torch.manual_seed(3)
        dropped = torch.nn.functional.dropout(leaf * 1, 0.75, inplace=in_place)
        dropped.sum().backward()
        assert torch.equal(leaf.grad, (dropped != 0) * 4.0)
        results.append(dropped)
    assert torch.equal(*results)
