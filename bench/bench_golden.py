"""The kernel-only operators, and the command that checks them."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from measure import Row, duration, speed

_SPECS = [str(Path(__file__).parents[1] / "specs" / op) for op in ("add_v2", "tensor_redirect")]


def _seconds(*arguments: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def rows() -> Iterator[Row]:
    kernels = torch.ops.softnpu
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.int8):
        left, right = (100 * torch.rand(2, 1 << 24)).to(dtype)
        name = str(dtype).removeprefix("torch.")
        ours = partial(kernels.add_v2, left.to("npu"), right.to("npu"))
        yield speed(f"`add_v2`, 16M {name}", ours, {"CPU": partial(torch.add, left, right)}, 0.9)
        if dtype in (torch.float32, torch.int8):
            ours = partial(kernels.tensor_redirect, left.to("npu"))
            yield speed(f"`tensor_redirect`, 16M {name}", ours, {"CPU": left.clone}, 0.9)
    command, start = _seconds("-m", "softnpu", "golden", *_SPECS), _seconds("-c", "import torch")
    peer = f"{duration(start)}, `import torch`"
    yield Row(
        "`softnpu golden` on both, goldens included",
        duration(command),
        peer,
        command / start,
        3,
        is_cost=True,
    )
