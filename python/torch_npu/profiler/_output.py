"""Writes the profiler's files: the Chrome trace, and torch_npu's folder of results."""

import csv
import gzip
import json
import os
import re
import socket
import tempfile
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

_EVENT_NAME = re.compile(r'("cat": "\w+",\s*"name": )"(.*)"(,\s*"pid": )')


def _read_kineto_trace(profiler: Any) -> dict[str, Any]:
    """Kineto leaves quotes in names unescaped, and replaces other characters. This undoes both."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        text = Path(file.name).read_text(encoding="utf-8", errors="replace")
    escaped = _EVENT_NAME.sub(lambda parts: parts[1] + json.dumps(parts[2]) + parts[3], text)
    trace: dict[str, Any] = json.loads(escaped, strict=False)
    annotations = {
        event.correlation_id(): event.name()
        for event in profiler.profiler.kineto_results.events()
        if event.is_user_annotation()
    }
    for event in trace["traceEvents"]:
        if event.get("cat") == "user_annotation":
            event["name"] = annotations.get(event["args"].get("External id"), event["name"])
        elif "name bytes" in event.get("args", {}):
            event["name"] = bytes.fromhex(event["args"].pop("name bytes")).decode(errors="replace")
    return trace


def write_chrome_trace(
    profiler: torch.profiler.profile, metadata: Mapping[str, Any], path: Path
) -> None:
    trace = {**metadata, **_read_kineto_trace(profiler), "traceName": str(path)}
    path.parent.mkdir(parents=True, exist_ok=True)
    open_trace: Any = gzip.open if path.suffix == ".gz" else open
    with open_trace(path, "wt", encoding="utf-8") as file:
        file.write(json.dumps(trace))


def _as_spreadsheet_text(name: str) -> str:
    """A spreadsheet would evaluate a cell that starts like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _write_kernel_details(trace: Path, table: Path) -> None:
    events = json.loads(trace.read_bytes())["traceEvents"]
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["Device_id", "Stream ID", "Name", "Start Time(us)", "Duration(us)"])
        for event in events:
            if event.get("cat") == "kernel":
                name = _as_spreadsheet_text(event["name"])
                writer.writerow([event["pid"], event["tid"], name, event["ts"], event["dur"]])


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    """Results are always complete when written, so analyse_flag and async_mode change nothing."""

    def write(profiler: Any) -> None:
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        run = f"{worker}_{datetime.now():%Y%m%d%H%M%S%f}_ascend_pt"
        folder = Path(dir_name or ".", run, "ASCEND_PROFILER_OUTPUT")
        folder.mkdir(parents=True)
        profiler.export_chrome_trace(folder / "trace_view.json")
        _write_kernel_details(folder / "trace_view.json", folder / "kernel_details.csv")

    return write
