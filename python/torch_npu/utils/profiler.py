"""The vendor's older helper, which profiles one step of a training loop and ends the program."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_npu import profiler
from torch_npu._errors import ErrorCode, coded


def Singleton(cls: type) -> Callable[..., Any]:
    """A class decorator: every call returns the instance that the first call made."""
    instances: list[Any] = []

    def instance(*args: Any, **kwargs: Any) -> Any:
        if not instances:
            instances.append(cls(*args, **kwargs))
        return instances[0]

    return instance


@Singleton
class Profile:
    """Call `start` and `end` around each step. `profile_type` is "TORCH" for a Chrome trace,
    "ASCEND_PROFILER" for the vendor's folder, and anything else for no profile."""

    def __init__(
        self,
        start_step: int = 10,
        save_path: str = "./npu_profiling",
        profile_type: str | None = None,
        use_npu: bool = True,
        record_shape: bool = True,
        experimental_config: profiler._ExperimentalConfig | None = None,
        **kwargs: Any,
    ) -> None:
        self.start_step, self.save_path = start_step, save_path
        self.step_count = 0
        self.enable = profile_type in ("TORCH", "ASCEND_PROFILER")
        self._in_step = False
        if self.enable:
            write_folder = profiler.tensorboard_trace_handler(save_path)
            defaults: dict[str, Any] = {
                "activities": None if use_npu else [profiler.ProfilerActivity.CPU],
                "record_shapes": record_shape,
            }
            self.prof = profiler.profile(
                on_trace_ready=self._write_trace if profile_type == "TORCH" else write_folder,
                experimental_config=experimental_config,
                **defaults | kwargs,
            )

    def start(self) -> None:
        if self._in_step:
            raise RuntimeError(coded("start was called twice without end.", ErrorCode.BAD_VALUE))
        self._in_step = True
        self.step_count += 1
        if self.enable and self.step_count == self.start_step:
            self.prof.start()

    def end(self) -> None:
        if not self._in_step:
            raise RuntimeError(coded("end was called without start.", ErrorCode.BAD_VALUE))
        self._in_step = False
        if self.enable and self.step_count == self.start_step:
            self.prof.stop()
            sys.exit()

    def _write_trace(self, finished: profiler.profile) -> None:
        name = time.strftime("torch_prof_%Y%m%d%H%M%S.json")
        finished.export_chrome_trace(Path(self.save_path, name))
