"""softmax(scale * query . key) . value in layout BNSD, with grouped queries and no mask."""

from typing import Any, ClassVar

import numpy as np
import torch

__spec__ = {"fused_infer_attention_score": "FusedAttention"}  # type: ignore[assignment]


def pytorch_attention(query: Any, key: Any, value: Any, scale: float = 1, **attributes: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, scale=scale, enable_gqa=True
    )


class FusedAttention:
    third_party: ClassVar = {"torch": "pytorch_attention"}
    tolerance: ClassVar = {
        dtype: {"standard": "cross_check", "level": "L1"} for dtype in ("float16", "bfloat16")
    }

    @staticmethod
    def golden(
        query: Any,
        key: Any,
        value: Any,
        *,
        scale: float = 1,
        input_layout: str = "BSH",
        **keywords: Any,
    ) -> list[Any]:
        if input_layout != "BNSD":
            raise NotImplementedError("this golden has only input_layout BNSD")
        group = query.shape[1] // key.shape[1]
        key, value = (np.repeat(rows.astype(np.float64), group, axis=1) for rows in (key, value))
        scores = scale * query.astype(np.float64) @ key.swapaxes(-1, -2)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        out = weights / weights.sum(axis=-1, keepdims=True) @ value
        return [out.astype(keywords["output_dtypes"][0])]
