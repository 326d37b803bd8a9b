"""Expands a test method into one for each dtype, format and operator."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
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


def feed_data(func: Test, new_name: str, *args: Any, **kwargs: Any) -> Test:
    """A test method that calls `func` with these arguments."""

    @functools.wraps(func)
    def bound(self: object) -> Any:
        return func(self, *args, **kwargs)

    bound.__name__ = new_name
    del bound.__wrapped__  # pytest would take the original's arguments for fixtures.
    return bound


def _variant_name(name: str, values: Iterable[Any]) -> str:
    return "_".join([name, *(str(value).removeprefix("torch.") for value in values)])


def instantiate_tests(cls: type) -> type:
    """Replaces each marked method by `name_<dtype>_<format>` methods."""
    for name, test in list(vars(cls).items()):
        varied = {key: getattr(test, mark) for key, mark in _VARIED.items() if hasattr(test, mark)}
        if not varied:
            continue
        delattr(cls, name)
        fixed = {"device": "npu"} if "device" in inspect.signature(test).parameters else {}
        for values in itertools.product(*varied.values()):
            variant, arguments = _variant_name(name, values), dict(zip(varied, values, strict=True))
            setattr(cls, variant, feed_data(test, variant, **fixed, **arguments))
    return cls


def gen_op_input(testcase: str, func: Test, op_info: Any) -> dict[str, Any]:
    """The dtypes and formats in which to test an operator: the test's marks, or else its own."""
    dtypes = func.dtypes if hasattr(func, "dtypes") else op_info.dtypesIfNPU
    formats = func.formats if hasattr(func, "formats") else op_info.formats
    if "test_variant_consistency_eager" in testcase:  # One dtype is enough for this slow test.
        supported = list(op_info.dtypesIfNPU)
        dtypes = {torch.float32 if torch.float32 in supported else supported[-1]}
    return {"dtype": dtypes, "npu_format": formats}


def gen_ops_testcase(
    cls: type, func: Test, name: str, keys: Iterable[str], value: Sequence[Any], op_info: Any
) -> None:
    """Adds the test of one operator in one dtype and format, with the operator's own skips."""
    variant = _variant_name(f"{func.__name__}_{name}", value)
    test = feed_data(func, variant, op=op_info, **dict(zip(keys, value, strict=True)))
    for decorate in op_info.get_decorators(cls.__name__, func.__name__, "cpu", value[0], {}):
        test = decorate(test)
    setattr(cls, variant, test)


def instantiate_ops_tests(op_db: Sequence[Any]) -> Callable[[type], type]:
    """Replaces each test method by `name_<operator>_<dtype>_<format>` methods."""

    def instantiate(cls: type) -> type:
        for name, test in list(vars(cls).items()):
            if not name.startswith("test_"):
                continue
            delattr(cls, name)
            for op_info in op_db:
                varied = gen_op_input(name, test, op_info)
                for values in itertools.product(*varied.values()):
                    gen_ops_testcase(cls, test, op_info.name, varied, values, op_info)
        return cls

    return instantiate
