"""The kinds of comparison that several groups share. Each returns a row of the table."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from figures import cost_row, speed_row
from measure import measure
from worker import Side, Work

Shape = tuple[int, ...]


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def random_tensor(shape: Shape, device: str, dtype: torch.dtype) -> torch.Tensor:
    """A large tensor repeats a block of random numbers, which keeps the setup quick."""
    count = torch.Size(shape).numel()
    block = (torch.randn(min(count, 1 << 20)) * (1 if dtype.is_floating_point else 20)).to(dtype)
    return block.repeat(-(-count // len(block)))[:count].view(shape).to(device)


def call_on(
    function: Callable[..., object], shapes: Sequence[Shape], device: str, dtype: torch.dtype
) -> Work:
    """Sets up a call of the function on random tensors."""
    return partial(function, *(random_tensor(shape, device, dtype) for shape in shapes))


def python_command(*arguments: str) -> Work:
    """Sets up a run of a new interpreter."""
    return partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True)


def _read(by_product: bool) -> Work:
    matrix = torch.ones(16384, 8192)
    return partial(torch.mv, matrix, torch.ones(8192)) if by_product else matrix.sum


# The faster of these two shows how fast this machine reads memory.
READERS = [
    Side("reading by `sum`", partial(_read, False)),
    Side("reading by `mv`", partial(_read, True)),
]
READ_BYTES = 2**29


def speed(work: str, ours: Side, peers: Sequence[Side], at_least: float) -> str:
    figure, peer = measure(ours, *peers, fastest_peer_only=True)
    return speed_row(work, figure, peer, at_least)


def cost(work: str, ours: Side, peers: Sequence[Side], at_most: float) -> str:
    figure, peer = measure(ours, *peers, fastest_peer_only=True)
    return cost_row(work, figure, peer, at_most)


def command_cost(work: str, ours: Side, peer: Side, at_most: float) -> str:
    """For `python_command`, whose every call is already a new process."""
    mine, theirs = measure(ours, peer, launches=1, rounds=4)
    return cost_row(work, mine, theirs, at_most)


def memory(work: str, ours: Side, peer: Side, at_most: float) -> str:
    """For work that reports MiB. A peak can be measured only once in a process."""
    mine, theirs = (replace(figure, unit="MiB") for figure in measure(ours, peer, rounds=1))
    return cost_row(work, mine, theirs, at_most)


def against_cpu(
    work: str,
    function: Callable[..., object],
    shapes: Sequence[Shape],
    dtype: torch.dtype,
    at_least: float,
) -> str:
    """The peer is the CPU in float32 or in the same dtype, whichever is faster."""
    on = partial(call_on, function, shapes)
    peers = [
        Side(f"CPU {name_of(kind)}", partial(on, "cpu", kind)) for kind in (torch.float32, dtype)
    ]
    ours = Side("softnpu", partial(on, "npu", dtype))
    return speed(f"{work}, {name_of(dtype)}", ours, peers, at_least)
