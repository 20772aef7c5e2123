"""Tables as people save them, read for the variables of a model."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noiseid.data.cells import Cells, decimal_marks, fold
from noiseid.data.formats import open_sheet
from noiseid.data.output import defused, keeps_types, write_table
from noiseid.data.sheets import MAX_EXACT_INTEGER, Chunks
from noiseid.files.atomic import refuse_overwrite
from noiseid.files.source import PathLike, existing, reading
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Columns, Kind

CHUNK_CELLS = 1_000_000
FEWEST_CHUNK_ROWS = 1_000
SURVEY_ROWS = 1_000
"""Whether a column holds numbers or labels is told from the first block of this many rows that has a value."""
DECIMAL_ROWS = 20
DECIMAL_CELLS = 5_000
"""The decimal mark is told from this many rows, and as many more as hold this many cells."""


class Chunk(NamedTuple):
    """Some rows of a table. Both frames are indexed by the rows' numbers in the file, counted from 1."""

    cells: pd.DataFrame
    """Every column as the file has it, under its own heading."""
    values: pd.DataFrame
    """The wanted variables under their exact names: floats or `str` objects, and NaN for a blank."""
    share: float
    """How much of the file has been read."""


class Table:
    """A CSV, Excel, Parquet or Stata file, or "-" for standard input. It can be read again and again.

    The model's `variables` identify the header, the separator and the worksheet; `names` stands in for a
    header that the file lacks. A label takes the spelling that `kinds` gives it, or else its commonest one.
    Wherever columns are `wanted`, the default is every variable, and one that the file lacks is left out.
    The variables in `forgiving` read a cell that is no number as infinite, where the others refuse it.
    """

    def __init__(
        self,
        path: PathLike,
        variables: Collection[str],
        names: Sequence[str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
        forgiving: Collection[str] = (),
    ) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self._path = None if path == "-" else existing(path)
        with reading(self.name, "a table"):
            file = self._path if self._path and self._path.is_file() else self._spool()
            self._sheet = open_sheet(file, variables, names)
        self.header = self._sheet.header
        """The file's own headings."""
        self.columns = match(self.header, variables)
        """The variables that the file has, each with its position, or several if it is there twice."""
        self._kinds = kinds or {}
        self._forgiving = forgiving
        self._cells: dict[str, Cells] = {}
        self._decimal, self._assumed = self._decimal_mark()

    def read(self, wanted: Collection[str] | None = None) -> pd.DataFrame:
        """The wanted variables in all rows, indexed from 0. No other column is parsed."""
        places = self._places(wanted)
        typed = {}
        if self._assumed:  # Without a decimal mark to go by, numbers must stay text.
            typed = {at: not self._cells[name].labelled for name, at in places.items()}
        rows = 0
        parts = []
        for frame, _ in self._raw(None, places.values(), typed):
            rows += len(frame)
            parts.append(self._values(frame, places))
        columns = parts[0]
        if len(parts) > 1:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in places}
        return _frame(columns, pd.RangeIndex(rows))

    def chunks(self, wanted: Collection[str] | None = None, rows: int | None = None) -> Iterator[Chunk]:
        """All rows in order, in at least one chunk, and for CSV and Parquet in bounded memory."""
        places = self._places(wanted)
        for frame, share in self._raw(rows, range(len(self.header))):
            values = _frame(self._values(frame, places), frame.index)
            yield Chunk(frame.set_axis(self.header, axis=1), values, share)

    def values(self, wanted: Collection[str]) -> Iterator[tuple[pd.DataFrame, float]]:
        """Each chunk's `values` and `share`, with no other column read."""
        places = self._places(wanted)
        columns = list(places.values()) or [0]  # It takes a column to count the rows.
        for frame, share in self._raw(None, columns):
            yield _frame(self._values(frame, places), frame.index), share

    def extend(
        self,
        compute: Callable[[pd.DataFrame], pd.DataFrame],
        path: PathLike | None,
        wanted: Collection[str] | None = None,
        progress: Callable[[float], None] = lambda share: None,
        form: str | None = None,
    ) -> None:
        """Write every row and column, and after them the columns that `compute` makes of `Chunk.values`.

        `path` and `form` are as in `write_table`. A format that has types gets the variables as parsed.
        """
        refuse_overwrite([path], [self._path])

        def frames() -> Iterator[pd.DataFrame]:
            for cells, values, share in self.chunks(wanted):
                new = compute(values).set_axis(cells.index)
                taken = [name for name in new if name in self.header]
                if taken:
                    raise NoiseIdError(f"{self.name} already has {listing(taken)}. Rename or remove that column.")
                from_text = bool(self._sheet.separator)
                if keeps_types(path, form):
                    if from_text:
                        self._put_parsed(cells, values)
                else:
                    new = defused(new)
                    if not from_text:  # A text file's own cells pass through as they were.
                        cells = defused(cells)
                yield pd.concat([cells, new], axis=1)
                progress(share)

        write_table(frames(), path, form)

    def yes_no(self, name: str) -> bool:
        """Whether a variable that has been read is written as true and false."""
        return name in self._cells and self._cells[name].yes_no

    def _put_parsed(self, cells: pd.DataFrame, values: pd.DataFrame) -> None:
        """Replace the text of each variable with its values, unless something would be lost."""
        for name, column in values.items():
            if self._cells[name].forgave:
                continue
            if column.dtype != object and (column.abs() >= MAX_EXACT_INTEGER).any():  # An id would be rounded.
                continue
            if self.yes_no(name) and column.dropna().isin([0, 1]).all():
                column = column.astype("boolean")
            cells.isetitem(self.columns[name][0], column)

    def _spool(self) -> Path:
        """Copy a stream, which could be read only once."""
        handle, name = tempfile.mkstemp(prefix="noiseid-")
        weakref.finalize(self, os.unlink, name)
        with open(handle, "wb") as copy:
            if self._path is None:
                shutil.copyfileobj(sys.stdin.buffer, copy)
            else:
                with self._path.open("rb") as stream:
                    shutil.copyfileobj(stream, copy)
        return Path(name)

    def _decimal_mark(self) -> tuple[str, str]:
        """The mark that the first rows prove, and the one to assume. Either may be empty, as `Cells` describes."""
        has_own_numbers = self._sheet.decimal and not self._sheet.separator  # Parquet and Stata
        columns = [] if has_own_numbers else [at for places in self.columns.values() for at in places]
        rows = DECIMAL_ROWS + DECIMAL_CELLS // len(self.header)
        top, _ = next(self._raw(rows, columns))
        marks = decimal_marks(top.to_numpy().flat)
        if not marks:
            return "", self._sheet.decimal
        if len(marks) > 1:
            return "", ""
        (mark,) = marks
        return mark, mark

    def _raw(self, rows: int | None, wanted: Collection[int], typed: Mapping[int, bool] | None = None) -> Chunks:
        """The sheet's chunks, of which there is always one."""
        rows = rows or max(CHUNK_CELLS // len(self.header), FEWEST_CHUNK_ROWS)
        decimal = self._assumed if typed else "."
        empty = True
        with reading(self.name, "a table"):
            for frame, share in self._sheet.chunks(rows, wanted, typed or {}, decimal):
                if len(frame.index):
                    empty = False
                    yield frame, share
        if empty:
            yield pd.DataFrame(columns=list(wanted)), 1.0

    def _places(self, wanted: Collection[str] | None) -> dict[str, int]:
        """Where the wanted variables are. Each is then ready to be parsed."""
        places = {name: self._place(name) for name in self.columns if wanted is None or name in wanted}
        new = {}
        for name, at in places.items():
            if name not in self._cells:
                forgiving = name in self._forgiving
                self._cells[name] = Cells(name, self._kinds.get(name), self._decimal, self._assumed, forgiving)
                new[at] = self._cells[name]
        self._survey(new)
        return places

    def _place(self, name: str) -> int:
        places = self.columns[name]
        if len(places) > 1:
            twins = listing(f"{at + 1} ({self.header[at]!r})" for at in places)
            raise NoiseIdError(f"In {self.name}, the columns {twins} all mean {name}. Keep one of them.")
        return places[0]

    def _survey(self, columns: Mapping[int, Cells]) -> None:
        """Tell numbers from labels, in blocks that no caller's chunking affects."""
        unsure = [at for at in columns if columns[at].labelled is None]
        if not unsure:
            return
        for frame, _ in self._raw(SURVEY_ROWS, unsure):
            for at in unsure:
                columns[at].survey(frame[at])
            unsure = [at for at in unsure if columns[at].labelled is None]
            if not unsure:
                return

    def _values(self, frame: pd.DataFrame, places: Mapping[str, int]) -> Columns:
        with reading(self.name):
            return {name: self._cells[name].parse(frame[at]) for name, at in places.items()}


def _frame(columns: Columns, index: pd.Index) -> pd.DataFrame:
    series = {name: pd.Series(values, index, values.dtype, copy=False) for name, values in columns.items()}
    return pd.DataFrame(series, index, copy=False)


def match(header: Sequence[str], variables: Collection[str]) -> dict[str, list[int]]:
    """Each variable's columns: those with its very name, or else with another spelling that is only its.

    >>> match(["AGE ", "x", "X", "id"], ["age", "X"])
    {'age': [0], 'X': [2]}
    """
    by_spelling = defaultdict(list)
    for name in variables:
        by_spelling[fold(name)].append(name)
    headings = {*header, *map(str.strip, header)}
    found = defaultdict(list)
    for at, heading in enumerate(header):
        candidates = by_spelling[fold(heading)]
        exact = [name for name in candidates if name in (heading, heading.strip())]
        unclaimed = [name for name in candidates if name not in headings]
        names = exact or unclaimed
        if len(names) == 1:
            found[names[0]].append(at)
    return dict(found)
