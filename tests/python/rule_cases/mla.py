"""Cases for the rules of MLA's prolog and of the engine's step."""

import torch

import torch_npu
from rule_cases import case, ints, t


def prolog(
    version=3, hidden=32, rank=32, heads=1, rope=64, block=16, nz=False, strided=False, mx=False
):
    def brain(*shape):
        return t(*shape, dtype=torch.bfloat16)

    def weight(*shape):
        plain = t(*shape, dtype=torch.float8_e4m3fn) if mx else brain(*shape)
        return torch_npu.npu_format_cast(plain, 29) if nz else plain

    torch.npu.config.allow_internal_format = nz
    call = {"token_x": t(1, hidden, dtype=torch.float8_e4m3fn if mx else torch.bfloat16)}
    widths = {"dq": rank, "uq_qr": heads * (128 + rope), "dkv_kr": 512 + rope}
    for name, width in widths.items():
        call[f"weight_{name}"] = weight(rank if name == "uq_qr" else hidden, width)
    if mx:
        rows = {"x": 1} | {f"w_{name}": width for name, width in widths.items()}
        for name, count in rows.items():
            call[f"dequant_scale_{name}"] = t(count, 1, dtype=torch.float8_e8m0fnu)
        call["weight_quant_mode"] = 3
    operator = torch_npu.npu_mla_prolog_v3 if version == 3 else torch_npu.npu_mla_prolog_v2
    return operator(
        **call,
        weight_uk=brain(heads, 128, 512),
        rmsnorm_gamma_cq=brain(rank),
        rmsnorm_gamma_ckv=brain(512),
        rope_sin=brain(1, rope),
        rope_cos=brain(1, rope),
        cache_index=ints([0], dtype=torch.int64),
        kv_cache=brain(1, block, 1, 512 + strided)[..., :512],
        kr_cache=brain(1, block, 1, rope),
    )


def vary(rule, name, valid, broken, **fixed):
    case(rule, lambda value: prolog(**fixed, **{name: value}), valid, broken)


vary("prolog-version-950", "version", 3, 2)
vary("prolog-mx-chip", "mx", False, True)
vary("prolog-weight-format", "nz", True, False)
vary("prolog-heads", "heads", 2, 3)
vary("prolog-latent-sizes", "rope", 64, 32)
vary("early-prolog-sizes", "hidden", 7168, 32, version=2, rank=1536)
vary("early-prolog-block-size", "block", 16, 32, version=2)
vary("prolog-sizes", "rank", 1536, 32, hidden=1024)
vary("prolog-block-size", "block", 32, 8)
vary("prolog-strided-cache", "strided", False, True)


def advance(queries):
    tokens, *state = (t(2, dtype=torch.int64) for _ in range(4))
    sampled, table = t(queries, 1, dtype=torch.int64), t(2, 1, dtype=torch.int64)
    torch_npu.npu_advance_step_flashattn(tokens, sampled, *state, table, 2, queries, 8)


case("advance-step-needs-padding", advance, 1, 2)
