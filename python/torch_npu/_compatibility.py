"""Checks PyTorch's version before the extension module loads, where a mismatch fails obscurely."""

import torch

from torch_npu.version import __version__


def _release(version: str) -> str:
    return version.partition("+")[0]


if _release(torch.__version__) != _release(__version__):
    raise ImportError(
        f"softnpu was built for torch {_release(__version__)}, but torch {torch.__version__} is "
        f"installed. Run `pip install torch=={_release(__version__)}`, or set SOFTNPU_DEVICES=0 "
        "to use this torch without softnpu."
    )
