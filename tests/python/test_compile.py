import copy

import pytest
import torch

import softnpu
import torch_npu
from formulas import assert_matches, randn
from helpers import names, run_python

pytestmark = pytest.mark.filterwarnings("ignore:softnpu. torch.compile")
BACKENDS = ["inductor", "npugraphs"]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def block(x, gamma):
    return torch_npu.npu_swiglu(torch_npu.npu_rms_norm(x, gamma)[0]) + 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_custom_operators_trace_whole_with_changing_shapes(backend):
    compiled, gamma = torch.compile(block, backend=backend, fullgraph=True), randn(32).npu()
    inputs = [randn(rows, 32).npu() for rows in (3, 3, 5, 7, 5)]
    for x, result in zip(inputs, [compiled(x, gamma) for x in inputs], strict=True):
        assert torch.equal(result, block(x, gamma))


@pytest.mark.parametrize("backend", BACKENDS)
def test_training(backend):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    reference, compiled = copy.deepcopy(model).double(), torch.compile(model.npu(), backend=backend)
    optimisers = [torch.optim.SGD(one.parameters(), 0.1) for one in (model, reference)]
    for x in torch.randn(3, 4, 8):
        compiled(x.npu()).square().sum().backward()
        reference(x.double()).square().sum().backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
    assert_matches(model[0].weight.detach(), reference[0].weight.detach())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_npugraphs_replays_and_keeps_writes_and_views(mode):
    def step(counter, query, key, table):
        counter.add_(1)
        torch_npu.npu_apply_rotary_pos_emb(query, key, table, table, "TND")
        return counter[1:], query * 2

    compiled = torch.compile(step, backend="npugraphs", fullgraph=True)
    with mode():
        ours = [torch.zeros(3).npu(), *(randn(2, 1, 8).npu() for _ in range(3))]
        theirs = [tensor.clone() for tensor in ours]
        for _ in range(3):
            with softnpu.trace() as tasks:
                view, doubled = compiled(*ours)
            assert "GraphReplay" in names(tasks)
            assert torch.equal(doubled, step(*theirs)[1])
    assert "npu_apply_rotary_pos_emb" not in names(tasks)
    assert all(map(torch.equal, ours, theirs))
    assert view.data_ptr() == ours[0][1:].data_ptr()


def test_the_default_backend_says_what_it_does():
    with pytest.warns(UserWarning, match="generates no code"):
        assert torch.compile(lambda x: x + 1)(torch.ones(1).npu()).item() == 2


@pytest.mark.full
def test_cpu_graphs_still_go_to_inductor():
    run_python("""
        import torch
        from torch._inductor.utils import run_and_get_code
        result, code = run_and_get_code(torch.compile(lambda x: x.exp() + 1), torch.zeros(9))
        assert code and result.tolist() == [2] * 9
    """)
