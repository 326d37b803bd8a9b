"""Lists the tasks that a piece of code launches."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class TaskTensor(NamedTuple):
    """A tensor that a task reads or writes."""

    dtype: str
    sizes: tuple[int, ...]
    written: bool


class _Launch(NamedTuple):
    name: str
    device: int
    stream: int


class Task(_Launch):
    """A tuple of the operator's name, the device and the stream's id, with these attributes too.

    `kind` is "kernel", "copy", "fill", "collective", "host_callback", "event_record", "event_wait",
    "graph_replay" or "graph_update". `site` is the "file:line" of the user's code that launched it.
    """

    kind: str = "kernel"
    tensors: tuple[TaskTensor, ...] = ()
    site: str | None = None


def _to_task(row: tuple[Any, ...]) -> Task:
    name, device, stream, kind, tensors, site = row
    task = Task(name, device, stream)
    task.kind, task.site = kind, site
    task.tensors = tuple(
        TaskTensor(dtype, tuple(sizes), written) for dtype, sizes, written in tensors
    )
    return task


class _Tasks(Sequence[Task]):
    """Reads like a list, and is up to date whenever it is read."""

    def __init__(self, take_new: Callable[[], list[tuple[Any, ...]]]) -> None:
        self._take_new = take_new
        self._tasks: list[Task] = []

    def _so_far(self) -> list[Task]:
        self._tasks.extend(map(_to_task, self._take_new()))
        return self._tasks

    def __getitem__(self, index: Any) -> Any:
        return self._so_far()[index]

    def __len__(self) -> int:
        return len(self._so_far())

    def __eq__(self, other: object) -> bool:
        return self._so_far() == other

    def __repr__(self) -> str:
        return repr(self._so_far())


@contextlib.contextmanager
def trace() -> Iterator[Sequence[Task]]:
    """Lists the tasks that any thread launches inside the block, in launch order.

    >>> with softnpu.trace() as tasks:
    ...     x + x
    >>> [task.name for task in tasks]
    ['aten::add']
    """
    from torch_npu import _C

    recording = _C.Trace()
    try:
        yield _Tasks(recording.take)
    finally:
        recording.close()
