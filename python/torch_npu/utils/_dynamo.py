"""Describes the device to Dynamo. Importing this is slow, so nothing does until it is needed."""

import contextlib
from typing import Any

import torch
from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device
from torch._dynamo.trace_rules import get_torch_obj_rule_map

from torch_npu import npu

_SHARED = """
    current_device current_stream device_count get_device_properties is_available is_bf16_supported
    memory_allocated set_device set_stream stream synchronize
"""


def _dynamo_register_interface_for_device() -> None:
    functions = {name: staticmethod(getattr(npu, name)) for name in _SHARED.split()}
    functions["get_raw_stream"] = staticmethod(npu.streams._raw_stream)
    classes = {"device": npu.device, "Event": npu.Event, "Stream": npu.Stream}
    worker = type("Worker", (), functions)
    interface = type("NpuInterface", (DeviceInterface,), {**functions, **classes, "Worker": worker})
    register_interface_for_device("npu", interface)


def make_torch_npu_traceable() -> None:
    """Dynamo cannot follow `torch.npu` into C++, so each call there would break the graph."""
    for query in (
        npu.device_count,
        npu.get_device_name,
        npu.get_soc_version,
        npu.is_available,
        npu.is_bf16_supported,
    ):
        torch.compiler.assume_constant_result(query)

    # PyTorch's own forms of these are traceable, and do the same.
    def current_device() -> int:
        return torch.accelerator.current_device_index()

    def current_stream(device: Any = None) -> torch.Stream:
        return (
            torch.accelerator.current_stream()
            if device is None
            else torch.accelerator.current_stream(device)
        )

    def synchronize(device: Any = None) -> None:
        return (
            torch.accelerator.synchronize()
            if device is None
            else torch.accelerator.synchronize(device)
        )

    def stream(stream: torch.Stream | None) -> Any:
        return contextlib.nullcontext() if stream is None else stream

    for traceable in (current_device, current_stream, stream, synchronize):
        function = getattr(npu, traceable.__name__)
        # After transfer_to_npu, Dynamo knows the function already, under its CUDA name.
        if function not in get_torch_obj_rule_map():
            torch.compiler.substitute_in_graph(function)(traceable)
