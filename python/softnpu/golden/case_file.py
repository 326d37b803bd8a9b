"""Turns the rows of a user's case file into cases."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softnpu.arrays import dtype_name
from softnpu.golden.case_table import Row, read_rows
from softnpu.golden.cases import Case, Shape, value_range
from softnpu.golden.operators import Operator
from softnpu.golden.spec import Spec

MAX_ELEMENTS = 2**25
_MAX_DIMENSIONS = 16

# Maps an operator's name to its spec and implementation, or to None if its spec failed to load.
# The key "" is present if a spec file failed before it named its operators.
Targets = Mapping[str, tuple[Spec, Operator] | None]


def read(path: Path, targets: Targets) -> dict[str, list[Case]]:
    """Returns the file's cases by operator. Raises UsageError for the first bad cell."""
    cases: dict[str, dict[tuple[str, str], Case]] = {}
    for row in read_rows(path, targets):
        with row.cell("op") as op:
            if op not in targets and "" not in targets:
                raise ValueError(f"none of the given specs is for {op!r}")
        if (target := targets.get(op)) is None:
            continue  # The broken spec is reported instead.
        case = _case(row, *target)
        with row.cell("name"):
            if cases.setdefault(op, {}).setdefault((case.name, case.dtypes[0]), case) is not case:
                raise ValueError(
                    f"an earlier case of this operator and dtype is also called {case.name!r}"
                )
    return {op: list(named.values()) for op, named in cases.items()}


def _case(row: Row, spec: Spec, operator: Operator) -> Case:
    with row.cell("shapes") as text:
        shapes = _shapes(text)
        if len(shapes) != operator.inputs:
            raise ValueError(
                f"{spec.op} takes {operator.inputs} inputs, but {text!r} gives {len(shapes)}"
            )
        if (size := _largest_tensor(shapes, operator)) > MAX_ELEMENTS:
            raise ValueError(
                f"the case needs a tensor of {size:,} elements, and the limit is {MAX_ELEMENTS:,}"
            )
    with row.cell("dtype") as text:
        dtypes = tuple(map(dtype_name, text.split()))
        if len(dtypes) not in (1, len(shapes)):
            raise ValueError("give one dtype, or one for each input")
        if spec.standard(dtypes[0]) is None:
            raise ValueError(f"{spec.path} has no tolerance for {dtypes[0]}")
    low, high = _number(row, "low"), _number(row, "high")
    with row.cell("high" if low is None else "low"):
        for dtype in dtypes:
            value_range(np.dtype(dtype), low, high)
    with row.cell("attributes") as text:
        attributes = _attributes(text)
    name = row.cells.get("name") or f"row {row.number}"
    return Case(name, shapes, attributes, dtypes * (len(shapes) // len(dtypes)), low, high)


def _number(row: Row, column: str) -> float | None:
    with row.cell(column) as text:
        if not text:
            return None
        text = text.replace("\N{MINUS SIGN}", "-")
        # Files with semicolons come from locales in which a point may group thousands.
        separators = ",." if row.delimiter == ";" else ","
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{separators}]\d{{3}}", text):
            raise ValueError(
                f"{text!r} is ambiguous: write it without grouping, and not with three decimals"
            )
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            raise ValueError(f"{text!r} is not a number such as -0.5 or 1e3") from None
        if not math.isfinite(number):
            raise ValueError(f"{text!r} is not finite")
        return int(text) if re.fullmatch(r"[-+]?\d+", text) else number


def _shapes(text: str) -> tuple[Shape, ...]:
    shapes = []
    factors = text.lower().replace("\N{MULTIPLICATION SIGN}", "x").split("x")
    for word in "x".join(map(str.strip, factors)).split():
        if not re.fullmatch(r"scalar|\(\)|\d+(x\d+)*", word):
            raise ValueError(f"{word!r} is not a shape such as 2x3, 7 or scalar")
        shapes.append(tuple(map(int, re.findall(r"\d+", word))))
        if len(shapes[-1]) > _MAX_DIMENSIONS:
            raise ValueError(f"a shape may have at most {_MAX_DIMENSIONS} axes")
    return tuple(shapes)


def _largest_tensor(shapes: tuple[Shape, ...], operator: Operator) -> int:
    """Counts elements. A size of 0 counts as 1, so that it cannot hide a huge size beside it."""
    padded = [tuple(max(size, 1) for size in shape) for shape in shapes]
    return max(
        map(math.prod, [*padded, operator.output_shape(*padded), operator.scratch_shape(*padded)])
    )


def _attributes(text: str) -> dict[str, Any]:
    try:
        attributes = json.loads(
            re.sub("[\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}]", '"', text)
            or "{}"
        )
    except (ValueError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise ValueError(f'{text!r} is not a JSON object such as {{"right": true}}')
    return attributes
