"""Expands a test method into one for each dtype and format."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

from torch_npu.testing.common_utils import Test

_VARIED = {"dtype": "dtypes", "npu_format": "formats"}  # Argument name: the mark that lists it.


def _mark(name: str, values: tuple[Any, ...]) -> Callable[[Test], Test]:
    if not values:
        raise ValueError(f"Expected at least one of the {name}")

    def decorate(test: Test) -> Test:
        setattr(test, name, values)
        return test

    return decorate


def Dtypes(*dtypes: torch.dtype) -> Callable[[Test], Test]:
    return _mark("dtypes", dtypes)


def Formats(*formats: int) -> Callable[[Test], Test]:
    return _mark("formats", formats)


def _bind(test: Test, name: str, arguments: dict[str, Any]) -> Test:
    @functools.wraps(test)
    def bound(self: object) -> Any:
        return test(self, **arguments)

    bound.__name__ = name
    del bound.__wrapped__  # pytest would take the original's arguments for fixtures.
    return bound


def instantiate_tests(cls: type) -> type:
    """Replaces each marked method by `name_<dtype>_<format>` methods."""
    for name, test in list(vars(cls).items()):
        varied = {key: getattr(test, mark) for key, mark in _VARIED.items() if hasattr(test, mark)}
        if not varied:
            continue
        delattr(cls, name)
        fixed = {"device": "npu"} if "device" in inspect.signature(test).parameters else {}
        for values in itertools.product(*varied.values()):
            variant = "_".join([name, *(str(value).removeprefix("torch.") for value in values)])
            setattr(
                cls, variant, _bind(test, variant, fixed | dict(zip(varied, values, strict=True)))
            )
    return cls
