"""Every path to a kernel consults the chip's rules, at the level that SOFTNPU_LIMITS sets."""

import json

import pytest

from helpers import run_python

OUTCOMES = """
import json, warnings, torch, torch_npu
from softnpu.golden import aclnn

def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            call()
        except RuntimeError as error:
            return f"raised: {error}"
    return f"warned: {caught[0].message}" if caught else "ran"

def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype).npu()

def nz(tensor):
    return torch_npu.npu_format_cast(tensor, 29)
"""


def outcomes(calls, setup="", **settings):
    listed = ", ".join(f"outcome(lambda: {call})" for call in calls)
    done = run_python(f"{OUTCOMES}\n{setup}\nprint(json.dumps([{listed}]))", **settings)
    return dict(zip(calls, json.loads(done.stdout), strict=True))


ALWAYS_REFUSED = ["x @ x", "nz(x) + 1", "x.float()", "torch_npu.npu_rms_norm(x, x[0])"]
RAN_IN_THE_FIRST_RELEASE = ["x @ nz(x)", "x.addmm(x, nz(x).T)", "aclnn.add(x, x)"]


@pytest.mark.parametrize(
    ("limits", "old", "new"), [("strict", "raised", "raised"), ("enforce", "raised", "warned")]
)
def test_bfloat16_on_a_310p_is_found_on_every_path(limits, old, new):
    found = outcomes(
        ALWAYS_REFUSED + RAN_IN_THE_FIRST_RELEASE,
        "x = ones(32, 32, dtype=torch.bfloat16)",
        SOFTNPU_SOC="Ascend310P3",
        SOFTNPU_LIMITS=limits,
    )
    for call, outcome in found.items():
        assert outcome.startswith(old if call in ALWAYS_REFUSED else new), (call, outcome)
        assert "bfloat16" in outcome


def test_strict_raises_for_refusals_and_warns_for_documented_limits():
    expected = {
        "x @ nz(ones(32, 1))": ("raised", "one row or one column"),
        "x[None] @ nz(ones(1, 32, 1))": ("raised", "one row or one column"),
        "aclnn.add(*[ones(*[1] * 9)] * 2)": ("raised", "8 dimensions"),
        "ones(2, dtype=torch.float64).sin()": ("warned", "sin is not documented for float64"),
        "torch_npu.npu_rms_norm(x, x[0].bfloat16())": ("warned", "gamma is documented as"),
        "torch_npu.npu_dynamic_quant(x.float())": ("warned", "input is documented as"),
        "torch_npu.npu_top_k_top_p(x, x[0].float())": ("warned", "p is documented as"),
        "torch_npu.npu_moe_gating_top_k(x, 2, bias=x[0].float())": ("warned", "bias is documented"),
        "torch_npu.npu_prompt_flash_attention(*[x[None].float()] * 3)": ("warned", "query is doc"),
        "torch_npu.npu_weight_quant_batchmatmul(x, x.char(), x[0], bias=x[0].float())": (
            "warned",
            "bias is documented",
        ),
        "torch_npu.npu_prompt_flash_attention(*[x[None]] * 3)": ("ran", ""),
        "torch_npu.npu_weight_quant_batchmatmul(x, x.char(), x[0], bias=x[0])": ("ran", ""),
        "x @ nz(ones(32, 2))": ("ran", ""),
        "torch_npu.npu_rms_norm(x, x[0].float())": ("ran", ""),
        "torch_npu.npu_dynamic_quant(x)": ("ran", ""),
        "torch_npu.npu_top_k_top_p(x, x[0])": ("ran", ""),
        "torch_npu.npu_moe_gating_top_k(x, 2, bias=x[0])": ("ran", ""),
    }
    for call, outcome in outcomes(expected, "x = ones(32, 32)", SOFTNPU_LIMITS="strict").items():
        kind, words = expected[call]
        assert outcome.startswith(kind), (call, outcome)
        assert words in outcome, (call, outcome)
