"""The vendor's variants of PyTorch's sample inputs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as pytorch


def sample_inputs_normal_tensor_second(
    self: Any, device: str, dtype: torch.dtype, requires_grad: bool, **kwargs: Any
) -> Any:
    """Tensors of means, with a spread that is a number, zero or a tensor."""
    means_and_spreads = [([3, 4], 0.3), ([3, 55], 0), ([5, 6, 7, 8], [5, 6, 7, 8])]
    cases: list[Any] = [(mean, spread, {}) for mean, spread in means_and_spreads]
    return pytorch.sample_inputs_normal_common(self, device, dtype, requires_grad, cases, **kwargs)


def sample_inputs_median_custom(
    self: Any, device: str, dtype: torch.dtype, requires_grad: bool, **kwargs: Any
) -> Iterator[Any]:
    """The samples of any reduction, after two empty tensors."""
    for shape in ((2, 0), (0, 2)):
        empty = torch.empty(shape, device=device, dtype=dtype, requires_grad=requires_grad)
        yield pytorch.SampleInput(empty)
    yield from pytorch.sample_inputs_reduction(self, device, dtype, requires_grad, **kwargs)
