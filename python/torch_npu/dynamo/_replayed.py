"""Runs a function by capturing it once for each set of input shapes, and replaying that graph."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from torch_npu import npu

# Each capture holds memory and a stream, so shapes beyond this many run uncaptured.
_MAX_CAPTURES = 32


def _is_static(value: Any) -> bool:
    """Whether the tensor keeps its address between calls, so a graph can read it in place."""
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _is_copied(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not _is_static(value)


def _storage_address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _signature(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, torch.Tensor):
        return type(value), value
    address = value.data_ptr() if _is_static(value) else None
    return value.shape, value.stride(), value.dtype, value.device, address


def _flat_extent(tensor: torch.Tensor) -> torch.Tensor:
    """A 1-D view from the tensor's first element to its last, with any gaps between them."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.detach().as_strided([count], [1])


def _clone_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    return _flat_extent(tensor).clone().as_strided(tensor.shape, tensor.stride())


def _can_capture(inputs: Sequence[Any]) -> bool:
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    copied = [
        _storage_address(tensor) for tensor in tensors if _is_copied(tensor) and tensor.numel()
    ]
    shared = {_storage_address(tensor) for tensor in tensors if _is_static(tensor)}
    return (
        {tensor.device for tensor in tensors} == {torch.device("npu", npu.current_device())}
        and len(set(copied) - shared) == len(copied)
        and not npu.is_current_stream_capturing()
    )


class _Capture:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        with torch.inference_mode(False):  # Inference tensors have no version counter.
            self.inputs = [
                _clone_with_strides(value) if _is_copied(value) else value for value in inputs
            ]
        self.copied = [index for index, value in enumerate(inputs) if _is_copied(value)]
        versions = {index: self.inputs[index]._version for index in self.copied}
        self.graph = npu.NPUGraph()
        with npu.graph(self.graph, capture_error_mode="thread_local"):
            self.outputs = function(*self.inputs)
        self.written = [i for i in self.copied if self.inputs[i]._version != versions[i]]

    def _result(self, output: Any, inputs: Sequence[Any]) -> Any:
        """The next replay overwrites an output, so the caller gets a copy, or its own input."""
        if not isinstance(output, torch.Tensor):
            return output
        for ours, theirs in zip(self.inputs, inputs, strict=True):
            if (
                isinstance(ours, torch.Tensor)
                and output.numel()
                and _storage_address(ours) == _storage_address(output)
            ):
                if output is ours:
                    return theirs
                offset = theirs.storage_offset() + output.storage_offset() - ours.storage_offset()
                return theirs.as_strided(output.shape, output.stride(), offset)
        return _clone_with_strides(output)

    def replay(self, inputs: Sequence[Any]) -> list[Any]:
        for index in self.copied:
            _flat_extent(self.inputs[index]).copy_(_flat_extent(inputs[index]))
        self.graph.replay()
        for index in self.written:
            _flat_extent(inputs[index]).copy_(_flat_extent(self.inputs[index]))
        return [self._result(output, inputs) for output in self.outputs]


class Replayed:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._captures: dict[Hashable, _Capture | None] = {}

    def _capture(self, inputs: Sequence[Any]) -> _Capture | None:
        try:
            return _Capture(self._function, inputs)
        except RuntimeError as error:
            warnings.warn(f"npugraphs runs a graph uncaptured: {error}", stacklevel=1)
            return None

    def __call__(self, *inputs: Any) -> Any:
        key = tuple(map(_signature, inputs))
        if not _can_capture(inputs):
            return self._function(*inputs)
        if key not in self._captures and len(self._captures) < _MAX_CAPTURES:
            self._captures[key] = self._capture(inputs)
        capture = self._captures.get(key)
        return capture.replay(inputs) if capture else self._function(*inputs)
