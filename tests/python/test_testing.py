"""torch_npu.testing must be able to fail."""

import types
import unittest
import warnings

import numpy as np
import pytest
import torch

from torch_npu.testing import decorator, testcase
from torch_npu.testing.common_utils import Baseline, SupportedDevices, create_common_tensor


@pytest.mark.parametrize("compare", ["assertRtolEqual", "assertEqual"])
@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, torch.nan], [[1.0, 2.0]]])
def test_comparisons_tell_differences(compare, wrong):
    check = getattr(testcase.TestCase(), compare)
    check(torch.tensor([1.0, 2.0]).npu(), np.float32([1.0, 2.000001]))
    with pytest.raises(AssertionError):
        check(torch.tensor([1.0, 2.0]).npu(), np.float32(wrong))


def test_supported_devices_skips_other_chips():
    assert SupportedDevices(["Ascend910B"])(lambda: "ran")() == "ran"
    with pytest.raises(unittest.SkipTest):
        SupportedDevices(["Ascend310P"])(lambda: "ran")()


def test_common_tensors_agree():
    host, device = create_common_tensor([np.float16, 29, (5, 7)], 1, 2)
    assert torch.equal(device.cpu(), host)
    assert 1 <= host.min() < host.max() <= 2


def test_each_operator_gets_its_own_tests_and_skips():
    def operator(name, *decorators):
        return types.SimpleNamespace(
            name=name,
            dtypesIfNPU=[torch.half],
            formats=[0, 2],
            get_decorators=lambda *_: decorators,
        )

    @decorator.instantiate_ops_tests([operator("abs"), operator("cos", unittest.skip("no"))])
    class Tests:
        def test_it(self, dtype, op, npu_format):
            return op.name, dtype, npu_format

    assert Tests().test_it_abs_float16_2() == ("abs", torch.half, 2)
    assert not hasattr(Tests, "test_it")
    with pytest.raises(unittest.SkipTest):
        Tests().test_it_cos_float16_0()


def test_sparse_helpers_and_allowed_warnings():
    case = testcase.TestCase()
    sparse, indices, _ = case.genSparseTensor((3, 4, 2), 2, 5, is_uncoalesced=True)
    assert indices.shape == (2, 10)
    torch.testing.assert_close(case.safeToDense(sparse), sparse.to_dense())
    with case.maybeWarnsRegex(UserWarning, "fine"):
        warnings.warn("fine", stacklevel=1)
    with pytest.raises(AssertionError), case.maybeWarnsRegex(UserWarning, "fine"):
        warnings.warn("other", stacklevel=1)


def test_a_baseline_outlasts_its_object(tmp_path):
    baseline = Baseline(tmp_path / "timings.json")
    baseline.set_baseline("mm", 1.5)
    baseline.save_baseline()
    assert Baseline(tmp_path / "timings.json").get_baseline("mm") == 1.5
