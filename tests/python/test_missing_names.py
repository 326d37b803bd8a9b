"""A name that upstream has and softnpu lacks says so, and no other name does."""

import importlib.util
import pkgutil

import pytest
import torch
import torch.distributed as dist

import torch_npu
from torch_npu._missing import NAMES_FILE

LISTED = NAMES_FILE.read_text().split()


def test_every_listed_name_is_missing_and_says_so():
    assert "npu::npu_hans_encode" in LISTED
    for name in LISTED:
        namespace, _, operator = name.rpartition("::")
        paths = (
            [f"torch:ops.{namespace}.{operator}", f"torch_npu:{operator}"] if namespace else [name]
        )
        for path in paths:
            with pytest.raises(AttributeError, match="softnpu does not implement"):
                pkgutil.resolve_name(path)


@pytest.mark.parametrize(
    "statement",
    [
        "import torch_npu.contrib.module.focus",
        "from torch_npu.contrib import module",
        "from torch_npu.contrib.function import roll",
        "from torch_npu import npu_hans_encode",
    ],
)
def test_an_import_says_so(statement):
    with pytest.raises(ImportError, match="softnpu does not implement"):
        exec(statement)


def test_probes_answer_no():
    assert not hasattr(torch_npu, "npu_hans_encode")
    assert importlib.util.find_spec("torch_npu.contrib.module") is None


@pytest.mark.parametrize(
    "statement",
    [
        "torch_npu.npu_rms_nrom",
        "torch.ops.npu.npu_rms_nrom",
        "torch.npu.synchronise",
        "from torch_npu.optim import NpuFusedAdma",
        "import torch_npu.contirb",
    ],
)
def test_a_typo_is_not_blamed_on_softnpu(statement):
    with pytest.raises((AttributeError, ImportError)) as caught:
        exec(statement, {"torch": torch, "torch_npu": torch_npu})
    assert "not implement" not in str(caught.value)


def test_the_other_collective_library_says_so():
    with pytest.raises(RuntimeError, match="softnpu does not implement the lccl backend"):
        dist.init_process_group("lccl", store=dist.HashStore(), rank=0, world_size=1)
    assert not dist.is_initialized()
