"""Test inputs, stored timings, and decorators that skip by chip or toolkit."""

import atexit
import contextlib
import functools
import itertools
import json
import os
import unittest
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torch_npu import npu
from torch_npu.npu._hardware import refusal
from torch_npu.npu.utils import _is_gte_cann_version, short_soc_name

Test = Callable[..., Any]


get_cycles_per_ms = refusal("torch_npu.testing.common_utils.get_cycles_per_ms", "the chip's clock")


def iter_indices(tensor: torch.Tensor) -> Iterable[Any]:
    """Every index of the tensor: integers for a vector, and none at all for a scalar."""
    if tensor.dim() <= 1:
        return range(len(tensor) if tensor.dim() else 0)
    return itertools.product(*map(range, tensor.shape))


def is_iterable(obj: Any) -> bool:
    try:
        iter(obj)
    except TypeError:
        return False
    return True


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', '0')}"


def set_npu_device() -> str:
    npu.set_device(get_npu_device())
    return get_npu_device()


def _with_device_copy(
    tensor: torch.Tensor, npu_format: int, device: str | None
) -> tuple[torch.Tensor, torch.Tensor]:
    copy = tensor.to(device or get_npu_device())
    return tensor, copy if npu_format == -1 else torch.ops.npu.npu_format_cast(copy, npu_format)


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Uniform values on the CPU and the NPU, for `item` = [NumPy dtype, format or -1, shape]."""
    dtype, npu_format, shape = item[:3]
    values = np.random.uniform(minValue, maxValue, shape).astype(dtype)
    return _with_device_copy(torch.from_numpy(values), npu_format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: float = -5,
    max_value: float = 5,
    no_zero: bool = False,
    device: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Random values on the CPU and the NPU. Any dtype but bool, half and float gives int32."""
    if dtype == torch.bool:
        values = torch.from_numpy(np.random.randint(0, 2, shape)).bool()
    elif dtype in (torch.float16, torch.float32):
        values = torch.from_numpy(np.random.uniform(min_value, max_value, shape)).to(dtype)
    else:
        values = torch.from_numpy(np.random.randint(int(min_value), int(max_value), shape)).int()
    if no_zero:
        values[values == 0] = 1
    return _with_device_copy(values, npu_format, device)


def test_2args_broadcast(fn: Test) -> list[list[Any]]:
    """`fn`'s results on the CPU and on the NPU, for pairs of shapes that broadcast."""
    results = []
    for shapes in [((5, 7, 3), (5, 7, 3)), ((5, 3, 4, 1), (3, 1, 1)), ((1,), (3, 1, 7))]:
        cpu, device = zip(
            *(create_dtype_tensor(shape, torch.float32) for shape in shapes), strict=True
        )
        results.append([fn(*cpu).numpy(), fn(*device).cpu().numpy()])
    return results


def check_operators_in_prof(
    expected_operators: Iterable[str], prof: Any, unexpected_operators: Iterable[str] | None = None
) -> bool:
    seen = {event.key for event in prof.key_averages()}
    return seen.issuperset(expected_operators) and seen.isdisjoint(unexpected_operators or ())


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    with torch.random.fork_rng(devices=[npu.current_device()], device_type="npu"):
        yield


def skip_unless(holds: Callable[[], bool], reason: str) -> Callable[[Test], Test]:
    """Like unittest.skipUnless, but checks the condition when the test runs, not at import."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if not holds():
                raise unittest.SkipTest(reason)
            return test(*args, **kwargs)

        return guarded

    return decorate


def SupportedDevices(supported_devices: Sequence[str]) -> Callable[[Test], Test]:
    """Skips the test unless the chip's family, such as "Ascend910_93", is listed."""
    return skip_unless(
        lambda: short_soc_name() in supported_devices, f"Only run on {supported_devices}"
    )


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Callable[[Test], Test]:
    return skip_unless(
        lambda: _is_gte_cann_version(base_version, module), f"Needs {module} {base_version}"
    )


def SkipIfNoLapack() -> Callable[[Test], Test]:
    return skip_unless(lambda: torch._C.has_lapack, "PyTorch was built without LAPACK")


class Baseline:
    """Timings that a JSON file keeps from one run of the tests to the next."""

    def __init__(self, baselineFile: str | os.PathLike[str]) -> None:
        self._file = Path(baselineFile).absolute()
        self._timings = json.loads(self._file.read_bytes()) if self._file.exists() else {}

    def get_baseline(self, resourceId: str) -> Any:
        return self._timings.get(resourceId)

    def set_baseline(self, resourceId: str, baseline: Any) -> None:
        self._timings[resourceId] = baseline

    def save_baseline(self) -> None:
        self._file.write_text(json.dumps(self._timings))


PERF_TEST_ENABLE = os.environ.get("PERF_TEST_ENABLE", "").upper() in ("1", "ON", "TRUE", "Y", "YES")
PerfBaseline = Baseline(os.environ.get("PERF_BASELINE_FILE", "performance_baseline.json"))


@atexit.register
def dump_baseline() -> None:
    if PERF_TEST_ENABLE:
        PerfBaseline.save_baseline()
