import os

os.environ["SOFTNPU_DEVICES"] = "2"
os.environ.setdefault("SOFTNPU_MEMORY", "4G")

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_and_drained():
    torch.manual_seed(0)
    yield
    # A fault that a test leaves behind fails that test, not the next.
    for device in range(torch.npu.device_count()):
        torch.npu.synchronize(device)
