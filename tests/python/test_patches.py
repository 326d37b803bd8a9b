"""What upstream's patches of PyTorch give its users."""

import copy
import functools
import multiprocessing.reduction

import pytest
import torch
import torch.multiprocessing
from torch.nn.attention.flex_attention import flex_attention

from helpers import run_python


@pytest.mark.parametrize("devices", [[0], [0, 1]])
@pytest.mark.parametrize("rows", [1, 5])
def test_data_parallel_gives_the_modules_results_and_gradients(devices, rows):
    host, x = torch.nn.Linear(8, 4).double(), torch.randn(rows, 8)
    module = copy.deepcopy(host).float().npu()
    result = torch.nn.DataParallel(module, device_ids=devices)(x.npu())
    result.square().sum().backward()
    host(x.double()).square().sum().backward()
    torch.testing.assert_close(result.cpu(), host(x.double()).float())
    torch.testing.assert_close(module.weight.grad.cpu(), host.weight.grad.float())


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_has_gradients_and_follows_autocast():
    def nearer(score, batch, head, row, column):
        return score - 0.1 * (row - column)

    wide = torch.randn(3, 1, 2, 16, 16, dtype=torch.float64, requires_grad=True)
    q, k, v = wide
    expected = (q @ k.mT / 4 - 0.1 * (torch.arange(16)[:, None] - torch.arange(16))).softmax(-1) @ v
    expected.square().sum().backward()

    ours = wide.detach().float().npu().requires_grad_()
    result = flex_attention(*ours, nearer)
    result.square().sum().backward()
    torch.testing.assert_close(result.cpu(), expected.float())
    torch.testing.assert_close(ours.grad.cpu(), wide.grad.float(), atol=1e-4, rtol=1e-4)
    with torch.autocast("npu", dtype=torch.bfloat16):
        result = flex_attention(*ours.detach(), nearer)
    torch.testing.assert_close(result.cpu(), expected.bfloat16(), atol=3e-2, rtol=3e-2)


def test_a_moved_module_has_packed_weights_on_the_310p_and_still_trains():
    program = """
        import copy, torch, torch_npu
        from torch import nn

        host = nn.Sequential(
            nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.Conv2d(6, 6, 1, groups=2), nn.Linear(6, 5)
        )
        formats = lambda module: [str(torch_npu.get_npu_format(one.weight)) for one in module]
        assert formats(copy.deepcopy(host).npu()) == ["FRACTAL_Z", "NC1HWC0", "NCHW", "ND"]
        torch.npu.set_mm_bmm_format_nd(False)
        module = copy.deepcopy(host).to("npu:0")
        assert formats(module) == ["FRACTAL_Z", "NC1HWC0", "NCHW", "FRACTAL_NZ"]

        x = torch.randn(2, 4, 8, 8)
        for model, inputs in (host.double(), x.double()), (module, x.npu()):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
            for _ in range(2):
                optimizer.zero_grad()
                model(inputs).square().mean().backward()
                optimizer.step()
        torch.testing.assert_close(module.cpu().state_dict(), host.float().state_dict())
        assert nn.LazyConv2d(3, 1).npu()(x.npu()).shape == (2, 3, 8, 8)
    """
    run_python(program, SOFTNPU_SOC="Ascend310P3")


def test_the_sharded_scaler_and_differentiable_gathers_work_over_hccl():
    run_python("""
        import torch, torch_npu, torch.distributed as dist
        from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
        from torch.distributed.nn.functional import _all_gather_base

        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        weight = torch.ones(4, device="npu", requires_grad=True)
        optimizer, scaler = torch.optim.SGD([weight], lr=1), ShardedGradScaler()
        for factor in (3, float("inf")):
            optimizer.zero_grad()
            gathered = _all_gather_base(torch.empty_like(weight), weight)
            scaler.scale(gathered.sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert weight.tolist() == [-2] * 4 and scaler.get_scale() == 2**15
    """)


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_sending_a_tensor_to_another_process_is_refused(strategy, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    with pytest.raises(RuntimeError, match="softnpu does not implement sharing an npu tensor"):
        multiprocessing.reduction.ForkingPickler.dumps(torch.ones(2).npu())


def test_from_dlpack_shares_a_device_tensor():
    x = torch.zeros(2, device="npu:1")
    torch.from_dlpack(x).add_(1)
    assert x.tolist() == [1, 1]


def test_torch_npu_does_not_break_a_compiled_graph():
    # Before 2.12, Dynamo cannot trace a subclass of torch.autocast.
    plain = functools.partial(torch.autocast, "npu")
    autocast = torch.npu.amp.autocast if torch.__version__ >= "2.12" else plain

    def step(x):
        with autocast(enabled=torch.npu.is_available()):
            product = x @ x
        torch.npu.synchronize()
        return product + torch.npu.device_count() + torch.npu.current_device()

    compiled = torch.compile(step, backend="eager", fullgraph=True)
    x = torch.ones(2, 2).npu()
    torch.testing.assert_close(compiled(x).cpu(), torch.full((2, 2), 4.0).half())
    with torch.npu.device(1):
        assert compiled(x).tolist() == [[5, 5]] * 2


@pytest.mark.skipif(torch.__version__ < "2.12", reason="Dynamo's support of streams is partial")
def test_a_compiled_graph_switches_streams():
    side = torch.npu.Stream()

    def step(x):
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            y = x + 1
        torch.npu.current_stream().wait_stream(side)
        return y * 2

    compiled, x = torch.compile(step, backend="aot_eager", fullgraph=True), torch.ones(2).npu()
    assert compiled(x).tolist() == [4, 4]
