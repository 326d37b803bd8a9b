"""Imported as `vllm_ascend.vllm_ascend_C` where vllm-ascend was installed without that extension.

It loads the operators of `torch.ops._C_ascend`, and has the functions of the sleep mode.
"""

import ctypes
from collections.abc import Callable

from softnpu import toolkit
from torch_npu import _C, _missing

# A device, a size, an address, and the physical memory behind it, which has no name here.
Handle = tuple[int, int, int, int]

_library = ctypes.CDLL(str(toolkit.folder("lib") / "vllm_ascend_C.so"))
_library.softnpu_set_has_pages.restype = ctypes.c_char_p
_C.check_definitions()
_missing.explain_operators("_C_ascend", blame_every_name=True)

_Listener = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p)
_listeners: list[object] = []  # The library keeps only their addresses.


def init_module(on_malloc: Callable[[Handle], None], on_free: Callable[[int], Handle]) -> None:
    listeners = [
        _Listener(lambda device, size, address: on_malloc((device, size, address, 0))),
        _Listener(lambda device, size, address: on_free(address)),
    ]
    _library.softnpu_listen(*listeners)
    _listeners[:] = listeners


def _set_has_pages(address: int, has_pages: bool) -> None:
    if failure := _library.softnpu_set_has_pages(ctypes.c_void_p(address), has_pages):
        raise RuntimeError(failure.decode())


def python_create_and_map(device: int, size: int, address: int, physical: int) -> None:
    _set_has_pages(address, True)


def python_unmap_and_release(device: int, size: int, address: int, physical: int) -> None:
    _set_has_pages(address, False)
