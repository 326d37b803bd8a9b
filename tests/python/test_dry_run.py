import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import clean_environment, run_python, softnpu_command

PROGRAMS = Path(__file__).with_name("dry_run_programs.py")
EXAMPLES = Path(__file__).parents[2] / "examples" / "dry_run"


def run_programs(options, programs):
    done = softnpu_command(
        "run", *options.split(), "--", sys.executable, PROGRAMS, *programs.split()
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def rank_zero_of(size, folder, program, **settings):
    settings |= {"SOFTNPU_DEVICES": str(size), "WORLD_SIZE": str(size), "OMP_NUM_THREADS": "1"}
    settings |= {"TEST_STORE": f"file://{folder}/store", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, PROGRAMS, program],
            env=clean_environment(RANK=str(rank), LOCAL_RANK=str(rank), **settings),
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(size)
    ]
    try:
        outputs = [rank.communicate(timeout=240)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * size
    return json.loads(outputs[0].splitlines()[-1])


def test_peaks_equal_the_real_runs():
    assert run_programs("--dry", "peaks") == run_programs("", "peaks")


@pytest.mark.parametrize("size", [2, pytest.param(4, marks=pytest.mark.full)])
def test_one_rank_has_the_peak_of_a_real_sharded_run(tmp_path, size):
    (real,) = rank_zero_of(size, tmp_path, "sharded_peak")
    (dry,) = run_programs(f"--dry --ranks {size}", "sharded_peak")
    assert dry == pytest.approx(real, rel=0.01)


@pytest.mark.parametrize("options", ["", "--check --schedule lazy"])
def test_what_runs_and_what_is_made_up(options):
    programs = """
        the_chips_memory_is_free_for_the_host small_and_integer_work_is_right
        skipped_results_are_zeros_in_used_memory made_up_data_is_followed
        made_up_numbers_trip_no_check made_up_indices_are_valid masks_give_true_shapes
        graphs_replay own_kernels_are_skipped_by_size
    """
    if options:
        programs += " disjoint_rows_are_no_race races_are_found"
    else:
        programs += " many_small_tensors_stay_within_the_budget"
    run_programs(f"--dry {options}", programs)


@pytest.mark.parametrize("rank", [0, 11])
def test_one_rank_of_many(rank):
    programs = "peers_are_twins objects_and_subgroups parallel_training"
    run_programs(f"--dry --ranks 16 --rank {rank}", programs)


def test_real_ranks_skip_together(tmp_path):
    rank_zero_of(2, tmp_path, "real_ranks_skip_together", SOFTNPU_DRY="1")


def test_a_rank_gets_torchruns_variables():
    done = softnpu_command("run", "--dry", "--ranks=20", "--rank=17", "--", "env")
    expected = "RANK=17 WORLD_SIZE=20 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 GROUP_RANK=2"
    assert set(expected.split()) <= set(done.stdout.splitlines())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--ranks 4", "needs --dry"),
        ("--dry --rank 1", "needs --ranks"),
        ("--dry --ranks 4 --rank 4", "from 0 to 3"),
        ("--dry --ranks 4 --rank -1", "from 0 to 3"),
        ("--dry --ranks 0", "from 1 to"),
        ("--dry --ranks 4 --devices 0", "number of devices"),
    ],
)
def test_bad_ranks_are_refused(options, cause):
    done = softnpu_command("run", *options.split(), "--", "true")
    assert done.returncode == 2
    assert cause in done.stderr


def test_checkpoints_are_kept(tmp_path):
    (tmp_path / "old").mkdir()
    for name in ("weights", "model.safetensors", "last.ckpt", "old/step.pt"):
        torch.save(torch.ones(3), tmp_path / name)
    saved = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    program = f"""
        import os, shutil, pytest, safetensors.torch, torch
        os.chdir({str(tmp_path)!r})
        state = {{"weight": torch.ones(1 << 20, device="npu")}}
        with pytest.warns(match="Its values mean nothing"):
            torch.save(state, "new.pt")
        torch.save(state, "new.pt")
        for lose in (
            lambda: torch.save(state, "weights"),
            lambda: safetensors.torch.save_file(state, "model.safetensors"),
            lambda: open("last.ckpt", "wb"),
            lambda: os.replace("new.pt", "last.ckpt"),
            lambda: os.remove("model.safetensors"),
            lambda: os.chdir("/") or shutil.rmtree({str(tmp_path / "old")!r}),
        ):
            with pytest.raises(PermissionError, match="dry run"):
                lose()
        assert torch.load({str(tmp_path / "last.ckpt")!r}).sum() == 3
        """
    assert run_python(program, SOFTNPU_DRY="1").stderr.count("this is a dry run") == 1
    assert saved == {path: path.read_bytes() for path in saved}


def test_what_the_host_cannot_hold_is_an_error():
    program = """
        import pytest, torch, torch_npu
        huge = torch.ones(torch_npu._C.host_memory() - (256 << 20), dtype=torch.uint8, device="npu")
        with pytest.raises(RuntimeError, match="takes real memory|can't allocate"):
            huge.cpu()
        with pytest.raises(RuntimeError, match="cannot skip aten::_unique2"):
            huge.unique()
        assert torch.ones(2, device="npu").sum() == 2
        """
    run_python(program, SOFTNPU_DRY="1", SOFTNPU_MEMORY="4T")


def test_the_report(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('hccl')\n"
        "weights = torch.ones(1 << 30, device='npu')\n"
        "dist.all_reduce(weights)\n"
        "dist.all_gather_into_tensor(torch.empty(1 << 32, device='npu'), weights)\n"
        "weights[0].item()\n"
        "weights[:8].nonzero()\n"
        "torch.ones(1, device='npu').item()\n"
        "late = torch.ones(1 << 28, device='npu')  # <after the peak>\n"
    )
    reports = [f"--report={tmp_path / name}" for name in ("r.json", "r.html", "r.sarif")]
    done = softnpu_command("run", "--dry", "--ranks=4", *reports, "--", sys.executable, script)
    assert "npu:0 peaked at 20.00 GiB allocated" in done.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    made_up = {
        (each["kind"], each["line"]) for each in report["findings"] if each["kind"] != "sync"
    }
    assert made_up == {("skipped-value", 6), ("skipped-shape", 7)}
    assert report["dry_run"]
    assert report["collectives"] == [
        {"name": "HcclAllGather", "ranks": 4, "calls": 1, "bytes": 16 << 30},
        {"name": "HcclAllReduce", "ranks": 4, "calls": 1, "bytes": 4 << 30},
    ]
    (memory,) = report["memory"]
    assert [(each["line"], each["bytes"] >> 30) for each in memory["holders"]] == [(5, 16), (3, 4)]
    assert sum(each["bytes"] for each in memory["holders"]) == memory["peak_allocated"]
    page = (tmp_path / "r.html").read_text()
    assert all(part in page for part in ("<svg", "64.00 GiB", "job.py:5", "HcclAllGather"))


def test_pytests_option(tmp_path):
    (tmp_path / "test_large.py").write_text(
        "import torch\ndef test(): assert torch.ones(1 << 33, device='npu')[0] == 0"
    )
    command = [sys.executable, "-m", "pytest", "--softnpu-dry"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True)
    assert b"1 passed" in done.stdout


@pytest.mark.parametrize(
    ("options", "example", "expected"),
    [
        ([], "generate_7b.py", "6.7B parameters, 2052 tokens"),
        ([], "train_7b.py", "torch.OutOfMemoryError: NPU out of memory"),
        (["--ranks=64"], "fsdp_70b.py", "70.6B parameters on 64 ranks"),
    ],
)
def test_examples(options, example, expected):
    done = softnpu_command("run", "--dry", *options, "--", sys.executable, EXAMPLES / example)
    assert expected in done.stdout + done.stderr
    assert (done.returncode == 0) == ("Error" not in expected)
