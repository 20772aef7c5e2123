"""Each table format as a header and chunks of raw cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from noiseid.files.cells import MISSING, fold
from noiseid.files.source import archive, encoding, limit
from noiseid.model.errors import NoiseIdError, listing, require

HEAD_BYTES = 2**21
HEAD_ROWS = 200
MAX_CELLS = 100_000_000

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
                return way, at, list(names)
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


def blanks(cells: pd.Series) -> Any:
    if cells.dtype.kind == "S":
        return np.isin(cells.to_numpy(), [b"", b" "])
    if cells.dtype.kind in "biuf":
        return cells.isna().to_numpy()
    return (cells.isna() | cells.astype(str).str.strip().eq("")).to_numpy()


def without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    empty = np.arange(len(frame))
    for column in sorted(frame, key=lambda column: frame.dtypes[column].kind == "O"):  # The quick ones first.
        empty = empty[blanks(frame[column].iloc[empty])]
        if not len(empty):
            return frame
    return frame.drop(frame.index[empty])


class Text(Sheet):
    """CSV, with any of the usual separators."""

    def __init__(self, path: Path, head: bytes, variables: Collection[str], names: Sequence[str] | None) -> None:
        self.path, self.encoding = path, encoding(head)
        lines = list(islice(io.StringIO(head.decode(self.encoding), newline=""), 10 * HEAD_ROWS))
        if "\0" in "".join(lines[:1]):
            raise NoiseIdError("It is no CSV, Excel, Parquet or Stata file. Save it as one, and text as UTF-8.")
        limit(len(lines[0]) if lines else 0, HEAD_BYTES - 1, "characters in a line")
        separators = [mark for mark in ",;\t|" if any(mark in line for line in lines)] or [","]
        try:
            self.lay_out(lines, separators, variables, names)
        except NoiseIdError as error:
            try:  # Spaces come last, as a title in words would pass for a header.
                self.lay_out(lines, [" "] * (len(separators) == 1), variables, names)
            except NoiseIdError:
                raise error from None

    def lay_out(
        self, lines: list[str], separators: list[str], variables: Collection[str], names: Sequence[str] | None
    ) -> None:
        def split(separator: str) -> Iterator[tuple[list[str], int]]:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # The wrong separator can make one overlong field of it all.
                yield from ((row, reader.line_num) for row in islice(reader, HEAD_ROWS))

        tried = [list(split(separator)) for separator in separators]
        way, self.start, self.header = find_header([[row for row, _ in rows] for rows in tried], variables, names)
        self.separator = separators[way]
        self.decimal = "" if self.separator == ";" else "."
        self.lines = tried[way][self.start - 1][1] if self.start else 0
        self.padded = self.separator == " " or f"{self.separator} " in lines[max(self.lines - 1, 0)]
        # One column more than any row seen, so that an overlong row cannot lose a cell unnoticed.
        self.width = 1 + max([len(self.header), *(len(row) for row, _ in tried[way][self.start :])])

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        size = self.path.stat().st_size
        # Unlike `usecols`, which hides overlong rows, keeping one byte of a cell costs nothing.
        dtypes = dict.fromkeys(range(self.width), "S1") | {at: "category" if at in typed else "O" for at in wanted}
        with self.path.open("rb") as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
            for _ in range(self.lines):
                file.readline()
            reader = pd.read_csv(
                file,
                sep=self.separator,
                header=None,
                names=range(self.width),
                index_col=False,
                dtype={at: dtype for at, dtype in dtypes.items() if not typed.get(at)},
                na_values={at: MISSING for at in typed if typed[at]},
                keep_default_na=False,
                decimal=decimal,
                skipinitialspace=self.padded,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=rows,
            )
            try:
                for frame in reader:
                    frame.index += self.start + 1
                    for spare in range(len(self.header), self.width):
                        if not (empty := blanks(frame.pop(spare))).all():
                            raise self.overlong(frame.index[np.argmin(empty)])
                    yield without_blank_rows(frame)[list(wanted)], raw.tell() / size
            except pd.errors.ParserError as error:
                if found := re.search(r"fields in line (\d+)", str(error)):
                    raise self.overlong(self.start + int(found[1])) from None
                if found := re.search(r"inside string starting at row (\d+)", str(error)):
                    row = self.start + int(found[1]) + 1
                    raise NoiseIdError(f"A quotation mark in row {row} is never closed. Close it.") from None
                raise
            except UnicodeError:
                raise NoiseIdError("Its encoding changes on the way. Save it as UTF-8.") from None

    def overlong(self, row: int) -> NoiseIdError:
        return NoiseIdError(
            f"Row {row} has more cells than the {len(self.header)} columns in the header. "
            f"Name every column, and put quotation marks around a cell that holds {self.separator!r}."
        )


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
    return Loaded(header, without_blank_rows(frame.mask(frame.eq(""))).convert_dtypes(), decimal="")


class Parquet(Sheet):
    def __init__(self, path: Path) -> None:
        self.path, self.parquet = path, require("pyarrow.parquet", "files")
        self.header = list(self.parquet.read_schema(path).names)

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        done = 0
        with self.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(rows, columns=[self.header[at] for at in wanted]):
                frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                frame = frame.reindex(range(len(batch))).set_axis(list(wanted), axis=1)
                frame.index += done + 1
                done += len(batch)
                yield frame, done / file.metadata.num_rows
