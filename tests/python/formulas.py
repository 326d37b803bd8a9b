"""Holds one of the vendor's operators against a formula in float64."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from helpers import captured

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
NARROW = FLOATS[:2]


def randn(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


def int8(*shape, bound=128):
    return torch.randint(-bound, bound, shape, dtype=torch.int8)


def scales(*shape, dtype=torch.float32):
    return (0.002 + 0.01 * torch.rand(shape)).to(dtype)


def ints(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def per_row(values, top=127):
    """Dynamic quantisation, before it is rounded."""
    scale = values.abs().amax(-1) / top
    return (values / scale[..., None]).nan_to_num(), scale


def pack_int4(values):
    nibbles = (values.long() & 15).unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)
    return nibbles.sum(-1).int()


def unpack_int4(words):
    nibbles = (words.long()[..., None] >> torch.arange(0, 32, 4, device=words.device)) & 15
    return ((nibbles ^ 8) - 8).flatten(-2).to(torch.int8)


def _wide(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor.clone()


def _to(device, arguments):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), arguments)


def assert_matches(ours, expected, roundings=1):
    """Floats may be off by their rounding, and by float32 sums. So may a quantised value."""
    ours = ours.cpu()
    assert ours.shape == expected.shape
    if ours.is_floating_point():
        largest = expected.nan_to_num(0, 0, 0).abs().max().item() if ours.numel() else 0
        step = torch.finfo(ours.dtype).eps
        slack = (1e-5 + (roundings - 1) * step / 2) * largest
        torch.testing.assert_close(ours.double(), expected.double(), rtol=step, atol=slack)
    elif expected.is_floating_point():
        limits = torch.iinfo(ours.dtype)
        assert (ours - expected.clamp(limits.min, limits.max)).abs().max() <= 0.501
    else:
        assert torch.equal(ours.long(), expected.long())


def check(operator, formula, *arguments, roundings=1):
    """Eagerly, in a replay on inputs that came after the capture, and on fake tensors."""
    expected = tree_leaves(formula(*tree_map_only(torch.Tensor, _wide, arguments)))
    eager = tree_leaves(operator(*_to("npu", arguments)))
    for ours, wanted in zip(eager, expected, strict=True):
        if wanted is not None:
            assert_matches(ours, wanted, roundings)

    blank = tree_map_only(torch.Tensor, torch.zeros_like, _to("npu", arguments))
    graph, replayed = captured(operator, *blank)
    for target, source in zip(tree_leaves(blank), tree_leaves(arguments), strict=True):
        if isinstance(target, torch.Tensor):
            target.copy_(source)
    graph.replay()
    fakes = tree_leaves(operator(*_to("meta", arguments)))
    for ours, again, fake in zip(eager, tree_leaves(replayed), fakes, strict=True):
        assert torch.equal(ours.cpu(), again.cpu())
        assert (fake.shape, fake.dtype) == (ours.shape, ours.dtype)
    return eager


def check_gradients(operator, formula, *arguments, roundings=2):
    def leaves(convert):
        return [convert(one).requires_grad_(one.is_floating_point()) for one in arguments]

    ours, theirs = leaves(lambda tensor: tensor.npu()), leaves(_wide)
    result = operator(*ours)
    upstream = torch.randn(result.shape).to(result.dtype)
    result.backward(upstream.npu())
    formula(*theirs).backward(upstream.double())
    for leaf, reference in zip(ours, theirs, strict=True):
        if leaf.requires_grad:
            assert_matches(leaf.grad, reference.grad, roundings)
