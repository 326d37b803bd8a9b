"""Drives PyTorch's profiler as the vendor drives its own."""

import threading
import uuid
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import torch.profiler.profiler
from torch.profiler import ProfilerActivity

from torch_npu import _C, npu

_LONGEST_TRACE_ID = 1024


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, ProfilerActivity.PrivateUse1}


class Recorder(torch.profiler.profiler.profile):
    """Gives each trace an id, and ends it only when the device has done what was queued."""

    recording: ClassVar["Recorder | None"] = None

    def __init__(self, make_trace_id: Callable[[], str] | None, **keywords: Any) -> None:
        # Without `verbose`, PyTorch gives its operators no call stacks.
        options = torch._C._profiler._ExperimentalConfig(verbose=bool(keywords.get("with_stack")))
        super().__init__(experimental_config=options, **keywords)
        self.make_trace_id = make_trace_id
        self.trace_id = ""

    def prepare_trace(self) -> None:
        self.trace_id = self._chosen_trace_id() or uuid.uuid4().hex.upper()
        super().prepare_trace()

    def start_trace(self) -> None:
        super().start_trace()
        self.state_of_thread = _C.ProfilingState()
        Recorder.recording = self

    def stop_trace(self) -> None:
        Recorder.recording = None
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


_this_thread = threading.local()


def join(recorder: Recorder) -> None:
    """Makes this thread report its operators to a recorder that another thread started."""
    if not hasattr(_this_thread, "state_before"):
        _this_thread.state_before = _C.ProfilingState()
    recorder.state_of_thread.apply_to_this_thread()


def leave() -> None:
    if state := vars(_this_thread).pop("state_before", None):
        state.apply_to_this_thread()
