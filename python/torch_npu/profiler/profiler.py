"""`torch_npu.profiler.profile`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from torch_npu.profiler._config import _ExperimentalConfig, supported_activities

_SHARED = {"start", "stop", "step", "step_num", "add_metadata", "add_metadata_json"}
_SHARED |= {"export_stacks", "export_memory_timeline"}


class profile:
    """Takes the keywords of `torch.profiler.profile`. As upstream, it has no `key_averages`."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        on_trace_ready: Callable[[Any], Any] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        **keywords: Any,
    ) -> None:
        self.experimental_config = experimental_config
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
        if name not in _SHARED:
            raise AttributeError(f"torch_npu's 'profile' object has no attribute '{name}'")
        return getattr(self._profiler, name)

    def export_chrome_trace(self, output_path: str | os.PathLike[str]) -> None:
        Path(output_path).parent.mkdir(parents=True, exist_ok=True)
        self._profiler.export_chrome_trace(os.fspath(output_path))


def analyse(profiler_path: str, max_process_number: int = 1, export_type: Any = None) -> None:
    """Results are complete when they are written, so this only checks that there are some."""
    if export_type not in (None, "text", ["text"]):
        raise NotImplementedError("softnpu does not implement the profiler's export_type.")
    if not any(Path(profiler_path).rglob("trace_view.json")):
        raise FileNotFoundError(f"There is no profile in {profiler_path}.")
