"""`pytest --softnpu-soc Ascend310P3 --softnpu-check`. It does nothing unless asked."""

import os
import sys
from collections.abc import Generator

import pytest

from softnpu import settings, toolkit

_ASKED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.add_options(parser.getgroup("softnpu", "a software Ascend NPU").addoption, "softnpu-")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest, since projects mock torch_npu there if npu-smi is missing."""
    if not settings.apply(early_config.known_args_namespace):
        return
    early_config.stash[_ASKED] = True
    os.environ.setdefault("SOFTNPU_DEVICES", "1")  # Also beside a GPU.
    toolkit.put_on_paths()
    try:
        toolkit.runtime()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A race or a fault that a test leaves behind fails that test, not a later one."""
    try:
        return (yield)
    finally:
        npu = sys.modules.get("torch_npu.npu")
        if _ASKED in item.config.stash and npu is not None and npu.is_initialized() is True:
            for device in range(npu.device_count()):
                npu.synchronize(device)
