import sys

import torch

import softnpu
from helpers import captured


def test_a_task_says_what_it_is():
    x, y = torch.ones(2, 3, device="npu").half(), torch.ones(3, device="npu")
    with softnpu.trace() as tasks:
        x.add_(y)
        line = sys._getframe().f_lineno - 1
    (task,) = tasks
    assert task == ("aten::add_", 0, torch.npu.current_stream().stream_id)
    assert (task.kind, task.site) == ("kernel", f"{__file__}:{line}")
    assert task.tensors == (("float16", (2, 3), True), ("float32", (3,), False))


def test_each_kind_of_task_is_told_apart():
    x = torch.ones(2, device="npu")
    graph, _ = captured(x.add_, 1)
    with softnpu.trace() as tasks:
        x.cpu()
        torch.npu.Stream().wait_stream(torch.npu.current_stream())
        graph.replay()
    assert [task.kind for task in tasks] == ["copy", "event_record", "event_wait", "graph_replay"]
