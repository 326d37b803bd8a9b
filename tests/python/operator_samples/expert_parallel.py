"""Experts that are spread over two ranks."""

import torch
import torch.distributed as dist

from formulas import ints, randn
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


def collective_samples(hcom):
    rank = dist.get_rank() if dist.is_initialized() else 0
    common = {"expert_ids": ints([0, 1], [1, 0]), "moe_expert_num": 2}
    common |= {"group_ep": hcom, "ep_world_size": 2, "ep_rank_id": rank}
    yield from dispatches(common)
    yield from combines(common)
