"""Telling table formats apart, and those whose cells have types: Excel, Parquet and Stata."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from noiseid.data.delimited import HEAD_BYTES, Delimited
from noiseid.data.sheets import (
    HEAD_ROWS,
    Chunks,
    Sheet,
    blank_rows,
    filled_width,
    find_header,
    int_if_whole,
    refuse_total,
)
from noiseid.files.source import archive, limit
from noiseid.model.errors import NoiseIdError, require

MAX_CELLS = 100_000_000

# The bytes with which each format begins.
_PARQUET = b"PAR1\x15"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_STATA = b"<stata_dta>"


def open_sheet(path: Path, variables: Collection[str], names: Sequence[str] | None) -> Sheet:
    """Recognise the format by its first bytes, as standard input has no extension."""
    head = _head(path)
    if head.startswith(_PARQUET):
        return Parquet(path)
    if head.startswith((_ZIP, _OLD_EXCEL)):
        return _workbook(path, variables, names)
    if head.startswith(_STATA) or path.suffix.lower() == ".dta":
        return _stata(path)
    return Delimited(path, head, variables, names)


def _head(path: Path) -> bytes:
    """The file's first bytes. They run on to an ASCII one, so as to end on a whole character."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        while not head[-1:].isascii() and len(head) < 2 * HEAD_BYTES:
            more = file.read(4)
            if not more:
                break
            head += more
    return head


class Loaded(Sheet):
    """A format that is read whole."""

    def __init__(self, header: list[str], frame: pd.DataFrame, decimal: str = ".") -> None:
        self.header = header
        self.frame = frame
        self.decimal = decimal

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        for start in range(0, len(self.frame), rows):
            end = min(start + rows, len(self.frame))
            yield self.frame.iloc[start:end][list(wanted)], end / len(self.frame)


def _stata(path: Path) -> Sheet:
    frame = pd.read_stata(path)
    header = list(frame)
    frame.columns = range(len(header))
    frame.index += 1
    return Loaded(header, frame)


def _workbook(path: Path, variables: Collection[str], names: Sequence[str] | None) -> Sheet:
    """The first worksheet among those whose header names the most variables."""
    calamine = require("python_calamine", "files")
    with path.open("rb") as file:
        if file.read(len(_ZIP)) == _ZIP:
            _refuse_huge_worksheets(path)
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.start]  # An empty one has no start.
    found = find_header([sheet.to_python(nrows=HEAD_ROWS) for sheet in sheets], variables, names)
    sheet = sheets[found.layout]
    rows = [[int_if_whole(cell) for cell in row] for row in sheet.to_python()[found.start :]]

    widest = max(map(filled_width, rows), default=0)
    header = found.names + [""] * (widest - len(found.names))
    frame = pd.DataFrame([row[: len(header)] for row in rows], columns=range(len(header)), dtype=object)
    first_used_row, _ = sheet.start
    frame.index += first_used_row + found.start + 1
    frame = frame.drop(blank_rows(frame))
    refuse_total(frame)
    with np.errstate(invalid="ignore"):  # pandas 2 tries a huge float as an integer.
        frame = frame.mask(frame.eq("")).convert_dtypes()
    return Loaded(header, frame, decimal="")


def _refuse_huge_worksheets(path: Path) -> None:
    """One far-off cell makes calamine lay out all those before it. A worksheet names its last cell near its top."""
    with archive(path) as packed:
        for member in packed.namelist():
            top = packed.open(member).read(4096)
            last_cell = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"', top)
            if last_cell:
                letters, row = last_cell.groups()
                limit(_column_number(letters.decode()) * int(row), MAX_CELLS, "cells in a worksheet")


def _column_number(letters: str) -> int:
    """
    >>> _column_number("A"), _column_number("AB")
    (1, 28)
    """
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


class Parquet(Sheet):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.parquet = require("pyarrow.parquet", "files")
        self.header = list(self.parquet.read_schema(path).names)

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        done = 0
        with self.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(rows, columns=[self.header[at] for at in wanted]):
                batch.validate(full=True)
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                frame = frame.reindex(range(len(batch)))  # Its rows count even if no column is wanted.
                frame.columns = list(wanted)
                frame.index += done + 1
                done += len(batch)
                yield frame, done / file.metadata.num_rows
            if done != file.metadata.num_rows:
                raise NoiseIdError(f"It is damaged: it has {done:,} of {file.metadata.num_rows:,} rows.")
