"""CSV, with any of the usual separators."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from noiseid.data.cells import MISSING
from noiseid.data.sheets import (
    HEAD_ROWS,
    PREFIX_BYTES,
    Chunks,
    Sheet,
    blank_cells,
    blank_rows,
    find_header,
    refuse_total,
)
from noiseid.files.source import encoding, limit
from noiseid.model.errors import NoiseIdError

HEAD_BYTES = 2**21
"""The format, the encoding and the header are told from this much of a file."""
HEAD_LINES = 10 * HEAD_ROWS
"""A row may take several lines."""
_BLOCK_BYTES = 2**20


class Delimited(Sheet):
    start: int
    """How many rows come before the data."""
    start_line: int
    """How many lines those take, which is more if a cell holds a line break."""
    padded: bool
    """Whether spaces follow a separator."""
    width: int
    """One column more than any row seen, so that an overlong row cannot lose a cell unnoticed."""

    def __init__(self, path: Path, head: bytes, variables: Collection[str], names: Sequence[str] | None) -> None:
        self.path = path
        self.encoding = encoding(head)
        lines = _lines(head.decode(self.encoding))
        separators = _separators(lines)
        try:
            self._lay_out(lines, separators, variables, names)
        except NoiseIdError as error:
            if len(separators) > 1:
                raise
            try:  # Spaces come last, as a title in words would pass for a header.
                self._lay_out(lines, [" "], variables, names)
            except NoiseIdError:
                raise error from None
        if self._has_unpaired_quote():
            self._refuse_stray_quotes()

    def _lay_out(
        self, lines: list[str], separators: list[str], variables: Collection[str], names: Sequence[str] | None
    ) -> None:
        """Choose one of the separators, and find the header."""
        attempts = [_split(lines, separator) for separator in separators]
        found = find_header([rows for rows, _ in attempts], variables, names)
        rows, lines_before = attempts[found.layout]
        self.header = found.names
        self.separator = separators[found.layout]
        self.decimal = "" if self.separator == ";" else "."
        self.start = found.start
        self.start_line = lines_before[found.start]
        header_line = lines[max(self.start_line - 1, 0)]
        self.padded = self.separator == " " or f"{self.separator} " in header_line
        self.width = 1 + max(map(len, [self.header, *rows[self.start :]]))

    def _open(self) -> TextIO:
        return self.path.open(encoding=self.encoding, errors="replace", newline="")

    def _has_unpaired_quote(self) -> bool:
        with self.path.open("rb") as raw:  # Most files have no quotation mark, and bytes are quick to search.
            blocks = iter(partial(raw.read, _BLOCK_BYTES), b"")
            if not any(b'"' in block for block in blocks):
                return False
        with self._open() as file:
            return any(line.count('"') % 2 for line in file)

    def _refuse_stray_quotes(self) -> None:
        """pandas would take all between two of them for one cell, and so lose the rows there."""
        with self._open() as file:
            reader = csv.reader(islice(file, self.start_line, None), delimiter=self.separator, strict=True)
            while True:
                first_line = reader.line_num + 1
                try:
                    if next(reader, None) is None:
                        return
                except csv.Error as error:
                    if reader.line_num > first_line and "expected after" in str(error):
                        raise NoiseIdError(
                            f"The quotation mark in line {self.start_line + first_line} runs on to line "
                            f"{self.start_line + reader.line_num}. Close it, or remove it."
                        ) from None

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        # Unlike `usecols`, which hides overlong rows, keeping the start of each cell costs little.
        prefixes = dict.fromkeys(range(self.width), f"S{PREFIX_BYTES}")
        dtypes = prefixes | {at: "category" if at in typed else "O" for at in wanted}
        numeric = [at for at in typed if typed[at]]
        for at in numeric:
            del dtypes[at]  # pandas then parses numbers, and keeps the text if it cannot.

        # pandas is quickest on a whole file, and parsed columns are wanted to be kept anyway.
        mostly_parsed = 2 * len(typed) >= self.width
        plain_top = self.start <= 1 and self.start_line == self.start
        chunk_rows = None if mostly_parsed and plain_top else rows

        parsed = self._frames(chunk_rows, dtype=dtypes, na_values=dict.fromkeys(numeric, MISSING), decimal=decimal)
        unparsed = self._frames(chunk_rows, dtype=prefixes)  # It is read only as far as it is needed.
        last = None
        for frame, share in parsed:
            blank = blank_rows(frame)
            if numeric and len(blank):  # A row of NA now looks like a blank one, but it is a unit.
                same_rows = next(text for text, _ in unparsed if blank[0] in text.index)
                blank = blank_rows(same_rows)
            if len(blank) < len(frame):
                last = frame.drop(blank) if len(blank) else frame
                yield last[list(wanted)], share
        if last is not None:
            refuse_total(last)

    def _frames(self, rows: int | None, **options: Any) -> Chunks:
        """pandas' chunks with the file's row numbers, and its errors in the user's terms."""
        try:
            for frame, share in self._read_csv(rows, options):
                frame.index += self.start + 1
                for spare in range(len(self.header), self.width):
                    blank = blank_cells(frame.pop(spare))
                    if not blank.all():
                        raise self._overlong(frame.index[np.argmin(blank)])
                yield frame, share
        except pd.errors.ParserError as error:  # pandas tells the row only in its message.
            uncounted = self.start if rows else 0
            overlong = re.search(r"fields in line (\d+)", str(error))
            if overlong:
                raise self._overlong(uncounted + int(overlong[1])) from None
            unclosed = re.search(r"inside string starting at row (\d+)", str(error))
            if unclosed:
                row = uncounted + int(unclosed[1]) + 1
                raise NoiseIdError(f"A quotation mark in row {row} is never closed. Close it.") from None
            raise
        except UnicodeError:
            raise NoiseIdError("Its encoding changes on the way. Save it as UTF-8.") from None

    def _read_csv(self, rows: int | None, options: dict[str, Any]) -> Chunks:
        """Chunks of that many rows, or for None the whole file as one."""
        read = partial(
            pd.read_csv,
            sep=self.separator,
            skipinitialspace=self.padded,
            names=range(self.width),
            header=None,
            index_col=False,
            compression=None,
            keep_default_na=False,
            skip_blank_lines=False,
            **options,
        )
        if rows is None:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = read(self.path.absolute(), encoding=self.encoding, skiprows=self.start)
            yield frame, 1.0
            return
        with self.path.open("rb") as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
            for _ in range(self.start_line):
                file.readline()
            for frame in read(file, chunksize=rows, low_memory=False):
                yield frame, raw.tell() / self.path.stat().st_size

    def _overlong(self, row: int) -> NoiseIdError:
        return NoiseIdError(
            f"Row {row} has more cells than the {len(self.header)} columns in the header. "
            f"Name every column, and put quotation marks around a cell that holds {self.separator!r}."
        )


def _lines(head: str) -> list[str]:
    lines = list(islice(io.StringIO(head, newline=""), HEAD_LINES))
    first = lines[0] if lines else ""
    if "\0" in first:
        raise NoiseIdError("It is no CSV, Excel, Parquet or Stata file. Save it as one, and text as UTF-8.")
    limit(len(first), HEAD_BYTES - 1, "characters in a line")
    return lines


def _separators(lines: list[str]) -> list[str]:
    """The marks that occur, beginning with the one that is on most lines."""
    counts = {mark: sum(mark in line for line in lines) for mark in "\t;,|"}
    occurring = [mark for mark in counts if counts[mark]]
    return sorted(occurring, key=counts.__getitem__, reverse=True) or [","]


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and how many lines come before each of them and before the next."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    lines_before = [0]
    with suppress(csv.Error):  # The wrong separator can make one overlong field of it all.
        for row in islice(reader, HEAD_ROWS):
            rows.append(row)
            lines_before.append(reader.line_num)
    return rows, lines_before
