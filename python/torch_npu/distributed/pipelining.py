"""Splits a model into the stages of a pipeline."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import pipelining

from torch_npu._errors import not_supported

__all__ = ["pipeline"]


def pipeline(
    module: torch.nn.Module,
    mb_args: tuple[Any, ...],
    mb_kwargs: dict[str, Any] | None = None,
    split_spec: dict[str, pipelining.SplitPoint] | None = None,
    split_policy: Callable[[torch.fx.GraphModule], torch.fx.GraphModule] | None = None,
    mode: str | None = None,
    atomic_units: list[str] | None = None,
) -> pipelining.Pipe:
    """PyTorch's function, which traces the model with `torch.export`."""
    if mode == "fx":
        raise not_supported("softnpu does not implement pipeline's mode='fx'.")
    if mode not in (None, "export"):
        raise ValueError(f"mode must be None, 'export' or 'fx', not {mode!r}.")
    if atomic_units is not None:
        raise ValueError("atomic_units needs mode='fx'.")
    return pipelining.pipeline(module, mb_args, mb_kwargs, split_spec, split_policy)
