"""Tables as people save them, read for the variables of a model."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from noiseid.data.cells import Cells, decimal_marks, fold
from noiseid.data.formats import open_sheet
from noiseid.data.output import defused, keeps_types, write_table
from noiseid.data.sheets import Chunks
from noiseid.files.atomic import refuse_overwrite
from noiseid.files.source import PathLike, existing, reading
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Columns, Kind

__all__ = ["Chunk", "Table", "read_table", "write_table"]

CHUNK_CELLS = 1_000_000
SURVEY_ROWS = 1_000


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
        self._kinds, self._cells = kinds or {}, dict[str, Cells]()
        self._forgiving = forgiving
        typed = self._sheet.decimal and not self._sheet.separator
        texts = [] if typed else [at for places in self.columns.values() for at in places]
        top, _ = next(self._raw(20 + 5 * SURVEY_ROWS // len(self.header), texts))
        marks = decimal_marks(top.to_numpy().flat)
        self._decimal = "".join(marks) if len(marks) == 1 else ""
        self._assumed = self._decimal or ("" if marks else self._sheet.decimal)

    def read(self, wanted: Collection[str] | None = None) -> pd.DataFrame:
        """The wanted variables in all rows, indexed from 0. No other column is parsed."""
        places = self._places(wanted)
        typed = {at: not self._cells[name].labelled for name, at in places.items()}
        chunks = self._raw(None, places.values(), typed if self._assumed else None)
        sizes, parts = zip(*((len(frame), self._values(frame, places)) for frame, _ in chunks), strict=True)
        if len(parts) > 1:
            parts = ({name: np.concatenate([part[name] for part in parts]) for name in places},)
        return _frame(parts[0], pd.RangeIndex(sum(sizes)))

    def chunks(self, wanted: Collection[str] | None = None, rows: int | None = None) -> Iterator[Chunk]:
        """All rows in order, in at least one chunk, and for CSV and Parquet in bounded memory."""
        places = self._places(wanted)
        for frame, share in self._raw(rows, range(len(self.header))):
            values = _frame(self._values(frame, places), frame.index)
            yield Chunk(frame.set_axis(self.header, axis=1), values, share)

    def values(self, wanted: Collection[str]) -> Iterator[tuple[pd.DataFrame, float]]:
        """Each chunk's `values` and `share`, with no other column read."""
        places = self._places(wanted)
        for frame, share in self._raw(None, list(places.values()) or [0]):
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
                if taken := [name for name in new if name in self.header]:
                    raise NoiseIdError(f"{self.name} already has {listing(taken)}. Rename or remove that column.")
                if self._sheet.separator and keeps_types(path, form):
                    for name in (name for name in values if not self._cells[name].forgave):
                        if values[name].dtype == object or not (values[name].abs() >= 2**53).any():  # no id is rounded
                            truths = self.yes_no(name) and values[name].dropna().isin([0, 1]).all()
                            cells.isetitem(
                                self.columns[name][0], values[name].astype("boolean") if truths else values[name]
                            )
                if not keeps_types(path, form):  # A text file's own cells pass through as they were.
                    cells, new = cells if self._sheet.separator else defused(cells), defused(new)
                yield pd.concat([cells, new], axis=1)
                progress(share)

        write_table(frames(), path, form)

    def yes_no(self, name: str) -> bool:
        """Whether a variable that has been read is written as true and false."""
        return name in self._cells and self._cells[name].yes_no

    def _spool(self) -> Path:
        """Copy a stream, which could be read only once."""
        handle, name = tempfile.mkstemp(prefix="noiseid-")
        weakref.finalize(self, os.unlink, name)
        with open(handle, "wb") as copy, ExitStack() as stack:
            shutil.copyfileobj(stack.enter_context(self._path.open("rb")) if self._path else sys.stdin.buffer, copy)
        return Path(name)

    def _raw(self, rows: int | None, wanted: Collection[int], typed: Mapping[int, bool] | None = None) -> Chunks:
        rows = rows or max(CHUNK_CELLS // len(self.header), 1_000)
        empty = True
        with reading(self.name, "a table"):
            for frame, share in self._sheet.chunks(rows, wanted, typed or {}, self._assumed if typed else "."):
                if len(frame.index):
                    empty = False
                    yield frame, share
        if empty:
            yield pd.DataFrame(columns=list(wanted)), 1.0

    def _places(self, wanted: Collection[str] | None) -> dict[str, int]:
        """Where the wanted variables are. Each is surveyed, in blocks that no caller's chunking affects."""
        names = [name for name in self.columns if wanted is None or name in wanted]
        for name in names:
            if len(places := self.columns[name]) > 1:
                twins = listing(f"{at + 1} ({self.header[at]!r})" for at in places)
                raise NoiseIdError(f"In {self.name}, the columns {twins} all mean {name}. Keep one of them.")
        new = {
            n: Cells(n, self._kinds.get(n), self._decimal, self._assumed, n in self._forgiving)
            for n in names
            if n not in self._cells
        }
        self._cells |= new
        unsure = {self.columns[name][0]: cells for name, cells in new.items() if cells.labelled is None}
        for frame, _ in self._raw(SURVEY_ROWS, list(unsure)) if unsure else ():
            for at, cells in unsure.items():
                cells.survey(frame[at])
            if not (unsure := {at: cells for at, cells in unsure.items() if cells.labelled is None}):
                break
        return {name: self.columns[name][0] for name in names}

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
    spelt, found = defaultdict(list), defaultdict(list)
    for name in variables:
        spelt[fold(name)].append(name)
    exact = {heading.strip() for heading in header} | set(header)
    for at, heading in enumerate(header):
        options = spelt[fold(heading)]
        names = [n for n in options if n in (heading, heading.strip())] or [n for n in options if n not in exact]
        if len(names) == 1:
            found[names[0]].append(at)
    return dict(found)


def read_table(
    path: PathLike,
    variables: Collection[str],
    names: Sequence[str] | None = None,
    kinds: Mapping[str, Kind] | None = None,
    wanted: Collection[str] | None = None,
) -> pd.DataFrame:
    """The columns of a `Table` that hold the wanted variables, parsed and under their exact names."""
    return Table(path, variables, names, kinds).read(wanted)
