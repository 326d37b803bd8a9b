"""What runs in each measured process. This does not import torch, which llama.cpp does without."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

Work = Callable[[], Any]


@dataclass
class Side:
    """One side of a comparison: softnpu or a peer."""

    name: str
    # Runs in the side's process and returns the work. It must be picklable.
    setup: Callable[[], Work]
    environment: Mapping[str, str] = field(default_factory=dict)
    # If True, the work returns the figure. Otherwise the figure is its time in seconds.
    reports: bool = False
    # If True, the process is a new interpreter, and not a fork of one that has imported torch.
    fresh: bool = False


def resident_mib(field: str = "VmHWM") -> float:
    """This process's peak memory, or with "VmRSS" its current memory."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def _synchronize() -> None:
    npu = sys.modules.get("torch_npu.npu")
    if npu is not None and npu.is_initialized():
        npu.synchronize()


def serve(side: Side, connection: Connection, log: str) -> None:
    """Answers each number of calls that it receives with one sample, until it receives 0."""
    with open(log, "w") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())  # Banners would break up the table.
    os.environ.update(side.environment)
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(False)
    work = side.setup()
    _synchronize()
    connection.send(None)
    while calls := connection.recv():
        if side.reports:
            connection.send(work())
            continue
        start = time.perf_counter()
        for _ in range(calls):
            work()
        _synchronize()
        connection.send((time.perf_counter() - start) / calls)
