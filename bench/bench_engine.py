"""The engine of examples/llm.py, on a model of the demo's shape, and its row-wise kernels."""

import importlib.util
import os
import runpy
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import llama_peer
import torch_npu
from bench_model import demo_model, prefill
from compare import READ_BYTES, READERS, Shape, call_on, name_of, speed
from figures import speed_row
from measure import measure
from worker import Side, Work

CONTEXT = 64  # Tokens in the cache at each decode step.
_BUSY_STEPS = 40


def _engine(batch: int, length: int, int8: bool = False) -> Any:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "llm.py"))
    return example["Engine"](demo_model("cpu", torch.float16), batch, length, int8)


def _prefill() -> Work:
    return partial(_engine(1, 512).prefill, [list(range(512))])


def decode(batch: int, int8: bool = False) -> Work:
    engine = _engine(batch, CONTEXT + 1, int8)
    engine.prefill([list(range(CONTEXT))] * batch)
    return partial(engine.decode, [1] * batch, [CONTEXT] * batch)


def _transformers_decode(dtype: torch.dtype) -> Work:
    model = demo_model("cpu", dtype)
    cache = model(torch.arange(CONTEXT)[None], logits_to_keep=1).past_key_values

    def step() -> None:
        model(torch.ones(1, 1, dtype=torch.int64), past_key_values=cache)
        cache.crop(-1)

    return step


def _llama_cpp(name: str, model: Path, tokens: int, position: int, sequences: int = 1) -> Side:
    arguments = str(model), torch.get_num_threads(), tokens, position, sequences
    return Side(name, partial(llama_peer.evaluate, *arguments), fresh=True)


def _llama_cpp_rows(folder: Path) -> Iterator[str]:
    llama_peer.write_model(float16 := folder / "float16.gguf")
    llama_peer.write_model(int8 := folder / "int8.gguf", quantized=True)
    prefilling = _llama_cpp("llama.cpp", float16, 512, 0)
    yield speed("prefill, 512 tokens", Side("softnpu", _prefill), [prefilling], 1)
    for work, batch, model, target in [
        ("decode, batch 1", 1, float16, 1.15),
        ("decode, W8A8 against Q8_0", 1, int8, 1.2),
        ("decode, batch 8", 8, float16, 1.8),
    ]:
        ours = Side("softnpu", partial(decode, batch, int8=model == int8))
        yield speed(work, ours, [_llama_cpp("llama.cpp", model, 1, CONTEXT, batch)], target)


def _decode_beside_spinners(count: int) -> Work:
    """Reports the time of a step while so many other processes want a core."""
    step = decode(1)

    def seconds_per_step() -> float:
        spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
        try:
            return timeit.timeit(step, number=_BUSY_STEPS) / _BUSY_STEPS
        finally:
            for spinner in spinners:
                spinner.kill()
                spinner.wait()

    step()
    return seconds_per_step


def _decode_rows() -> Iterator[str]:
    """All sides share their rounds, so every row shows the same figure for the same work."""
    transformers = [
        Side(f"Transformers, {name_of(dtype)}", partial(_transformers_decode, dtype))
        for dtype in (torch.float32, torch.float16, torch.bfloat16)
    ]
    ours, *others = measure(Side("softnpu", partial(decode, 1)), *transformers, *READERS, rounds=5)
    fastest, reading = (
        min(figures, key=lambda figure: figure.median)
        for figures in (others[: len(transformers)], others[len(transformers) :])
    )
    yield speed_row("decode, batch 1", ours, fastest, 2)
    weights = demo_model("cpu", torch.float16).num_parameters()
    rate, limit = ours.as_rate(2 * weights, "GB/s"), reading.as_rate(READ_BYTES, "GB/s")
    yield speed_row("weights read at batch 1", rate, limit, 0.9)

    busy, idle = (
        Side(name, partial(_decode_beside_spinners, count), reports=True)
        for name, count in (("busy", len(os.sched_getaffinity(0))), ("idle", 0))
    )
    crowded, alone = measure(busy, idle, rounds=3)
    yield speed_row("decode beside a spinning process a core", crowded, alone, 0.33)


def _rms_norm(x: torch.Tensor, gamma: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, gamma.shape, gamma, 1e-6)


def _swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate) * value


def _rotary_mul(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _call_operator(name: str, shapes: list[Shape]) -> Work:
    return call_on(getattr(torch_npu, name), shapes, "npu", torch.float16)


def _kernel_row(name: str, formula: Callable[..., torch.Tensor], *shapes: Shape) -> str:
    ours = Side("softnpu", partial(_call_operator, name, list(shapes)))
    peer = Side("CPU float16", partial(call_on, formula, shapes, "cpu", torch.float16))
    return speed(f"`{name}` 4096x4096, float16", ours, [peer], 2)


def rows() -> Iterator[str]:
    if all(map(importlib.util.find_spec, ("gguf", "llama_cpp"))):
        with tempfile.TemporaryDirectory() as folder:
            yield from _llama_cpp_rows(Path(folder))
    else:
        print("llama.cpp's rows need `pip install '.[bench]'`.", file=sys.stderr)
    transformers = Side("Transformers, float32", partial(prefill, "cpu", torch.float32))
    yield speed("prefill, 512 tokens", Side("softnpu", _prefill), [transformers], 1)
    yield from _decode_rows()
    yield _kernel_row("npu_rms_norm", _rms_norm, (4096, 4096), (4096,))
    yield _kernel_row("npu_swiglu", _swiglu, (4096, 4096))
    angles = (1, 4096, 1, 128)
    yield _kernel_row("npu_rotary_mul", _rotary_mul, (1, 4096, 32, 128), angles, angles)
