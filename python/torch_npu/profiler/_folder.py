"""Writes the vendor's folder of results."""

import csv
import dataclasses
import json
import os
import socket
from collections.abc import Iterable
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.profiler.profiler import profile

from torch_npu import version
from torch_npu.profiler import _memory_tables, _tables
from torch_npu.profiler._trace import Event, write_trace
from torch_npu.profiler.experimental_config import ProfilerLevel, _ExperimentalConfig

SWITCHES = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")


def new_folder(parent: str | os.PathLike[str] | None, worker_name: str | None) -> Path:
    if not parent:
        work_path = os.environ.get("ASCEND_WORK_PATH")
        parent = Path(work_path, "profiling_data") if work_path else "."
    worker = f"{worker_name or socket.gethostname()}_{os.getpid()}"
    while True:
        milliseconds = f"{datetime.now():%Y%m%d%H%M%S%f}"[:-3]
        if not (folder := Path(parent, f"{worker}_{milliseconds}_ascend_pt")).exists():
            folder.mkdir(parents=True)
            return folder


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.3f}"
    # A spreadsheet would evaluate a cell that starts like a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def _write_table(path: Path, rows: Iterable[_tables.Row]) -> None:
    """As upstream, writes no file for a table without rows."""
    if rows := list(rows):
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows(map(_cell, row.values()) for row in rows)


def write_results(
    folder: Path, recorder: profile, config: _ExperimentalConfig, events: list[Event]
) -> None:
    output, timeline = folder / "ASCEND_PROFILER_OUTPUT", _tables.Timeline(events)
    write_trace(events, output / "trace_view.json")
    tables = {
        "kernel_details": _tables.kernel_details(timeline, recorder.record_shapes),
        "operator_details": _tables.operator_details(recorder.events()),
        "step_trace_time": _tables.step_trace_time(timeline),
        "memory_record": _memory_tables.memory_record(events),
        "operator_memory": _memory_tables.operator_memory(events),
    }
    if config.profiler_level in (ProfilerLevel.Level1, ProfilerLevel.Level2):
        tables["op_statistic"] = _tables.op_statistic(timeline)
    for name, rows in tables.items():
        _write_table(output / f"{name}.csv", rows)


def _as_json(value: Any) -> Any:
    return value.name if isinstance(value, Enum) else str(value)


def write_description(
    folder: Path, recorder: profile, config: _ExperimentalConfig, metadata: dict[str, Any]
) -> None:
    """Writes how the profile was taken, and the user's metadata."""
    common = {
        "activities": sorted(str(one).replace("PrivateUse1", "NPU") for one in recorder.activities),
        "schedule": getattr(recorder.schedule, "__dict__", {}),
        **{name: getattr(recorder, name) for name in SWITCHES},
    }
    # The vendor's class keeps its options in private attributes, and writes those out.
    experimental = {f"_{name}": value for name, value in dataclasses.asdict(config).items()}
    info: dict[str, Any] = {
        "config": {"common_config": common, "experimental_config": experimental},
        "torch_npu_version": version.__version__,
        "cann_version": version.cann,
    }
    name = "profiler_info"
    if (
        rank := os.environ.get("RANK", dist.get_rank() if dist.is_initialized() else None)
    ) is not None:
        info["rank_id"], name = rank, f"{name}_{rank}"
    (folder / f"{name}.json").write_text(json.dumps(info, indent=4, default=_as_json))
    (folder / "profiler_metadata.json").write_text(json.dumps(metadata))
