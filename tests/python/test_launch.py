"""softnpu.launch and softnpu::launch: users' own kernels as tasks."""

import functools
import gc
import json
import os
import re
import runpy
import sys
import threading
import weakref
from pathlib import Path

import pytest
import torch

import softnpu
import torch_npu
from helpers import captured, faults, held_stream, names, run_python

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "extending"


def scale(factor, x, out):
    torch.mul(x, factor, out=out)


def scaled(x, factor=2, name="scale"):
    out = torch.empty_like(x)
    softnpu.launch(name, functools.partial(scale, factor), reads=[x], writes=[out])
    return out


def at_once(function):
    return function()


def queued(function):
    with held_stream():
        return function()


def replayed(function):
    graph, result = captured(function)
    graph.replay()
    return result


on_every_path = pytest.mark.parametrize("path", [at_once, queued, replayed])


@on_every_path
def test_a_task_is_ordered_among_operators(path):
    x = torch.randn(5, 7)
    on_device = x.npu()
    result = path(lambda: scaled(on_device + 1, 3) - 2)
    torch.testing.assert_close(result.cpu().double(), (x.double() + 1) * 3 - 2, rtol=0, atol=1e-5)


@on_every_path
def test_views_are_the_declared_slices_in_order(path):
    whole, seen = torch.zeros(4, 6, dtype=torch.int16).npu(), []
    source, empty = torch.arange(2).npu(), torch.empty(0, 3).npu()

    def body(values, absent, nothing, part):
        seen.extend([absent, nothing.shape, part.device.type, part.dtype, part.stride()])
        part.numpy()[:] = values.numpy() + 1

    path(lambda: softnpu.launch("t", body, reads=[source, None, empty], writes=[whole[1:, ::3]]))
    expected = torch.zeros(4, 6, dtype=torch.int16)
    expected[1:, ::3] = torch.tensor([1, 2])
    assert torch.equal(whole.cpu(), expected)
    assert seen == [None, (0, 3), "cpu", torch.int16, (6, 3)]


@on_every_path
def test_the_callers_modes_do_not_reach_the_body(path):
    x, seen = torch.ones(2, 2).npu().requires_grad_(), []

    def body(x):
        seen.extend([torch.ones(1).device.type, (x @ x).dtype, torch.is_grad_enabled()])

    with torch.device("npu"), torch.autocast("cpu"):
        path(lambda: softnpu.launch("t", body, reads=[x]))
        torch.npu.synchronize()
    assert seen == ["cpu", torch.float32, False]


def test_a_queued_task_waits_and_has_copied_its_cpu_tensors():
    host, out, ran = torch.ones(3), torch.zeros(3).npu(), []
    with held_stream():
        softnpu.launch(
            "t", lambda x, out: ran.append(out.copy_(x).sum()), reads=[host], writes=[out]
        )
        host.fill_(9)
        assert not ran
    assert out.tolist() == [1, 1, 1]


def test_each_replay_gets_fresh_views():
    def body(step, total):
        total.add_(step.mul_(2)).unsqueeze_(0)
        shapes.append(total.shape)

    total, shapes = torch.zeros(2).npu(), []
    graph, _ = captured(lambda: softnpu.launch("t", body, reads=[torch.ones(2)], writes=[total]))
    assert not shapes
    for _ in range(3):
        graph.replay()
    assert total.tolist() == [6, 6] and shapes == [(1, 2)] * 3


def test_an_update_replaces_a_task():
    x, out = torch.ones(2).npu(), torch.zeros(2).npu()

    def launch(factor):
        softnpu.launch("scale", functools.partial(scale, factor), reads=[x], writes=[out])

    def group():
        torch.npu.graph_task_group_begin(torch.npu.current_stream())
        launch(2)
        return torch.npu.graph_task_group_end(torch.npu.current_stream())

    graph, handle = captured(group)
    stream = torch.npu.current_stream()
    torch.npu.graph_task_update_begin(stream, handle)
    launch(5)
    torch.npu.graph_task_update_end(stream)
    graph.replay()
    assert out.tolist() == [5, 5]


def test_the_task_goes_to_its_tensors_device():
    x = torch.ones(2, device="npu:1")
    with softnpu.trace() as tasks:
        out = scaled(x)
        softnpu.launch("no tensors", lambda: None)
    ours = [(task.name, task.device) for task in tasks if task.name in ("scale", "no tensors")]
    assert ours == [("scale", 1), ("no tensors", 0)] and out.tolist() == [2, 2]


def test_private_formats_show_logical_values(internal_formats):
    x = torch.randn(20, 40).half()
    packed, out = (torch_npu.npu_format_cast(one.npu(), 29) for one in (x, torch.zeros_like(x)))
    softnpu.launch("t", lambda x, out: out[3].copy_(x[17]), reads=[packed], writes=[out])
    assert torch_npu.get_npu_format(out) == 29
    assert torch.equal(out.cpu()[3], x[17]) and out.cpu().count_nonzero() == 40


def test_autograd_notices_a_write_to_a_saved_tensor():
    x = torch.ones(2).npu().requires_grad_()
    y = x.exp()
    softnpu.launch("t", torch.Tensor.zero_, writes=[y])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_launch_in_a_compiled_function():
    compiled = torch.compile(lambda x: scaled(x + 1) + 1, backend="eager")
    assert compiled(torch.ones(2).npu()).tolist() == [5, 5]


@on_every_path
@pytest.mark.parametrize("error", [ZeroDivisionError("no \udc80 good"), SystemExit("no good")])
def test_an_exception_is_the_streams_fault(path, error):
    def broken_kernel():
        raise error

    x = torch.ones(2).npu()
    result = path(lambda: (softnpu.launch("mine", broken_kernel), x + 1)[1])
    with faults(f"in broken_kernel.*{type(error).__name__}: no .*good") as caught:
        torch.npu.synchronize()
    assert "task mine" in str(caught.value) and result.tolist() == [2, 2]


@on_every_path
@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: x.cpu(),
        lambda x: x[0].item(),
        lambda x: torch.npu.synchronize(),
        lambda x: softnpu.launch("inner", lambda: None),
    ],
)
def test_a_body_cannot_use_the_device(path, use):
    x = torch.ones(2).npu()
    path(lambda: softnpu.launch("t", lambda: use(x)))
    with faults("cannot use the device"):
        torch.npu.synchronize()


def test_a_generator_is_not_silently_skipped():
    def body():
        yield

    softnpu.launch("t", body)
    with faults("not be a generator"):
        torch.npu.synchronize()


def test_a_body_cannot_grow_its_view():
    softnpu.launch("t", lambda out: out.resize_(1000), writes=[torch.ones(2).npu()])
    with faults("not resizable"):
        torch.npu.synchronize()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x: {"name": 3}, TypeError, "name must be a str"),
        (lambda x: {"name": ""}, ValueError, "one line of text"),
        (lambda x: {"name": "two\nlines"}, ValueError, "one line of text"),
        (lambda x: {"body": None}, TypeError, "must be callable"),
        (lambda x: {"reads": x}, TypeError, "reads must be a list of tensors"),
        (lambda x: {"writes": [x, 1]}, TypeError, r"writes\[1\] must be a tensor"),
        (lambda x: {"writes": [x.cpu()]}, ValueError, r"writes\[0\] must be on an NPU"),
        (lambda x: {"reads": [x.to("meta")]}, ValueError, "is on meta"),
        (lambda x: {"reads": [x.cpu().to_sparse()]}, ValueError, "must be a strided tensor"),
        (lambda x: {"reads": [x], "writes": [x.to("npu:1")]}, ValueError, "is on npu:1"),
    ],
)
def test_a_bad_argument_raises_at_the_launch(arguments, error, message):
    arguments = {"name": "t", "body": print} | arguments(torch.ones(2).npu())
    with softnpu.trace() as tasks, pytest.raises(error, match=message):
        softnpu.launch(**arguments)
    assert not tasks


@pytest.mark.parametrize("name", ['say "hi" \\ </script> {0} %s 核', "HostCallback", "aten::add"])
def test_a_name_is_only_text(name, tmp_path):
    x = torch.ones(2).npu()
    with softnpu.trace() as tasks:
        graph, out = captured(scaled, x, 2, name)
    graph.debug_dump(tmp_path / "graph.json")
    with torch_npu.profiler.profile() as profile:
        graph.replay()
        assert out.tolist() == [2, 2]
    profile.export_chrome_trace(str(tmp_path / "profile.json"))
    assert name in names(tasks)
    dumped, profiled = (
        json.loads((tmp_path / f"{file}.json").read_bytes()) for file in ("graph", "profile")
    )
    for events in (dumped["traceEvents"], profiled):
        assert name in [event.get("name") for event in events]


@on_every_path
def test_a_body_is_released_with_its_task(path):
    def body():
        pass

    reference = weakref.ref(body)
    path(functools.partial(softnpu.launch, "t", body))
    del body
    torch.npu.synchronize()
    gc.collect()
    assert reference() is None


def test_a_view_that_escapes_stays_mapped():
    kept, large = [], torch.ones(8 << 20).npu()
    softnpu.launch("t", kept.append, reads=[large])
    del large
    torch.npu.synchronize()
    torch.npu.empty_cache()
    assert kept[0][-1] == 1


def test_a_callback_can_wait_for_a_task():
    caller, seen = torch.npu.Stream(), []
    x = torch.ones(2).npu()
    torch.npu.synchronize()
    torch.npu._subscribe_report(caller)
    torch.npu._launch_host_func(
        caller, lambda x: seen.append(queued(lambda: scaled(x)).tolist()), x
    )
    torch.npu._unsubscribe_report(caller)
    assert seen == [[2, 2]]


def test_threads_overfill_their_queues():
    def count(stream):
        with torch.npu.stream(stream):
            total = torch.zeros(1).npu()
            graph_of[stream].replay()  # It is asynchronous, so the launches queue behind it.
            for _ in range(5000):
                softnpu.launch("count", lambda total: total.add_(1), writes=[total])
            totals.append(total.item())

    totals = []
    graph_of = {
        torch.npu.Stream(): captured(softnpu.launch, "t", lambda: None)[0] for _ in range(2)
    }
    threads = [threading.Thread(target=count, args=[stream]) for stream in graph_of]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [5000, 5000]


def test_lazy_tasks_and_races():
    run_python(
        """
        import pytest, softnpu, torch
        x, side, ran = torch.zeros(8).npu(), torch.npu.Stream(), []
        softnpu.launch("first", lambda: ran.append(1))
        assert not ran
        torch.npu.synchronize()
        assert ran

        def both(written, read, ordered):
            softnpu.launch("producer", lambda out: out.fill_(1), writes=[written])
            if ordered:
                side.wait_stream(torch.npu.current_stream())
            with torch.npu.stream(side):
                softnpu.launch("consumer", lambda x: None, reads=[read])
            torch.npu.synchronize()

        both(x, x, ordered=True)
        both(x[:4], x[4:], ordered=False)
        with pytest.raises(RuntimeError, match="found a race") as caught:
            both(x[:5], x[4:], ordered=False)
        assert "producer writes it on stream 0 of npu:0, at <string>:10" in str(caught.value)
        assert "consumer reads it" in str(caught.value)
        """,
        SOFTNPU_SCHEDULE="lazy",
        SOFTNPU_CHECK="1",
    )


def test_ctrl_c_in_a_body_reaches_the_program():
    run_python(
        """
        import pytest, signal, softnpu, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            softnpu.launch("t", lambda: signal.raise_signal(signal.SIGINT))
            time.sleep(0)
        """
    )


@pytest.mark.parametrize(
    "work",
    [
        "time.sleep(0.2)",
        pytest.param("while True: x @ x", marks=pytest.mark.full),
        "threading.Event().wait()",
    ],
)
def test_exit_while_a_body_runs(work):
    done = run_python(
        f"""
        import softnpu, threading, time, torch
        started = threading.Event()
        def body(x):
            started.set()
            {work}
        x, graph = torch.ones(64, 64).npu(), torch.npu.NPUGraph()
        with torch.npu.graph(graph):
            softnpu.launch("t", body, reads=[x])
        for _ in range(1000):
            graph.replay()
        started.wait()
        print("exiting")
        """
    )
    assert done.stdout == "exiting\n"


def test_the_documented_python_examples(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)[1], {})
    softcap = runpy.run_path(str(EXAMPLES / "python_kernel.py"), run_name="__main__")["softcap"]
    assert capsys.readouterr().out == "[-30.0, 0.0, 30.0]\n"
    x = torch.randn(9) * 40
    result = torch.compile(softcap, backend="aot_eager", fullgraph=True)(x.npu(), 30.0)
    torch.testing.assert_close(result.cpu(), (torch.tanh(x.double() / 30) * 30).float())


def test_the_cpp_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # For ninja.
    runpy.run_path(str(EXAMPLES / "cpp_kernel.py"), run_name="__main__")
    assert capsys.readouterr().out == "[1.0, 2.0, 3.0, 4.0]\n"

    running_sum, x = torch.ops.example.running_sum, torch.randn(50)
    strided = x.npu()[1::3]
    for path in (at_once, queued, replayed):
        result = path(lambda: running_sum(strided))
        torch.testing.assert_close(result.cpu(), x.double()[1::3].cumsum(0).float())
    running_sum(torch.tensor([1, torch.inf]).npu())
    with faults("element 1 is not finite"):
        torch.npu.synchronize()
