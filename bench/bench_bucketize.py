"""A chip has one route, so each is measured in a process of its own."""

from collections.abc import Iterator
from functools import partial

import torch

from measure import Row, best_times, duration, output_of

_ROUTES = {"aclnnSearchSorted": "Ascend910B1", "aclnnBucketize": "Ascend950PR_9599"}


def seconds(device: str, count: int) -> float:
    values, boundaries = torch.rand(1 << 22).to(device), torch.rand(count).sort().values.to(device)
    return best_times(partial(torch.bucketize, values, boundaries))[0]


def rows() -> Iterator[Row]:
    for count in (16, 1024, 1 << 20):
        cpu = seconds("cpu", count)
        for route, chip in _ROUTES.items():
            program = f"import bench_bucketize; print(bench_bucketize.seconds('npu', {count}))"
            ours = output_of(program, SOFTNPU_SOC=chip)
            work = f"`bucketize`, {count:,} boundaries, `{route}`"
            yield Row(work, duration(ours), f"{duration(cpu)}, CPU", cpu / ours, 8)
