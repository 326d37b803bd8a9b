"""Compiling a model's methods for inference."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_npu.npu._hardware import refusal

__all__ = ["cache_compile", "readable_cache"]


def cache_compile(
    func: Callable[..., Any],
    *,
    dynamic: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    global_rank: int | None = None,
    tp_rank: int | None = None,
    pp_rank: int | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles `func` with npugraph_ex. The folder and the ranks would only name the cache."""
    warnings.warn(
        "softnpu: cache_compile writes no cache, so each process compiles again.", stacklevel=2
    )
    return torch.compile(func, backend="npugraph_ex", dynamic=dynamic, options=options)


readable_cache = refusal("torch.npu.npugraph_ex.inference.readable_cache", "the vendor's compiler")
