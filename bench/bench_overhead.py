"""What a launch or an import costs when there is next to no work."""

import itertools
import operator
import time
from collections.abc import Iterator
from functools import partial

import torch

from compare import call_on, command_cost, cost, python_command
from torch_npu import npu
from worker import Side, Work

_LAUNCHES = 20


def _deferred_launch(elements: int, changing: str) -> Work:
    """Times only the launch of `mul_` on a stream that cannot run it yet."""
    buffer, steps = torch.ones(elements, device="npu"), itertools.count(1)
    gate, releaser = npu.ExternalEvent(), npu.Stream()

    def seconds_per_launch() -> float:
        calls = []
        for step in itertools.islice(steps, _LAUNCHES):
            tensor = buffer[step:] if changing == "shape" else buffer
            calls.append((tensor, 1 - 1e-6 * step if changing == "scalar" else 0.999))
        gate.wait()
        start = time.perf_counter()
        for tensor, scalar in calls:
            tensor.mul_(scalar)
        seconds = time.perf_counter() - start
        gate.record(releaser)
        npu.synchronize()
        return seconds / _LAUNCHES

    seconds_per_launch()
    return seconds_per_launch


def _deferred(name: str, elements: int, changing: str) -> Side:
    return Side(name, partial(_deferred_launch, elements, changing), reports=True)


def rows() -> Iterator[str]:
    add = partial(call_on, operator.add, [(16,), (16,)], dtype=torch.float32)
    ours, peer = Side("softnpu", partial(add, "npu")), Side("CPU", partial(add, "cpu"))
    yield cost("`a + b`, 16 elements", ours, [peer], 2.5)

    ours, peer = _deferred("softnpu", 1 << 22, "shape"), _deferred("1,024 elements", 1024, "shape")
    yield cost("first deferred launch of a shape, 4M elements", ours, [peer], 1.5)
    ours, peer = _deferred("softnpu", 1 << 22, "scalar"), _deferred("same scalar", 1 << 22, "")
    yield cost("deferred launch with a new scalar, 4M elements", ours, [peer], 1.5)

    command = partial(python_command, "-c", "import torch")
    peer = Side("no autoload", command, {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    yield command_cost("`python -c 'import torch'`", Side("softnpu", command), peer, 1.15)
