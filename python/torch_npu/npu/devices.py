"""Finding, choosing and describing devices."""

import os
import re
import uuid
import warnings
from dataclasses import dataclass

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded
from torch_npu.npu._state import CLAIMS_ACCELERATOR, init

DeviceLike = torch.device | str | int | None

DEVICE_TYPES = {"npu"}  # transfer_to_npu adds "cuda".


def device_count() -> int:
    return _C.device_count() if CLAIMS_ACCELERATOR else 0


def is_available() -> bool:
    return device_count() > 0


def device_index(device: DeviceLike) -> int:
    """The index of `device`, or of the current device if `device` has no index."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type not in DEVICE_TYPES:
            raise ValueError(
                coded(f"Expected a npu device, but got: {device}", ErrorCode.BAD_VALUE)
            )
        device = device.index
    if device is None:
        return _C.current_device()
    if not isinstance(device, int):
        raise TypeError(f"Expected a torch.device, a string or an integer, but got: {device!r}")
    return device


def existing_index(device: DeviceLike, kind: str = "device") -> int:
    """Like `device_index`, but raises if there is no such device."""
    index = device_index(device)
    if not 0 <= index < device_count():
        message = f"Invalid {kind} id {index}: the device count is {device_count()}."
        raise AssertionError(coded(message, ErrorCode.BAD_VALUE))
    return index


def current_device() -> int:
    init()
    return _C.current_device()


def set_device(device: DeviceLike) -> None:
    """Makes a device current on this thread. A negative index changes nothing."""
    if (index := device_index(device)) >= 0:
        init()
        _C.set_device(index)


class device:
    """Makes a device current inside a `with` block. A negative index changes nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = device_index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        if self.idx >= 0:
            self.prev_idx = current_device()
            set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    """Makes a tensor's or storage's device current, if that is an NPU."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else -1)


def synchronize(device: DeviceLike = None) -> None:
    """Waits for all streams of a device, and raises the error of any task that failed on them."""
    init()
    torch.accelerator.synchronize(device_index(device))


def can_device_access_peer(device_id: DeviceLike, peer_device_id: DeviceLike) -> bool:
    return existing_index(device_id) != existing_index(peer_device_id, "peer device")


def get_device_name(device_name: DeviceLike = None) -> str:
    existing_index(device_name)
    return _C.chip().name


def get_soc_version() -> int:
    init()
    return _C._npu_get_soc_version()


def is_bf16_supported(including_emulation: bool = False) -> bool:
    """`including_emulation` makes no difference, because no chip emulates bfloat16."""
    return _C.chip().supports_bfloat16


@dataclass(frozen=True)
class _NPUDeviceProperties:
    name: str
    total_memory: int
    cube_core_num: int
    vector_core_num: int
    multi_processor_count: int
    L2_cache_size: int
    uuid: uuid.UUID

    # As in the vendor's class, CUDA's other fields exist and are None.
    major = minor = is_multi_gpu_board = is_integrated = warp_size = gcnArchName = None
    max_threads_per_multi_processor = regs_per_multiprocessor = None


def get_device_properties(device_name: DeviceLike = None) -> _NPUDeviceProperties:
    index = existing_index(device_name)
    init()
    chip = _C.chip()
    return _NPUDeviceProperties(
        name=chip.name,
        total_memory=_C.device_memory(),
        cube_core_num=chip.cube_cores,
        vector_core_num=chip.vector_cores,
        multi_processor_count=chip.vector_cores,
        L2_cache_size=chip.l2_cache,
        uuid=uuid.uuid5(uuid.NAMESPACE_OID, f"softnpu {chip.name} {index}"),
    )


def get_device_capability(device: object = None) -> tuple[int, int] | None:
    """The value of TORCH_NPU_DEVICE_CAPABILITY, or None: the chips have no compute capability."""
    setting = os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", "").strip()
    if match := re.fullmatch(r"(\d+)\.(\d+)", setting):
        return int(match[1]), int(match[2])
    warnings.warn(
        "An NPU has no device capability, so this is None. For code that needs one, set "
        "TORCH_NPU_DEVICE_CAPABILITY to major.minor, such as 8.0.",
        stacklevel=2,
    )
    return None


def use_compatible_impl(is_enable: bool) -> None:
    """Makes operators follow PyTorch's definition where the chip's differs, as `gelu` does."""
    _C.set_compatible_impl(is_enable)


def are_compatible_impl_enabled() -> bool:
    return _C.compatible_impl()
