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
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from noiseid.files.atomic import atomic
from noiseid.files.source import PathLike
from noiseid.model.errors import NoiseIdError, listing, require

Frames = Iterable[pd.DataFrame]
FORMULA = re.compile(r"\A(?=\s*(?:=.|[-+@].*[(|!]))", re.DOTALL)
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_TEXT = 1_048_575, 16_384, 32_767


def write_table(frames: Frames, path: PathLike | None, form: str | None = None) -> None:
    """Write frames that have the same columns as one table, without their index.

    A file is written atomically; None or "-" is standard output. The format is `form` ("json") or the
    extension, or CSV if there is neither. Only one frame is held at a time.
    """
    write = WRITERS[choose(path, form)]
    if path is None or path == "-":
        sys.stdout.flush()
        write(alike(frames), sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with atomic(path) as file:
            write(alike(frames), file)


def choose(path: PathLike | None, form: str | None = None) -> str:
    """The format for this output. Call it early to refuse an unknown one before any work is done."""
    form = form or Path(path or "").suffix[1:].lower() or "csv"
    if form not in WRITERS:
        raise NoiseIdError(f"Cannot write a table as .{form}: choose {listing(WRITERS, joint='or')}.")
    return form


def keeps_types(path: PathLike | None, form: str | None) -> bool:
    return choose(path, form) in ("xlsx", "parquet", "json")


def alike(frames: Frames) -> Iterator[pd.DataFrame]:
    columns: list[str] = []
    for frame in frames:
        columns = columns or list(frame)
        if list(frame) != columns:
            raise NoiseIdError(f"The columns change on the way, from {listing(columns)} to {listing(frame)}.")
        yield frame


def keyed(frame: pd.DataFrame) -> pd.DataFrame:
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
        texts = {cell for cell in cells.tolist() if isinstance(cell, str)} if cells.dtype.kind == "O" else ()
        if live := {text: f"'{text}" for text in texts if FORMULA.match(text)}:
            frame.isetitem(at, cells.astype(object).replace(live))
    return frame


def to_text(separator: str, frames: Frames, file: BinaryIO) -> None:
    for at, frame in enumerate(frames):
        file.write(frame.to_csv(sep=separator, index=False, header=not at, lineterminator="\n").encode())


def to_json(frames: Frames, file: BinaryIO) -> None:
    """A list of one object for each row. pandas' own writer rounds to 15 digits."""
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    lead = "\n"
    file.write(b"[")
    for frame in map(keyed, frames):
        cells = frame.astype(object)
        for row in cells.mask(cells.isna() | cells.isin([math.inf, -math.inf]), None).to_dict("records"):
            file.write((lead + encode(row)).encode())
            lead = ",\n"
    file.write(b"\n]\n")


def to_parquet(frames: Frames, file: BinaryIO) -> None:
    arrow, parquet = require("pyarrow", "files"), require("pyarrow.parquet", "files")
    tables = (
        arrow.table({name: cells.astype("string") if mixed(cells) else cells for name, cells in frame.items()})
        for frame in map(keyed, frames)
    )
    first = next(tables, arrow.table({}))
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def mixed(cells: pd.Series) -> bool:
    """Whether a later chunk of this column may hold another type."""
    return bool(cells.dtype == object)


def to_workbook(frames: Frames, file: BinaryIO) -> None:
    xlsx = require("xlsxwriter", "files")
    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "remove_timezone": True, "use_zip64": True}
        book = xlsx.Workbook(packed := io.BytesIO(), options)
        sheet, at = book.add_worksheet(), 0
        dates = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        for frame in frames:
            for row in chain([] if at else [frame.columns], frame.astype(object).where(frame.notna(), "").values):
                if at > EXCEL_ROWS or len(row) > EXCEL_COLUMNS:
                    raise too_much(f"{EXCEL_ROWS:,} rows and {EXCEL_COLUMNS:,} columns")
                for column, cell in enumerate(row):
                    if isinstance(cell, bool):
                        sheet.write_boolean(at, column, cell)
                    elif isinstance(cell, int | float) and abs(cell) < (10**15 if isinstance(cell, int) else math.inf):
                        sheet.write_number(at, column, cell)
                    elif isinstance(cell, datetime.date) and cell.year >= 1900:
                        sheet.write_datetime(at, column, cell, dates)
                    elif len(text := str(cell)) > EXCEL_TEXT:
                        raise too_much(f"{EXCEL_TEXT:,} characters in a cell")
                    elif text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it as XML.
                        sheet.write_rich_string(at, column, text[0], text[1], text[2:])
                    elif text:
                        sheet.write_string(at, column, text)  # Never a formula or a link.
                at += 1
        try:
            book.close()
        except xlsx.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # Its open zip file would complain later.
            raise error.args[0] from None
    file.write(packed.getbuffer())


def too_much(most: str) -> NoiseIdError:
    return NoiseIdError(f"Excel holds at most {most}. Write a .csv or .parquet file.")


WRITERS: dict[str, Callable[[Frames, BinaryIO], None]] = {
    "csv": partial(to_text, ","),
    "txt": partial(to_text, "\t"),
    "tsv": partial(to_text, "\t"),
    "xlsx": to_workbook,
    "parquet": to_parquet,
    "json": to_json,
}
