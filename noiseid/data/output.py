"""Writing tables, chunk by chunk."""

from __future__ import annotations

import datetime
import io
import json
import math
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from noiseid.files.atomic import atomic
from noiseid.files.source import PathLike
from noiseid.model.errors import NoiseIdError, listing, require

Frames = Iterable[pd.DataFrame]
FORMULA = re.compile(r"\A(?=\s*(?:=.|[-+@].*[(|!]))", re.DOTALL)
"""Matches the start of a text that a spreadsheet would run."""

# What a worksheet can hold.
EXCEL_ROWS = 1_048_575  # below the header
EXCEL_COLUMNS = 16_384
EXCEL_TEXT = 32_767
EXCEL_INTEGER = 10**15  # it keeps 15 digits
EXCEL_FIRST_YEAR = 1900


def write_table(frames: Frames, path: PathLike | None, form: str | None = None) -> None:
    """Write frames that have the same columns as one table, without their index.

    A file is written atomically; None or "-" is standard output. The format is `form` ("json") or the
    extension, or CSV if there is neither. Only one frame is held at a time.
    """
    write = WRITERS[choose(path, form)]
    if path is None or path == "-":
        sys.stdout.flush()
        write(_same_columns(frames), sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with atomic(path) as file:
            write(_same_columns(frames), file)


def choose(path: PathLike | None, form: str | None = None) -> str:
    """The format for this output. Call it early to refuse an unknown one before any work is done."""
    form = form or Path(path or "").suffix[1:].lower() or "csv"
    if form not in WRITERS:
        raise NoiseIdError(f"Cannot write a table as .{form}: choose {listing(WRITERS, joint='or')}.")
    return form


def keeps_types(path: PathLike | None, form: str | None) -> bool:
    """Whether the output's format tells numbers from text."""
    return choose(path, form) in ("xlsx", "parquet", "json")


def _same_columns(frames: Frames) -> Iterator[pd.DataFrame]:
    columns: list[str] = []
    for frame in frames:
        columns = columns or list(frame)
        if list(frame) != columns:
            raise NoiseIdError(f"The columns change on the way, from {listing(columns)} to {listing(frame)}.")
        yield frame


def _distinct_headings(frame: pd.DataFrame) -> pd.DataFrame:
    """With headings that can be keys: a repeated one gets an underscore."""
    names: dict[str, None] = {}
    for name in map(str, frame):
        while name in names:
            name += "_"
        names[name] = None
    return frame.set_axis(list(names), axis=1)


def defused(frame: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before each text that a spreadsheet, opening a CSV file, would run as a formula."""
    frame = frame.rename(columns=lambda name: FORMULA.sub("'", str(name)))
    for at, (_, cells) in enumerate(frame.items()):
        if cells.dtype.kind != "O":
            continue
        texts = {cell for cell in cells.tolist() if isinstance(cell, str)}
        replacements = {text: f"'{text}" for text in texts if FORMULA.match(text)}
        if replacements:
            frame.isetitem(at, cells.astype(object).replace(replacements))
    return frame


def _to_text(separator: str, frames: Frames, file: BinaryIO) -> None:
    for at, frame in enumerate(frames):
        text = frame.to_csv(sep=separator, index=False, header=at == 0, lineterminator="\n")
        file.write(text.encode())


def _to_json(frames: Frames, file: BinaryIO) -> None:
    """A list of one object for each row. pandas' own writer rounds to 15 digits."""
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    lead = "\n"
    file.write(b"[")
    for frame in map(_distinct_headings, frames):
        cells = frame.astype(object)
        null = cells.isna() | cells.isin([math.inf, -math.inf])
        for row in cells.mask(null, None).to_dict("records"):
            file.write((lead + encode(row)).encode())
            lead = ",\n"
    file.write(b"\n]\n")


def _to_parquet(frames: Frames, file: BinaryIO) -> None:
    arrow = require("pyarrow", "files")
    parquet = require("pyarrow.parquet", "files")
    tables = (arrow.table(_of_fixed_types(frame)) for frame in map(_distinct_headings, frames))
    first = next(tables, arrow.table({}))
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _of_fixed_types(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """A column of objects becomes text, since a later chunk of it may hold another type."""
    return {name: cells.astype("string") if cells.dtype == object else cells for name, cells in frame.items()}


def _to_workbook(frames: Frames, file: BinaryIO) -> None:
    xlsx = require("xlsxwriter", "files")
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "remove_timezone": True, "use_zip64": True}
        book = xlsx.Workbook(packed, options)
        sheet = book.add_worksheet()
        date_format = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        for row, cells in enumerate(_header_and_rows(frames)):
            if row > EXCEL_ROWS or len(cells) > EXCEL_COLUMNS:
                raise _beyond_excel(f"{EXCEL_ROWS:,} rows and {EXCEL_COLUMNS:,} columns")
            for column, cell in enumerate(cells):
                _write_cell(sheet, row, column, cell, date_format)
        try:
            book.close()
        except xlsx.exceptions.FileCreateError as error:
            cause = error.args[0]
            traceback.clear_frames(cause.__traceback__)  # Its open zip file would complain later.
            raise cause from None
    file.write(packed.getbuffer())


def _header_and_rows(frames: Frames) -> Iterator[Collection[object]]:
    for at, frame in enumerate(frames):
        if at == 0:
            yield frame.columns
        yield from frame.astype(object).where(frame.notna(), "").values


def _write_cell(sheet: Any, row: int, column: int, cell: object, date_format: Any) -> None:
    """What Excel cannot hold as a number or a date is written as text."""
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif _is_excel_number(cell):
        sheet.write_number(row, column, cell)
    elif isinstance(cell, datetime.date) and cell.year >= EXCEL_FIRST_YEAR:
        sheet.write_datetime(row, column, cell, date_format)
    else:
        _write_text(sheet, row, column, str(cell))


def _is_excel_number(cell: object) -> bool:
    if isinstance(cell, int):
        return abs(cell) < EXCEL_INTEGER
    return isinstance(cell, float) and math.isfinite(cell)


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if len(text) > EXCEL_TEXT:
        raise _beyond_excel(f"{EXCEL_TEXT:,} characters in a cell")
    if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it as XML.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, column, text)  # Never a formula or a link.


def _beyond_excel(most: str) -> NoiseIdError:
    return NoiseIdError(f"Excel holds at most {most}. Write a .csv or .parquet file.")


WRITERS: dict[str, Callable[[Frames, BinaryIO], None]] = {
    "csv": partial(_to_text, ","),
    "txt": partial(_to_text, "\t"),
    "tsv": partial(_to_text, "\t"),
    "xlsx": _to_workbook,
    "parquet": _to_parquet,
    "json": _to_json,
}
