import torch

import torch_npu
from rule_cases import case, t


def call(name):
    return (torch.neg if name == "neg" else getattr(torch_npu, name))(t(4, 16))


def neg_or_sinkhorn(name):
    return (
        call(name) if name == "neg" else torch_npu.npu_mhc_sinkhorn(t(2, 4, 4, dtype=torch.float32))
    )


for family in ("a2", "a3"):
    case(f"not-documented-for-{family}", neg_or_sinkhorn, "neg", "npu_mhc_sinkhorn")

for family, name in {
    "910": "npu_swiglu",
    "310p": "npu_clipped_swiglu",
    "310b": "npu_swiglu",
    "950": "npu_silu",
}.items():
    case(f"not-documented-for-{family}", call, "neg", name)
