"""Programs import this to prepare `torch.compile` for the device."""

from torch_npu import dynamo  # noqa: F401
