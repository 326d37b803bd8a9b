import pytest
import torch

import torch_npu
from formulas import (
    FLOATS,
    check,
    check_gradients,
    randn,
)
from helpers import faults, on_npu


def rotated(x, cos, sin, mode="half"):
    if mode == "quarter":
        parts = zip(*(tensor.chunk(2, -1) for tensor in (x, cos, sin)), strict=True)
        return torch.cat([rotated(*part) for part in parts], -1)
    if mode == "half":
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize("width", [2, 30, 64, 66])
def test_rotary_mul(isa, dtype, mode, width):
    x = randn(2, 3, 5, width, dtype=dtype).transpose(1, 2)
    check(torch_npu.npu_rotary_mul, rotated, x, *randn(2, 1, 5, 1, width, dtype=dtype), mode)


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rotary_mul_gradients(mode):
    check_gradients(
        lambda *inputs: torch_npu.npu_rotary_mul(*inputs, mode),
        lambda *inputs: rotated(*inputs, mode),
        *(randn(2, 5, 3, 16), *randn(2, 1, 5, 1, 16)),
    )


def test_rotary_mul_by_a_matrix():
    inputs = randn(2, 5, 3, 16), *randn(2, 1, 5, 1, 16), "half", randn(16, 16)
    check(torch_npu.npu_rotary_mul, lambda x, cos, sin, _, by: x * cos + x @ by * sin, *inputs)


def test_interleave_rope():
    check(
        torch_npu.npu_interleave_rope,
        lambda x, cos, sin: rotated(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin),
        *(randn(2, 3, 5, 64), *randn(2, 2, 1, 5, 64)),
    )


@pytest.mark.parametrize("mode", ["half", "interleave", "quarter"])
def test_apply_rotary_pos_emb_works_in_place_on_views(mode):
    def operator(heads, cos, sin):
        torch_npu.npu_apply_rotary_pos_emb(heads[:, :3], heads[:, 3:4], cos, sin, "TND", mode)
        return heads

    def formula(heads, cos, sin):
        return torch.cat([rotated(heads[:, :4], cos, sin, mode), heads[:, 4:]], 1)

    check(operator, formula, randn(7, 5, 64), *randn(2, 7, 1, 64))


def by_position(x, rows, mode):
    cos, sin = (
        (part.repeat(1, 2) if mode == "half" else part.repeat_interleave(2, 1))[:, None]
        for part in rows.chunk(2, -1)
    )
    heads, width = x.unflatten(1, (-1, 64)), rows.shape[1]
    return torch.cat([rotated(heads[..., :width], cos, sin, mode), heads[..., width:]], -1).flatten(
        1
    )


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rope_by_position_leaves_the_last_channels(mode):
    def formula(positions, query, key, cache):
        return [by_position(x, cache[positions], mode) for x in (query, key)]

    def in_place(positions, query, key, cache):
        torch_npu._npu_rotary_embedding(positions, query, key, 64, cache, mode == "half")
        return query, key

    inputs = torch.randint(50, (7,)), randn(7, 192), randn(7, 64), randn(50, 32)
    check(lambda *inputs: torch_npu.npu_mrope(*inputs, 64, rotary_mode=mode), formula, *inputs)
    check(in_place, formula, *inputs)


@pytest.mark.parametrize(
    ("cache_mode", "sources"),
    [("default", [0] * 8 + [1] * 4 + [2] * 4), ("interleave", [0, 1, 2] * 4 + [0] * 4)],
)
def test_mrope_sections(cache_mode, sources):
    def formula(positions, query, key, cache):
        rows = torch.stack([cache[positions[row], at] for at, row in enumerate(sources * 2)], 1)
        return [by_position(x, rows, "half") for x in (query, key)]

    def operator(*inputs):
        return torch_npu.npu_mrope(*inputs, 64, mrope_section=[8, 4, 4], cache_mode=cache_mode)

    check(operator, formula, torch.randint(50, (3, 7)), randn(7, 128), randn(7, 64), randn(50, 32))


@pytest.mark.parametrize("position", [-1, 50])
def test_a_position_outside_the_cache_is_named(position):
    inputs = torch.tensor([position]), randn(1, 64), randn(1, 64), randn(50, 64), 64
    with faults("positions"):
        on_npu(torch_npu.npu_mrope, *inputs)[0].cpu()


@pytest.mark.parametrize("mode", ["Norm", "PA", "PA_NZ", "PA_BLK_BNSD"])
def test_kv_rmsnorm_rope_cache(mode):
    shape = (2, 1, 4) if mode == "Norm" else (2, 4, 1)
    index = torch.tensor({"Norm": [3, 0, 1, -1], "PA_BLK_BNSD": [4, 0]}.get(mode, [3, 0, 5, -1]))
    slots = [4, 5, 0, 1] if mode == "PA_BLK_BNSD" else [3, 0, 5, -1]

    def formula(kv, gamma, cos, sin, index, *caches):
        latent, rope = kv.split([48, 32], -1)
        normed = latent * (latent.square().mean(-1, True) + 1e-5).rsqrt() * gamma
        results = rotated(torch.cat([rope[..., ::2], rope[..., 1::2]], -1), cos, sin), normed
        for cache, tokens in zip(caches, results, strict=True):
            for slot, token in zip(slots, tokens.flatten(0, 2), strict=True):
                if slot >= 0 and mode == "PA_NZ":
                    cache.view(2, -1, 4, 16)[slot // 4, :, slot % 4] = token.view(-1, 16)
                elif slot >= 0:
                    cache.view(8, -1)[slot] = token
        return *caches, *results

    def operator(*inputs):
        return torch_npu.npu_kv_rmsnorm_rope_cache(*inputs, cache_mode=mode, is_output_kv=True)

    caches = randn(*shape, 32), randn(*shape, 48)
    check(operator, formula, randn(2, 1, 2, 80), randn(48), *randn(2, 2, 1, 2, 32), index, *caches)
