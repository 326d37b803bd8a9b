import os

import pytest

from helpers import run_python
from torch_npu import _threads

needs_two_cores = pytest.mark.skipif(_threads.usable_cores() < 2, reason="there is one core")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_threads, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert _threads.usable_cores() == cores


@needs_two_cores
@pytest.mark.parametrize(("choice", "threads"), [("", 1), ("torch.set_num_threads(99)", 99)])
def test_the_default_follows_the_affinity_and_a_choice_stands(choice, threads):
    program = f"""
        import os, torch
        {choice}
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.ones(1).npu()
        assert torch.get_num_threads() == {threads}
        """
    run_python(program, OMP_NUM_THREADS="", MKL_NUM_THREADS="")


@needs_two_cores
def test_ranks_on_one_host_share_the_cores(tmp_path):
    program = f"""
        import os, torch, torch.distributed as dist
        from torch_npu._threads import usable_cores
        share = min(torch.get_num_threads(), usable_cores() // 2)
        rank = int(os.fork() == 0)
        dist.init_process_group("hccl", "file://{tmp_path}/store", rank=rank, world_size=2)
        assert torch.get_num_threads() == share
        assert rank == 1 or os.wait()[1] == 0
        """
    run_python(program, OMP_NUM_THREADS="", MKL_NUM_THREADS="")
