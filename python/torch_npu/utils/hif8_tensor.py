"""A tensor that is stored as hifloat8 and computes in a wider dtype."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_npu import _operators

_aten = torch.ops.aten
_HIFLOAT8 = _operators.find("hifloat8")
# These only move elements, so they run on the bytes and their results stay in hifloat8.
_MOVING = {
    _aten._unsafe_view.default,
    _aten.alias.default,
    _aten.clone.default,
    _aten.detach.default,
    _aten.select.int,
    _aten.slice.Tensor,
    _aten.t.default,
    _aten.transpose.int,
    _aten.view.default,
}


def _encoded(tensor: torch.Tensor) -> torch.Tensor:
    data: torch.Tensor = torch.ops.npu.npu_dtype_cast(tensor.detach(), _HIFLOAT8)
    return data


class _StraightThrough(torch.autograd.Function):
    """A change of representation, through which a gradient passes at full precision."""

    @staticmethod
    def forward(
        ctx: Any, tensor: torch.Tensor, convert: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        ctx.device = tensor.device
        return convert(tensor)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0].to(ctx.device), None


def _converted(tensor: torch.Tensor, convert: Callable[[Any], torch.Tensor]) -> Any:
    return _StraightThrough.apply(tensor, convert)


class _HiFloat8Tensor(torch.Tensor):
    """`data` holds one hifloat8 in each byte, and `dtype` is what operators see.

    Views and clones stay in hifloat8, and so does a tensor that is written in place. Any other
    result is a plain tensor.
    """

    _data: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, *, data: torch.Tensor, dtype: torch.dtype = torch.float32
    ) -> "_HiFloat8Tensor":
        if data.element_size() != 1:
            raise ValueError(f"HiFloat8Tensor needs data of an 8-bit dtype, but got {data.dtype}.")
        if data.requires_grad:
            raise ValueError("HiFloat8Tensor needs data that requires no gradient.")
        data = data if data.device.type == "npu" else data.to("npu")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=dtype, device=data.device
        )
        tensor._data = data
        return tensor

    @classmethod
    def make_like(
        cls, tensor: torch.Tensor, *, data: torch.Tensor, dtype: torch.dtype | None = None
    ) -> "_HiFloat8Tensor":
        return cls(data=data, dtype=dtype or tensor.dtype)

    @classmethod
    def to_hifloat8(cls, tensor: torch.Tensor) -> "_HiFloat8Tensor":
        def encode(plain: torch.Tensor) -> torch.Tensor:
            if plain.dtype not in (torch.float16, torch.bfloat16):
                plain = plain.float()
            plain = plain if plain.device.type == "npu" else plain.to("npu")
            return cls(data=_encoded(plain), dtype=plain.dtype)

        result: _HiFloat8Tensor = _converted(tensor, encode)
        return result

    def from_hifloat8(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        plain: torch.Tensor = _converted(self, lambda tensor: tensor._decoded(dtype))
        return plain

    def _decoded(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        plain: torch.Tensor = torch.ops.npu.npu_dtype_cast(
            self._data, dtype or self.dtype, _HIFLOAT8
        )
        return plain

    def to_dtype(self, dtype: torch.dtype) -> "_HiFloat8Tensor":
        """The same bytes, which operators then see as this dtype."""
        return self.make_like(self, data=self._data, dtype=dtype)

    def float(self) -> torch.Tensor:
        return self.from_hifloat8(torch.float32)

    def half(self) -> torch.Tensor:
        return self.from_hifloat8(torch.float16)

    def bfloat16(self) -> torch.Tensor:
        return self.from_hifloat8(torch.bfloat16)

    def cpu(self, memory_format: torch.memory_format = torch.preserve_format) -> torch.Tensor:
        return self.from_hifloat8().cpu(memory_format=memory_format)

    @property
    def data(self) -> torch.Tensor:
        return self.make_like(self, data=self._data)

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        self._store(values)

    def _store(self, values: torch.Tensor) -> None:
        if isinstance(values, _HiFloat8Tensor):
            self._data.copy_(values._data.view(self._data.dtype))
        else:
            encoded = _encoded(values.to(self.device, torch.float32))
            self._data.copy_(encoded.view(self._data.dtype))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"HiFloat8Tensor(data={self._decoded()})"

    @classmethod
    def _make_in_reduce_ex(cls, data: torch.Tensor, dtype: torch.dtype) -> "_HiFloat8Tensor":
        """Upstream's pickles name this function."""
        return cls(data=data, dtype=dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._make_in_reduce_ex, (self._data, self.dtype)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _MOVING:
            return cls.make_like(args[0], data=func(args[0]._data, *args[1:], **kwargs))
        if func is _aten.copy_.default and isinstance(args[0], cls):
            args[0]._store(args[1])
            return args[0]

        wide_args, wide_kwargs = tree_map_only(cls, cls._decoded, (args, kwargs))
        result = func(*wide_args, **wide_kwargs)
        for position, parameter in enumerate(func._schema.arguments):
            if parameter.alias_info is None or not parameter.alias_info.is_write:
                continue
            if position < len(args):
                given, wide = args[position], wide_args[position]
            else:
                given, wide = kwargs.get(parameter.name), wide_kwargs.get(parameter.name)
            pairs = zip(given, wide, strict=True) if isinstance(given, list) else [(given, wide)]
            for target, values in pairs:
                if isinstance(target, cls):
                    target._store(values)
                    result = target if result is values else result
        return result
