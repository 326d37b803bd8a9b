"""Describes the device to Dynamo. Importing this is slow, so nothing does until it is needed."""

from torch._dynamo.device_interface import DeviceInterface, register_interface_for_device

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
