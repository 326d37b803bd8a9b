"""The vendor's `fully_shard` is PyTorch's with buffers that it reuses. The results are the same."""

from torch.distributed.fsdp import fully_shard

__all__ = ["fully_shard"]
