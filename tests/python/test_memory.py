import contextlib

import pytest
import torch

from helpers import held_stream


def test_statistics_count_padded_blocks():
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    tensor = torch.empty(512, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_allocated() == before + 1024
    del tensor
    assert (torch.npu.memory_allocated(), torch.npu.max_memory_allocated()) == (
        before,
        before + 1024,
    )


def test_empty_cache_releases_unused_segments():
    torch.npu.empty_cache()
    reserved, (free, total) = torch.npu.memory_reserved(), torch.npu.mem_get_info()
    torch.empty(99 << 20, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_reserved() == reserved + (100 << 20)
    assert torch.npu.mem_get_info() == (free - (100 << 20), total)
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved() == reserved


@pytest.mark.parametrize(
    "too_much",
    [
        lambda size: torch.empty(size, device="npu"),
        lambda size: torch.ones(1, device="npu").expand(size) + 1,
        lambda size: torch.ones(1, device="npu").resize_(size),
        lambda size: torch.arange(size, device="npu"),
    ],
)
@pytest.mark.parametrize("stream", [contextlib.nullcontext, held_stream])
def test_out_of_memory_gives_sizes_and_the_device_goes_on(too_much, stream):
    message = r"Tried to allocate .* GiB .*total capacity"
    with pytest.raises(torch.OutOfMemoryError, match=message), stream():
        too_much(torch.npu.mem_get_info()[1])
    assert torch.ones(3, device="npu").sum().item() == 3


def test_a_fraction_caps_the_memory():
    torch.npu.set_per_process_memory_fraction(0.01)
    try:
        with pytest.raises(torch.OutOfMemoryError, match="allowed"):
            torch.empty(torch.npu.mem_get_info()[1] // 50, dtype=torch.uint8, device="npu")
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)


def test_only_host_tensors_are_pinned():
    assert torch.empty(3, pin_memory=True).is_pinned()
    assert not torch.empty(3).is_pinned()
    with pytest.raises(RuntimeError, match="only dense CPU tensors can be pinned"):
        torch.ones(3).npu().pin_memory()
