"""The engine of examples/llm.py, on a model of the demo's shape."""

import runpy
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import torch_npu
from bench_model import demo_model, prefill
from measure import Row, Work, best_times, read_bandwidth, speed

CONTEXT = 64  # Tokens in the cache at each decode step.

Engine = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "llm.py"))["Engine"]


def _decode(model: Any, batch: int, int8: bool = False) -> Work:
    engine = Engine(model, batch, CONTEXT + 1, int8)
    engine.prefill([list(range(CONTEXT))] * batch)
    return lambda: engine.decode([1] * batch, [CONTEXT] * batch)


def _transformers_decode(dtype: torch.dtype) -> Work:
    model = demo_model("cpu", dtype)
    cache = model(torch.arange(CONTEXT)[None]).past_key_values

    def step() -> None:
        model(torch.ones(1, 1, dtype=torch.int64), past_key_values=cache)
        cache.crop(-1)

    return step


def _against_llama_cpp(decode: Work, fill: Work) -> Iterator[Row | str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            from llama_peer import LlamaCpp

            peer = LlamaCpp(Path(folder))
        except ImportError as error:
            yield f"| llama.cpp's rows are left out (`pip install '.[bench]'`): {error} | | | | |"
            return
    yield speed("prefill, 512 tokens", fill, {"llama.cpp": lambda: peer.run([1] * 512, 0)}, 1)
    yield speed("decode, batch 1", decode, {"llama.cpp": lambda: peer.run([1], CONTEXT)}, 0.9)


def _model_rows() -> Iterator[Row | str]:
    model = demo_model("cpu", torch.float16)
    decode, long = _decode(model, 1), Engine(model, 1, 512)

    def fill() -> object:
        return long.prefill([list(range(512))])

    yield from _against_llama_cpp(decode, fill)
    peers = {"Transformers, float32": prefill("cpu", torch.float32)}
    yield speed("prefill, 512 tokens", fill, peers, 1)
    peers = {
        f"Transformers, {name}": _transformers_decode(getattr(torch, name))
        for name in ("float32", "float16", "bfloat16")
    }
    yield speed("decode, batch 1", decode, peers, 2)
    yield speed("decode, batch 1, W8A8", _decode(model, 1, int8=True), {"float16": decode}, 1.4)

    weights, square = model.num_parameters(), torch.randn(2048, 2048)
    one, eight, large = best_times(
        decode, _decode(model, 8), lambda: torch.nn.functional.linear(square, square)
    )
    rate, limit = 2 * weights / one / 1e9, read_bandwidth() / 1e9
    yield Row(
        "weights read at batch 1", f"{rate:.1f} GB/s", f"{limit:.1f} GB/s, reading", rate / limit
    )
    rate, limit = 16 * weights / eight / 1e9, 2 * 2048**3 / large / 1e9
    peer = f"{limit:.0f} GFLOP/s, CPU float32 `linear`"
    yield Row("decode, batch 8", f"{rate:.0f} GFLOP/s", peer, rate / limit, 0.6)


def _rms_norm(x: torch.Tensor, gamma: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, gamma.shape, gamma, 1e-6)


def _swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, value = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * value


def _rotary_mul(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _row_kernel(formula: Any, *shapes: tuple[int, ...]) -> Row:
    name, host = f"npu{formula.__name__}", [torch.randn(shape).half() for shape in shapes]
    operator, device = getattr(torch_npu, name), [tensor.to("npu") for tensor in host]
    peers = {"CPU float16": lambda: formula(*host)}
    return speed(f"`{name}` 4096x4096, float16", lambda: operator(*device), peers, 2)


def rows() -> Iterator[Row | str]:
    yield from _model_rows()
    yield _row_kernel(_rms_norm, (4096, 4096), (4096,))
    yield _row_kernel(_swiglu, (4096, 4096))
    yield _row_kernel(_rotary_mul, (1, 4096, 32, 128), (1, 4096, 1, 128), (1, 4096, 1, 128))
