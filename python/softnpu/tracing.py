"""Lists the tasks that a piece of code launches."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class Task(NamedTuple):
    name: str
    device: int
    stream: int


class _Tasks(Sequence[Task]):
    """Reads like a list, and is up to date whenever it is read."""

    def __init__(self, take_new: Callable[[], list[tuple[str, int, int]]]) -> None:
        self._take_new = take_new
        self._tasks: list[Task] = []

    def _so_far(self) -> list[Task]:
        self._tasks.extend(Task(*task) for task in self._take_new())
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
