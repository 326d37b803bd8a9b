"""What SOFTNPU_CHECK=1 costs. Settings are read once, so each figure has a process of its own."""

from collections.abc import Iterator

import torch

from bench_model import demo_model
from measure import Row, best_times, duration, output_of, resident_bytes
from torch_npu import npu


def generation_seconds() -> float:
    model, prompt = demo_model("npu", torch.float16), torch.arange(32, device="npu")[None]
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    return best_times(lambda: model.generate(prompt, **options))[0]


def memory_after(tasks: int) -> float:
    x, sides = torch.ones(16, device="npu"), [npu.Stream(), npu.Stream()]
    for turn in range(tasks // 100):
        sides[turn % 2].wait_stream(npu.current_stream())
        with npu.stream(sides[turn % 2]):
            for _ in range(50):
                x.add_(x * 0)
        npu.current_stream().wait_stream(sides[turn % 2])
    npu.synchronize()
    return resident_bytes() / 2**20


def _measured(call: str, check: str) -> float:
    return output_of(f"import bench_checker; print(bench_checker.{call})", SOFTNPU_CHECK=check)


def rows() -> Iterator[Row]:
    on, off = (_measured("generation_seconds()", check) for check in "10")
    peer = f"{duration(off)}, checker off"
    yield Row("demo model, 8 tokens, checker on", duration(on), peer, on / off, 1.5, is_cost=True)
    many, few = (_measured(f"memory_after({tasks})", "1") for tasks in (10**6, 10**4))
    work, peer = "peak memory over a million checked tasks", f"{few:.0f} MiB, over 10,000"
    yield Row(work, f"{many:.0f} MiB", peer, many / few, 1.01, is_cost=True)
