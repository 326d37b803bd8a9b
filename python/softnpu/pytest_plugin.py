"""Adds the `--softnpu-*` options to pytest. The plugin is inactive unless one is given.

Every pytest in the environment loads this, so it uses nothing newer than pytest 6 and pluggy 0.13.
"""

from __future__ import annotations

import os
import sys

import pytest

from softnpu import settings, toolkit


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.add_options(parser.getgroup("softnpu", "a software Ascend NPU").addoption, "softnpu-")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Runs before any conftest, because some projects mock torch_npu there without npu-smi."""
    if not settings.apply(early_config.known_args_namespace):
        return
    os.environ.setdefault("SOFTNPU_DEVICES", "1")  # The default is 0 on a machine with a GPU.
    toolkit.put_on_paths()
    try:
        toolkit.runtime()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from None
    early_config.pluginmanager.register(_Synchronizer(), "softnpu-synchronizer")


def _synchronize() -> None:
    npu = sys.modules.get("torch_npu.npu")
    if npu is not None and npu.is_initialized() is True:
        for device in range(npu.device_count()):
            npu.synchronize(device)


class _Synchronizer:
    """Synchronises after each test, so that its races and faults do not fail a later test."""

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self) -> None:
        _synchronize()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self) -> None:
        """Covers the fixtures' teardown, and a test that raised, for which the above is skipped."""
        _synchronize()
