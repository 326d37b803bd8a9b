"""Every path to a kernel consults the chip's rules, at the level that SOFTNPU_LIMITS sets."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import run_python
from softnpu import cli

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


def test_a_chip_need_not_have_the_steps_that_an_operator_is_composed_of():
    found = outcomes(
        [
            "torch_npu.npu_quant_scatter(cache, rows, updates, scales, axis=-2, quant_axis=-1)",
            "torch_npu.npu_quant_scatter_(cache, rows, updates, scales)",
            "torch_npu.npu_quant_scatter(cache, rows, updates, scales, axis=-1)",
            "torch_npu.scatter_update(cache, rows, updates.char(), -2)",
        ],
        "cache, rows = ones(2, 4, 32, dtype=torch.int8), ones(2, dtype=torch.int32)\n"
        "updates, scales = ones(2, 1, 32), ones(1, 1, 32, dtype=torch.float32)",
        SOFTNPU_SOC="Ascend310P3",
    )
    composed, in_place, failed, direct = found.values()
    assert (composed, in_place) == ("ran", "ran")
    assert "axis must not be the last" in failed
    assert "scatter_update is not documented for the Ascend310P3" in direct


def test_each_rule_of_the_files_is_broken_once_and_passed_by_a_twin():
    command = [sys.executable, "-m", "rule_cases"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    # In older torches, Gloo prints a line when it connects.
    printed = [line for line in done.stdout.splitlines() if not line.startswith("[Gloo] ")]
    assert (done.returncode, printed) == (0, ["0 problems"]), done.stderr


def test_a_warning_comes_once_for_each_line_and_can_be_made_an_error():
    done = run_python(
        """
import warnings, torch, softnpu
x = torch.ones(2, dtype=torch.float64).npu()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(3):
        x.sin()
        x.sin()
print(caught[1].lineno - caught[0].lineno)
print(len(caught), {one.category.__name__ for one in caught})
warnings.simplefilter("error", softnpu.ChipWarning)
try:
    x.sin()
except softnpu.ChipWarning as error:
    print(str(error).split()[-1])
"""
    )
    assert done.stdout.splitlines() == ["1", "2 {'ChipWarning'}", "[undocumented-float64]"]


@pytest.mark.parametrize(
    "spelling", ["npu_rms_norm", "torch_npu.npu_rms_norm", "npu::npu_rms_norm"]
)
def test_explain_prints_rules_with_their_sources(spelling, capsys):
    assert cli.main(["explain", spelling]) == 0
    printed = capsys.readouterr().out
    assert "gamma-dtype: documented on every chip" in printed and "Ascend/op-plugin" in printed
    assert "no-bfloat16: refused on 910, 310P" in printed and "svd-dtype" not in printed


def test_explain_suggests_a_name(capsys):
    assert cli.main(["explain", "npu_rms_nrom"]) == 2
    assert "Did you mean npu_rms_norm" in capsys.readouterr().err


def test_generated_code_is_not_the_users_line():
    done = run_python(
        """import torch
exec("\\n" * 9 + "x.sin()", {"x": torch.ones(2, dtype=torch.float64).npu()})"""
    )
    assert "<string>:2: ChipWarning" in done.stderr


def test_dropout_can_be_captured_though_bernoulli_cannot():
    found = outcomes(
        ["captured(lambda: torch.dropout(x, 0.5, True))", "captured(lambda: x.bernoulli_(0.5))"],
        "x = ones(8)\ndef captured(call):\n    with torch.npu.graph(torch.npu.NPUGraph()): call()",
        SOFTNPU_LIMITS="strict",
    )
    assert [outcome[:6] for outcome in found.values()] == ["ran", "raised"]
