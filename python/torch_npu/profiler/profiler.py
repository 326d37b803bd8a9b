"""`torch_npu.profiler.profile`."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from torch_npu.profiler._config import _ExperimentalConfig, supported_activities
from torch_npu.profiler._output import write_chrome_trace

# The attributes of torch.profiler.profile that torch_npu's profile also has.
_FORWARDED = {"start", "stop", "step", "step_num", "export_stacks", "export_memory_timeline"}


class profile:
    """Takes the keywords of `torch.profiler.profile`. Like upstream, it lacks `key_averages`."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        on_trace_ready: Callable[[Any], Any] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        **keywords: Any,
    ) -> None:
        self.experimental_config = experimental_config
        # Kineto would write these without escaping them, so they are added to its trace.
        self._metadata: dict[str, Any] = {}
        self._profiler = torch.profiler.profile(
            activities=activities or supported_activities(),
            on_trace_ready=(lambda _: on_trace_ready(self)) if on_trace_ready else None,
            **keywords,
        )

    def __enter__(self) -> "profile":
        self._profiler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._profiler.stop()

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED:
            raise AttributeError(f"torch_npu's 'profile' object has no attribute '{name}'")
        return getattr(self._profiler, name)

    def add_metadata(self, key: str, value: str) -> None:
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self._metadata[key] = json.loads(value)

    def export_chrome_trace(self, output_path: str | os.PathLike[str]) -> None:
        write_chrome_trace(self._profiler, self._metadata, Path(output_path))
        self._metadata.clear()


def analyse(profiler_path: str, max_process_number: int = 1, export_type: Any = None) -> None:
    """Results are complete when they are written, so this only checks that there are some."""
    if export_type not in (None, "text", ["text"]):
        raise NotImplementedError("softnpu does not implement the profiler's export_type.")
    if not any(Path(profiler_path).rglob("trace_view.json")):
        raise FileNotFoundError(f"There is no profile in {profiler_path}.")
