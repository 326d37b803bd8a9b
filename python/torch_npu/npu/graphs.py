"""Capturing device work once and replaying it."""

import contextlib
import os
import shutil
import types
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded, not_supported
from torch_npu.npu import devices, memory, streams
from torch_npu.npu._graph_dispatch import _GraphDispatchMode
from torch_npu.npu._hardware import refusal
from torch_npu.npu._state import is_initialized
from torch_npu.npu.task_groups import (  # noqa: F401
    graph_task_group_begin,
    graph_task_group_end,
    graph_task_update_begin,
    graph_task_update_end,
)

Pool = tuple[int, int]

super_kernel_scope_begin = refusal("torch.npu.super_kernel_scope_begin", "the chip's compiler")
super_kernel_scope_end = refusal("torch.npu.super_kernel_scope_end", "the chip's compiler")


def is_current_stream_capturing() -> bool:
    return is_initialized() and _C.is_capturing(streams.current_stream())


def graph_pool_handle() -> Pool:
    """A token that lets graphs share memory. They must then replay in the order of capture."""
    return _C.new_pool_handle()


class NPUGraph(_C._NPUGraph):
    def __init__(self) -> None:
        super().__init__()
        self.graph_dispatch_mode = _GraphDispatchMode()
        self.auto_dispatch_capture = False

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        super().capture_begin(pool or (0, 0), capture_error_mode)
        self.graph_dispatch_mode.start_capture()

    def reset(self) -> None:
        super().reset()
        self.auto_dispatch_capture = False

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Changes captured host arguments. Give one dict for each operator, or one for all.

        Each replay waits for one update, which may come before or after it.
        """
        if not self.auto_dispatch_capture:
            message = "This graph cannot be updated: capture it with auto_dispatch_capture=True."
            raise RuntimeError(coded(message, ErrorCode.BAD_PARAMETER))
        self.graph_dispatch_mode.update_capture_record(cpu_update_input)

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        """Writes the graph as a Chrome trace, and a copy as the vendor's `.aligned.json` file."""
        if self.write_trace(os.fspath(debug_path)):
            shutil.copyfile(debug_path, Path(debug_path).with_suffix(".aligned.json"))
        else:
            warnings.warn("There is nothing to dump before a capture.", stacklevel=2)

    def enable_debug_mode(self) -> None:
        """Does nothing, as upstream: `debug_dump` always works."""

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Does nothing, as upstream: a capture finds the generators that it uses."""

    def super_kernel_optimize(
        self, optimize_options: Any = None, debug_options: Any = None
    ) -> None:
        raise not_supported("softnpu does not implement NPUGraph.super_kernel_optimize.")


class graph:
    """Captures the block's device work into `npu_graph`, on `stream` or a shared side stream."""

    _default_streams: ClassVar[dict[int, streams.Stream]] = {}

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Pool | None = None,
        stream: streams.Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        device = devices.current_device()
        if stream is None and device not in self._default_streams:
            self._default_streams[device] = streams.Stream()
        self.npu_graph = npu_graph
        self.pool = pool
        self.capture_stream = stream or self._default_streams[device]
        self.auto_dispatch_capture = auto_dispatch_capture
        self.capture_error_mode = capture_error_mode

    def __enter__(self) -> None:
        if is_current_stream_capturing():
            raise not_supported(
                "Cannot begin a capture during NPU graph capture: captures cannot be nested."
            )
        devices.synchronize()
        memory.empty_cache()
        memory.host_empty_cache()
        with contextlib.ExitStack() as stack:
            stack.enter_context(streams.stream(self.capture_stream))
            self.npu_graph.capture_begin(self.pool, self.capture_error_mode)
            stack.push(self._end)
            self.npu_graph.auto_dispatch_capture = self.auto_dispatch_capture
            if self.auto_dispatch_capture:
                stack.enter_context(self.npu_graph.graph_dispatch_mode)
            self._exits = stack.pop_all()

    def _end(self, kind: type[BaseException] | None, *details: object) -> None:
        # If the block raised, report that error rather than the unjoined streams that it left.
        with contextlib.suppress(RuntimeError) if kind else contextlib.nullcontext():
            self.npu_graph.capture_end()

    def __exit__(self, *exception: Any) -> None:
        self._exits.__exit__(*exception)


def _graph_with_cuda_options(npu_graph: NPUGraph, **options: Any) -> graph:
    """PyTorch also passes options that only CUDA has. They are off, since nothing sets them."""
    return graph(npu_graph, **{name: value for name, value in options.items() if value})


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | None = None,
) -> Any:
    """`torch.cuda.make_graphed_callables`, for this device."""
    # Runs PyTorch's own function, with the CUDA names in its globals bound to this device's.
    ours = {"CUDAGraph": NPUGraph, "graph": _graph_with_cuda_options}
    cuda = types.SimpleNamespace(
        **ours, Stream=streams.Stream, stream=streams.stream, synchronize=devices.synchronize
    )
    names = {
        "torch": types.SimpleNamespace(**vars(torch) | {"cuda": cuda}),
        "graph_pool_handle": graph_pool_handle,
    }
    original = torch.cuda.make_graphed_callables
    rebound = types.FunctionType(
        original.__code__, original.__globals__ | names, argdefs=original.__defaults__
    )
    rebound.__kwdefaults__ = original.__kwdefaults__
    if torch.is_autocast_enabled("npu") and torch.is_autocast_cache_enabled():
        raise RuntimeError(
            "make_graphed_callables does not support the autocast caching: set cache_enabled=False."
        )
    try:
        return rebound(callables, sample_args, num_warmup_iters, allow_unused_input, pool)
    except AssertionError as error:
        raise RuntimeError(coded(str(error), ErrorCode.BAD_PARAMETER)) from error
