"""The vendor's folder of results."""

import csv
import json
import os
import socket
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any


def _write_kernel_details(trace: Path, table: Path) -> None:
    events = json.loads(trace.read_bytes())["traceEvents"]
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Device_id", "Stream ID", "Name", "Start Time(us)", "Duration(us)"])
        writer.writerows(
            [event[key] for key in ("pid", "tid", "name", "ts", "dur")]
            for event in events
            if event.get("cat") == "kernel"
        )


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    """There is no raw data to analyse later, so the results are complete whatever the flags say."""

    def write(profiler: Any) -> None:
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        run = f"{worker}_{datetime.now():%Y%m%d%H%M%S%f}_ascend_pt"
        folder = Path(dir_name or ".", run, "ASCEND_PROFILER_OUTPUT")
        folder.mkdir(parents=True)
        profiler.export_chrome_trace(folder / "trace_view.json")
        _write_kernel_details(folder / "trace_view.json", folder / "kernel_details.csv")

    return write
