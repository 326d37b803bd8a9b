"""Helpers for tests that need several devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist

from torch_npu import npu
from torch_npu.testing.common_utils import Test, skip_unless


class TestSkip(NamedTuple):
    exit_code: int
    message: str


TEST_SKIPS = {
    "multi-npu": TestSkip(75, "Needs several devices"),
    **{f"multi-npu-{count}": TestSkip(75, f"Needs {count} devices") for count in range(1, 9)},
    "hccl": TestSkip(76, "Needs HCCL"),
    "known_issues": TestSkip(77, "Known to fail"),
}


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    return skip_unless(
        lambda: npu.device_count() >= npu_number_needed,
        f"Needs {npu_number_needed} devices (SOFTNPU_DEVICES)",
    )


def init_pg(
    backend: str = "hccl", world_size: int = 1, rank: int = 0, file_name: str = "file://"
) -> None:
    if backend == "hccl":
        npu.set_device(rank)
    dist.init_process_group(backend, f"file://{file_name}", rank=rank, world_size=world_size)


def with_comms(func: Callable[..., None]) -> Callable[..., None]:
    """Runs a method of PyTorch's `DTensorTestBase` in a group: on gloo if devices are too few."""

    @functools.wraps(func)
    def in_group(self: Any, *args: Any, **kwargs: Any) -> None:
        backend = "hccl" if npu.device_count() >= self.world_size else "gloo"
        init_pg(backend, self.world_size, self.rank, self.file_name)
        npu.manual_seed(0)
        func(self, *args, **kwargs)
        self.destroy_pg()

    return in_group
