"""CSV, with any of the usual separators."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from noiseid.data.cells import MISSING
from noiseid.data.sheets import HEAD_ROWS, Chunks, Sheet, blank_rows, blanks, find_header, refuse_total
from noiseid.files.source import encoding, limit
from noiseid.model.errors import NoiseIdError

HEAD_BYTES = 2**21
_VERBATIM = dict.fromkeys(["index_col", "keep_default_na", "skip_blank_lines"], False)


class Text(Sheet):
    def __init__(self, path: Path, head: bytes, variables: Collection[str], names: Sequence[str] | None) -> None:
        self.path, self.encoding = path, encoding(head)
        lines = list(islice(io.StringIO(head.decode(self.encoding), newline=""), 10 * HEAD_ROWS))
        if "\0" in "".join(lines[:1]):
            raise NoiseIdError("It is no CSV, Excel, Parquet or Stata file. Save it as one, and text as UTF-8.")
        limit(len(lines[0]) if lines else 0, HEAD_BYTES - 1, "characters in a line")
        counts = {mark: sum(mark in line for line in lines) for mark in "\t;,|"}
        separators = [mark for mark in counts if counts[mark]] or [","]
        separators.sort(key=counts.__getitem__, reverse=True)
        try:
            self.lay_out(lines, separators, variables, names)
        except NoiseIdError as error:
            try:  # Spaces come last, as a title in words would pass for a header.
                self.lay_out(lines, [" "] * (len(separators) == 1), variables, names)
            except NoiseIdError:
                raise error from None
        self.refuse_stray_quotes()

    def refuse_stray_quotes(self) -> None:
        """pandas would take all between two of them for one cell, and so lose the rows there."""
        with self.path.open("rb") as raw:
            if not any(b'"' in block for block in iter(partial(raw.read, 2**20), b"")):
                return
        with self.path.open(encoding=self.encoding, errors="replace", newline="") as file:
            if not any(line.count('"') % 2 for line in file):
                return
            file.seek(0)
            reader = csv.reader(islice(file, self.lines, None), delimiter=self.separator, strict=True)
            while True:
                start = reader.line_num + 1
                try:
                    if next(reader, None) is None:
                        return
                except csv.Error as error:
                    if reader.line_num > start and "expected after" in str(error):
                        raise NoiseIdError(
                            f"The quotation mark in line {self.lines + start} runs on to line "
                            f"{self.lines + reader.line_num}. Close it, or remove it."
                        ) from None

    def lay_out(
        self, lines: list[str], separators: list[str], variables: Collection[str], names: Sequence[str] | None
    ) -> None:
        def rows_of(separator: str) -> Iterator[tuple[list[str], int]]:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # The wrong separator can make one overlong field of it all.
                yield from ((row, reader.line_num) for row in islice(reader, HEAD_ROWS))

        tried = [list(rows_of(separator)) for separator in separators]
        way, self.start, self.header = find_header([[row for row, _ in rows] for rows in tried], variables, names)
        self.separator = separators[way]
        self.decimal = "" if self.separator == ";" else "."
        self.lines = tried[way][self.start - 1][1] if self.start else 0
        self.padded = self.separator == " " or f"{self.separator} " in lines[max(self.lines - 1, 0)]
        # One column more than any row seen, so that an overlong row cannot lose a cell unnoticed.
        self.width = 1 + max([len(self.header), *(len(row) for row, _ in tried[way][self.start :])])

    def chunks(self, rows: int, wanted: Collection[int], typed: Mapping[int, bool], decimal: str) -> Chunks:
        # Unlike `usecols`, which hides overlong rows, keeping the start of each cell costs little.
        starts = dict.fromkeys(range(self.width), "S8")
        dtypes = starts | {at: "category" if at in typed else "O" for at in wanted}
        numbers = {at: MISSING for at in typed if typed[at]}
        dtypes = {at: dtype for at, dtype in dtypes.items() if at not in numbers}
        # pandas is quickest on a whole file, and parsed columns are wanted to be kept anyway.
        step = None if 2 * len(typed) >= self.width and self.lines == self.start <= 1 else rows
        again, end = self.frames(step, dtype=starts), pd.DataFrame(columns=[0])
        for frame, share in self.frames(step, dtype=dtypes, na_values=numbers, decimal=decimal):
            empty = blank_rows(frame)
            if numbers and len(empty):  # A row of NA now looks like a blank one, but it is a unit.
                empty = blank_rows(next(text for text, _ in again if empty[0] in text.index))
            if len(empty) < len(frame):
                end = frame.drop(empty) if len(empty) else frame
                yield end[list(wanted)], share
        refuse_total(end)

    def frames(self, rows: int | None, **options: Any) -> Chunks:
        try:
            for frame, share in self.split(rows, options):
                frame.index += self.start + 1
                for spare in range(len(self.header), self.width):
                    if not (empty := blanks(frame.pop(spare))).all():
                        raise self.overlong(frame.index[np.argmin(empty)])
                yield frame, share
        except pd.errors.ParserError as error:
            skipped = self.start if rows else 0  # The rows that pandas did not count.
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self.overlong(skipped + int(found[1])) from None
            if found := re.search(r"inside string starting at row (\d+)", str(error)):
                row = skipped + int(found[1]) + 1
                raise NoiseIdError(f"A quotation mark in row {row} is never closed. Close it.") from None
            raise
        except UnicodeError:
            raise NoiseIdError("Its encoding changes on the way. Save it as UTF-8.") from None

    def split(self, rows: int | None, options: dict[str, Any]) -> Chunks:
        options |= {"sep": self.separator, "names": range(self.width), "skipinitialspace": self.padded}
        read = partial(pd.read_csv, header=None, compression=None, **_VERBATIM, **options)
        if rows is None:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = read(self.path.absolute(), encoding=self.encoding, skiprows=self.start)
            yield frame, 1.0
            return
        with self.path.open("rb") as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
            for _ in range(self.lines):
                file.readline()
            for frame in read(file, chunksize=rows, low_memory=False):
                yield frame, raw.tell() / self.path.stat().st_size

    def overlong(self, row: int) -> NoiseIdError:
        return NoiseIdError(
            f"Row {row} has more cells than the {len(self.header)} columns in the header. "
            f"Name every column, and put quotation marks around a cell that holds {self.separator!r}."
        )
