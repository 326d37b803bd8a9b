"""The user's own cases: a CSV file, a row a case."""

import contextlib
import csv
import difflib
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softnpu.arrays import dtype_name
from softnpu.golden.cases import Case, Shape, value_range
from softnpu.golden.errors import UsageError
from softnpu.golden.operators import Operator
from softnpu.golden.spec import Spec

MOST_ELEMENTS = 2**25
_MOST_AXES = 16
_REQUIRED = ("op", "dtype", "shapes")
_COLUMNS = (*_REQUIRED, "name", "low", "high", "attributes")

# For each operator, a spec and what runs it; None if its spec is broken. The key "" stands for a
# file that broke before it named its operators.
Targets = Mapping[str, tuple[Spec, Operator] | None]


def read(path: Path, targets: Targets) -> dict[str, list[Case]]:
    """Each operator's cases."""
    cases: dict[str, dict[tuple[str, str], Case]] = {}
    for row in _rows(path):
        with row.cell("op") as op:
            if op not in targets and "" not in targets:
                raise ValueError(f"none of the given specs is for {op!r}")
        if (target := targets.get(op)) is None:
            continue
        case = row.case(*target)
        with row.cell("name"):
            if cases.setdefault(op, {}).setdefault((case.name, case.dtypes[0]), case) is not case:
                raise ValueError(
                    f"an earlier case of this operator and dtype is also called {case.name!r}"
                )
    return {op: list(named.values()) for op, named in cases.items()}


class _Row:
    def __init__(self, path: Path, number: int, cells: dict[str, str], delimiter: str) -> None:
        self.path, self.number, self.cells, self.delimiter = path, number, cells, delimiter

    @contextlib.contextmanager
    def cell(self, column: str) -> Iterator[str]:
        """Blames the cell for a ValueError in the block."""
        try:
            if column in _REQUIRED and not self.cells.get(column):
                raise ValueError("the cell is empty")
            yield self.cells.get(column, "")
        except ValueError as error:
            raise UsageError(f"{self.path}, row {self.number}, column {column}: {error}") from None

    def case(self, spec: Spec, operator: Operator) -> Case:
        with self.cell("shapes") as text:
            shapes = _shapes(text)
            if len(shapes) != operator.inputs:
                raise ValueError(
                    f"{spec.op} takes {operator.inputs} inputs, but {text!r} gives {len(shapes)}"
                )
            if (size := _largest(shapes, operator)) > MOST_ELEMENTS:
                raise ValueError(
                    f"the case needs a tensor of {size:,} elements, and the limit is "
                    f"{MOST_ELEMENTS:,}"
                )
        with self.cell("dtype") as text:
            dtypes = tuple(map(dtype_name, text.split()))
            if len(dtypes) not in (1, len(shapes)):
                raise ValueError("give one dtype, or one for each input")
            if spec.standard(dtypes[0]) is None:
                raise ValueError(f"{spec.path} has no tolerance for {dtypes[0]}")
        low, high = self._number("low"), self._number("high")
        with self.cell("high" if low is None else "low"):
            for dtype in dtypes:
                value_range(np.dtype(dtype), low, high)
        with self.cell("attributes") as text:
            attributes = _attributes(text)
        name = self.cells.get("name") or f"row {self.number}"
        return Case(name, shapes, attributes, dtypes * (len(shapes) // len(dtypes)), low, high)

    def _number(self, column: str) -> float | None:
        with self.cell(column) as text:
            text = text.replace("\N{MINUS SIGN}", "-")
            # Semicolons come from locales that group digits with points.
            if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[,{'.' * (self.delimiter == ';')}]\d{{3}}", text):
                raise ValueError(
                    f"{text!r} is ambiguous: write it without grouping, and not with three decimals"
                )
            if re.fullmatch(r"[-+]?\d+", text):
                return int(text)
            if text and not math.isfinite(number := float(text.replace(",", "."))):
                raise ValueError(f"{text!r} is not finite")
            return number if text else None


def _rows(path: Path) -> Iterator[_Row]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from None
    # The columns' names are known, so the header shows the delimiter, and what is only a title.
    for delimiter in ",;\t":
        header: list[str] = []
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for number, raw in enumerate(reader, 1):
                cells = [cell.strip() for cell in raw]
                names = [cell.lower() for cell in cells]
                if not header and len(set(names) & set(_REQUIRED)) > 1:
                    header = _checked_header(path, number, names)
                elif header and any(cells) and not cells[0].startswith("#"):
                    columns = header + [""] * (len(cells) - len(header))
                    if stray := [
                        cell
                        for column, cell in zip(columns, cells, strict=False)
                        if cell and not column
                    ]:
                        raise UsageError(
                            f"{path}, row {number}: {stray[0]!r} is in no named column. A "
                            f"cell that holds {delimiter!r} needs quotes"
                        )
                    yield _Row(path, number, dict(zip(columns, cells, strict=False)), delimiter)
        except csv.Error as error:
            raise UsageError(f"{path}, row {reader.line_num}: {error}") from None
        if header:
            return
    raise UsageError(f"{path} has no header with the columns {', '.join(_REQUIRED)}")


def _checked_header(path: Path, number: int, names: list[str]) -> list[str]:
    for name in filter(None, names):
        # Columns of the user's own are fine, but not a misspelling of ours.
        if (
            names.count(name) > 1
            if name in _COLUMNS
            else difflib.get_close_matches(name, _COLUMNS, cutoff=0.7)
        ):
            raise UsageError(
                f"{path}, row {number}, column {name}: expected one each of {', '.join(_COLUMNS)}"
            )
    if missing := [name for name in _REQUIRED if name not in names]:
        raise UsageError(f"{path}, row {number}: the column {missing[0]} is missing")
    return names


def _shapes(text: str) -> tuple[Shape, ...]:
    shapes = []
    for word in re.sub(r"\s*[x\N{MULTIPLICATION SIGN}]\s*", "x", text.lower()).split():
        if not re.fullmatch(r"scalar|\(\)|\d+(x\d+)*", word):
            raise ValueError(f"{word!r} is not a shape such as 2x3, 7 or scalar")
        shapes.append(tuple(map(int, re.findall(r"\d+", word))))
        if len(shapes[-1]) > _MOST_AXES:
            raise ValueError(f"a shape may have at most {_MOST_AXES} axes")
    return tuple(shapes)


def _largest(shapes: tuple[Shape, ...], operator: Operator) -> int:
    """An empty axis counts as 1, since the others must still fit."""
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
