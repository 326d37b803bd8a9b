"""A function that runs as replays of its captures."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from torch_npu import npu

# Each holds memory and a stream, so further shapes run uncaptured.
_MOST_CAPTURES = 32


def _stays_put(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _is_copied(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not _stays_put(value)


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _signature(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, torch.Tensor):
        return type(value), value
    address = value.data_ptr() if _stays_put(value) else None
    return value.shape, value.stride(), value.dtype, value.device, address


def _span(tensor: torch.Tensor) -> torch.Tensor:
    """Its elements and the gaps between them."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.detach().as_strided([count], [1])


def _twin(tensor: torch.Tensor) -> torch.Tensor:
    return _span(tensor).clone().as_strided(tensor.shape, tensor.stride())


def _can_capture(inputs: Sequence[Any]) -> bool:
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    copied = [_memory(tensor) for tensor in tensors if _is_copied(tensor) and tensor.numel()]
    shared = {_memory(tensor) for tensor in tensors if _stays_put(tensor)}
    return (
        {tensor.device for tensor in tensors} == {torch.device("npu", npu.current_device())}
        and len(set(copied) - shared) == len(copied)
        and not npu.is_current_stream_capturing()
    )


class _Capture:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        with torch.inference_mode(False):  # Only such tensors count their writes.
            self.inputs = [_twin(value) if _is_copied(value) else value for value in inputs]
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
                and _memory(ours) == _memory(output)
            ):
                if output is ours:
                    return theirs
                offset = theirs.storage_offset() + output.storage_offset() - ours.storage_offset()
                return theirs.as_strided(output.shape, output.stride(), offset)
        return _twin(output)

    def replay(self, inputs: Sequence[Any]) -> list[Any]:
        for index in self.copied:
            _span(self.inputs[index]).copy_(_span(inputs[index]))
        self.graph.replay()
        for index in self.written:
            _span(inputs[index]).copy_(_span(self.inputs[index]))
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
        if key not in self._captures and len(self._captures) < _MOST_CAPTURES:
            self._captures[key] = self._capture(inputs)
        capture = self._captures.get(key)
        return capture.replay(inputs) if capture else self._function(*inputs)
