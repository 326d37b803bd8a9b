"""The smaller parts of torch.npu."""

import ctypes
import importlib

import pytest
import torch

from helpers import run_python


def test_a_pool_keeps_its_memory_to_itself():
    pool = torch.npu.MemPool()
    with torch.npu.use_mem_pool(pool):
        address = torch.empty(1 << 22, device="npu").data_ptr()
    assert torch.empty(1 << 22, device="npu").data_ptr() != address
    with torch.npu.use_mem_pool(pool):
        assert torch.empty(1 << 22, device="npu").data_ptr() == address


def test_an_external_stream_runs_work_but_cannot_be_asked():
    handle = ctypes.c_void_p()
    torch.npu.set_device(0)
    assert torch.npu.npurt().npuStreamCreate(ctypes.addressof(handle)) == 0
    stream = torch.npu.ExternalStream(handle.value)
    with torch.npu.stream(stream):
        x = torch.ones(3, device="npu") * 2
    torch.npu.synchronize()
    assert x.tolist() == [2] * 3
    with pytest.raises(RuntimeError, match="external stream"):
        stream.query()


def test_sync_debug_mode_catches_a_hidden_wait():
    x = torch.ones(3, device="npu")
    torch.npu.set_sync_debug_mode("error")
    try:
        x.add_(1)
        with pytest.raises(RuntimeError, match="synchroniz"):
            x.nonzero()
    finally:
        torch.npu.set_sync_debug_mode("default")


def test_a_function_for_real_hardware_refuses_by_name():
    with pytest.raises(RuntimeError, match=r"torch\.npu\.stress_detect"):
        torch.npu.stress_detect()


def test_the_allocator_setting_caps_memory():
    run_python(
        """
        import pytest, torch
        torch.empty(20 << 20, dtype=torch.uint8, device="npu")
        with pytest.raises(torch.OutOfMemoryError, match="allowed"):
            torch.empty(60 << 20, dtype=torch.uint8, device="npu")
        """,
        SOFTNPU_MEMORY="100M",
        PYTORCH_NPU_ALLOC_CONF="per_process_memory_fraction:0.5",
    )


def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    try:
        grown = torch.zeros(1, device="npu").resize_(3)
        assert torch.empty(3, device="npu").isnan().all()
        assert grown.isnan().tolist() == [False, True, True]
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_vendors_modules_hold_the_same_objects():
    for module, name in [
        ("aclnn.backends", "version"),
        ("autocast_utils", "get_autocast_dtype"),
        ("amp.autocast_mode", "get_autocast_dtype"),
        ("deterministic", "enable_deterministic_with_backward"),
        ("graphs", "graph_task_group_begin"),
        ("mstx", "mstx"),
        ("npu_config", "set_stream_limit"),
        ("utils", "synchronize"),
    ]:
        holder = torch.npu.aclnn if module.startswith("aclnn") else torch.npu
        assert getattr(importlib.import_module(f"torch_npu.npu.{module}"), name) is getattr(
            holder, name
        )
    with torch.npu.aclnn.flags(allow_hf32=False):
        assert not torch.npu.conv.allow_hf32 and not torch.npu.aclnn.allow_hf32
    assert torch.npu.aclnn.allow_hf32


def test_scopes_hold_for_their_block_and_compile():
    scope, stream = torch.npu.npugraph_ex.scope, torch.npu.current_stream()

    def scoped(x, look=lambda: None):
        with scope.limit_core_num(4, 5), scope.deterministic(1):
            return x + 1, look()

    def settings():
        return torch.npu.get_stream_limit(stream), torch.are_deterministic_algorithms_enabled()

    x, before = torch.ones(2).npu(), settings()
    assert scoped(x, settings)[1] == ({"cube_core_num": 4, "vector_core_num": 5}, True)
    assert settings() == before
    assert torch.compile(scoped, backend="npugraph_ex", fullgraph=True)(x)[0].tolist() == [2, 2]
    with pytest.warns(match="writes no cache"):
        assert torch.npu.npugraph_ex.inference.cache_compile(scoped)(x)[0].tolist() == [2, 2]
