"""Saving a checkpoint while training goes on."""

import io
import os
import pickle
import threading
from pathlib import Path
from typing import IO, Any

import torch

from torch_npu._errors import ErrorCode, coded

__all__ = ["load", "save_async"]


def load(*args: Any, **kwargs: Any) -> Any:
    """`torch.load`, which the vendor replaces by a function of this name."""
    return torch.load(*args, **kwargs)


def save_async(
    obj: object,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = torch.serialization.DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    model: torch.nn.Module | None = None,
) -> None:
    """Like `torch.save`, but a thread writes the file. The process waits for it at exit.

    The values are copied before this returns, so `model`, whose backward pass upstream makes wait
    for the copy, is not needed.
    """
    if not _use_new_zipfile_serialization:
        message = 'save_async does not take "_use_new_zipfile_serialization = False".'
        raise RuntimeError(coded(message, ErrorCode.BAD_PARAMETER))
    contents = io.BytesIO()
    torch.save(obj, contents, pickle_module, pickle_protocol, True, _disable_byteorder_record)
    write = Path(f).absolute().write_bytes if isinstance(f, str | os.PathLike) else f.write
    threading.Thread(
        target=write, args=[contents.getbuffer()], name="save_async", daemon=False
    ).start()
