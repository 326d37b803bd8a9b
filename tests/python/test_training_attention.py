"""npu_fusion_attention and PyTorch's scaled_dot_product_attention, with their gradients."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import softnpu
import torch_npu
from attention_reference import (
    TOLERANCE,
    assert_near,
    attention,
    compressed_mask,
    hidden_by_mode,
    to_layout,
)
from helpers import names, on_npu

fusion = torch_npu.npu_fusion_attention


def assert_same_with_gradients(ours, reference, inputs):
    on_device = [tensor.npu().requires_grad_() for tensor in inputs]
    wide = [tensor.double().requires_grad_() for tensor in inputs]
    actual, expected = ours(*on_device), reference(*wide)
    assert_near(actual.detach(), expected.detach())
    incoming = torch.randn(actual.shape).to(actual.dtype)
    pairs = zip(
        torch.autograd.grad(actual, on_device, incoming.npu()),
        torch.autograd.grad(expected, wide, incoming.double()),
        strict=True,
    )
    for gradient, exact in pairs:
        # The backward starts from the rounded result, so its error scales with the largest value.
        bound = 2 * TOLERANCE[actual.dtype] * max(1, exact.abs().max())
        torch.testing.assert_close(gradient.cpu().double(), exact, rtol=0, atol=bound)


@pytest.mark.parametrize("seed", range(24))
def test_batched_layouts(isa, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    layout, mode = pick.choice(["BSH", "SBH", "BSND", "BNSD"]), pick.randint(0, 5)
    dtype = pick.choice(list(TOLERANCE))
    rows, keys, key_heads = (
        pick.choice([1, 33, 130]),
        pick.choice([2, 67, 200]),
        pick.choice([1, 2, 4]),
    )
    shapes = [
        (4, rows, 40),
        (key_heads, keys, 40),
        (key_heads, keys, 24),
        (4, pick.choice([1, rows]), keys),
    ]
    inputs = [*(torch.randn(2, *shape).to(dtype) for shape in shapes), torch.randn(4)]
    mask = torch.rand(2, 4, rows, keys) < 0.3
    hidden = hidden_by_mode(mode, rows, keys, 30, 4) if mode != 1 else torch.tensor(False)
    if mode == 5:
        hidden = hidden & (torch.arange(keys) >= torch.tensor([1, 40]).view(2, 1, 1, 1))
    hidden = hidden | (mask if mode in (0, 1, 5) else torch.zeros_like(mask))

    def ours(query, key, value, pse, sink):
        return fusion(
            *(to_layout(tensor, layout) for tensor in (query, key, value)),
            4,
            layout.lower(),
            pse=pse,
            atten_mask=mask.npu() if mode in (0, 1, 5) else compressed_mask(),
            scale=0.2,
            pre_tockens=30,
            next_tockens=4,
            prefix=[1, 40],
            sparse_mode=mode,
            sink=sink,
        )[0]

    def reference(query, key, value, pse, sink):
        parts = [
            attention(query[i], key[i], value[i], 0.2, hidden[i], pse[i] * 0.2, sink)[0]
            for i in (0, 1)
        ]
        return to_layout(torch.stack(parts), layout)

    assert_same_with_gradients(ours, reference, inputs)


@pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")
@pytest.mark.parametrize(
    ("layout", "mode", "lengths"),
    [("BNSD", 0, [1100]), ("BNSD", 2, [1100]), ("TND", 3, [40, 1030])],
)
def test_alibi_may_be_only_its_last_rows(layout, mode, lengths):
    ahead = torch.arange(max(lengths)) - torch.arange(max(lengths))[:, None]
    alibi = ahead / torch.tensor([4.0, 64.0])[:, None, None]
    options = {"pse": alibi[None, :, -1024:].npu(), "scale": 0.3, "sparse_mode": mode}
    options["atten_mask"] = compressed_mask() if mode else (ahead > 0).npu()

    def ours(*inputs):
        if layout == "BNSD":
            return fusion(*(one[None] for one in inputs), 2, layout, **options)[0][0]
        totals = dict.fromkeys(("actual_seq_qlen", "actual_seq_kvlen"), np.cumsum(lengths).tolist())
        inputs = (one.transpose(0, 1) for one in inputs)
        return fusion(*inputs, 2, layout, **options, **totals)[0].transpose(0, 1)

    def reference(*inputs):
        parts = zip(lengths, *(one.split(lengths, 1) for one in inputs), strict=True)
        results = [
            attention(q, k, v, 0.3, ahead[:n, :n] > 0, 0.3 * alibi[:, :n, :n])[0]
            for n, q, k, v in parts
        ]
        return torch.cat(results, 1)

    assert_same_with_gradients(ours, reference, list(torch.randn(3, 2, sum(lengths), 16)))


@pytest.mark.parametrize("softmax_layout", ["", "TND"])
def test_ragged_sequences_with_rope(isa, softmax_layout):
    rows, keys = [5, 70, 1], [9, 70, 33]
    shapes = [(76, 4, 16), (112, 2, 16), (112, 2, 16), (76, 4, 8), (112, 2, 8)]
    inputs = [torch.randn(shape) for shape in shapes]
    statistics = {}

    def ours(query, key, value, query_rope, key_rope):
        out, highest, total, *_, count = torch_npu.npu_fusion_attention_v2(
            query,
            key,
            value,
            4,
            "TND",
            query_rope=query_rope,
            key_rope=key_rope,
            scale=0.3,
            atten_mask=compressed_mask(),
            sparse_mode=3,
            softmax_layout=softmax_layout,
            actual_seq_qlen=[*itertools.accumulate(rows), 0],
            actual_seq_kvlen=[*itertools.accumulate(keys), 0],
        )
        assert count == 4 * np.dot(rows, keys)
        statistics["ours"] = (highest + total.log())[..., 7]
        return out

    def reference(query, key, value, query_rope, key_rope):
        parts = (
            torch.cat([query, query_rope], -1).split(rows),
            torch.cat([key, key_rope], -1).split(keys),
            value.split(keys),
        )
        results = [
            attention(
                *(part.transpose(0, 1) for part in one),
                0.3,
                hidden_by_mode(3, len(one[0]), len(one[1])),
            )
            for one in zip(*parts, strict=True)
        ]
        sums = [total.T if softmax_layout else total.reshape(-1, 4) for _, total in results]
        statistics["exact"] = torch.cat(sums).detach()
        return torch.cat([out.transpose(0, 1) for out, _ in results])

    assert_same_with_gradients(ours, reference, inputs)
    assert_near(statistics["ours"], statistics["exact"])


def unpack_bits(mask, shape):
    bits = np.unpackbits(mask.cpu().numpy(), bitorder="little")
    return torch.from_numpy(bits[: np.prod(shape)]).view(shape).double()


@pytest.mark.parametrize("source", ["drawn", "third version", "given"])
def test_dropout_uses_one_mask_in_both_directions(isa, source):
    scores = (1, 2, 37, 70)
    inputs = [torch.randn(1, 2, rows, 16) for rows in (37, 70, 70)]
    masks = [torch.randint(0, 256, (700,), dtype=torch.uint8).npu()] if source == "given" else []

    def ours(*tensors):
        function = torch_npu.npu_fusion_attention_v3 if source == "third version" else fusion
        options = {"dropout_mask": masks[0]} if masks else {}
        results = function(*tensors, 2, "BNSD", keep_prob=0.75, **options)
        masks.append(
            torch_npu._npu_dropout_gen_mask(
                tensors[0].detach(), scores, 0.25, int(results[4]), int(results[5])
            )
        )
        return results[0]

    def reference(query, key, value):
        return attention(
            query[0], key[0], value[0], 1, kept=unpack_bits(masks[0], scores)[0] / 0.75
        )[0][None]

    assert_same_with_gradients(ours, reference, inputs)
    assert unpack_bits(masks[-1], scores).mean() == pytest.approx(0.75, abs=0.03)


def test_dropout_follows_the_generator():
    inputs = [torch.randn(1, 2, 20, 16).npu() for _ in range(3)]

    def draw():
        return torch.stack(
            [fusion(*inputs, 2, "BNSD", keep_prob=0.5)[0], sdpa(*inputs, dropout_p=0.5)]
        )

    torch.manual_seed(3)
    first, second = draw(), draw()
    torch.manual_seed(3)
    assert torch.equal(draw(), first)
    assert (first != second).flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atten_mask": torch.zeros(2, 1, 1, 9).bool()}, "atten_mask must end in"),
        ({"atten_mask": torch.zeros(3, 1, 9, 9).bool()}, "atten_mask must broadcast"),
        ({"keep_prob": 0.0}, "keep_prob must be in"),
        ({"head_num": 3}, "query must have 3 heads"),
        ({"input_layout": "NBSD"}, "input_layout must be one of"),
        ({"padding_mask": torch.ones(1)}, "does not implement the argument padding_mask"),
        ({"keep_prob": 0.5, "dropout_mask": torch.ones(3).byte()}, "dropout_mask must have a bit"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(RuntimeError, match=message):
        on_npu(
            fusion, *torch.randn(3, 2, 4, 9, 8), **{"head_num": 4, "input_layout": "BNSD"} | options
        )


@pytest.mark.parametrize("dtype", list(TOLERANCE))
@pytest.mark.parametrize(
    ("query", "key", "mask", "options"),
    [
        ((2, 4, 70, 40), (2, 4, 131, 40), None, {"is_causal": True}),
        ((2, 6, 1, 64), (2, 2, 300, 64), None, {"enable_gqa": True, "scale": 0.3}),
        ((2, 4, 33, 16), (1, 1, 50, 16), (2, 1, 1, 50), {}),
        ((33, 16), (50, 16), (33, 1), {}),
        ((3, 9, 16), (3, 20, 16), (9, 20), {}),
        ((2, 3, 2, 9, 16), (2, 1, 2, 20, 16), (3, 1, 9, 20), {}),
        ((1, 2, 9, 16), (3, 2, 20, 16), (9, 20), {}),
    ],
)
def test_sdpa_matches_pytorch(isa, dtype, query, key, mask, options):
    inputs = [
        torch.randn(shape).to(dtype) for shape in (query, key, (*key[:-1], 24), mask) if shape
    ]

    def attend(*tensors):
        return sdpa(*tensors, **options)

    assert_same_with_gradients(attend, attend, inputs)
    if mask:
        shown = inputs[3] > -0.3

        def attend_to_shown(*tensors):
            return sdpa(*tensors, shown.to(tensors[0].device))

        assert_same_with_gradients(attend_to_shown, attend_to_shown, inputs[:3])


def test_sdpa_is_one_task():
    inputs = torch.randn(3, 1, 2, 9, 8).half().npu().unbind()
    with softnpu.trace() as tasks:
        sdpa(*inputs, is_causal=True)
    assert names(tasks) == ["attention"]


def test_sdpa_refuses_what_the_chip_does():
    inputs = torch.randn(3, 1, 2, 9, 8).half().npu().unbind()
    with pytest.raises(RuntimeError, match="Expected attn_mask dtype to be bool or to match"):
        sdpa(*inputs, torch.zeros(9, 9).npu())
    with pytest.raises(RuntimeError, match="should be none when is_causal"):
        sdpa(*inputs, torch.zeros(9, 9).half().npu(), is_causal=True)
