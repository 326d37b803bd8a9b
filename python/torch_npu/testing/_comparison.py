"""The two ways in which upstream's tests compare results. Each returns what differs, or None."""

import math
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from numbers import Number
from typing import Any

import numpy as np
import torch


def _on_host(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.from_numpy(np.array(value))
    host = value.detach().cpu()
    return host.dequantize() if host.is_quantized else host.to_dense()


def relative_difference(
    left: Any, right: Any, precision: float, precision16: float, convert_dtype: bool
) -> str | None:
    """Upstream's lenient rule: a share of the elements, as large as the tolerance, may be wrong."""
    if isinstance(left, Sequence) and isinstance(right, Sequence):
        pairs = zip(left, right, strict=False)
        return _first(
            relative_difference(*pair, precision, precision16, convert_dtype) for pair in pairs
        )
    left, right = _on_host(left), _on_host(right)
    if convert_dtype:
        left = left.to(right.dtype)
    if left.shape != right.shape:
        return f"shape error: {tuple(left.shape)} and {tuple(right.shape)}"
    if left.dtype != right.dtype:
        return f"dtype error: {left.dtype} and {right.dtype}"
    if left.is_complex() or left.dtype in (torch.uint32, torch.uint64):
        return f"assertRtolEqual does not take {left.dtype}"
    if left.dtype == torch.bool:
        return None if torch.equal(left, right) else "result error: the booleans differ"
    if left.dtype == torch.bfloat16:
        close = torch.allclose(left, right, rtol=precision16, atol=precision16)
        return None if close else f"result error: largest difference {(left - right).abs().max()}"

    tolerance, smallest = (precision16, 6e-8) if left.dtype == torch.float16 else (precision, 1e-9)
    if _clearly_close(left, right, tolerance):
        return None
    left, right = left.double(), right.double()
    if not torch.equal(left.isnan(), right.isnan()):
        return "result error: the NaNs are in different places"
    difference = torch.where((left == right) | left.isnan(), 0, (left - right).abs())
    relative = (difference / (torch.maximum(left.abs(), right.abs()) + smallest)).where(
        difference != 0, 0
    )
    wrong = min(int((~(error <= tolerance)).sum()) for error in (difference, relative))
    if wrong <= tolerance * left.numel():
        return None
    return "result error: " + _summary(wrong, difference, tolerance)


def _clearly_close(left: torch.Tensor, right: torch.Tensor, tolerance: float) -> bool:
    """A quick sufficient test for passing, in pieces that fit the cache. NaNs never pass it."""
    wrong_absolutely = wrong_relatively = 0
    for one, other in zip(*(x.reshape(-1).split(1 << 15) for x in (left, right)), strict=True):
        one, other = one.double(), other.double()
        difference = (one - other).abs_()
        if not math.isfinite(difference.sum()):
            return False
        wrong_absolutely += int(torch.count_nonzero(difference > tolerance))
        limit = torch.maximum(one.abs(), other.abs()).mul_(tolerance)
        wrong_relatively += int(torch.count_nonzero(difference > limit))
    return min(wrong_absolutely, wrong_relatively) <= tolerance * left.numel()


def absolute_difference(
    left: Any, right: Any, tolerance: float, allow_inf: bool, exact_dtype: bool
) -> str | None:
    """Compares numbers by their largest difference, and containers element by element."""

    def compare(one: Any, other: Any) -> str | None:
        return absolute_difference(one, other, tolerance, allow_inf, exact_dtype)

    def both(kind: Any) -> bool:
        return isinstance(left, kind) and isinstance(right, kind)

    if both(torch.Tensor | np.ndarray | np.generic | Number):
        return _numeric_difference(left, right, tolerance, allow_inf, exact_dtype)
    if both(Mapping):
        if left.keys() != right.keys():
            return f"the keys differ: {list(left)} and {list(right)}"
        return _first(compare(left[key], right[key]) for key in left)
    if both(Iterable | torch.UntypedStorage) and not both(str | bytes | AbstractSet):
        lefts, rights = list(left), list(right)
        if len(lefts) != len(rights):
            return f"the lengths differ: {len(lefts)} and {len(rights)}"
        return _first(map(compare, lefts, rights))
    return None if left == right else f"{left!r} != {right!r}"


def _numeric_difference(
    left: Any, right: Any, tolerance: float, allow_inf: bool, exact_dtype: bool
) -> str | None:
    if isinstance(left, int) and isinstance(right, int):  # They may not fit a tensor.
        return None if abs(left - right) <= tolerance else f"{left} != {right}"
    has_scalar = isinstance(left, Number) or isinstance(right, Number)
    left, right = _on_host(left), _on_host(right)
    if left.shape != right.shape and not (has_scalar and left.numel() == right.numel()):
        return f"the shapes differ: {tuple(left.shape)} and {tuple(right.shape)}"
    if exact_dtype and not has_scalar and left.dtype != right.dtype:
        return f"the dtypes differ: {left.dtype} and {right.dtype}"
    wide = torch.complex128 if left.is_complex() or right.is_complex() else torch.float64
    left, right = left.to(wide), right.to(wide)
    if has_scalar and not allow_inf and (left.isinf().any() or right.isinf().any()):
        return f"expected finite numbers, but got {left.item()} and {right.item()}"
    wrong = ~torch.isclose(left, right, rtol=0, atol=tolerance, equal_nan=True)
    if not wrong.any():
        return None
    return _summary(int(wrong.sum()), (left - right).abs(), tolerance)


def _summary(wrong: int, difference: torch.Tensor, tolerance: float) -> str:
    count, largest = difference.numel(), difference.max()
    return f"{wrong} of {count} elements differ by over {tolerance}, up to {largest:g}"


def _first(differences: Iterable[str | None]) -> str | None:
    return next(filter(None, differences), None)
