"""What `import torch` runs. It stands apart so that it can decide not to import torch_npu."""

import os


def wants_device() -> bool:
    """Whether softnpu should become PyTorch's accelerator.

    Libraries choose `npu` before CUDA, so beside a GPU that takes an explicit SOFTNPU_DEVICES.
    """
    import torch

    if devices := os.environ.get("SOFTNPU_DEVICES", "").strip():
        return devices.strip("0") != ""
    return torch.cuda.device_count() == 0 and torch.xpu.device_count() == 0


def autoload() -> None:
    if wants_device():
        import torch_npu  # noqa: F401
