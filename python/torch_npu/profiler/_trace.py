"""Turns Kineto's trace into the vendor's, which is a plain list of events."""

import gzip
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]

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


def _arrows_to_tasks(events: list[Event]) -> Iterator[Event]:
    """A viewer draws each pair of these from an operator's call to a task that it launched."""
    calls = {one["args"].get("External id"): one for one in events if one.get("cat") == "cpu_op"}
    for number, task in enumerate(one for one in events if one.get("cat") == "kernel"):
        if call := calls.get(task["args"].get("External id")):
            arrow = {"name": "torch_to_npu", "cat": "async_npu", "id": number, "bp": "e"}
            for phase, end in (("s", call), ("f", task)):
                yield arrow | {"ph": phase} | {key: end[key] for key in ("pid", "tid", "ts")}


def read_events(profiler: Any) -> list[Event]:
    """The finished profile's events. Kineto hands them over only once."""
    events: list[Event] = _read_kineto_trace(profiler)["traceEvents"]
    for event in events:
        # The vendor's tools find the host's and the device's lanes by these names.
        if event["name"] == "process_name" and event["ph"] == "M":
            is_device = event["args"]["name"] == "softnpu"
            event["args"]["name"] = "Ascend Hardware" if is_device else "Python"
    return events + list(_arrows_to_tasks(events))


def write_trace(events: list[Event], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    open_trace: Any = gzip.open if path.suffix == ".gz" else open
    with open_trace(path, "wt", encoding="utf-8") as file:
        file.write(json.dumps(events))
