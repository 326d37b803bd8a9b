"""How the vendor's operators act on DTensors. Importing PyTorch's DTensor imports this."""

from torch_npu.distributed.tensor import _attention_rules, _product_rules, _row_rules  # noqa: F401
