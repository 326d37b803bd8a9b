"""Timing, and the rows of the table."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from torch_npu import _C, npu

Work = Callable[[], object]

_ROUNDS = 7
_SECONDS_A_ROUND = 0.05


def describe_machine() -> str:
    return f"torch {torch.__version__}, {torch.get_num_threads()} threads, {_C.apply_isa_setting()}"


def _time(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    npu.synchronize()
    return (time.perf_counter() - start) / calls


def best_times(*works: Work) -> list[float]:
    """Each one's best seconds a call. They take turns, so that a noisy moment hits all alike."""
    for work in works:
        _time(work, 2)
    calls = [max(1, int(_SECONDS_A_ROUND / _time(work, 3))) for work in works]
    rounds = [list(map(_time, works, calls)) for _ in range(_ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


@dataclass
class Row:
    work: str
    ours: str
    peer: str
    ratio: float
    target: float | None = None
    is_cost: bool = False  # Then the target is a ceiling.

    def __str__(self) -> str:
        target = ""
        if self.target is not None:
            met = self.ratio <= self.target if self.is_cost else self.ratio >= self.target
            bound = "at most" if self.is_cost else "at least"
            target = f"{bound} {self.target:g}{'' if met else ' (missed)'}"
        return f"| {self.work} | {self.ours} | {self.peer} | {self.ratio:.2f} | {target} |"


def speed(work: str, ours: Work, peers: Mapping[str, Work], target: float) -> Row:
    """Our speed over that of the fastest peer."""
    seconds, *others = best_times(ours, *peers.values())
    best, name = min(zip(others, peers, strict=True))
    return Row(work, duration(seconds), f"{duration(best)}, {name}", best / seconds, target)


def cost(work: str, ours: Work, peer: Work, target: float, name: str = "CPU") -> Row:
    """Our time over the peer's."""
    seconds, other = best_times(ours, peer)
    return Row(
        work, duration(seconds), f"{duration(other)}, {name}", seconds / other, target, is_cost=True
    )


def against_cpu(
    work: str,
    function: Callable[..., object],
    tensors: list[torch.Tensor],
    dtype: torch.dtype,
    target: float,
) -> Row:
    """Against the faster of the CPU's float32 and, unless it is hopeless, the CPU's same dtype."""

    def on(device: str, dtype: torch.dtype) -> Work:
        return functools.partial(function, *(tensor.to(device, dtype) for tensor in tensors))

    name = str(dtype).removeprefix("torch.")
    peers = {"CPU float32": on("cpu", torch.float32), f"CPU {name}": on("cpu", dtype)}
    wide, narrow = (_time(peer, 1) for peer in peers.values())
    if narrow > 0.1 and narrow > 10 * wide:
        peers.popitem()
    return speed(f"{work}, {name}", on("npu", dtype), peers, target)


@functools.cache
def read_bandwidth() -> float:
    """Bytes a second: the better of PyTorch's sum and its matrix-vector product over 1 GiB."""
    matrix, vector = torch.ones(32768, 8192), torch.ones(8192)
    return matrix.nbytes / min(best_times(matrix.sum, lambda: matrix @ vector))


def output_of(program: str, **settings: str) -> float:
    """The number that a program prints in a new process."""
    environment = os.environ | {"PYTHONPATH": os.path.dirname(__file__)} | settings
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    return float(done.stdout)


def resident_bytes(field: str = "VmHWM") -> int:
    """This process's peak memory, or with "VmRSS" its present one."""
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith(field))
