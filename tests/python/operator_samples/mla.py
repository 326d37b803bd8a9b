"""MLA's prolog, and the other operators that fill caches or prepare a decoding step."""

import torch

from formulas import int8, ints, randn, scales
from operator_samples import LONG, floats

MAY_BE_NEGATIVE = {"cache_index"}
OPEN_ENDED = {
    ("npu_advance_step_flashattn", name)
    for name in (
        *("input_tokens", "sampled_token_ids", "input_positions", "seq_lens", "slot_mapping"),
        *("block_tables", "block_size", "spec_token"),
    )
}
HIDDEN, RANK, HEADS, DEPTH, ROPE, LATENT = 64, 32, 2, 16, 32, 32


def brain(*shape):
    return randn(*shape, dtype=torch.bfloat16)


def prolog(*tokens, weights=0, caches=0):
    """The tensors of a call with this weight_quant_mode and kv_cache_quant_mode, on 16 slots."""
    count = torch.Size(tokens).numel()

    def numbers(*shape):
        return int8(*shape) if weights < 3 else (40 * floats(*shape)).to(torch.float8_e4m3fn)

    def powers(rows, depth):
        codes = torch.randint(119, 123, (rows, depth // 32), dtype=torch.uint8)
        return codes.view(torch.float8_e8m0fnu)

    call = {"token_x": brain(*tokens, HIDDEN), "weight_uk": brain(HEADS, DEPTH, LATENT)}
    call |= {"rmsnorm_gamma_cq": brain(RANK), "rmsnorm_gamma_ckv": brain(LATENT)}
    call |= {"rope_sin": brain(*tokens, ROPE), "rope_cos": brain(*tokens, ROPE)}
    for name, depth, width, quantized in (
        ("dq", HIDDEN, RANK, weights > 1),
        ("uq_qr", RANK, HEADS * (DEPTH + ROPE), weights > 0),
        ("dkv_kr", HIDDEN, LATENT + ROPE, weights > 1),
    ):
        call[f"weight_{name}"] = (numbers if quantized else brain)(depth, width)
        if quantized:
            factors = powers(width, depth) if weights == 3 else scales(1, width)
            call[f"dequant_scale_w_{name}"] = factors
    if weights > 1:
        call["token_x"] = numbers(*tokens, HIDDEN)
        call["dequant_scale_x"] = powers(count, HIDDEN) if weights == 3 else scales(count, 1)
    if weights not in (0, 3):
        call["smooth_scales_cq"] = 100 * scales(1, RANK)

    width = LATENT + 2 * ROPE + 8 if caches == 3 else LATENT
    call["kv_cache"] = (numbers if caches else brain)(4, 4, 1, width)
    call["kr_cache"] = (numbers if caches == 2 else brain)(4, 4, 1, ROPE)
    call["cache_index"] = torch.randperm(16)[:count].view(tokens)
    if caches in (1, 2):
        call["quant_scale_ckv"] = 2000 * (scales(1) if caches == 1 else scales(1, LATENT))
    if caches == 2:
        call["quant_scale_ckr"] = 500 * scales(1, ROPE)
    return call


def prolog_modes(weights, caches):
    modes = {"weight_quant_mode": weights, "kv_cache_quant_mode": caches}
    modes |= {"query_quant_mode": int(caches == 1), "query_norm_flag": True}
    if caches == 3:
        modes |= {"ckvkr_repo_mode": 1, "quant_scale_repo_mode": 1, "tile_size": LATENT // 2}
    return modes


def longs(*values):
    return ints(*values, dtype=LONG)


def samples():
    yield "npu_mla_prolog", prolog(2, weights=1, caches=2)
    row = {"quant_scale_ckv": 20 * torch.ones(1, LATENT), "cache_mode": "PA_NZ"}
    yield "npu_mla_prolog_v2", prolog(1, 2, weights=2, caches=1) | row
    tiles = prolog(3, weights=2, caches=3) | prolog_modes(2, 3)
    tiles |= {"k_nope_clip_alpha": torch.ones(1), "cache_mode": "PA_BLK_BSND"}
    tiles |= {"cache_index": longs(2, 0), "actual_seq_len": ints(1, 3)}
    yield "npu_mla_prolog_v3", tiles
    yield "npu_mla_prolog_v3", prolog(2)
    yield "npu_mla_prolog_v3_functional", tiles

    angles = randn(2, 1, 1, 16)
    latent = {"kv": randn(2, 1, 1, 32), "gamma": randn(16), "cos": angles, "sin": angles}
    latent |= {"index": longs(0, 3), "k_cache": int8(2, 1, 4, 16), "ckv_cache": randn(2, 1, 4, 16)}
    for name in ("npu_kv_rmsnorm_rope_cache_v2", "npu_kv_rmsnorm_rope_cache_v2_functional"):
        yield name, latent | {"k_rope_scale": floats(16)}

    qkv = {"qkv": randn(2, 64), "q_gamma": randn(16), "k_gamma": randn(16), "index": longs(1, 6)}
    qkv |= {"cos": randn(2, 16), "sin": randn(2, 16), "q_out": randn(2, 32)}
    qkv |= {"k_cache": int8(2, 1, 4, 16), "v_cache": randn(2, 1, 4, 16), "k_scale": scales(1, 16)}
    qkv |= {"qkv_size": [1, 2, 4, 16], "head_nums": [2, 1, 1], "is_output_qkv": True}
    for name in ("npu_qkv_rms_norm_rope_cache", "npu_qkv_rms_norm_rope_cache_functional"):
        yield name, qkv

    keys = {"key": randn(2, 2, 16), "slot_mapping": ints(1, 9), "key_cache": randn(4, 4, 2, 16)}
    yield "npu_scatter_pa_cache.value", keys

    names = ("input_tokens", "input_positions", "seq_lens", "slot_mapping")
    step = dict.fromkeys(names, longs(3, 5)) | {"block_size": 4, "num_queries": 1}
    plain = {"sampled_token_ids": longs([7]), "block_tables": longs([2, 1], [0, 3]), "num_seqs": 2}
    yield "npu_advance_step_flashattn", step | plain
    step |= {"sampled_token_ids": longs([7, 8]), "block_tables": longs([2, 1]), "num_seqs": 1}
    yield "npu_advance_step_flashattn", step | {"spec_token": longs([9]), "accepted_num": longs(1)}
