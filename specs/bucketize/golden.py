"""For each value, how many boundaries come before it. A NaN comes after all."""

from typing import Any, ClassVar

import numpy as np

__spec__ = {"bucketize": "Bucketize"}  # type: ignore[assignment]

_DTYPES = ("float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64")


class Bucketize:
    third_party: ClassVar = {"torch": "torch.bucketize"}
    tolerance: ClassVar = {dtype: {"standard": "binary_equal"} for dtype in _DTYPES}

    @staticmethod
    def golden(values: Any, boundaries: Any, *, right: bool = False, **keywords: Any) -> list[Any]:
        if boundaries.ndim != 1:
            raise ValueError("boundaries must have 1 dimension")
        if values.dtype.name == "bfloat16":  # NumPy's search does not order its NaNs.
            values, boundaries = values.astype(np.float32), boundaries.astype(np.float32)
        buckets = np.searchsorted(boundaries, values, side="right" if right else "left")
        return [np.asarray(buckets, keywords["output_dtypes"][0])]
