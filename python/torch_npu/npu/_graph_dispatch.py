"""Implements `auto_dispatch_capture` and `NPUGraph.update`.

During a capture, each operator that takes sequence lengths from the host is put in a task group,
behind an event. An update launches those operators again with new lengths, then sets the events.
"""

import copy
import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded
from torch_npu.npu import devices, streams, task_groups

Arguments = dict[str, Any]


@dataclass
class _GraphDispatchRecord:
    event: streams.ExternalEvent
    handle: _C._NPUTaskGroupHandle
    op_cache_entry: Any
    args: list[Any]
    kwargs: Arguments

    def launch(self) -> Any:
        return self.op_cache_entry(*self.args, **self.kwargs)


class NpuGraphOpHandler:
    """How an operator is captured and updated. Subclass it, and register the subclass."""

    # Maps an overload's name to the arguments that an update may change. Each is
    # ("arg", position, key) or ("kwarg", keyword, key), where `key` names it in the update's dict.
    UPDATE_SPECS: ClassVar[dict[str, list[tuple[str, Any, str]]]] = {}

    @classmethod
    def should_handle(cls, func: Any, args: Sequence[Any], kwargs: Arguments) -> bool:
        return True

    @classmethod
    def prepare_capture(
        cls, func: Any, args: Sequence[Any], kwargs: Arguments
    ) -> tuple[Any, Sequence[Any], Arguments]:
        """May replace the call by its `out=` form, since an update must keep the same outputs."""
        return func, args, kwargs

    @classmethod
    def postprocess_result(cls, result: Any, kwargs: Arguments) -> Any:
        return result

    @classmethod
    def record_wrap_kwarg(cls, key: str, value: Any, tensor_param_names: Sequence[str]) -> Any:
        """What a capture keeps of a keyword argument, for launching the operator again."""
        return _snapshot(value)

    @classmethod
    def get_update_specs(cls, op_name: str) -> list[tuple[str, Any, str]]:
        return cls.UPDATE_SPECS.get(op_name, [])

    @classmethod
    def update_args(
        cls, dispatch_record: _GraphDispatchRecord, update_input: Mapping[str, Any]
    ) -> None:
        for kind, place, key in cls.get_update_specs(dispatch_record.op_cache_entry.__name__):
            if key in update_input and kind == "kwarg":
                dispatch_record.kwargs[place] = update_input[key]
            elif key in update_input and place < len(dispatch_record.args):
                dispatch_record.args[place] = update_input[key]


_HANDLERS: dict[str, type[NpuGraphOpHandler]] = {}


def register_npu_graph_handler(
    op_names: str | Iterable[str],
) -> Callable[[type[NpuGraphOpHandler]], type[NpuGraphOpHandler]]:
    """A class decorator. The names are overloads', such as "npu_fusion_attention_v3.out"."""

    def register(handler: type[NpuGraphOpHandler]) -> type[NpuGraphOpHandler]:
        _HANDLERS.update(
            dict.fromkeys([op_names] if isinstance(op_names, str) else op_names, handler)
        )
        return handler

    return register


def _on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


@register_npu_graph_handler(["_npu_paged_attention.default", "npu_multi_head_latent_attention.out"])
class _PagedAttention(NpuGraphOpHandler):
    UPDATE_SPECS: ClassVar = {
        "_npu_paged_attention.default": [("arg", 7, "context_lens")],
        "npu_multi_head_latent_attention.out": [("arg", 5, "context_lens")],
    }


@register_npu_graph_handler(
    f"npu_fused_infer_attention_score{version}.{overload}"
    for version in ("", "_v2")
    for overload in ("default", "out")
)
class _WithOutForm(NpuGraphOpHandler):
    @classmethod
    def prepare_capture(
        cls, func: Any, args: Sequence[Any], kwargs: Arguments
    ) -> tuple[Any, Sequence[Any], Arguments]:
        if "out" in kwargs:
            return func, args, kwargs
        fake_args, fake_kwargs = tree_map(
            lambda value: torch.empty_like(value, device="meta") if _on_device(value) else value,
            (args, kwargs),
        )
        out = [
            torch.empty_like(fake, device=args[0].device)
            for fake in func(*fake_args, **fake_kwargs)
        ]
        return func.overloadpacket.out, args, kwargs | {"out": out}


@register_npu_graph_handler(
    f"npu_fusion_attention{form}_v3.{overload}"
    for form in ("", "_grad")
    for overload in ("default", "out")
)
class _TrainingAttention(_WithOutForm):
    UPDATE_SPECS: ClassVar = {
        "npu_fusion_attention_v3.out": [
            ("arg", 14, "actual_seq_qlen"),
            ("arg", 15, "actual_seq_kvlen"),
        ]
    }

    @classmethod
    def should_handle(cls, func: Any, args: Sequence[Any], kwargs: Arguments) -> bool:
        return bool(args[5 if "grad" in func.__name__ else 4].upper() != "BNSD")


def _snapshot(arguments: Any) -> Any:
    """Copies host values. Device tensors are held weakly, so their memory can be reused."""
    return tree_map(
        lambda value: _C._weak_ref_tensor(value) if _on_device(value) else copy.deepcopy(value),
        arguments,
    )


def _updatable_keys(record: _GraphDispatchRecord) -> set[str]:
    name = record.op_cache_entry.__name__
    return {*record.kwargs, *(key for *_, key in _HANDLERS[name].get_update_specs(name))}


@functools.cache
def _update_stream(device: int) -> streams.Stream:
    """The stream on which all graphs of a device are updated.

    It is not from the pool that `Stream()` draws on. A user could be handed that same stream and
    replay on it, and the update would then queue behind the replay that waits for it.
    """
    return streams.with_id(device, _C.reserve_stream(device))


# A stream holds one open update at a time, and threads share the update streams.
_update_lock = threading.RLock()


class _GraphDispatchMode(TorchDispatchMode):
    """Records each operator that has a handler, so that an update can launch it again."""

    def __init__(self) -> None:
        super().__init__()
        self.graph_dispatch_records: list[_GraphDispatchRecord] = []
        self.start_capture()

    def start_capture(self) -> None:
        """Forgets the last capture. The next one is on the current device."""
        self.graph_dispatch_records.clear()
        self.update_stream = _update_stream(devices.current_device())

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first capture would import the compiler.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        handler = _HANDLERS.get(func.__name__)
        if handler is None or not handler.should_handle(func, args, kwargs):
            return func(*args, **kwargs)
        func, args, kwargs = handler.prepare_capture(func, args, kwargs)
        stream, event = streams.current_stream(), streams.ExternalEvent()
        event.wait(stream)
        _C.begin_task_group(stream)
        try:
            result = func(*args, **kwargs)
        finally:
            handle = _C.end_task_group(stream)
        tensors = [one.name for one in func._schema.arguments if "Tensor" in str(one.type)]
        kept = {
            key: handler.record_wrap_kwarg(key, value, tensors) for key, value in kwargs.items()
        }
        self.graph_dispatch_records.append(
            _GraphDispatchRecord(event, handle, func, _snapshot(list(args)), kept)
        )
        return handler.postprocess_result(result, kwargs)

    def update_capture_record(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        records = self.graph_dispatch_records
        if isinstance(cpu_update_input, Mapping) or not all(
            isinstance(one, Mapping) for one in cpu_update_input
        ):
            raise TypeError("cpu_update_input must be a list of dicts.")
        if len(cpu_update_input) not in (1, len(records)):
            message = (
                f"There are {len(records)} operators that need to be updated, but "
                "cpu_update_input has "
                f"{len(cpu_update_input)} elements: give one for each, or one for all."
            )
            raise RuntimeError(coded(message, ErrorCode.BAD_PARAMETER))
        changes = list(cpu_update_input) * (len(records) if len(cpu_update_input) == 1 else 1)
        updatable = set[str]().union(*map(_updatable_keys, records))
        if ignored := set[str]().union(*cpu_update_input) - updatable:
            warnings.warn(
                f"No captured operator was given {sorted(ignored)}, so the update ignores that.",
                stacklevel=3,
            )

        stream = self.update_stream
        with _update_lock, streams.stream(stream):
            for record, change in zip(records, changes, strict=True):
                self._update(stream, record, change)
            # Release the replay last, so that an update with a bad argument can be repeated.
            for record in records:
                record.event.record(stream)

    @staticmethod
    def _update(
        stream: streams.Stream, record: _GraphDispatchRecord, change: Mapping[str, Any]
    ) -> None:
        before = list(record.args), dict(record.kwargs)
        record.kwargs.update((key, change[key]) for key in change.keys() & record.kwargs.keys())
        _HANDLERS[record.op_cache_entry.__name__].update_args(record, change)
        try:
            task_groups.update_group(stream, record.handle, record.launch)
        except BaseException:
            record.args, record.kwargs = before
            raise
