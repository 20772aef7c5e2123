"""What every table format comes down to: a header and chunks of raw cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from noiseid.data.cells import fold
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array

HEAD_ROWS = 200
"""The header is sought in this many rows."""
TAIL_ROWS = 50
"""A last row that begins with "Total" is a sum, unless another of this many does too."""
MAX_EXACT_INTEGER = 2**53
"""From here on, a float cannot hold every whole number."""
PREFIX_BYTES = 8
"""Enough of a cell to tell whether it is blank. That many bytes can be compared as one integer."""

Grid = Sequence[Sequence[Any]]
Chunks = Iterator[tuple[pd.DataFrame, float]]


class Sheet(Protocol):
    header: list[str]
    separator: str = ""
    decimal: str = "."
    """The mark to assume, or none where the locale of whoever saved the file decides."""

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        """The wanted columns by position, indexed by row number, each time with the share read so far.

        `typed` says of some columns whether they hold numbers, with this decimal mark, or labels. Their
        text need not be kept.
        """


class Header(NamedTuple):
    layout: int
    """Which of the ways to see the file is the right one."""
    start: int
    """The row where the data start."""
    names: list[str]


class _Row(NamedTuple):
    layout: int
    at: int
    cells: Sequence[Any]


def filled_width(row: Sequence[Any]) -> int:
    """A row's length without its trailing blanks."""
    width = len(row)
    while width and not str(row[width - 1]).strip():
        width -= 1
    return width


def find_header(layouts: Sequence[Grid], variables: Collection[str], names: Sequence[str] | None) -> Header:
    """The header is the row that names the most variables. Given `names`, the file need not have one.

    Each of the `layouts` is a way to see the file's first rows: by one separator, or as one worksheet.
    """
    sought = set(map(fold, names or variables))

    def matches(row: _Row) -> int:
        return len(sought.intersection(map(fold, row.cells)))

    rows = []
    for layout, grid in enumerate(layouts):
        rows += [_Row(layout, at, cells) for at, cells in enumerate(grid) if filled_width(cells)]
    if not rows:
        raise NoiseIdError("It is empty.")
    best = max(rows, key=matches)
    headings = best.cells[: filled_width(best.cells)]
    if names and list(map(fold, headings)) != list(map(fold, names)):
        return _given_header(rows, names)
    if not matches(best):
        best = max(rows, key=lambda row: filled_width(row.cells))
        if sought:
            raise NoiseIdError(
                f"No row near its top names any of the variables {listing(variables)}. Row {best.at + 1} has "
                f"{listing(repr(cell)[:40] for cell in best.cells)}. If there is no header, give the columns' names."
            )
    # A column with no name counts if it has data.
    from_header = layouts[best.layout][best.at :]
    width = max(filled_width(cells) for cells in from_header if len(cells) <= len(best.cells))
    return Header(best.layout, best.at + 1, [str(int_if_whole(cell)) for cell in best.cells[:width]])


def _given_header(rows: list[_Row], names: Sequence[str]) -> Header:
    """For a file with no header. The layout is the first to have a row with a cell for each name."""
    fitting = [row for row in rows if filled_width(row.cells) <= len(names) <= len(row.cells)]
    if not fitting:
        widest = max(filled_width(row.cells) for row in rows)
        raise NoiseIdError(f"It has {widest} columns, but {len(names)} names were given. Name each column.")
    first = min(fitting, key=lambda row: row.at)
    # Only a title can be passed over. Any other row above this one is data, however odd.
    data_rows = [row.at for row in rows if row.layout == first.layout and filled_width(row.cells) > 1]
    return Header(first.layout, min([first.at, *data_rows]), list(names))


def int_if_whole(cell: Any) -> Any:
    """A workbook holds 7 as 7.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER:
        return int(cell)
    return cell


def blank_cells(cells: pd.Series) -> Array:
    """Which cells are empty, or only spaces, and fewer of them than `PREFIX_BYTES`."""
    if cells.dtype.kind in "biuf":
        return np.asarray(cells.isna())
    if cells.dtype.kind != "S":
        spaces = cells.astype(str).str.fullmatch(rf"[ \t\x00]{{0,{PREFIX_BYTES - 1}}}")
        return np.asarray(cells.isna() | spaces, bool)
    prefixes = np.ascontiguousarray(cells, f"S{PREFIX_BYTES}")
    blank = prefixes.view(np.uint64) == 0
    others = prefixes[~blank]
    only_spaces = np.strings.strip(others, b" \t") == b""
    blank[~blank] = only_spaces & (np.strings.str_len(others) < PREFIX_BYTES)
    return np.asarray(blank)


def blank_rows(frame: pd.DataFrame) -> pd.Index:
    types = frame.dtypes
    text_last = sorted(frame, key=lambda column: types[column].kind in "OS")  # Text is the slowest to test.
    candidates = np.arange(len(frame))
    for column in text_last:
        if not len(candidates):
            break
        candidates = candidates[blank_cells(frame[column].iloc[candidates])]
    return frame.index[candidates]


def refuse_total(frame: pd.DataFrame) -> None:
    """Refuse a spreadsheet's closing row of sums, which would pass for a unit. `frame` ends the table."""
    first_cells = frame[0].iloc[-TAIL_ROWS:].tolist()
    if len(first_cells) < 2:
        return
    *others, last = [cell.decode("latin-1") if isinstance(cell, bytes) else cell for cell in first_cells]
    if _says_total(last) and not any(map(_says_total, others)):
        raise NoiseIdError(f"Row {frame.index[-1]} begins with {last!r}, so it is no unit. Delete that row.")


def _says_total(cell: object) -> bool:
    return fold(cell).rstrip(":") in ("total", "totals", "sum")
