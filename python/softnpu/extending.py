"""Launching your own kernels as device tasks, from Python or from a C++ extension.

Importing this module does not import torch.
"""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def launch(
    name: str,
    body: Callable[..., object],
    *,
    reads: Iterable[Tensor | None] = (),
    writes: Iterable[Tensor | None] = (),
) -> None:
    """Queues `body` as a task on the current stream of the tensors' device.

    The body is called with a host view of each tensor in `reads`, then of each in `writes`. A host
    view is a CPU tensor over the device tensor's own memory. The body may run at once or later,
    on any thread, and again at each replay of a graph. It must not use the device. An exception
    from it becomes the stream's fault, which the next synchronise raises.

    >>> def double(x, out):
    ...     torch.mul(x, 2, out=out)
    >>> softnpu.launch("double", double, reads=[x], writes=[out])
    """
    import torch

    # Dynamo must trace neither the launch nor a body that runs inside it.
    run = torch.compiler.disable(_launch) if torch.compiler.is_compiling() else _launch
    run(name, body, reads, writes)


def _launch(
    name: str,
    body: Callable[..., object],
    reads: Iterable[Tensor | None],
    writes: Iterable[Tensor | None],
) -> None:
    from torch_npu import _C, npu

    if not isinstance(name, str):
        raise TypeError(f"A task's name must be a str, not {type(name).__name__}.")
    if not callable(body):
        raise TypeError(f"{name}: the body must be callable, not {type(body).__name__}.")
    declared = _tensor_list(f"{name}: reads", reads), _tensor_list(f"{name}: writes", writes)
    npu.init()
    _C.launch_task(name.encode(), functools.partial(_run_body, body), *declared)


def _tensor_list(label: str, tensors: Iterable[Tensor | None]) -> list[Tensor | None]:
    import torch

    # Iterating over a lone tensor would silently declare each of its rows.
    if isinstance(tensors, torch.Tensor) or not isinstance(tensors, Iterable):
        raise TypeError(f"{label} must be a list of tensors, not {type(tensors).__name__}.")
    listed = list(tensors)
    for index, tensor in enumerate(listed):
        if tensor is not None and not isinstance(tensor, torch.Tensor):
            raise TypeError(
                f"{label}[{index}] must be a tensor or None, not {type(tensor).__name__}."
            )
    return listed


def _run_body(body: Callable[..., object], *views: Tensor | None) -> bytes:
    """Returns the text of the stream's fault, which is empty if the body succeeded."""
    import torch

    try:
        # The launching thread's modes, such as `with torch.device("npu")`, must not reach a body
        # that happens to run on that thread.
        with torch._C.DisableTorchFunction():
            result = body(*views)
        if inspect.isgenerator(result) or inspect.iscoroutine(result):
            result.close()
            raise TypeError("A body must do its work when called, not be a generator or coroutine.")
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, frames))
        return f"its body raised an exception.\n{text.rstrip()}".encode(errors="backslashreplace")
    return b""


def include_paths() -> list[str]:
    """The folders that a C++ extension needs to find `<softnpu/launch.h>`."""
    from softnpu.toolkit import folder

    return [str(folder("include"))]


def library_paths() -> list[str]:
    """The folders that a C++ extension needs to link with `-lsoftnpu`."""
    from softnpu.toolkit import folder

    return [str(folder("lib"))]
