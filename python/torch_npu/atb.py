"""The operators of the ATB library that upstream keeps out of `torch_npu` itself."""

import torch

from torch_npu._operators import IN_ATB_MODULE

globals().update((name, getattr(torch.ops.atb, name)) for name in IN_ATB_MODULE)
