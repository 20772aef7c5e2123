"""Telling table formats apart, and those whose cells have types: Excel, Parquet and Stata."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from noiseid.data.delimited import HEAD_BYTES, Text
from noiseid.data.sheets import HEAD_ROWS, Chunks, Sheet, blank_rows, filled, find_header, refuse_total, whole
from noiseid.files.source import archive, limit
from noiseid.model.errors import NoiseIdError, require

MAX_CELLS = 100_000_000


def open_sheet(path: Path, variables: Collection[str], names: Sequence[str] | None) -> Sheet:
    """Recognise the format by its first bytes, as standard input has no extension."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        while head[-1:] >= b"\x80" and len(head) < 2 * HEAD_BYTES and (more := file.read(4)):
            head += more  # End on a whole character.
    if head.startswith(b"PAR1\x15"):
        return Parquet(path)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return workbook(path, variables, names)
    if head.startswith(b"<stata_dta>") or path.suffix.lower() == ".dta":
        frame = pd.read_stata(path)
        return Loaded(list(frame), frame.set_axis(range(frame.shape[1]), axis=1).set_axis(frame.index + 1))
    return Text(path, head, variables, names)


class Loaded(Sheet):
    """A format that is read whole."""

    def __init__(self, header: list[str], frame: pd.DataFrame, decimal: str = ".") -> None:
        self.header, self.frame, self.decimal = header, frame, decimal

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        for at in range(0, len(self.frame), rows):
            yield self.frame.iloc[at : at + rows][list(wanted)], min((at + rows) / len(self.frame), 1)


def workbook(path: Path, variables: Collection[str], names: Sequence[str] | None) -> Sheet:
    """The first worksheet among those whose header names the most variables."""
    calamine = require("python_calamine", "files")
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with archive(path) as packed:  # One far-off cell makes calamine lay out all those before it.
                for member in packed.namelist():
                    span = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d+)"', packed.open(member).read(4096))
                    if span:
                        columns = sum((letter - 64) * 26**at for at, letter in enumerate(span[1][::-1]))
                        limit(columns * int(span[2]), MAX_CELLS, "cells in a worksheet")
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.start]
    way, start, header = find_header([sheet.to_python(nrows=HEAD_ROWS) for sheet in sheets], variables, names)
    rows = [[whole(cell) for cell in row] for row in sheets[way].to_python()[start:]]
    header += [""] * (max(map(filled, rows), default=0) - len(header))
    frame = pd.DataFrame([row[: len(header)] for row in rows], columns=range(len(header)), dtype=object)
    frame.index += sheets[way].start[0] + start + 1
    refuse_total(frame := frame.drop(blank_rows(frame)))
    with np.errstate(invalid="ignore"):  # pandas 2 tries a huge float as an integer.
        return Loaded(header, frame.mask(frame.eq("")).convert_dtypes(), decimal="")


class Parquet(Sheet):
    def __init__(self, path: Path) -> None:
        self.path, self.parquet = path, require("pyarrow.parquet", "files")
        self.header = list(self.parquet.read_schema(path).names)

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        done = 0
        with self.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(rows, columns=[self.header[at] for at in wanted]):
                batch.validate(full=True)
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                frame = frame.reindex(range(len(batch))).set_axis(list(wanted), axis=1)
                frame.index += done + 1
                done += len(batch)
                yield frame, done / file.metadata.num_rows
            if done != file.metadata.num_rows:
                raise NoiseIdError(f"It is damaged: it has {done:,} of {file.metadata.num_rows:,} rows.")
