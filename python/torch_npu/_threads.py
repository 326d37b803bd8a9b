"""Lowers PyTorch's default number of threads to this process's share of the cores."""

import math
import os
from pathlib import Path

import torch

_CGROUPS = Path("/sys/fs/cgroup")

# The count that the program has not chosen: PyTorch's default at first, and later ours.
_default_threads = torch.get_num_threads()


def _quota_files() -> list[list[Path]]:
    """For this process's cgroup and each above it, the files with a quota and its period."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    version_1 = [_CGROUPS / "cpu" / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [version_1, *([_CGROUPS / group / "cpu.max"] for group in (own, *own.parents))]


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if a quota limits its time on them."""
    cores = len(os.sched_getaffinity(0))
    for files in _quota_files():
        if all(file.exists() for file in files):
            quota, period = (word for file in files for word in file.read_text().split())
            if quota.isdecimal():  # It is "max" or -1 if there is no limit.
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def share_cores(processes: int) -> None:
    """Does nothing if the program or its environment has chosen a number of threads."""
    global _default_threads
    is_chosen = any(map(os.environ.get, ("OMP_NUM_THREADS", "MKL_NUM_THREADS")))
    if is_chosen or torch.get_num_threads() != _default_threads:
        return
    share = max(1, usable_cores() // processes)
    if share < _default_threads:
        torch.set_num_threads(share)
        _default_threads = share
