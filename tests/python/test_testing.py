"""torch_npu.testing must be able to fail."""

import unittest

import numpy as np
import pytest
import torch

from torch_npu.testing import testcase
from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor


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
