import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import torch_npu
from formulas import assert_matches, check_gradients, randn
from helpers import run_python


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 2))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(
            (partial(kind, **{form: True}), kind)
            for kind in (
                torch.optim.AdamW,
                torch.optim.Adam,
                partial(torch.optim.SGD, momentum=0.9),
            )
            for form in ("foreach", "fused")
        ),
        (
            partial(torch_npu.optim.NpuFusedAdamW, amsgrad=True),
            partial(torch.optim.AdamW, amsgrad=True),
        ),
    ],
)
def test_optimisers(ours, theirs):
    reference = small_model().double()
    model = copy.deepcopy(reference).float().npu()
    batches = torch.randn(4, 5, 6)
    for net, make, inputs in ((model, ours, batches.npu()), (reference, theirs, batches.double())):
        optimiser = make(net.parameters(), lr=0.05, weight_decay=0.1)
        for x in inputs:
            optimiser.zero_grad()
            net(x).square().sum().backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), 1)
            optimiser.step()
    for parameter, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert_matches(parameter.detach(), expected.detach())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_redraws_the_same_dropout(reentrant):
    x = torch.ones(1000, device="npu", requires_grad=True)
    out = checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=reentrant)
    out.sum().backward()
    assert torch.equal(x.grad, out * 2)
    assert 400 < out.count_nonzero() < 600


@pytest.mark.parametrize("fused", [False, True])
def test_the_scaler_skips_a_step_that_overflows(fused):
    weight = torch.nn.Parameter(torch.ones(1, 1, device="npu"))
    optimiser, scaler = (
        torch.optim.SGD([weight], 0.5, fused=fused),
        torch.npu.amp.GradScaler(2.0**16),
    )
    seen = []
    for _ in range(2):
        optimiser.zero_grad()
        with torch.npu.amp.autocast():
            loss = (weight @ torch.ones(1, 1, device="npu")).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        seen.append((weight.item(), scaler.get_scale()))
    assert seen == [(1, 2**15), (0.5, 2**15)]


def test_a_loader_with_workers_pins_its_batches():
    torch.npu.init()
    data = torch.arange(24.0).view(12, 2)
    batches = list(DataLoader(data, batch_size=4, num_workers=2, pin_memory=True))
    assert all(batch.is_pinned() for batch in batches)
    assert torch.equal(torch.cat([batch.npu(non_blocking=True) for batch in batches]).cpu(), data)


def test_a_checkpoint_loads_without_softnpu(tmp_path):
    model = small_model().npu()
    optimiser = torch_npu.optim.NpuFusedAdamW(model.parameters())
    model(torch.ones(6).npu()).sum().backward()
    optimiser.step()
    torch.save([model.state_dict(), optimiser.state_dict()], tmp_path / "saved")
    run_python(
        f"""
        import sys, torch
        weights, state = torch.load("{tmp_path}/saved", map_location="cpu")
        assert weights["2.bias"].tolist() == {model[2].bias.tolist()}
        assert state["state"][3]["step"] == 1 and "torch_npu" not in sys.modules
        """,
        TORCH_DEVICE_BACKEND_AUTOLOAD="0",
    )


def test_losses_take_int32_targets():
    check_gradients(
        F.cross_entropy,
        lambda logits, targets: F.cross_entropy(logits, targets.long()),
        *(randn(6, 5), torch.randint(5, (6,), dtype=torch.int32)),
    )


def test_synchronised_batch_norm_joins_unequal_parts():
    x, weight, bias = torch.randn(5, 3, 4), torch.randn(3), torch.randn(3)
    parts, running = x.npu().split([2, 3]), [torch.zeros(3).npu(), torch.ones(3).npu()]
    means, spreads = map(
        torch.stack, zip(*(torch.batch_norm_stats(p, 1e-5) for p in parts), strict=True)
    )
    counts = torch.tensor([8.0, 12.0]).npu()
    mean, spread = torch.batch_norm_gather_stats_with_counts(
        parts[0], means, spreads, *running, 0.1, 1e-5, counts
    )
    out = torch.batch_norm_elemt(x.npu(), weight.npu(), bias.npu(), mean, spread, 1e-5)
    sums = torch.batch_norm_backward_reduce(out, x.npu(), mean, spread, weight.npu(), *[True] * 3)
    grad = torch.batch_norm_backward_elemt(
        out * out,
        x.npu(),
        mean,
        spread,
        weight.npu(),
        *torch.batch_norm_backward_reduce(
            out * out, x.npu(), mean, spread, weight.npu(), *[True] * 3
        )[:2],
        counts.int(),
    )

    leaves = [tensor.double().requires_grad_() for tensor in (x, weight)]
    expected_running = torch.zeros(3).double(), torch.ones(3).double()
    expected = F.batch_norm(leaves[0], *expected_running, leaves[1], bias.double(), training=True)
    assert_matches(out, expected.detach())
    assert_matches(running[1], expected_running[1])
    assert_matches(
        sums[2], torch.autograd.grad(expected, leaves[1], expected, retain_graph=True)[0]
    )
    assert_matches(grad, torch.autograd.grad(expected, leaves[0], expected.square())[0])


def test_sparse_gradients():
    table = torch.nn.Embedding(5, 2, sparse=True).npu()
    table(torch.tensor([3, 1, 3]).npu()).sum().backward()
    gradient = table.weight.grad
    assert gradient.is_sparse and gradient.coalesce().indices().tolist() == [[1, 3]]
    assert gradient.to_dense()[:, 0].tolist() == [0, 1, 0, 2, 0]
    with pytest.raises(RuntimeError, match=r"aten::sin.*sparse"):
        gradient.sin()
