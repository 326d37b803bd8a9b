"""softnpu's own tools. The vendor's API is in torch_npu. Importing this does not import torch."""

from softnpu.tracing import Task, trace

__all__ = ["Task", "trace"]
