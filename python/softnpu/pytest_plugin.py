"""Adds the `--softnpu-*` options to pytest. The plugin is inactive unless one is given."""

import os
import sys
from collections.abc import Generator

import pytest

from softnpu import settings, toolkit

_ACTIVE = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.add_options(parser.getgroup("softnpu", "a software Ascend NPU").addoption, "softnpu-")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Runs before any conftest, because some projects mock torch_npu there without npu-smi."""
    if not settings.apply(early_config.known_args_namespace):
        return
    early_config.stash[_ACTIVE] = True
    os.environ.setdefault("SOFTNPU_DEVICES", "1")  # The default is 0 on a machine with a GPU.
    toolkit.put_on_paths()
    try:
        toolkit.runtime()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Synchronises after each test, so that its races and faults do not fail a later test."""
    try:
        return (yield)
    finally:
        npu = sys.modules.get("torch_npu.npu")
        if _ACTIVE in item.config.stash and npu is not None and npu.is_initialized() is True:
            for device in range(npu.device_count()):
                npu.synchronize(device)
