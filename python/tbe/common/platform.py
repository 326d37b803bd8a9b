"""The facts of the chip that libraries ask the toolkit for."""

from torch_npu import _C

_SPECS = {"UB_SIZE": "unified_buffer", "CORE_NUM": "cube_cores", "VECTOR_CORE_NUM": "vector_cores"}


def set_current_compile_soc_info(soc_version: str) -> str:
    if soc_version != _C.chip().name:
        raise NotImplementedError(
            f"softnpu cannot compile for soc_version {soc_version}: its chip is {_C.chip().name}."
        )
    return "success"


def get_soc_spec(key: str) -> int:
    if key not in _SPECS:
        raise NotImplementedError(f"softnpu has no spec {key}; it has {', '.join(_SPECS)}.")
    return int(getattr(_C.chip(), _SPECS[key]))
