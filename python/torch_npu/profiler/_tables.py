"""The rows of the vendor's CSV files. A cell that only a chip could fill says N/A."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from torch.autograd import DeviceType

from torch_npu.profiler._trace import Event

Row = dict[str, Any]

UNKNOWN = "N/A"
STEP_PREFIX = "ProfilerStep#"
_OPERATOR_KINDS = ("kernel", "fill", "collective")


def in_category(events: Iterable[Event], category: str) -> list[Event]:
    chosen = (event for event in events if event.get("cat") == category)
    return sorted(chosen, key=lambda event: event["ts"])


def end_of(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def _shapes(shapes: Iterable[Any]) -> str:
    return ";".join(",".join(map(str, shape)) for shape in shapes)


class Timeline:
    """The operators that the device ran, each with the call and the step that launched it."""

    def __init__(self, events: list[Event]) -> None:
        tasks = in_category(events, "kernel")
        self.tasks = [task for task in tasks if task["args"]["kind"] in _OPERATOR_KINDS]
        self.calls = in_category(events, "cpu_op")
        ranges = in_category(events, "user_annotation")
        self.steps = [one for one in ranges if one["name"].startswith(STEP_PREFIX)]
        self._by_id = {call["args"].get("External id"): call for call in self.calls + ranges}

    def call_of(self, task: Event) -> Event:
        """The task itself, if the host was not profiled."""
        return self._by_id.get(task["args"].get("External id"), task)

    def step_of(self, task: Event) -> str:
        begun = bisect.bisect(self.steps, self.call_of(task)["ts"], key=lambda step: step["ts"])
        return str(self.steps[begun - 1]["name"]).removeprefix(STEP_PREFIX) if begun else ""

    def start_of(self, step: str) -> float:
        starts = (one for one in self.steps if one["name"] == STEP_PREFIX + step)
        return float(next(starts, (self.calls or self.tasks)[0])["ts"])


def _type_of(task: Event) -> str:
    return str(task["name"]).rpartition("::")[2]


def kernel_details(timeline: Timeline, with_shapes: bool) -> Iterator[Row]:
    idle_since: dict[int, float] = {}
    for task in timeline.tasks:
        row: Row = {"Step Id": timeline.step_of(task)} if timeline.steps else {}
        row |= {
            "Device_id": task["pid"],
            "Stream ID": task["tid"],
            "Name": task["name"],
            "Type": _type_of(task),
            "Accelerator Core": UNKNOWN,
            "Start Time(us)": task["ts"],
            "Duration(us)": task["dur"],
            "Wait Time(us)": max(task["ts"] - idle_since.get(task["pid"], task["ts"]), 0),
            "Block Num": UNKNOWN,
        }
        if with_shapes:
            row["Input Shapes"] = _shapes(timeline.call_of(task)["args"].get("Input Dims", ()))
        idle_since[task["pid"]] = max(idle_since.get(task["pid"], 0), end_of(task))
        yield row


def op_statistic(timeline: Timeline) -> Iterator[Row]:
    durations, whole = defaultdict(list), sum(task["dur"] for task in timeline.tasks)
    for task in timeline.tasks:
        durations[_type_of(task)].append(task["dur"])
    for name, times in sorted(durations.items(), key=lambda item: -sum(item[1])):
        yield {
            "OP Type": name,
            "Core Type": UNKNOWN,
            "Count": len(times),
            "Total Time(us)": sum(times),
            "Min Time(us)": min(times),
            "Avg Time(us)": sum(times) / len(times),
            "Max Time(us)": max(times),
            "Ratio(%)": 100 * sum(times) / whole if whole else 0,
        }


def operator_details(calls: Iterable[Any]) -> Iterator[Row]:
    """`calls` are what `torch.profiler.profile.events` returns."""
    for call in calls:
        is_marker = call.name.startswith(("ProfilerStep", "[memory]"))
        is_python = getattr(call, "is_python_function", False)  # Older versions list none.
        if call.device_type == DeviceType.CPU and not is_marker and not is_python:
            yield {
                "Name": call.name,
                "Input Shapes": _shapes(call.input_shapes or ()),
                "Call Stack": ";\r\n".join(call.stack or ()),
                "Host Self Duration(us)": call.self_cpu_time_total,
                "Host Total Duration(us)": call.cpu_time_total,
                "Device Self Duration(us)": call.self_device_time_total,
                "Device Total Duration(us)": call.device_time_total,
                "Device Self Duration With AICore(us)": UNKNOWN,
                "Device Total Duration With AICore(us)": UNKNOWN,
            }


def _time_covered(tasks: Iterable[Event]) -> float:
    """For how long at least one of the tasks ran. They are in the order of their starts."""
    total = reached = 0.0
    for task in tasks:
        total += max(end_of(task) - max(task["ts"], reached), 0)
        reached = max(reached, end_of(task))
    return total


def step_trace_time(timeline: Timeline) -> Iterator[Row]:
    by_step = defaultdict(list)
    for task in timeline.tasks:
        by_step[task["pid"], timeline.step_of(task)].append(task)
    for (device, step), tasks in by_step.items():
        collectives = [task for task in tasks if task["args"]["kind"] == "collective"]
        computing = _time_covered(task for task in tasks if task["args"]["kind"] != "collective")
        receiving = _time_covered(task for task in collectives if "recv" in task["name"])
        communicating, busy = _time_covered(collectives), _time_covered(tasks)
        whole = max(map(end_of, tasks)) - tasks[0]["ts"]
        exposed = busy - computing
        yield {
            "Device_id": device,
            "Step": step,
            "Computing": computing,
            "Communication(Not Overlapped)": exposed,
            "Overlapped": communicating - exposed,
            "Communication": communicating,
            "Free": whole - busy,
            "Stage": whole - receiving,
            "Bubble": receiving,
            "Communication(Not Overlapped and Exclude Receive)": max(exposed - receiving, 0),
            "Preparing": tasks[0]["ts"] - timeline.start_of(step),
        }
