"""What SOFTNPU_CHECK=1 costs, and how that grows with the length of a program."""

import time
from collections.abc import Iterator
from functools import partial

import torch

from bench_model import demo_model
from compare import cost, memory
from figures import cost_row
from measure import measure
from torch_npu import npu
from worker import Side, Work, resident_mib

_CHECKED = {"SOFTNPU_CHECK": "1"}


def _generate() -> Work:
    model, prompt = demo_model("npu", torch.float16), torch.arange(32, device="npu")[None]
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    return partial(model.generate, prompt, **options)


def _column_writes(steps: int) -> Work:
    """Reports the time of a step in a loop that writes a new part of one tensor at each step."""

    def seconds_per_step(steps: int) -> float:
        tokens = torch.zeros(4, steps, device="npu")
        start = time.perf_counter()
        for step in range(steps):
            tokens[:, step].fill_(1)
        npu.synchronize()
        return (time.perf_counter() - start) / steps

    seconds_per_step(100)
    return partial(seconds_per_step, steps)


def _memory_after(tasks: int) -> Work:
    x, streams = torch.ones(16, device="npu"), [npu.Stream(), npu.Stream()]
    for turn in range(tasks // 100):
        streams[turn % 2].wait_stream(npu.current_stream())
        with npu.stream(streams[turn % 2]):
            for _ in range(50):
                x.add_(x * 0)
        npu.current_stream().wait_stream(streams[turn % 2])
    return resident_mib


def rows() -> Iterator[str]:
    on, off = (
        Side("on", _generate, _CHECKED),
        Side("checker off", _generate, {"SOFTNPU_CHECK": "0"}),
    )
    yield cost("demo model, 8 tokens, checker on", on, [off], 1.5)

    sides = (
        Side(f"of {steps:,}", partial(_column_writes, steps), _CHECKED, reports=True)
        for steps in (10_000, 1_000)
    )
    long, short = measure(*sides, rounds=3)
    yield cost_row("a checked write to a new column, of 10,000", long, short, 1.5)

    many, few = (
        Side(f"over {tasks:,}", partial(_memory_after, tasks), _CHECKED, reports=True)
        for tasks in (300_000, 10_000)
    )
    yield memory("peak memory over 300,000 checked tasks", many, few, 1.01)
