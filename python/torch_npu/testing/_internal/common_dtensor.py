"""The base class of upstream's tests of DTensor."""

from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase

from torch_npu import npu


class NPUDTensorTestBase(DTensorTestBase):
    @property
    def device_type(self) -> str:
        return "npu"

    @property
    def world_size(self) -> int:
        """Up to four ranks. With a single device the tests ask for four, and are skipped."""
        return npu.device_count() if npu.device_count() in (2, 3) else 4
