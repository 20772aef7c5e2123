"""What every table format comes down to: a header and chunks of raw cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from noiseid.data.cells import fold
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array

HEAD_ROWS = 200

Rows = Sequence[Sequence[Any]]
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


def filled(row: Sequence[Any]) -> int:
    """A row's length without its trailing blanks."""
    return next((size for size in range(len(row), 0, -1) if str(row[size - 1]).strip()), 0)


def find_header(
    layouts: Sequence[Rows], variables: Collection[str], names: Sequence[str] | None
) -> tuple[int, int, list[str]]:
    """Among ways to see a file's first rows: the right one, the row where its data start, and its header.

    The header is the row that names the most variables. Given `names`, the file need not have one.
    """
    keys = set(map(fold, names or variables))
    places = [(way, at, row) for way, rows in enumerate(layouts) for at, row in enumerate(rows) if filled(row)]
    if not places:
        raise NoiseIdError("It is empty.")
    way, at, row = max(places, key=lambda place: len(keys.intersection(map(fold, place[2]))))
    if names and [fold(cell) for cell in row[: filled(row)]] != [fold(name) for name in names]:
        for way, at, row in sorted(places, key=lambda place: place[1]):
            if filled(row) <= len(names) <= len(row):
                # Only a title can be passed over. Any other row above this one is data, however odd.
                above = [number for number, cells in enumerate(layouts[way][:at]) if filled(cells) > 1]
                return way, min([at, *above]), list(names)
        widest = max(filled(place[2]) for place in places)
        raise NoiseIdError(f"It has {widest} columns, but {len(names)} names were given. Name each column.")
    if not keys.intersection(map(fold, row)):
        way, at, row = max(places, key=lambda place: filled(place[2]))
        if keys:
            raise NoiseIdError(
                f"No row near its top names any of the variables {listing(variables)}. Row {at + 1} has "
                f"{listing(repr(cell)[:40] for cell in row)}. If there is no header, give the columns' names."
            )
    header = [cell if isinstance(cell, str) else str(whole(cell)) for cell in row]
    below = [filled(cells) for cells in layouts[way][at:] if len(cells) <= len(row)]
    return way, at + 1, header[: max(below)]  # A column with no name counts if it has data.


def whole(cell: Any) -> Any:
    """A workbook holds 7 as 7.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def blanks(cells: pd.Series) -> Array:
    """Which cells are empty, or only a few spaces. Their first eight bytes are enough to tell."""
    if cells.dtype.kind in "biuf":
        return np.asarray(cells.isna())
    if cells.dtype.kind != "S":
        return np.asarray(cells.isna() | cells.astype(str).str.fullmatch(r"[ \t\x00]{0,7}"), bool)
    texts = np.ascontiguousarray(cells, "S8")
    empty = texts.view(np.uint64) == 0
    empty[~empty] = (np.strings.strip(rest := texts[~empty], b" \t") == b"") & (np.strings.str_len(rest) < 8)
    return np.asarray(empty)


def blank_rows(frame: pd.DataFrame) -> pd.Index:
    empty, types = np.arange(len(frame)), frame.dtypes
    for column in sorted(frame, key=lambda column: types[column].kind in "OS"):  # The quick ones first.
        if len(empty):
            empty = empty[blanks(frame[column].iloc[empty])]
    return frame.index[empty]


def refuse_total(frame: pd.DataFrame) -> None:
    """Refuse a spreadsheet's closing row of sums, which would pass for a unit. `frame` ends the table."""
    cells = [cell.decode("latin-1") if isinstance(cell, bytes) else cell for cell in frame[0].iloc[-50:].tolist()]
    *others, last = [fold(cell).rstrip(":") in ("total", "totals", "sum") for cell in cells] or [False]
    if last and others and not any(others):
        raise NoiseIdError(f"Row {frame.index[-1]} begins with {cells[-1]!r}, so it is no unit. Delete that row.")
