"""What a launch or an import costs when there is next to no work."""

import itertools
import operator
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

import torch_npu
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


def _times_a_new_number(x: torch.Tensor) -> torch.Tensor:
    return x * random.random()


def _rms_norm(x: torch.Tensor, gamma: torch.Tensor) -> object:
    return torch_npu.npu_rms_norm(x, gamma)


def _cost_of_rules(name: str, setup: Callable[[], Work]) -> str:
    with tempfile.NamedTemporaryFile("w") as no_rules:
        print("# None.", file=no_rules, flush=True)
        peer = Side("no rules", setup, {"SOFTNPU_RULES": no_rules.name})
        return cost(f"{name}, 16 elements, under the rules", Side("softnpu", setup), [peer], 1.1)


def rows() -> Iterator[str]:
    add = partial(call_on, operator.add, [(16,), (16,)], dtype=torch.float32)
    scale = partial(call_on, _times_a_new_number, [(16,)], dtype=torch.float32)
    tanh = partial(call_on, torch.tanh, [(16,)], dtype=torch.float32)
    for work, setup in (("`a + b`", add), ("`a * number`, new each call", scale), ("`tanh`", tanh)):
        ours, peer = Side("softnpu", partial(setup, "npu")), Side("CPU", partial(setup, "cpu"))
        yield cost(f"{work}, 16 elements", ours, [peer], 1.5)

    norm = partial(call_on, _rms_norm, [(1, 16), (16,)], "npu", torch.float16)
    yield _cost_of_rules("`a + b`", partial(add, "npu"))
    yield _cost_of_rules("`npu_rms_norm`", norm)

    ours, peer = _deferred("softnpu", 1 << 22, "shape"), _deferred("1,024 elements", 1024, "shape")
    yield cost("first deferred launch of a shape, 4M elements", ours, [peer], 1.5)
    ours, peer = _deferred("softnpu", 1 << 22, "scalar"), _deferred("same scalar", 1 << 22, "")
    yield cost("deferred launch with a new scalar, 4M elements", ours, [peer], 1.5)

    command = partial(python_command, "-c", "import torch")
    peer = Side("no autoload", command, {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    yield command_cost("`python -c 'import torch'`", Side("softnpu", command), peer, 1.15)
