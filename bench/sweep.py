"""Times every operator at a realistic size, to find the ones that stand out.

The calls are the tests' samples, with their tensors repeated until the call takes a while. Unlike
the table's figures, each is the best of four calls in this one process.
"""

import argparse
import contextlib
import importlib
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_npu
from compare import name_of

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_ENOUGH_SECONDS = 1e-3
_ENOUGH_ELEMENTS = 1 << 20
# Under this, the time is that of a launch, which other rows measure.
_SHORTEST_PEER_SECONDS = 1e-4
_SAMPLES_TRIED = 4

Call = tuple[tuple[Any, ...], dict[str, Any]]


class Timing(NamedTuple):
    operator: str
    dtype: str
    seconds: float
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.seconds / max(self.peer_seconds, _SHORTEST_PEER_SECONDS)


def _tensors(call: Call) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(call) if isinstance(leaf, torch.Tensor)]


def _elements(call: Call) -> int:
    return max((tensor.numel() for tensor in _tensors(call)), default=0)


def _seconds(function: Callable[..., object], call: Call, repeats: int = 4) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*call[0], **call[1])
        torch_npu.npu.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def _grown(call: Call, sizes: set[int], factor: int) -> Call:
    """Repeats each axis that has one of these sizes, which keeps indices and domains valid."""

    def grow(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.repeat([factor if size in sizes else 1 for size in tensor.shape])

    grown: Call = tree_map_only(torch.Tensor, grow, call)
    return grown


def _realistic(run: Callable[[Call], float], calls: Iterable[Call]) -> Call | None:
    """The first sample that can be grown along all its axes, or else along those of one size."""
    for call in calls:
        sizes = {size for tensor in _tensors(call) for size in tensor.shape if size > 1}
        for chosen in [sizes, *({size} for size in sorted(sizes))] if sizes else []:
            with contextlib.suppress(Exception):
                run(call)
                for power in range(1, 20):
                    grown = _grown(call, chosen, 2**power)
                    is_slow = run(grown) > _ENOUGH_SECONDS and run(grown) > _ENOUGH_SECONDS
                    if is_slow or _elements(grown) >= _ENOUGH_ELEMENTS:
                        return grown
    return None


def _on_device(call: Call, dtype: torch.dtype | None, on_host: Iterable[str] = ()) -> Call:
    def move(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to("npu", dtype if dtype and tensor.is_floating_point() else tensor.dtype)

    arguments, keywords = tree_map_only(torch.Tensor, move, call)
    return arguments, keywords | {name: call[1][name] for name in on_host if name in call[1]}


def standard_operators(names: list[str]) -> Iterator[Timing]:
    """The peer is the CPU in float32."""
    opinfo = importlib.import_module("opinfo")
    for op in opinfo.operators(torch.float32, random=True):
        name = opinfo.full_name(op)
        if names and name not in names:
            continue
        samples = sorted(opinfo.samples(op, torch.float32, 12), key=_elements, reverse=True)
        call = _realistic(lambda call, op=op: _seconds(op, call, 1), samples[:_SAMPLES_TRIED])  # type: ignore[misc]
        if call is None:
            continue
        for dtype in DTYPES:
            with contextlib.suppress(Exception):  # The chip lacks some dtypes.
                seconds = _seconds(op, _on_device(call, dtype))
                yield Timing(name, name_of(dtype), seconds, _seconds(op, call))


def vendor_operators(names: list[str]) -> Iterator[Timing]:
    """The CPU has no such operators, so the peer is its float32 `exp` of every tensor."""
    samples = importlib.import_module("operator_samples")
    on_host = samples.declared("ON_HOST")
    for name, keywords in samples.local_samples().items():
        if names and name not in names:
            continue
        op = samples.overload_named(name)

        def run(call: Call, op: Any = op) -> float:
            return _seconds(op, _on_device(call, None, on_host), 1)

        call = _realistic(run, [((), each) for each in keywords[:_SAMPLES_TRIED]])
        if call is None:
            continue
        tensors = _tensors((tuple(tree_leaves(op(**_on_device(call, None, on_host)[1]))), call[1]))
        peer = _seconds(torch.exp, ((torch.ones(sum(map(torch.numel, tensors))),), {}))
        seconds = _seconds(op, _on_device(call, None, on_host))
        yield Timing(name, name_of(_tensors(call)[0].dtype), seconds, peer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these operators")
    parser.add_argument("--vendor", action="store_true", help="the vendor's, not PyTorch's")
    parser.add_argument("--over", type=float, default=3, help="the smallest ratio to print")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    timings = list((vendor_operators if arguments.vendor else standard_operators)(arguments.names))
    for each in sorted(timings, key=lambda each: -each.ratio):
        if each.ratio > arguments.over:
            print(f"{each.ratio:7.1f} {each.seconds * 1e3:8.2f} ms  {each.operator}, {each.dtype}")
    print(f"{len({each.operator for each in timings})} operators were timed.")


if __name__ == "__main__":
    main()
