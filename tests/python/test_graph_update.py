"""After an update, a replay must equal an eager call with the new lengths."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_npu
from helpers import captured, run_python


@pytest.fixture
def tensors():
    return [torch.randn(2, 4, rows, 16).half().npu() for rows in (1, 64, 64)]


def attend(tensors, lengths, **out):
    function = torch_npu.npu_fused_infer_attention_score
    options = {"num_heads": 4, "input_layout": "BNSD", "actual_seq_lengths_kv": lengths}
    return (function.out if out else function)(*tensors, **options, **out)[0]


def attend_v2(tensors, lengths):
    options = {"num_query_heads": 4, "input_layout": "BNSD", "actual_seq_kvlen": lengths}
    return torch_npu.npu_fused_infer_attention_score_v2(*tensors, **options)[0]


def attend_into(tensors, lengths):
    return attend(tensors, lengths, out=[torch.empty_like(tensors[0]), tensors[0].new_empty(0)])


def attend_paged(tensors, lengths):
    query, keys, values = (tensor.transpose(1, 2) for tensor in tensors)
    table, out = (
        torch.arange(2, dtype=torch.int32, device="npu")[:, None],
        torch.empty_like(query[:, 0]),
    )
    torch_npu._npu_paged_attention(
        query[:, 0], keys, values, 4, 4, 1.0, table, torch.as_tensor(lengths).int(), out
    )
    return out


def capture_with_a_group(tensors, reset=True):
    out, event = [torch.empty_like(tensors[0]), tensors[0].new_empty(0)], torch.npu.ExternalEvent()

    def work():
        stream = torch.npu.current_stream()
        event.wait(stream)
        if reset:
            event.reset(stream)
        torch.npu.graph_task_group_begin(stream)
        attend(tensors, [1, 1], out=out)
        return torch.npu.graph_task_group_end(stream)

    graph, handle = captured(work)
    stream = torch.npu.Stream()

    def update(call):
        with torch.npu.stream(stream):
            torch.npu.graph_task_update_begin(stream, handle)
            call(out)
            torch.npu.graph_task_update_end(stream)
            event.record(stream)

    return graph, update, out[0]


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("replay_first", [False, True])
def test_manual_update(tensors, replay_first, reset):
    graph, update, result = capture_with_a_group(tensors, reset)
    for lengths in ([5, 64], [6, 2], [33, 3]):
        before = result.clone()
        if replay_first:
            graph.replay()
            assert not torch.npu.current_stream().query()
        update(lambda out, lengths=lengths: attend(tensors, lengths, out=out))
        if not replay_first:
            graph.replay()
        assert torch.equal(result, attend(tensors, lengths))
        assert not torch.equal(result, before)


@pytest.mark.parametrize("call", [lambda out: None, lambda out: out[0].neg_()])
def test_an_update_must_fit_its_group(tensors, call):
    graph, update, result = capture_with_a_group(tensors)
    with pytest.raises(RuntimeError, match="does not fit its task group"):
        update(call)
    update(lambda out: attend(tensors, [9, 9], out=out))
    graph.replay()
    assert torch.equal(result, attend(tensors, [9, 9]))
    graph.reset()
    with pytest.raises(RuntimeError, match="was reset"):
        update(call)


@pytest.mark.parametrize("replay_first", [False, True])
@pytest.mark.parametrize(
    ("function", "key"),
    [
        (attend, "actual_seq_lengths_kv"),
        (attend_into, "actual_seq_lengths_kv"),
        (attend_v2, "actual_seq_kvlen"),
        (attend_paged, "context_lens"),
    ],
)
def test_automatic_update_of_several_operators(tensors, function, key, replay_first):
    def work(first, second):
        return function(tensors, first) + 2 * function(tensors, second)

    def change(lengths):
        return {key: torch.tensor(lengths).int() if key == "context_lens" else lengths}

    graph, result = captured(work, [1, 1], [1, 1], auto_dispatch_capture=True)
    for lengths in ([[5, 64], [7, 2]], [[9, 9]]):
        if replay_first:
            graph.replay()
        graph.update(cpu_update_input=list(map(change, lengths)))
        if not replay_first:
            graph.replay()
        assert torch.equal(result, work(lengths[0], lengths[-1]))
        assert not torch.equal(result, work([1, 1], [1, 1]))


def test_a_plain_capture_freezes_host_arguments(tensors):
    lengths = torch.tensor([3, 3]).int()
    graph, result = captured(attend_paged, tensors, lengths)
    lengths.fill_(40)
    graph.replay()
    assert torch.equal(result, attend_paged(tensors, [3, 3]))


def test_bad_updates_change_nothing(tensors):
    graph, result = captured(attend, tensors, [7, 7], auto_dispatch_capture=True)
    assert (
        graph.graph_dispatch_mode.update_stream
        == torch.npu.NPUGraph().graph_dispatch_mode.update_stream
    )
    with pytest.raises(RuntimeError, match="cpu_update_input has 2 elements"):
        graph.update([{}, {}])
    with pytest.raises(RuntimeError, match="actual_seq_lengths_kv must lie in"):
        graph.update([{"actual_seq_lengths_kv": [99]}])
    with pytest.warns(UserWarning, match="context_lens"):
        graph.update([{"context_lens": [1]}])
    graph.replay()
    assert torch.equal(result, attend(tensors, [7, 7]))


def test_updates_allocate_nothing(tensors):
    graph, _ = captured(attend, tensors, [7, 7], auto_dispatch_capture=True)
    gc.collect()
    before = torch.npu.memory_stats()["allocation.all.allocated"]
    graph.update([{"actual_seq_lengths_kv": [8]}])
    graph.replay()
    assert torch.npu.memory_stats()["allocation.all.allocated"] == before


GRAPH = """
import pytest, torch, torch_npu
query, key = torch.randn(1, 1, 16).half().npu(), torch.randn(1, 9, 16).half().npu()
def attend(length):
    attend = torch_npu.npu_fused_infer_attention_score
    return attend(query, key, key, actual_seq_lengths_kv=[length])[0]
graph = torch.npu.NPUGraph()
with torch.npu.graph(graph, auto_dispatch_capture=True):
    result = attend(1)
graph.update([{"actual_seq_lengths_kv": [5]}])
"""


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend910_9391"])
def test_with_blocking_launches_the_update_comes_first(chip):
    program = """
graph.replay()
assert torch.npu.current_stream().query() and torch.equal(result, attend(5))
with pytest.raises(RuntimeError, match="stream 0 of npu:0 waits for ExternalEvent 1"):
    graph.replay()
"""
    run_python(GRAPH + program, SOFTNPU_SOC=chip, ASCEND_LAUNCH_BLOCKING="1", SOFTNPU_TIMEOUT="0.3")


def test_merged_records_are_blamed_for_a_stranded_replay():
    program = """
graph.update([{}])
graph.replay()
graph.replay()
with pytest.raises(RuntimeError, match="two records .* merged"):
    torch.npu.synchronize()
"""
    run_python(GRAPH + program, SOFTNPU_TIMEOUT="0.3")


def test_an_update_never_queues_behind_its_replay():
    program = """
graph.replay()
for device in (1, 0):
    graph = torch.npu.NPUGraph()  # Made while the other device is current.
    torch.npu.set_device(device)
    query, key = query.to(device), key.to(device)
    with torch.npu.graph(graph, auto_dispatch_capture=True):
        result = attend(1)
    for turn in range(66):  # Every stream of both pools.
        with torch.npu.stream(torch.npu.Stream(priority=-(turn % 2))):
            graph.replay()
            with torch.npu.device(1 - device):
                graph.update([{"actual_seq_lengths_kv": [turn % 9 + 1]}])
            assert torch.equal(result, attend(turn % 9 + 1))
"""
    run_python(GRAPH + program, SOFTNPU_DEVICES="2", SOFTNPU_TIMEOUT="10")


def test_threads_update_their_own_graphs(tensors):
    def serve(graph, result):
        with torch.npu.stream(torch.npu.Stream()):
            for length in range(1, 60):
                graph.update([{"actual_seq_lengths_kv": [length, length]}])
                graph.replay()
                assert torch.equal(result, attend(tensors, [length, length]))

    graphs = [captured(attend, tensors, [1, 1], auto_dispatch_capture=True) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for served in [pool.submit(serve, *pair) for pair in graphs]:
            served.result()


def test_an_update_reports_inputs_whose_memory_was_released():
    query, cache = torch.ones(2, 4, 1, 16).half().npu(), torch.ones(2, 4, 1 << 16, 16).half().npu()
    graph, _ = captured(attend, [query, cache, cache], [1, 1], auto_dispatch_capture=True)
    weak = torch_npu._C._weak_ref_tensor(cache)
    del cache
    torch.npu.empty_cache()
    with pytest.raises(RuntimeError, match="freed"):
        graph.update([{"actual_seq_lengths_kv": [5, 5]}])
    graph.reset()
    successor = torch.ones(2, 4, 1 << 16, 16, dtype=torch.half, device="npu")  # Maybe mapped there.
    for use in (weak.sum, weak.cpu, weak.clone, weak.zero_, weak[0, 0, 0, 0].item):
        with pytest.raises(RuntimeError, match="freed"):
            use()
    assert successor.min() == 1


def test_the_checker_reports_an_update_whose_input_has_a_new_owner():
    program = """
address = key.data_ptr()
del key
successors = [torch.ones(1, 9, 16, dtype=torch.half, device="npu") for _ in range(9)]
assert address in [tensor.data_ptr() for tensor in successors]
graph.replay()
with pytest.raises(RuntimeError, match="freed"):
    torch.npu.synchronize()
graph.update([{"actual_seq_lengths_kv": [6]}])
graph.replay()
with pytest.raises(RuntimeError, match="freed"):
    torch.npu.synchronize()
"""
    run_python(GRAPH + program, SOFTNPU_CHECK="1")
