"""Keeps a dry run, whose weights are zeros, from replacing or deleting a checkpoint.

It may write new files, and replace those that it wrote itself.
"""

import contextlib
import errno
import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_npu import _C
from torch_npu._import_hooks import after_import

# Python's own file functions are guarded for these names, and the savers below for any.
_CHECKPOINT = re.compile(
    r".*\.(pt|pth|ckpt|safetensors|distcp|gguf|pth\.tar|metadata)"
    r"|.*(model|optimizer).*\.(bin|index\.json)"
)
_own_files: set[str] = set()


def install() -> None:
    with contextlib.suppress(RuntimeError):  # A bad SOFTNPU_DRY is reported when the device starts.
        if not _C.is_dry_run():
            return
        sys.addaudithook(_audit)
        # These two open their files outside Python.
        writer = torch.serialization._open_zipfile_writer_file
        writer.__init__ = _guarded(writer.__init__, "name")  # type: ignore[method-assign]
        after_import("safetensors", _guard_safetensors)


def _claim(file: Any) -> None:
    path = os.path.realpath(os.fsdecode(file))
    if path not in _own_files and os.path.isfile(path) and os.path.getsize(path) > 0:
        reason = (
            "A dry run (SOFTNPU_DRY=1) computes no real numbers, so it does not replace or delete "
            "a checkpoint. Save to another place, or delete the file first"
        )
        raise PermissionError(errno.EPERM, reason, path)
    _own_files.add(path)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        file, folder = arguments[0], -1
    elif event == "os.rename":
        file, folder = arguments[1], arguments[3]
    elif event == "os.remove":
        file, folder = arguments
    else:
        return
    if not isinstance(file, int) and _CHECKPOINT.fullmatch(os.path.basename(os.fsdecode(file))):
        # A name may be relative to an open folder, as those of shutil.rmtree are.
        _claim(os.path.join(f"/proc/self/fd/{folder}" if folder >= 0 else "", os.fsdecode(file)))


def _guarded(save: Callable[..., Any], keyword: str) -> Callable[..., Any]:
    """For a function whose second argument is the file that it writes."""

    @functools.wraps(save)
    def claim_and_save(*args: Any, **kwargs: Any) -> Any:
        _claim(args[1] if len(args) > 1 else kwargs[keyword])
        return save(*args, **kwargs)

    return claim_and_save


def _guard_safetensors(module: Any) -> None:
    guarded = _guarded(module.serialize_file, "filename")
    # A submodule that is imported already has its own reference to the function.
    for name, loaded in list(sys.modules.items()):
        if name.partition(".")[0] == "safetensors" and "serialize_file" in vars(loaded):
            vars(loaded)["serialize_file"] = guarded
