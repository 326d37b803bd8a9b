"""Marking operators in a capture, and replacing them between replays."""

from collections.abc import Callable
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu import streams


def graph_task_group_begin(stream: torch.Stream) -> None:
    _C.begin_task_group(stream)


def graph_task_group_end(stream: torch.Stream) -> _C._NPUTaskGroupHandle:
    return _C.end_task_group(stream)


def graph_task_update_begin(stream: torch.Stream, handle: _C._NPUTaskGroupHandle) -> None:
    """Until the update ends, this stream's operators replace the group's instead of running."""
    _C.begin_update(stream, handle)


def graph_task_update_end(stream: torch.Stream) -> None:
    _C.end_update(stream)


def update_group(
    stream: torch.Stream, handle: _C._NPUTaskGroupHandle, call: Callable[[], Any]
) -> Any:
    """Replaces the group's tasks by those that `call` launches on `stream`, which must be current.

    If the call raises, the group stays as it was.
    """
    _C.begin_update(stream, handle)
    try:
        result = call()
    except BaseException:
        _C.abandon_update(stream)
        raise
    _C.end_update(stream)
    return result


def _npu_fused_infer_attention_score_out_graph(
    stream: torch.Stream,
    handle: _C._NPUTaskGroupHandle,
    event: streams.ExternalEvent,
    *args: Any,
    **kwargs: Any,
) -> Any:
    with streams.stream(stream):
        attend = torch.ops.npu.npu_fused_infer_attention_score.out
        result = update_group(stream, handle, lambda: attend(*args, **kwargs))
    event.record(stream)
    return result


# Programs import this from torch_npu._C, where the vendor defines it.
vars(_C)[_npu_fused_infer_attention_score_out_graph.__name__] = (
    _npu_fused_infer_attention_score_out_graph
)
