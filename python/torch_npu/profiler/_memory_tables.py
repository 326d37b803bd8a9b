"""The rows of the CSV files that `profile_memory=True` adds."""

import bisect
from collections import defaultdict
from collections.abc import Iterator

from torch.autograd import DeviceType

from torch_npu.profiler._tables import UNKNOWN, Row, end_of, in_category
from torch_npu.profiler._trace import Event


def _changes(events: list[Event]) -> list[Event]:
    """The device's allocations and releases. The latter have a negative size."""
    return [
        event
        for event in in_category(events, "cpu_instant_event")
        if event["name"] == "[memory]"
        and event["args"]["Device Type"] == DeviceType.PrivateUse1.value
    ]


def _totals(change: Event | None, prefix: str = "") -> Row:
    row: Row = {}
    for total in ("Total Allocated", "Total Reserved"):
        row[f"{prefix}{total}(MB)"] = change["args"][total] / 2**20 if change else ""
    return row | {f"{prefix}Total Active(MB)": UNKNOWN}


def _place(change: Event) -> Row:
    return {"Stream Ptr": UNKNOWN, "Device Type": f"NPU:{change['args']['Device Id']}"}


def memory_record(events: list[Event]) -> Iterator[Row]:
    for change in _changes(events):
        yield {"Component": "PTA", "Timestamp(us)": change["ts"]} | _totals(change) | _place(change)


def _innermost(calls: list[Event], time: float) -> str:
    """The name of the last call to begin among those that were running at that time."""
    begun = bisect.bisect(calls, time, key=lambda call: call["ts"])
    running = (calls[index] for index in reversed(range(begun)) if end_of(calls[index]) >= time)
    return str(next(running, {"name": ""})["name"])


def operator_memory(events: list[Event]) -> Iterator[Row]:
    calls_of_thread = defaultdict(list)
    for call in in_category(events, "cpu_op"):
        calls_of_thread[call["tid"]].append(call)
    next_release: dict[int, Event] = {}
    lifetimes = []
    for change in reversed(_changes(events)):
        if change["args"]["Bytes"] < 0:
            next_release[change["args"]["Addr"]] = change
        else:
            lifetimes.append((change, next_release.pop(change["args"]["Addr"], None)))
    for allocation, release in reversed(lifetimes):
        yield {
            "Name": _innermost(calls_of_thread[allocation["tid"]], allocation["ts"]),
            "Size(KB)": allocation["args"]["Bytes"] / 1024,
            "Allocation Time(us)": allocation["ts"],
            "Release Time(us)": release["ts"] if release else "",
            "Active Release Time(us)": UNKNOWN,
            "Duration(us)": release["ts"] - allocation["ts"] if release else "",
            "Active Duration(us)": UNKNOWN,
            **_totals(allocation, "Allocation "),
            **_totals(release, "Release "),
            **_place(allocation),
        }
