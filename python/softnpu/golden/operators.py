"""The operators that specs can name: how each pathway calls them, and their generated cases."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import torch_npu
from softnpu.arrays import FLOATS, INTEGERS, Array
from softnpu.golden import aclnn
from softnpu.golden.cases import Case, Shape

OnDevice = Callable[..., torch.Tensor]

_SIGNED_AND_BYTE = ("int8", "uint8", "int16", "int32", "int64")


def _broadcast(*shapes: Shape) -> Shape:
    """Never raises for incompatible shapes, because a case may test that they are refused."""
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(0 if 0 in sizes else max(sizes) for sizes in axes)[::-1]


@dataclass(frozen=True)
class Operator:
    inputs: int
    dtypes: Sequence[str]
    cases: Sequence[Case]
    kernel: OnDevice | None = None
    aclnn: OnDevice | None = None
    e2e: OnDevice | None = None
    output_shape: Callable[..., Shape] = _broadcast
    # The shape of the largest intermediate tensor in a straightforward golden function.
    scratch_shape: Callable[..., Shape] = lambda *shapes: ()
    output_dtype: Callable[[str, Mapping[str, Any]], str] = lambda dtype, attributes: dtype
    # Makes random inputs meet the operator's preconditions.
    arrange: Callable[..., Sequence[Array]] = lambda *inputs: inputs


def _direct(operator: Any) -> OnDevice:
    """Calls the operator's device kernel, bypassing autograd, autocast and dispatch modes."""
    keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
    return lambda *inputs, **attributes: operator.redispatch(keys, *inputs, **attributes)


def _elementwise_cases(inputs: int) -> list[Case]:
    shapes = {
        "scalar": (),
        "empty": (3, 0, 5),
        "odd": (3, 7, 11),
        "rank 8": (2, 1, 3, 1, 2, 2, 1, 3),
        "large": (257, 521),
    }
    cases = [Case(name, (shape,) * inputs) for name, shape in shapes.items()]
    cases += [
        Case("strided", ((5, 3, 37),) * inputs, strided=True),
        Case("special", ((15, 17),) * inputs, special="pairs"),
    ]
    if inputs == 2:
        cases += [Case("broadcast", ((4, 1, 33), (5, 1))), Case("broadcast scalar", ((7, 19), ()))]
    return cases


def external_operator(golden: Callable[..., Any]) -> Operator:
    """Describes an operator that softnpu lacks as elementwise, with inputs of equal shape."""
    parameters = inspect.signature(golden).parameters.values()
    required = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    inputs = max(1, len(required))
    cases = [case for case in _elementwise_cases(inputs) if len(set(case.shapes)) == 1]
    return Operator(inputs, (*FLOATS, *_SIGNED_AND_BYTE), cases)


def _sorted_with_ties(values: Array, boundaries: Array) -> Sequence[Array]:
    with np.errstate(invalid="ignore"):
        boundaries = np.where(boundaries != boundaries, np.zeros((), boundaries.dtype), boundaries)
    if boundaries.ndim == 1:
        boundaries = np.sort(boundaries)
        ties = min(values.size // 4, boundaries.size)
        values.flat[values.size - ties :] = boundaries[:ties].astype(values.dtype)
    return values, boundaries


def _product_shape(left: Shape, right: Shape) -> Shape:
    return (
        (*_broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[-1:])
        if len(right) > 1
        else left[:-1]
    )


def _attention(function: Callable[..., Any]) -> OnDevice:
    return lambda *inputs, **attributes: function(*inputs, **attributes)[0]


def _attention_case(name: str, query: Shape, key: Shape, **options: Any) -> Case:
    attributes = {
        "input_layout": "BNSD",
        "num_heads": query[1],
        "num_key_value_heads": key[1],
        "scale": query[3] ** -0.5,
    }
    return Case(name, (query, key, key), attributes, low=-2, high=2, **options)


_FUSED_ATTENTION = torch_npu.npu_fused_infer_attention_score

OPERATORS = {
    "add_v2": Operator(
        2,
        (*FLOATS, *_SIGNED_AND_BYTE, "complex64"),
        _elementwise_cases(2),
        _direct(torch.ops.softnpu.add_v2.default),
    ),
    "tensor_redirect": Operator(
        1,
        (*FLOATS, *INTEGERS),
        _elementwise_cases(1),
        _direct(torch.ops.softnpu.tensor_redirect.default),
    ),
    "add": Operator(
        2,
        (*FLOATS, *_SIGNED_AND_BYTE, "complex64"),
        _elementwise_cases(2),
        _direct(torch.ops.aten.add.Tensor),
        aclnn.add,
        torch.add,
    ),
    "bucketize": Operator(
        2,
        (*FLOATS, "float64", *_SIGNED_AND_BYTE),
        [
            Case("scalar", ((), (7,))),
            Case("empty", ((3, 0), (7,))),
            Case("no boundaries", ((5, 3), (0,))),
            Case("odd", ((3, 7, 11), (13,))),
            Case("right, int32", ((3, 7, 11), (300,)), {"right": True, "out_int32": True}),
            Case("large", ((257, 521), (1025,))),
            Case("strided", ((5, 3, 37), (19,)), strided=True),
            Case("special", ((15, 17), (255,)), special="pairs"),
        ],
        _direct(torch.ops.aten.bucketize.Tensor),
        aclnn.bucketize,
        torch.bucketize,
        output_shape=lambda values, boundaries: values,
        output_dtype=lambda dtype, attributes: "int32" if attributes.get("out_int32") else "int64",
        arrange=_sorted_with_ties,
    ),
    "matmul": Operator(
        2,
        FLOATS,
        [
            Case("scalar", ((37,), (37,))),
            Case("empty", ((0, 5), (5, 3))),
            Case("empty sum", ((4, 0), (0, 3))),
            Case("odd", ((17, 33), (33, 19))),
            Case("one row", ((1, 515), (515, 259))),
            Case("large", ((97, 1031), (1031, 67))),
            Case("broadcast", ((2, 1, 9, 21), (3, 21, 11))),
            Case("strided", ((23, 41), (41, 29)), strided=True),
            Case("special", ((17, 33), (33, 19)), special="few"),
        ],
        _direct(torch.ops.aten.matmul.default),
        aclnn.matmul,
        torch.matmul,
        output_shape=_product_shape,
    ),
    "fused_infer_attention_score": Operator(
        3,
        ("float16", "bfloat16"),
        [
            _attention_case("one key", (1, 1, 1, 16), (1, 1, 1, 16)),
            _attention_case("empty", (2, 2, 0, 16), (2, 2, 5, 16)),
            _attention_case("odd", (3, 3, 13, 48), (3, 3, 37, 48)),
            _attention_case("grouped decode", (2, 8, 1, 64), (2, 2, 301, 64)),
            _attention_case("large", (1, 4, 164, 128), (1, 4, 515, 128)),
            _attention_case("strided", (2, 2, 7, 32), (2, 2, 19, 32), strided=True),
            _attention_case("special", (2, 2, 9, 32), (2, 2, 19, 32), special="few"),
        ],
        _attention(_direct(_FUSED_ATTENTION.default)),
        e2e=_attention(_FUSED_ATTENTION),
        output_shape=lambda query, key, value: (*query[:-1], *value[-1:]),
        scratch_shape=lambda query, key, value: (*query[:-1], max(key[1:-1], default=1)),
    ),
}
