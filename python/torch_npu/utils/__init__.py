from torch_npu import version

__all__ = ["get_cann_version"]


def get_cann_version(module: str = "CANN") -> str:
    """The toolkit release that softnpu follows. Every module of the toolkit has the same one."""
    return version.cann
