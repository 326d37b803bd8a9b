"""Settings that hold for a block of a model.

They choose among the chip's kernels. softnpu has one kernel for each operator, whose results are
repeatable, so a compiled graph needs no record of them.
"""

import contextlib
from collections.abc import Iterator

import torch

from torch_npu.npu import core_limits, streams
from torch_npu.npu.deterministic import set_deterministic_level

__all__ = ["deterministic", "limit_core_num"]


@contextlib.contextmanager
def limit_core_num(
    op_aicore_num: int, op_vectorcore_num: int, stream: torch.Stream | None = None
) -> Iterator[None]:
    """`torch.npu.set_stream_limit` for a block, on this stream or the current one."""
    if torch.compiler.is_compiling():
        yield
        return
    chosen = stream or streams.current_stream()
    with core_limits.stream_limit(chosen, op_aicore_num, op_vectorcore_num):
        yield


@contextlib.contextmanager
def deterministic(level: int) -> Iterator[None]:
    """`torch.npu.set_deterministic_level` for a block."""
    if torch.compiler.is_compiling():
        yield
        return
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    set_deterministic_level(level)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
