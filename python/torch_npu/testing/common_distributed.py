"""Helpers for tests that need several devices."""

from collections.abc import Callable

from torch_npu import npu
from torch_npu.testing.common_utils import Test, skip_unless


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    return skip_unless(
        lambda: npu.device_count() >= npu_number_needed,
        f"Needs {npu_number_needed} devices (SOFTNPU_DEVICES)",
    )
