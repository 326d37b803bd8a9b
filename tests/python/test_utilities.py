"""torch_npu.utils, torch_npu.jit and matmul_checksum."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from torch_npu import utils
from torch_npu.utils import collect_env


@pytest.fixture
def counter():
    counter = utils.FlopsCounter()
    counter.start()
    yield counter
    counter.stop()
    assert counter.get_flops() == [0, 0]


def test_flops_of_products_with_a_pause(counter):
    x, weight = torch.ones(2, 3, 5).npu(), torch.ones(7, 5).npu().requires_grad_()
    F.linear(x, weight, weight[:, 0]).sum().backward()
    torch.ones(9, 9) @ torch.ones(9, 9)
    counter.pause()
    x @ x.mT
    counter.resume()
    F.conv1d(x, torch.ones(4, 3, 2).npu())
    recorded = 2 * (2 * 6 * 5 * 7) + 2 * (2 * 4 * 4) * (3 * 2)
    assert utils.FlopsCounter().get_flops() == [recorded, recorded + 2 * 2 * 3 * 5 * 3]


@pytest.mark.parametrize(
    "attend",
    [
        lambda query, key: torch_npu.npu_fusion_attention(query, key, key, 4, "BNSD")[0],
        lambda query, key: F.scaled_dot_product_attention(query, key, key, enable_gqa=True),
    ],
)
def test_flops_of_attention(counter, attend):
    query, key = (
        torch.ones(3, *sizes, 16).half().npu().requires_grad_() for sizes in [(4, 5), (2, 7)]
    )
    attend(query, key).sum().backward()
    assert counter.get_flops()[0] == 6 * 3 * 4 * 5 * 7 * 16


def test_a_save_holds_the_values_at_its_call(tmp_path):
    weight = torch.ones(1000).npu()
    utils.save_async({"weight": weight}, tmp_path / "saved")
    weight.zero_()
    for thread in threading.enumerate():
        if thread.name == "save_async":
            thread.join()
    assert utils.serialization.load(tmp_path / "saved")["weight"].sum() == 1000


@pytest.mark.parametrize(
    ("setting", "binds"), [("", False), ("1", True), ("mode:2,npu0:0-1", True)]
)
def test_thread_affinity(monkeypatch, setting, binds):
    monkeypatch.setenv("CPU_AFFINITY_CONF", setting)
    cores = os.sched_getaffinity(0)

    def bind_and_reset():
        utils.set_thread_affinity([[min(cores)] * 2, [1 << 20, 1 << 40]])
        bound = os.sched_getaffinity(0)
        utils.reset_thread_affinity()
        return bound, os.sched_getaffinity(0)

    with ThreadPoolExecutor() as threads:
        assert threads.submit(bind_and_reset).result() == ({min(cores)} if binds else cores, cores)
    with pytest.raises(ValueError, match="Invalid core range"):
        utils.set_thread_affinity([3, 2])


def test_the_environment_report_says_that_the_device_is_softnpu(monkeypatch):
    monkeypatch.setattr(collect_env.pytorch, "get_pip_packages", lambda run: ("pip3", "a==1\nb==2"))
    monkeypatch.setattr(collect_env.pytorch, "get_conda_packages", lambda run: None)
    report = collect_env.get_pretty_env_info()
    assert f"softnpu, standing in for {torch.npu.get_device_name()}" in report
    assert report.endswith("[pip3] a==1\n[pip3] b==2\n[conda] Could not collect")


def test_a_checksum_finds_and_mends_a_wrong_product():
    a, b = torch.randn(2, 64, 64).bfloat16().npu()
    product = a @ b
    assert not torch_npu.matmul_checksum(a, b, product)
    product[5, 9] += 1000
    assert torch_npu.matmul_checksum(a, b, product) and torch.equal(product, a @ b)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_optimize_replaces_only_the_exact_gelu():
    def gelus(x):
        return F.gelu(x), F.gelu(x, approximate="tanh")

    x = torch.randn(50).npu()
    traced = torch.jit.trace(gelus, x, check_trace=False)
    torch_npu.jit.optimize(traced)
    torch.testing.assert_close(traced(x), (torch_npu.fast_gelu(x), gelus(x)[1]))
