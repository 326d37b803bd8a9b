import json
import pickle
import sys

import pytest
import torch
from torch.cuda import _memory_viz

from helpers import run_python, softnpu_command
from torch_npu.npu import memory


@pytest.fixture(autouse=True)
def stop_recording():
    yield
    memory._record_memory_history(None)


def make_weights():
    return torch.empty(3_000_001, dtype=torch.uint8, device="npu")


def trace_of(address):
    return [each for each in memory._snapshot()["device_traces"][0] if each.get("addr") == address]


def block_at(address):
    blocks = (block for segment in torch.npu.memory_snapshot() for block in segment["blocks"])
    return next(block for block in blocks if block["address"] == address)


def test_pytorchs_viewer_reads_a_snapshot(tmp_path):
    torch.npu.empty_cache()
    memory._record_memory_history(stacks="python")
    kept, freed = make_weights(), make_weights()
    del freed
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 46, device="npu")
    memory._dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    assert block_at(kept.data_ptr())["frames"][0]["name"] == "make_weights"
    assert snapshot["device_traces"][0][-1]["action"] == "oom"
    assert "total_reserved" in _memory_viz.segsum(snapshot)
    assert "raise OutOfMemoryError" in _memory_viz.trace(snapshot)


@pytest.mark.parametrize(
    ("options", "has_frames"),
    [
        ({}, [True, True, True]),
        ({"context": "alloc"}, [True, False, False]),
        ({"context": None}, [False, False, False]),
        ({"enabled": "state"}, []),
    ],
)
def test_what_is_recorded(options, has_frames):
    memory._record_memory_history(stacks="python", **options)
    weights = make_weights()
    address = weights.data_ptr()
    assert bool(block_at(address)["frames"]) == (options.get("context", "all") is not None)
    del weights
    trace = [each for each in trace_of(address) if "segment" not in each["action"]]
    assert [bool(each["frames"]) for each in trace] == has_frames
    actions = ["alloc", "free_requested", "free_completed"][: len(has_frames)]
    assert [(each["action"], each["size"]) for each in trace] == [(a, 3_000_001) for a in actions]


def test_the_trace_keeps_its_newest_entries():
    memory._record_memory_history(stacks="python", max_entries=2)
    make_weights()
    actions = [each["action"] for each in memory._snapshot()["device_traces"][0]]
    assert actions == ["free_requested", "free_completed"]
    with pytest.raises(ValueError, match="context must be one of"):
        memory._record_memory_history(context="everything")


def test_the_segments_of_one_pool():
    pool = torch.npu.MemPool()
    with torch.npu.use_mem_pool(pool):
        weights = make_weights()
    assert [each["address"] for each in torch.npu.memory_snapshot(pool.id)] == [weights.data_ptr()]


def test_running_out_names_the_largest_holder():
    weights = [torch.empty(64 << 20, dtype=torch.uint8, device="npu") for _ in range(3)]
    line = sys._getframe().f_lineno - 1
    with pytest.raises(torch.OutOfMemoryError, match=f"in 3 blocks from {__file__}:{line}"):
        torch.empty(1 << 46, device="npu")
    del weights


def test_expandable_segments():
    program = """
        import torch
        mebibytes = lambda count: torch.ones(count << 20, dtype=torch.uint8, device="npu")
        first, second, third = mebibytes(45), mebibytes(45), mebibytes(1 + 1)
        del first, second
        whole = mebibytes(90)
        assert torch.npu.memory_reserved() == 100 << 20
        del whole
        torch.npu.empty_cache()
        (segment,) = torch.npu.memory_snapshot()
        assert (segment["total_size"], segment["is_expandable"]) == (20 << 20, True)
        assert third.cpu().all()
        torch.npu.memory._set_allocator_settings("expandable_segments:False")
        fourth = mebibytes(2)
        assert sorted(s["is_expandable"] for s in torch.npu.memory_snapshot()) == [False, True]
        """
    run_python(program, PYTORCH_NPU_ALLOC_CONF="expandable_segments:True")


@pytest.mark.parametrize("limits", ["strict", "enforce"])
def test_a_bad_option_is_refused_only_if_strict(limits):
    catch = "raises(RuntimeError" if limits == "strict" else "warns(Warning"
    program = f"""
        import pytest, torch
        with pytest.{catch}, match="Unrecognized key 'expandable'"):
            torch.ones(1).npu()
        """
    run_python(program, PYTORCH_NPU_ALLOC_CONF="expandable:True", SOFTNPU_LIMITS=limits)


def test_a_killed_process_keeps_its_peak_in_the_report(tmp_path):
    program = (
        "import os, torch\n"
        "for size in range(3000): torch.empty(size, device='npu')\n"
        "torch.empty(1 << 25, device='npu')\n"
        "os.kill(os.getpid(), 9)"
    )
    softnpu_command("run", f"--report={tmp_path / 'r.json'}", "--", sys.executable, "-c", program)
    (device,) = json.loads((tmp_path / "r.json").read_text())["memory"]
    assert [(each["line"], each["bytes"] >> 20) for each in device["holders"]] == [(3, 128)]
