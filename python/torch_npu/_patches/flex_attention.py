"""Lets `flex_attention` take device tensors, and follow the device's autocast."""

from typing import Any

import torch

from torch_npu._import_hooks import after_import

_AUTOCAST = torch._C._dispatch_key_parse("AutocastPrivateUse1")


def install() -> None:
    after_import("torch.nn.attention.flex_attention", _accept_the_device)
    after_import("torch._higher_order_ops.flex_attention", _follow_autocast)


def _accept_the_device(module: Any) -> None:
    validate = module._validate_device

    def validate_unless_npu(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != "npu":
            validate(query, key, value)

    module._validate_device = validate_unless_npu


def _follow_autocast(module: Any) -> None:
    def below_autocast(operator: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
            return operator(*args, **kwargs)

    def forward(query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        cast = torch.amp.autocast_mode._cast
        narrowed = cast((query, key, value), "npu", torch.get_autocast_dtype("npu"))
        return below_autocast(module.flex_attention, *narrowed, *args, **kwargs)

    def backward(*args: Any, **kwargs: Any) -> Any:
        return below_autocast(module.flex_attention_backward, *args, **kwargs)

    module.flex_attention.py_impl(_AUTOCAST)(forward)
    module.flex_attention_backward.py_impl(_AUTOCAST)(backward)
