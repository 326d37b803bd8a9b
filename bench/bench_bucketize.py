"""`bucketize`, which uses a different kernel on the 950 than on earlier chips."""

from collections.abc import Iterator
from functools import partial

import torch

from figures import speed_row
from measure import measure
from worker import Side, Work

_CHIPS = {"aclnnSearchSorted": "Ascend910B1", "aclnnBucketize": "Ascend950PR_9599"}


def _bucketize(device: str, count: int) -> Work:
    values, boundaries = torch.rand(1 << 22).to(device), torch.rand(count).sort().values.to(device)
    return partial(torch.bucketize, values, boundaries)


def rows() -> Iterator[str]:
    for count in (16, 1024, 1 << 20):
        sides = [
            Side(kernel, partial(_bucketize, "npu", count), {"SOFTNPU_SOC": chip})
            for kernel, chip in _CHIPS.items()
        ]
        *ours, cpu = measure(*sides, Side("CPU", partial(_bucketize, "cpu", count)))
        for figure in ours:
            yield speed_row(f"`bucketize`, {count:,} boundaries, `{figure.name}`", figure, cpu, 8)
