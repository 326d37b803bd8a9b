import pytest
import torch

from helpers import captured, held_stream, run_python

launch = torch.npu._launch_host_func


@pytest.fixture
def stream():
    stream = torch.npu.Stream()
    torch.npu._subscribe_report(stream)
    stream.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(stream):
        yield stream
    torch.npu._unsubscribe_report(stream)


@pytest.mark.parametrize("in_a_graph", [False, True])
def test_callbacks_run_in_stream_order(stream, in_a_graph):
    counter, pinned, seen = torch.zeros(1).npu(), torch.zeros(1).pin_memory(), []

    def work():
        for _ in range(3):
            pinned.copy_(counter.add_(1), non_blocking=True)
            launch(stream, lambda host: seen.append(host.item()), pinned)

    step = captured(work, stream=stream)[0].replay if in_a_graph else work
    step()
    step()
    stream.synchronize()
    assert seen == [1, 2, 3, 4, 5, 6]


def test_a_callback_waits_its_turn():
    seen = []
    with held_stream() as stream:
        torch.npu._subscribe_report(stream)
        launch(stream, seen.append, "ran")
        assert not seen
    torch.npu._unsubscribe_report(stream)
    assert seen == ["ran"]
    with pytest.raises(RuntimeError, match="_subscribe_report"):
        launch(stream, seen.append, "again")


def test_many_callbacks_launch_operators_while_the_host_waits(stream):
    other = torch.npu.Stream()
    with torch.npu.stream(other):
        counter = torch.zeros(1).npu()

    def count(tensor):
        with torch.npu.stream(other):
            tensor.add_(1)

    graph, _ = captured(
        lambda: [launch(stream, count, counter) for _ in range(10_000)], stream=stream
    )
    graph.replay()
    torch.npu.synchronize()
    other.synchronize()
    assert counter.item() == 10_000


def test_an_exception_is_printed_and_the_stream_goes_on(stream, capsys):
    seen = []
    launch(stream, lambda data: 1 / data, 0)
    launch(stream, seen.append, "next")
    stream.synchronize()
    assert seen == ["next"]
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_exit_while_callbacks_run():
    done = run_python(
        """
        import time, torch
        stream = torch.npu.current_stream()
        torch.npu._subscribe_report(stream)
        for _ in range(3000):
            torch.npu._launch_host_func(stream, time.sleep, 0.1)
        """
    )
    assert "Error" not in done.stderr
