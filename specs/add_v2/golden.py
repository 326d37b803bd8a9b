"""x1 + x2, broadcast. Integers wrap; 16-bit floats add in float32 and round once."""

from typing import Any, ClassVar

import numpy as np

__spec__ = {"add_v2": "AddV2"}  # type: ignore[assignment]
__golden__ = {"kernel": {"add_v2": "add_v2"}}


def add_v2(x1: Any, x2: Any, **keywords: Any) -> Any:
    if x1.dtype != x2.dtype:
        raise ValueError(f"the dtypes must match, but are {x1.dtype} and {x2.dtype}")
    wide = np.float32 if x1.dtype.name in ("float16", "bfloat16") else x1.dtype
    return np.add(x1.astype(wide), x2.astype(wide)).astype(
        keywords.get("output_dtypes", [x1.dtype])[0]
    )


class AddV2:
    third_party: ClassVar = {"torch": "torch.add"}
    tolerance: ClassVar = {
        **{
            dtype: {"standard": "cross_check", "level": "L1"}
            for dtype in ("float16", "float32", "bfloat16")
        },
        **{
            dtype: {"standard": "binary_equal"}
            for dtype in ("int8", "uint8", "int16", "int32", "int64")
        },
        "complex64": {"standard": "stat_rel_err"},
    }

    @staticmethod
    def golden(x1: Any, x2: Any, **keywords: Any) -> list[Any]:
        return [add_v2(x1, x2, **keywords)]
