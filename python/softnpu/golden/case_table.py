"""Splits a CSV case file into rows of named cells. No case is left out without a message."""

import contextlib
import csv
import difflib
import io
import re
import sys
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from softnpu.arrays import dtype_name
from softnpu.golden.errors import UsageError

_REQUIRED = ("op", "dtype", "shapes")
_COLUMNS = (*_REQUIRED, "name", "low", "high", "attributes")
# A valid cell of these columns never starts with "#".
_TYPED_COLUMNS = frozenset(_COLUMNS) - {"name"}
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")


@dataclass
class Row:
    path: Path
    number: int
    cells: dict[str, str]
    delimiter: str

    @contextlib.contextmanager
    def cell(self, column: str) -> Iterator[str]:
        """Yields the cell's text. A ValueError in the block is reported with the cell's place."""
        try:
            if column in _REQUIRED and not self.cells.get(column):
                raise ValueError("the cell is empty")
            yield self.cells.get(column, "")
        except ValueError as error:
            raise UsageError(f"{self.path}, row {self.number}, column {column}: {error}") from None


def read_rows(path: Path, operators: Container[str]) -> Iterator[Row]:
    """Yields the rows that hold cases. `operators` helps to tell a case from a title or comment."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from None
    # The right delimiter is the one that splits some row into the known column names.
    for delimiter in ",;\t":
        for number, cells in _records(path, text, delimiter):
            names = [cell.lower() for cell in cells]
            if len(set(names) & set(_REQUIRED)) > 1:
                _check_header(path, number, names)
                return _Table(path, delimiter, names, number, operators).rows(text)
    raise UsageError(f"{path} has no header with the columns {', '.join(_REQUIRED)}")


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UsageError(f"{path}, row {number + 1}: {error}. Is a quote left open?") from None


def _check_header(path: Path, number: int, names: list[str]) -> None:
    for name in filter(None, names):
        # Users may add columns of their own, but a near miss of ours is probably a typo.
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


@dataclass
class _Table:
    path: Path
    delimiter: str
    header: list[str]
    header_number: int
    operators: Container[str]

    def rows(self, text: str) -> Iterator[Row]:
        for number, cells in _records(self.path, text, self.delimiter):
            place = f"{self.path}, row {number}"
            self._check_quotes(place, cells)
            if number == self.header_number or not any(cells):
                continue
            if self._is_comment(cells):
                if self._looks_like_case(cells):
                    print(f"softnpu: {place} is commented out with #", file=sys.stderr)
            elif number > self.header_number:
                self._check_columns(place, cells)
                yield Row(self.path, number, self._named(cells), self.delimiter)
            elif self._looks_like_case(cells):
                raise UsageError(f"{place} is a case above the header: move the header to the top")

    def _named(self, cells: list[str]) -> dict[str, str]:
        return dict(zip(self.header, cells, strict=False))

    def _looks_like_case(self, cells: list[str]) -> bool:
        """Whether the shapes are filled in and the operator or the dtype is a known one."""
        named = self._named(cells)
        if not named.get("shapes"):
            return False
        with contextlib.suppress(ValueError, IndexError):
            return bool(dtype_name(named.get("dtype", "").split()[0]))
        return bool(named.get("op")) and named["op"] in self.operators

    def _is_comment(self, cells: list[str]) -> bool:
        """In a column of free text, a leading "#" may also be part of a name such as "#2"."""
        if not cells[0].startswith("#") or _SPREADSHEET_ERROR.fullmatch(cells[0]):
            return False
        return self.header[0] in _TYPED_COLUMNS or not self._looks_like_case(cells)

    def _check_quotes(self, place: str, cells: list[str]) -> None:
        """A cell may span lines, so a quote that is left open swallows the rows after it."""
        for cell in cells:
            for line in cell.splitlines()[1:]:
                if self._looks_like_case([part.strip(' "') for part in line.split(self.delimiter)]):
                    raise UsageError(
                        f"{place}: a quote is left open, so one cell also holds the row {line!r}"
                    )

    def _check_columns(self, place: str, cells: list[str]) -> None:
        for position, cell in enumerate(cells):
            if cell and (position >= len(self.header) or not self.header[position]):
                raise UsageError(
                    f"{place}: {cell!r} is in no named column. A cell that holds "
                    f"{self.delimiter!r} needs quotes"
                )
