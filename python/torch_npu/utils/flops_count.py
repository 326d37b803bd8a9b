"""Counts the floating-point operations of the device's products, convolutions and attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["FlopsCounter"]

_COUNTED_BY_PYTORCH = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


def _attention_flops(named: dict[str, Any]) -> int:
    """As upstream, a multiply-add counts once here, a mask saves nothing, and packed sequences are
    taken to be equally long."""
    query, key, value, layout = (named[name] for name in ("query", "key", "value", "input_layout"))
    layout = layout.upper()
    keys = (
        len(key) // len(named["actual_seq_kvlen"])
        if layout == "TND"
        else key.size(layout.index("S"))
    )
    outputs = query.numel() * value.size(-1) // key.size(-1)
    return int(keys * (query.numel() + outputs))


def _flops(func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> int:
    name = func.overloadpacket.__name__
    named = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs
    if name in _COUNTED_BY_PYTORCH:
        from torch.utils.flop_counter import flop_registry  # Importing this is slow.

        return int(flop_registry[func.overloadpacket](*args, out_val=result))
    if name in ("dot", "mv"):
        return int(2 * args[0].numel())
    if name.startswith("npu_fusion_attention"):
        return _attention_flops(named) * (2 if "grad" in name else 1)
    if func.namespace == "softnpu" and name in ("attention", "attention_backward"):
        # scaled_dot_product_attention, which the chip runs as npu_fusion_attention.
        return _attention_flops(named | {"input_layout": "BNSD"}) * (2 if "backward" in name else 1)
    return 0


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.is_on = self.is_paused = False
        self.recorded = self.traversed = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator would import the compiler.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # The operators on its local parts are then counted.
        result = func(*args, **kwargs or {})
        if args and isinstance(args[0], torch.Tensor) and args[0].device.type == "npu":
            flops = _flops(func, args, kwargs or {}, result)
            self.traversed += flops
            self.recorded += 0 if self.is_paused else flops
        return result


_counter = _Counter()


class FlopsCounter:
    """All instances share one count, of the thread that started it and its backward passes."""

    def start(self) -> None:
        if not _counter.is_on:
            _counter.is_on = True
            _counter.__enter__()

    def stop(self) -> None:
        """Also sets both counts to zero."""
        if _counter.is_on:
            _counter.__exit__(None, None, None)
        _counter.is_on = _counter.is_paused = False
        _counter.recorded = _counter.traversed = 0

    def pause(self) -> None:
        """Leaves what follows, such as a recomputation, out of the first count."""
        _counter.is_paused = True

    def resume(self) -> None:
        _counter.is_paused = False

    def get_flops(self) -> list[int]:
        """The count without what ran during pauses, and the count with it."""
        return [_counter.recorded, _counter.traversed]
