import csv
import json
import re
import threading

import pytest
import torch

import torch_npu
from helpers import run_python


def table(folder, name):
    (path,) = folder.rglob(f"ASCEND_PROFILER_OUTPUT/{name}.csv")
    return list(csv.DictReader(path.read_text().splitlines()))


def two_streams():
    x, side = torch.ones(64, 64, device="npu"), torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        x @ x
    x.exp()
    torch.npu.synchronize()
    return side.stream_id


@pytest.mark.parametrize("profile", [torch.profiler.profile, torch_npu.profiler.profile])
def test_the_trace_has_a_lane_for_each_stream(tmp_path, profile):
    kinds = torch.profiler.ProfilerActivity
    with profile(activities=[kinds.CPU, kinds.NPU]) as profiler:
        side = two_streams()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = json.loads((tmp_path / "trace.json").read_text())
    events = trace if profile is torch_npu.profiler.profile else trace["traceEvents"]
    tasks = {event["name"]: event for event in events if event.get("cat") == "kernel"}
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert lanes[tasks["aten::mm"]["tid"]].strip() == f"stream {side}"
    assert lanes[tasks["aten::exp"]["tid"]].strip() == "stream 0"
    call = next(e for e in events if e.get("cat") == "cpu_op" and e["name"] == "aten::mm")
    assert 0 <= tasks["aten::mm"]["ts"] - call["ts"] < 10**7


def test_operators_are_charged_their_tasks_time():
    with torch.profiler.profile() as profiler:
        two_streams()
    (product,) = (event for event in profiler.events() if event.name == "aten::matmul")
    assert product.device_time_total > 0


def test_a_schedule_writes_the_vendors_folder_for_each_cycle(tmp_path):
    with torch_npu.profiler.profile(
        schedule=torch_npu.profiler.schedule(wait=1, warmup=1, active=2, repeat=2),
        on_trace_ready=torch_npu.profiler.tensorboard_trace_handler(tmp_path, "worker"),
    ) as profiler:
        for _ in range(9):
            torch_npu.npu_swiglu(torch.ones(2, 8).npu()).cpu()
            profiler.step()
    tables = list(tmp_path.glob("worker_*_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv"))
    assert len(tables) == 2
    for path in tables:
        rows = csv.DictReader(path.read_text().splitlines())
        assert [row["Name"] for row in rows].count("npu_swiglu") == 2
    assert not hasattr(profiler, "key_averages")


def test_an_option_for_the_hardware_is_named():
    with pytest.raises(NotImplementedError, match="sys_io"):
        torch_npu.profiler._ExperimentalConfig(sys_io=True)


@pytest.mark.parametrize("options", [{}, {"record_shapes": True, "with_stack": True}])
@pytest.mark.parametrize("text", ['layer "attention"', 'layer "一" C:\\temp\\\n\t\x01'])
def test_users_text_reaches_the_trace_unchanged(tmp_path, options, text):
    handler = torch_npu.profiler.tensorboard_trace_handler(tmp_path / 'a "b"')
    with torch_npu.profiler.profile(on_trace_ready=handler, **options) as profiler:
        profiler.add_metadata(text, text)
        with torch.profiler.record_function(text, text):
            two_streams()
    trace = json.loads(next(tmp_path.rglob("trace_view.json")).read_bytes())
    assert json.loads(next(tmp_path.rglob("profiler_metadata.json")).read_bytes())[text] == text
    assert text in {event["name"] for event in trace}
    assert {"labels": "NPU 0"} in [event.get("args") for event in trace]
    assert "aten::exp" in next(tmp_path.rglob("kernel_details.csv")).read_text()


def test_a_running_program_is_profiled_when_its_file_changes(tmp_path):
    dynamic_profile = torch_npu.profiler.dynamic_profile
    dynamic_profile.init(tmp_path)
    dynamic_profile.set_state({"cur_step": 10})
    file, x = tmp_path / "profiler_config.json", torch.ones(4, device="npu")
    config = json.loads(file.read_text()) | {
        "start_step": 13,
        "active": 2,
        "prof_dir": str(tmp_path),
    }
    dynamic_profile.step()
    file.write_text(json.dumps(config))
    for function in (torch.sin, torch.cos, torch.exp, torch.log, torch.sqrt):
        function(x)
        dynamic_profile.step()
    assert [row["Name"] for row in table(tmp_path, "kernel_details")] == ["aten::exp", "aten::log"]
    file.write_text("{")
    with pytest.warns(match="No profile is taken"):
        dynamic_profile.step()


def test_the_folder_has_the_vendors_files_and_columns(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    x, kit = torch.ones(16, 64, device="npu"), torch_npu.profiler
    with kit.profile(
        schedule=kit.schedule(wait=0, warmup=1, active=2, repeat=1),
        on_trace_ready=kit.tensorboard_trace_handler(tmp_path, "worker"),
        experimental_config=kit._ExperimentalConfig(kit.ProfilerLevel.Level1),
        custom_trace_id_callback=lambda: "run 7",
        record_shapes=True,
        profile_memory=True,
    ) as profiler:
        for _ in range(3):
            (x @ x.T).exp()
            profiler.step()
    (run,) = tmp_path.iterdir()
    assert re.fullmatch(r"worker_\d+_\d{17}_ascend_pt", run.name)
    info = json.loads((run / "profiler_info_3.json").read_text())
    assert info["config"]["common_config"]["schedule"]["active"] == 2
    assert json.loads((run / "profiler_metadata.json").read_text()) == {"trace_id": "run 7"}

    kernels = table(run, "kernel_details")
    assert [(row["Step Id"], row["Type"], row["Input Shapes"]) for row in kernels] == [
        (step, *call) for step in "12" for call in [("mm", "16,64;64,16"), ("exp", "16,16")]
    ]
    durations = [float(row["Duration(us)"]) for row in kernels]
    first, _ = table(run, "step_trace_time")
    assert float(first["Computing"]) == pytest.approx(sum(durations[:2]), abs=0.01)
    assert float(first["Free"]) == pytest.approx(float(kernels[1]["Wait Time(us)"]), abs=0.01)
    assert {row["OP Type"]: row["Count"] for row in table(run, "op_statistic")} == {
        "mm": "2",
        "exp": "2",
    }
    product = next(row for row in table(run, "operator_details") if row["Name"] == "aten::matmul")
    assert float(product["Device Total Duration(us)"]) == pytest.approx(durations[0], abs=0.01)

    blocks = table(run, "operator_memory")
    assert [row["Name"] for row in blocks] == ["aten::mm", "aten::exp"] * 2
    assert all(float(row["Size(KB)"]) >= 1 and float(row["Duration(us)"]) > 0 for row in blocks)
    last = table(run, "memory_record")[-1]
    assert float(last["Total Allocated(MB)"]) == pytest.approx(
        torch.npu.memory_allocated() / 2**20, abs=0.001
    )


def test_pytorchs_profile_can_use_the_vendors_handler(tmp_path):
    with torch.profiler.profile(
        on_trace_ready=torch_npu.profiler.tensorboard_trace_handler(tmp_path)
    ):
        two_streams()
    assert "aten::mm" in [row["Name"] for row in table(tmp_path, "kernel_details")]


def test_a_thread_joins_and_leaves_a_profile(tmp_path):
    x, profile = torch.ones(4, device="npu"), torch_npu.profiler.profile

    def work():
        x.sin()
        profile.enable_profiler_in_child_thread()
        with torch.npu.mstx.annotate("joined"):
            x.cos()
        profile.disable_profiler_in_child_thread()
        x.tan()

    with profile(on_trace_ready=torch_npu.profiler.tensorboard_trace_handler(tmp_path)):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    names = {row["Name"] for row in table(tmp_path, "operator_details")}
    assert names & {"aten::sin", "aten::cos", "aten::tan", "joined"} == {"aten::cos", "joined"}
    with pytest.warns(match="No profile"):
        profile.enable_profiler_in_child_thread()


def test_the_older_helper_profiles_one_step_and_exits(tmp_path):
    program = f"""
        import torch
        from torch_npu.utils.profiler import Profile
        x = torch.ones(2).npu()
        for function in (torch.sin, torch.cos, torch.tan):
            Profile(2, "{tmp_path}", "ASCEND_PROFILER").start()
            function(x)
            Profile().end()
            if function is torch.sin:
                torch.npu.synchronize()
        raise AssertionError
    """
    run_python(program, SOFTNPU_SCHEDULE="lazy")
    assert [row["Type"] for row in table(tmp_path, "kernel_details")] == ["cos"]


def test_stacks_and_arrows_lead_from_python_to_the_device(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_WORK_PATH", str(tmp_path))
    with torch_npu.profiler.profile(with_stack=True) as profiler:
        two_streams()
    profiler.export_stacks(tmp_path / "new/stacks", "self_npu_time_total")
    assert "two_streams" in (tmp_path / "new/stacks").read_text()
    events = json.loads(next(tmp_path.glob("profiling_data/*/*/trace_view.json")).read_text())
    ends = {(event["ph"], event["ts"]) for event in events if event["name"] == "torch_to_npu"}
    call, task = sorted(event["ts"] for event in events if event["name"] == "aten::mm")
    assert {("s", call), ("f", task)} <= ends
