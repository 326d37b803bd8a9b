"""Writes the profiler's files: the Chrome trace, and torch_npu's folder of results."""

import csv
import gzip
import json
import os
import socket
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import torch


def write_chrome_trace(profiler: torch.profiler.profile, path: Path) -> None:
    """Uses PyTorch's Python exporter, because Kineto's writes names without escaping them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path), use_python_export=True)
    open_trace: Any = gzip.open if path.suffix == ".gz" else open
    with open_trace(path, "rt", encoding="utf-8") as file:
        trace = json.load(file)
    for event in trace["traceEvents"]:
        if event["ph"] == "M" and event["name"] == "process_labels":
            # The exporter calls every device a GPU.
            event["args"]["labels"] = event["args"]["labels"].replace("GPU", "NPU")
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
