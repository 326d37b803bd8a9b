"""Drives PyTorch's profiler as the vendor drives its own."""

import uuid
import warnings
from collections.abc import Callable
from typing import Any

import torch.profiler.profiler
from torch.profiler import ProfilerActivity

from torch_npu import npu

_LONGEST_TRACE_ID = 1024


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, ProfilerActivity.PrivateUse1}


class Recorder(torch.profiler.profiler.profile):
    """Gives each trace an id, and ends it only when the device has done what was queued."""

    def __init__(self, make_trace_id: Callable[[], str] | None, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.make_trace_id = make_trace_id
        self.trace_id = ""

    def prepare_trace(self) -> None:
        self.trace_id = self._chosen_trace_id() or uuid.uuid4().hex.upper()
        super().prepare_trace()

    def stop_trace(self) -> None:
        try:
            if ProfilerActivity.PrivateUse1 in self.activities and npu.is_initialized():
                npu.synchronize()
        finally:
            super().stop_trace()

    def _chosen_trace_id(self) -> str | None:
        """A mistake in the callback must not end the job that is being profiled."""
        if self.make_trace_id is None:
            return None
        try:
            chosen = self.make_trace_id()
            if not isinstance(chosen, str) or len(chosen) > _LONGEST_TRACE_ID:
                raise ValueError(
                    f"it must return a string of at most {_LONGEST_TRACE_ID} characters"
                )
        except Exception as error:
            warnings.warn(f"custom_trace_id_callback is not used: {error}", stacklevel=1)
            return None
        return chosen
