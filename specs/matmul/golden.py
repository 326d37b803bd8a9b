"""The matrix product, with NumPy's rules for vectors and batches."""

from typing import Any, ClassVar

import numpy as np

__spec__ = {"matmul": "Matmul"}  # type: ignore[assignment]


class Matmul:
    third_party: ClassVar = {"torch": "torch.matmul"}
    tolerance: ClassVar = {
        dtype: {"standard": "cross_check", "level": "L0"}
        for dtype in ("float16", "bfloat16", "float32")
    }

    @staticmethod
    def golden(left: Any, right: Any, **keywords: Any) -> list[Any]:
        product = np.matmul(left.astype(np.float64), right.astype(np.float64))
        return [np.asarray(product).astype(keywords["output_dtypes"][0])]
