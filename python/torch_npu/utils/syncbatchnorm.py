"""The vendor has its own function behind `torch.nn.SyncBatchNorm`. Here PyTorch's works."""

from torch.nn.modules._functions import SyncBatchNorm

__all__ = ["SyncBatchNorm"]
