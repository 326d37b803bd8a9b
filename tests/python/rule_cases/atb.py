"""Cases for the rules of the ATB library's newer operators."""

import torch

import torch_npu
from rule_cases import case, ints, t
from torch_npu import atb

SIZES = {"num_heads": 1, "num_kv_heads": 1, "scale_value": 1.0}


def vary(rule, call, name, valid, broken):
    case(rule, lambda value: call(**{name: value}), valid, broken)


def rows(*shape, strided=False, dtype=torch.float16):
    return t(*shape, 2, dtype=dtype)[..., 0] if strided else t(*shape, dtype=dtype)


def on_host(*values):
    return torch.tensor(values, dtype=torch.int32)


def flash(strided=False, mask_type=1):
    x, out = t(2, 1, 16), rows(2, 1, 16, strided=strided)
    atb._npu_flash_attention_v2(x, x, x, [2], mask=t(2, 2), mask_type=mask_type, **SIZES, out=out)


def load(depth=16, strided=False):
    cache, key = t(1, 16, 1, depth), rows(2, 1, depth, strided=strided)
    atb.npu_paged_cache_load(cache, cache, ints([[0]]), ints([2]), key=key, value=t(2, 1, depth))


def route(experts=16, groups=2, strided=False):
    outs = {"y": rows(2, 1, strided=strided, dtype=torch.float32), "indices": ints([[0], [0]])}
    atb.npu_fused_add_topk_div(t(2, experts), t(experts), group_num=groups, **outs)


def keep_groups(strided):
    torch_npu._npu_group_topk(rows(2, 4, strided=strided), 1, 2)


vary("atb-strided-result", flash, "strided", False, True)
vary("flash-attention-v2-no-mask", flash, "mask_type", 1, 0)
case("atb-strided-in-place", keep_groups, False, True)
vary("atb-strided-result-lost", route, "strided", False, True)
vary("cache-load-strided-result-lost", load, "strided", False, True)
vary("cache-load-row-alignment", load, "depth", 16, 8)
case("atb-a2-and-a3-only", lambda call: call(), load, route)
vary("fused-router-groups", route, "experts", 16, 32)


def decode(block):
    cache, x = t(1, block, 1, 16), t(1, 1, 16)
    atb._npu_paged_attention_v2(x, cache, ints([[0]]), [4], value_cache=cache, **SIZES, out=x + 0)


def decode_int8(depth):
    query, cache = t(1, 1, depth, dtype=torch.int8), t(1, 128, 1, depth, dtype=torch.int8)
    scale, pages = t(1, dtype=torch.float32), (ints([[0]]), on_host(4))
    torch_npu._npu_paged_attention_quant(
        query, cache, cache, 1, 1, 1.0, *pages, 3, 1, scale, scale, t(1, 1, depth)
    )


def splitfuse(size):
    x, cache, lengths = t(2, 1, 16), t(1, 16, 1, 16), (ints([4]), t(size, size), on_host(2))
    torch_npu._npu_paged_attention_splitfuse_v2(
        x, cache, cache, ints([[0]]), *lengths, **SIZES, out=t(2, 1, 16)
    )


def prefix(block=128, mask=128, keys=2):
    x, cache = t(2, 1, 16), t(1, block, 1, 16)
    atb._npu_flash_attention_prefix_v2(
        x, cache, cache, ints([[0]]), t(mask, mask), [2], [keys], **SIZES, out=t(2, 1, 16)
    )


def encode_prefix(keys):
    x, cache = t(2, 1, 16), t(1, 128, 1, 16)
    atb.npu_self_attention_prefix_encoder(x, cache, cache, ints([[0]]), [2], [keys], 1, 1.0, 1)


case("paged-attention-v2-block", decode, 16, 8)
case("quantized-paged-attention-sizes", decode_int8, 128, 256)
case("splitfuse-310p-compressed-mask", splitfuse, 2048, 128)
vary("prefix-attention-cache", prefix, "block", 128, 64)
vary("prefix-attention-mask", prefix, "mask", 128, 64)
vary("prefix-attention-alignment", prefix, "keys", 2, 3)
case("prefix-encoder-alignment", encode_prefix, 2, 3)


def ring(device="cpu", depth=128, mask=512):
    x, rope, lengths = t(2, 1, depth), t(2, 1, 64), on_host(2).to(device)
    atb.npu_ring_mla(x, rope, x, rope, x, t(mask, mask), lengths, 1, 1, mask_type="mask_type_triu")


def latent(depth=512, block=16, calc_type="calc_type_ring"):
    tensors = t(1, 1, depth), t(1, 1, 64), t(1, block, 1, depth), t(1, block, 1, 64), ints([[0]])
    atb.npu_multi_head_latent_attention(*tensors, [4], 1, 1.0, 1, True, calc_type=calc_type)


def latent_int8(heads):
    queries = t(1, heads, 512, dtype=torch.int8), t(1, heads, 64)
    caches = t(1, 16, 16, 32, dtype=torch.int8), t(1, 4, 16, 16)
    options = dict.fromkeys(("qk_descale", "pv_descale"), t(heads, dtype=torch.float32))
    atb.npu_multi_head_latent_attention(
        *queries, *caches, ints([[0]]), [4], heads, 1.0, 1, cache_mode="int8_nzcache", **options
    )


def preprocess(tokens=1, hidden=32):
    def projection(width, depth):
        return t(depth), t(depth), t(width, depth, dtype=torch.int8), t(width, dtype=torch.float32)

    weights = *projection(2112, hidden), *projection(80, 1536), t(512)
    angles, caches = t(tokens, 64), (t(1, 16, 1, 512), t(1, 16, 1, 64))
    atb.npu_mla_preprocess(
        t(tokens, hidden), *weights, angles, angles, t(1, 16, 512), *caches, ints([0] * tokens)
    )


vary("ring-mla-lengths-device", ring, "device", "cpu", "npu")
vary("ring-mla-sizes", ring, "depth", 128, 64)
vary("ring-mla-mask", ring, "mask", 512, 128)
vary("latent-attention-sizes", latent, "depth", 512, 256)
vary("latent-attention-block", latent, "block", 128, 256)
case("latent-attention-int8-heads", latent_int8, 64, 128)
vary("latent-attention-lse", latent, "calc_type", "calc_type_ring", None)
vary("mla-preprocess-sizes", preprocess, "hidden", 7168, 32)
vary("mla-preprocess-tokens", preprocess, "tokens", 1, 1025)
