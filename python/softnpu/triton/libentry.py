"""`triton.runtime.libentry`."""

from collections.abc import Callable
from typing import TypeVar

Kernel = TypeVar("Kernel")


def libentry() -> Callable[[Kernel], Kernel]:
    """In Triton-Ascend this only shortens a launch, by a cache of its own."""
    return lambda kernel: kernel
