"""`torch.npu.mstx`: named ranges, which profilers show beside the host's operators."""

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch.profiler import record_function

_numbers = itertools.count(1)
_open: dict[int, record_function] = {}
_stacks: dict[tuple[int, str], list[int]] = defaultdict(list)


class annotate:
    """A range around a `with` block, or around each call of a function, by default in its name."""

    def __init__(self, message: str = "", stream: Any = None, domain: str = "default") -> None:
        self.message, self.stream, self.domain = message, stream, domain
        self.range_id: int | None = None

    def __enter__(self) -> "annotate":
        self.range_id = mstx.range_start(self.message, self.stream, self.domain)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.range_id is not None:
            mstx.range_end(self.range_id, self.domain)
            self.range_id = None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            with annotate(self.message or function.__name__, self.stream, self.domain):
                return function(*args, **kwargs)

        return annotated


class mstx:
    annotate = annotate

    @staticmethod
    def mstx_range(message: str, stream: Any = None, domain: str = "default") -> record_function:
        """A decorator, or a context manager. The range's name includes its domain and stream."""
        prefix = "" if domain == "default" else f"{domain}: "
        return record_function(
            prefix + message + (f" (stream {stream.stream_id})" if stream else "")
        )

    @staticmethod
    def mark(message: str, stream: Any = None, domain: str = "default") -> None:
        mstx.range_end(mstx.range_start(message, stream, domain))

    @staticmethod
    def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
        number = next(_numbers)
        _open[number] = mstx.mstx_range(message, stream, domain).__enter__()
        return number

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        """Ends the range. `domain` is not needed, because ids are unique across domains."""
        if opened := _open.pop(range_id, None):
            opened.__exit__(None, None, None)

    @staticmethod
    def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
        stack = _stacks[threading.get_ident(), domain]
        stack.append(mstx.range_start(message, stream, domain))
        return len(stack) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """Ends the innermost range and returns its depth, or -1 if none was open."""
        if not (stack := _stacks[threading.get_ident(), domain]):
            return -1
        mstx.range_end(stack.pop())
        return len(stack)
