"""Experts that are spread over two ranks."""

import torch
import torch.distributed as dist

from formulas import ints, randn
from microscaled import E8M0, FLOAT4, mx_rows, mx_weights
from operator_samples import floats

DISPATCHES = ("npu_moe_distribute_dispatch", "npu_moe_distribute_dispatch_v2")
COMBINES = tuple(f"npu_moe_distribute_combine{end}" for end in ("", "_v2", "_add_rms_norm"))
OPEN_ENDED = {(name, size) for name in DISPATCHES for size in ("moe_expert_num", "global_bs")}


def dispatches(common):
    plain = {"x": randn(2, 32), **common}
    for name in DISPATCHES:
        yield (
            name,
            {**plain, "expert_scales": floats(2, 2), "quant_mode": 2, "scales": floats(2, 32)},
        )
    yield DISPATCHES[1], {**plain, "x_active_mask": torch.tensor([True, False])}


def combines(common):
    # Each token of both ranks chooses both experts.
    common = {"expand_x": randn(4, 32), "ep_send_counts": ints(2, 4), **common}
    common["expert_scales"] = floats(2, 2)
    notes = ints(0, 0, 1, 1)
    tables = {f"const_expert_{name}": randn(1, 32) for name in ("alpha_1", "alpha_2", "v")}
    special = {"ori_x": randn(2, 32), "const_expert_num": 1, **tables}
    special["shared_expert_x"] = randn(2, 32)
    norm = {"residual_x": randn(2, 1, 32), "gamma": randn(32)}
    yield COMBINES[0], {**common, "expand_idx": notes}
    yield COMBINES[1], {**common, "assist_info_for_combine": notes, **special}
    yield COMBINES[2], {**common, "expand_idx": notes, **norm}


def products(hcom):
    common = {"x1": randn(4, 8), "hcom": hcom, "world_size": 2, "bias": randn(6)}
    yield "npu_all_to_all_matmul", {**common, "x2": randn(16, 6), "all2all_axes": [-2, -1]}
    yield "npu_matmul_all_to_all", {**common, "x2": randn(8, 6)}
    counts = [1, 2, 1, 2]
    common = {"hcom": hcom, "ep_world_size": 2, "send_counts": counts, "recv_counts": counts}
    operands = {"gmm_x": randn(6, 8), "gmm_weight": randn(2, 8, 4)}
    operands |= {"mm_x": randn(3, 8), "mm_weight": randn(8, 4)}
    for name in ("npu_alltoallv_gmm", "npu_gmm_alltoallv"):
        yield name, common | operands
    operands = {"gmm_x": mx_rows(6, 64), "gmm_weight": mx_weights(2, 64, 4)}
    operands |= {"mm_x": mx_rows(3, 64), "mm_weight": mx_weights(64, 4)}
    for name, (elements, exponents, _) in operands.items():
        common |= {name: elements, f"{name}_scale": exponents}
        common |= {f"{name}_dtype": FLOAT4, f"{name}_scale_dtype": E8M0}
    yield "npu_alltoallv_quant_gmm", {**common, "gmm_y_dtype": torch.half, "mm_y_dtype": torch.half}


def collective_samples(hcom):
    rank = dist.get_rank() if dist.is_initialized() else 0
    common = {"expert_ids": ints([0, 1], [1, 0]), "moe_expert_num": 2}
    common |= {"group_ep": hcom, "ep_world_size": 2, "ep_rank_id": rank}
    yield from dispatches(common)
    yield from combines(common)
    yield from products(hcom)
