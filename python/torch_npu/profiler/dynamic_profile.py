"""Profiles a running program whenever its `profiler_config.json` is changed."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from torch_npu.profiler._folder import SWITCHES
from torch_npu.profiler.experimental_config import AiCMetrics, ProfilerLevel, _ExperimentalConfig
from torch_npu.profiler.profiler import profile, tensorboard_trace_handler
from torch_npu.profiler.scheduler import Schedule

__all__ = ["init", "set_state", "start", "step"]

_DEFAULTS: dict[str, Any] = {
    "activities": ["CPU", "NPU"],
    "prof_dir": "./",
    **dict.fromkeys(("analyse", "async_mode", *SWITCHES), False),
    "active": 1,
    "warmup": 0,
    "start_step": 0,  # -1 stands for the next step.
    "is_rank": False,
    "rank_list": [],
    "metadata": {},
    "experimental_config": {},
}


def _experimental_config(options: dict[str, Any]) -> _ExperimentalConfig:
    named = {
        "profiler_level": getattr(ProfilerLevel, options.get("profiler_level", "Level0")),
        "aic_metrics": getattr(AiCMetrics, options.get("aic_metrics", "AiCoreNone")),
    }
    return _ExperimentalConfig(**options | named)


class _Request:
    """The profile that one version of the file asks for."""

    def __init__(self, path: Path) -> None:
        config = _DEFAULTS | json.loads(path.read_bytes())
        if unknown := config.keys() - _DEFAULTS.keys():
            raise ValueError(f"it has the unknown key {min(unknown)}")
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        self.is_for_this_rank = not config["is_rank"] or rank in config["rank_list"]
        self.start_step = int(config["start_step"])
        self.steps_left = config["warmup"] + config["active"]
        self.profiler = profile(
            activities=[getattr(torch.profiler.ProfilerActivity, x) for x in config["activities"]],
            schedule=Schedule(wait=0, warmup=config["warmup"], active=config["active"], repeat=1),
            on_trace_ready=tensorboard_trace_handler(config["prof_dir"]),
            experimental_config=_experimental_config(config["experimental_config"]),
            **{name: config[name] for name in SWITCHES},
        )
        for key, value in config["metadata"].items():
            self.profiler.add_metadata_json(key, json.dumps(value))


def _read_request(path: Path) -> _Request | None:
    """A mistake in the file must not end the job that is being watched."""
    try:
        request = _Request(path)
    except (OSError, ValueError, TypeError, AttributeError, NotImplementedError) as error:
        warnings.warn(f"No profile is taken for {path}: {error}", stacklevel=1)
        return None
    return request if request.is_for_this_rank else None


class _Watcher:
    def __init__(self) -> None:
        self.path: Path | None = None
        self.modified_at = 0
        self.step_number = 0
        self.waiting: _Request | None = None
        self.running: _Request | None = None

    def begin(self, request: _Request | None) -> None:
        self.waiting, self.running = None, request
        if request:
            request.profiler.start()

    def step(self) -> None:
        self.step_number += 1
        if self.path and self.path.exists() and self.path.stat().st_mtime_ns != self.modified_at:
            self.modified_at = self.path.stat().st_mtime_ns
            self.waiting = _read_request(self.path)
        if self.running:
            self.running.profiler.step()
            self.running.steps_left -= 1
            if self.running.steps_left == 0:
                self.running.profiler.stop()
                self.running = None
        elif self.waiting and self.waiting.start_step in (-1, self.step_number):
            self.begin(self.waiting)
        elif self.waiting and self.waiting.start_step < self.step_number:
            if self.waiting.start_step > 0:
                warnings.warn(f"start_step {self.waiting.start_step} has passed.", stacklevel=1)
            self.waiting = None


_watcher = _Watcher()


def init(path: str | os.PathLike[str]) -> None:
    """Watches the file in this folder, and first writes one with the defaults if there is none."""
    _watcher.path, _watcher.modified_at = Path(path).absolute() / "profiler_config.json", 0
    _watcher.path.parent.mkdir(parents=True, exist_ok=True)
    if not _watcher.path.exists():
        _watcher.path.write_text(json.dumps(_DEFAULTS, indent=4))


def step() -> None:
    _watcher.step()


def start(config_path: str | os.PathLike[str] | None = None) -> None:
    """Starts now, whatever `start_step` says, unless a profile is being taken."""
    if (path := Path(config_path) if config_path else _watcher.path) is None:
        raise RuntimeError("dynamic_profile.start needs a config_path, or an earlier init.")
    if not _watcher.running:
        _watcher.begin(_read_request(path))


def set_state(state_step: dict[str, int]) -> None:
    """Sets the number of the current step, for a job that resumes."""
    _watcher.step_number = state_step.get("cur_step", 0)
