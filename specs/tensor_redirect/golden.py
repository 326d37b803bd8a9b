"""A copy in new memory, bit for bit."""

from typing import Any, ClassVar

__spec__ = {"tensor_redirect": "TensorRedirect"}  # type: ignore[assignment]
__golden__ = {"kernel": {"tensor_redirect": "tensor_redirect"}}

_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]


def tensor_redirect(x: Any, **keywords: Any) -> Any:
    return x.astype(keywords.get("output_dtypes", [x.dtype])[0], copy=True)


class TensorRedirect:
    third_party: ClassVar = {"torch": "torch.clone"}
    tolerance: ClassVar = {
        dtype: {"standard": "binary_equal"}
        for dtype in ("float16", "float32", "bfloat16", *_INTEGERS)
    }

    @staticmethod
    def golden(x: Any, **keywords: Any) -> list[Any]:
        return [tensor_redirect(x, **keywords)]
