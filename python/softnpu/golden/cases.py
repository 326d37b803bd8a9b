"""Test cases, and the seeded random inputs that are generated for them."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from softnpu.arrays import Array, is_inexact

Shape = tuple[int, ...]

FLOAT_RANGE = (-4.0, 4.0)


@dataclass(frozen=True)
class Case:
    name: str
    shapes: tuple[Shape, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dtypes: tuple[str, ...] = ()  # One for each input; the first names the case's dtype.
    low: float | None = None
    high: float | None = None
    strided: bool = False
    # Where NaNs, infinities and extreme values go. "pairs" makes two inputs cover every pair of
    # them; "few" puts four of them into the first input; "" uses none.
    special: str = ""

    def inputs(self, seed: int) -> list[Array]:
        """The inputs depend only on the seed and this case, so running it alone repeats them."""
        random = np.random.default_rng([seed, zlib.crc32(f"{self.name} {self.dtypes}".encode())])
        arrays = []
        for position, (shape, name) in enumerate(zip(self.shapes, self.dtypes, strict=True)):
            array = self._uniform(random, shape, np.dtype(name))
            if self.special == "pairs":
                values = _special_values(array.dtype)
                array.flat[:] = values[
                    np.arange(array.size) // len(values) ** min(position, 1) % len(values)
                ]
            elif self.special == "few" and position == 0:
                array.flat[random.choice(array.size, 4, replace=False)] = _special_values(
                    array.dtype
                )[:4]
            arrays.append(array)
        return arrays

    def _uniform(self, random: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Array:
        low, high = value_range(dtype, self.low, self.high)
        if not is_inexact(dtype):
            return np.array(random.integers(int(low), int(high), shape, dtype, endpoint=True))
        values = np.array(random.uniform(low, high, shape))
        return np.array(
            values + 1j * random.uniform(low, high, shape) if dtype.kind == "c" else values
        ).astype(dtype)


def value_range(dtype: np.dtype[Any], low: float | None, high: float | None) -> tuple[float, float]:
    """Fills in missing bounds. Integers default to their whole range, to test overflow."""
    if is_inexact(dtype):
        largest = float(ml_dtypes.finfo(dtype).max)
        limits, usual = (-largest, largest), FLOAT_RANGE
    else:
        limits = usual = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = usual[0] if low is None else low, usual[1] if high is None else high
    if not is_inexact(dtype):
        low, high = -(-low // 1), high // 1
    if not limits[0] <= low <= high <= limits[1]:
        raise ValueError(f"the range {low:g} to {high:g} is empty or does not fit {dtype.name}")
    if not math.isfinite(float(high) - float(low)):
        raise ValueError(f"the range {low:g} to {high:g} is too wide to draw from")
    return low, high


def with_gaps(array: Array) -> Array:
    """Returns a non-contiguous copy: column-major, with a gap after each element."""
    spread = np.zeros((2, *array.shape), array.dtype, order="F")[0, ...]
    spread[...] = array
    return spread


def _special_values(dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "c":
        parts = _special_values(np.dtype(f"f{dtype.itemsize // 2}"))
        return np.stack([parts, np.roll(parts, 3)], axis=1).view(dtype).ravel()
    if not is_inexact(dtype):
        low, high = value_range(dtype, None, None)
        return np.array([low, high, 0, 1, low + 1, high - 1, high // 2], dtype)
    info = ml_dtypes.finfo(dtype)
    finite = [
        -0.0,
        0,
        info.smallest_subnormal,
        -info.smallest_subnormal,
        info.tiny,
        info.max,
        -info.max,
        1,
        -1,
    ]
    values = np.array([np.nan, *finite, np.inf, -np.inf, np.nan, -np.inf], dtype)
    values.view(f"u{dtype.itemsize}")[-2:] |= 5  # A quiet and a signalling NaN, with payloads.
    return values
