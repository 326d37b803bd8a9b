"""`torch_npu.profiler.profile`, and the handler that writes its results."""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity

from torch_npu import npu
from torch_npu.profiler import _folder
from torch_npu.profiler._trace import Event, read_events, write_trace
from torch_npu.profiler.experimental_config import _ExperimentalConfig
from torch_npu.profiler.profiler_interface import Recorder, join, leave, supported_activities

__all__ = ["analyse", "profile", "supported_activities", "tensorboard_trace_handler"]

# The attributes of torch.profiler.profile that torch_npu's profile also has.
_FORWARDED = {"current_action", "step_num", "export_memory_timeline"}


class profile:
    """Takes the keywords of `torch.profiler.profile`. Like upstream, it lacks `key_averages`."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        on_trace_ready: Callable[[Any], Any] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        use_cuda: bool | None = None,
        **keywords: Any,
    ) -> None:
        if use_cuda is not None:
            warnings.warn("use_cuda means nothing on an NPU.", stacklevel=2)
        self.experimental_config = experimental_config
        self.metadata: dict[str, Any] = {}
        self._last_read: tuple[object, list[Event]] = (None, [])
        if on_trace_ready is None and os.environ.get("ASCEND_WORK_PATH"):
            on_trace_ready = tensorboard_trace_handler()  # Upstream leaves its results there.
        self._recorder = Recorder(
            custom_trace_id_callback,
            activities=activities or supported_activities(),
            on_trace_ready=(lambda _: on_trace_ready(self)) if on_trace_ready else None,
            **keywords,
        )

    def __enter__(self) -> "profile":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED:
            raise AttributeError(f"torch_npu's 'profile' object has no attribute '{name}'")
        return getattr(self._recorder, name)

    def start(self) -> None:
        self._recorder.start()

    def step(self) -> None:
        self._recorder.step()

    def stop(self) -> None:
        self._recorder.stop()

    def add_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self.metadata[key] = json.loads(value)

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        self._recorder.make_trace_id = callback

    def get_trace_id(self) -> str:
        """The id of the latest trace, or "" before the first."""
        return self._recorder.trace_id

    def export_chrome_trace(self, output_path: str | os.PathLike[str]) -> None:
        """Writes a list of events. The user's metadata, if there is any, is the last one."""
        metadata = {
            "ph": "M",
            "name": "profiler_metadata",
            "pid": os.getpid(),
            "tid": 0,
            "args": self.metadata,
        }
        write_trace(self._events() + ([metadata] if self.metadata else []), Path(output_path))
        self.metadata = {}

    def export_stacks(
        self, output_path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Writes the input of a flame graph. The other metric is "self_npu_time_total"."""
        Path(output_path).parent.mkdir(parents=True, exist_ok=True)
        # PyTorch names any device's time after CUDA.
        self._recorder.export_stacks(os.fspath(output_path), metric.replace("npu", "cuda"))

    @classmethod
    def enable_profiler_in_child_thread(
        cls,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
    ) -> None:
        """Adds this thread's operators to the running profile, under that profile's options."""
        if (recorder := Recorder.recording) is None:
            warnings.warn("No profile is being recorded, so this thread joins none.", stacklevel=2)
            return
        join(recorder)
        wanted = (record_shapes, profile_memory, with_stack, with_flops, with_modules)
        for name, is_wanted in zip(_folder.SWITCHES, wanted, strict=True):
            if is_wanted and not getattr(recorder, name):
                warnings.warn(f"softnpu needs {name}=True on the profile too.", stacklevel=2)

    @classmethod
    def disable_profiler_in_child_thread(cls) -> None:
        try:
            npu.synchronize()
        finally:
            leave()

    def _events(self) -> list[Event]:
        results = getattr(self._recorder.profiler, "kineto_results", None)
        if results is None or results is not self._last_read[0]:
            self._last_read = results, read_events(self._recorder)
        return self._last_read[1]


_KinetoProfile = profile  # The vendor's base class, which only lacks a schedule.


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    """Results are always complete when written, so analyse_flag and async_mode change nothing."""

    def write(finished: Any) -> None:
        """Takes PyTorch's own profile too, and its class of options."""
        config = finished.experimental_config
        config = config if isinstance(config, _ExperimentalConfig) else _ExperimentalConfig()
        if isinstance(finished, profile):
            recorder, events = finished._recorder, finished._events()
            metadata = finished.metadata | {"trace_id": finished.get_trace_id()}
            finished.metadata = {}
        else:
            recorder, events, metadata = finished, read_events(finished), {}
        folder = _folder.new_folder(dir_name, worker_name)
        _folder.write_results(folder, recorder, config, events)
        _folder.write_description(folder, recorder, config, metadata)

    return write


def analyse(profiler_path: str, max_process_number: int = 1, export_type: Any = None) -> None:
    """Results are complete when they are written, so this only checks that there are some."""
    if export_type not in (None, "text", ["text"]):
        raise NotImplementedError("softnpu does not implement the profiler's export_type.")
    if not any(Path(profiler_path).rglob("trace_view.json")):
        raise FileNotFoundError(f"There is no profile in {profiler_path}.")
