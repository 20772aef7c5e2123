"""Graphs as CSV: an edge list, or an adjacency matrix whose rows point to its columns."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable

from noiseid.files.draft import GraphDraft
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.model import Model

_HEADINGS = (
    ("from", "to"),
    ("source", "target"),
    ("cause", "effect"),
    ("parent", "child"),
    ("src", "dst"),
    ("tail", "head"),
    ("start", "end"),
    ("node1", "node2"),
    ("var1", "var2"),
    ("variable1", "variable2"),
)
_ARROWS = {arrow: arrow for arrow in ("->", "<-", "<->", "--", "---", "o->", "<-o", "o-o")}
_ARROWS |= {"-->": "->", "<--": "<-", "bidirected": "<->", "undirected": "--"}

_SAMPLE_CHARACTERS = 1_000_000
_SAMPLE_LINES = 50
"""The separator is told from this much of the text."""
_HEAD_ROWS = 20
"""A header is sought in this many rows, as a title may come before it."""

Grid = list[list[str]]


def read(text: str) -> Model:
    """The layout tells which of the two it is.

    >>> read("to;from\\nb;a").parents == read(",a,b\\na,0,1\\nb,0,0").parents
    True
    """
    rows = _grid(text)
    draft = _headed_edge_list(rows) or _matrix(rows) or _bare_edge_list(rows)
    return draft.model()


def _grid(text: str) -> Grid:
    """The cells, without comments, blank rows and trailing separators."""
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline="")
    content = (line for line in lines if not line.startswith(("# ", "```")))
    rows = []
    width = 0
    for cells in csv.reader(content, delimiter=_separator(text), skipinitialspace=True):
        row = [cell.strip() for cell in cells]
        if any(row):
            rows.append(row)
        while any(row[width:]):
            width += 1
    return [row[:width] for row in rows]


def _separator(text: str) -> str:
    """The mark that is on most lines. Where a semicolon is too, commas are decimal marks."""
    unquoted = re.sub(r'"[^"]*"', "x", text[:_SAMPLE_CHARACTERS])
    lines = unquoted.splitlines()[:_SAMPLE_LINES]
    counts = {mark: sum(mark in line for line in lines if line.strip()) for mark in "\t;,|"}
    commonest = max(counts, key=counts.__getitem__)
    return commonest if counts[commonest] else " "


def _headed_edge_list(rows: Grid) -> GraphDraft | None:
    for at, row in enumerate(rows[:_HEAD_ROWS]):
        words = [re.sub(r"[ _]", "", cell.lower()) for cell in row]
        for tail, head in _HEADINGS:
            if tail not in words or head not in words:
                continue
            if len(row) > 2 and _matrix(rows[at:]):  # It has variables of these names.
                continue
            return _edges(rows[at + 1 :], words.index(tail), words.index(head))
    return None


def _bare_edge_list(rows: Grid) -> GraphDraft:
    """An edge list with no header."""
    if rows and not rows[0][0]:  # The empty corner of a matrix.
        unmatched = sorted(set(rows[0]) ^ {row[0] for row in rows})
        if unmatched:
            raise NoiseIdError(
                f"Only one side of the matrix has {listing(map(repr, unmatched))}. Name both sides alike."
            )
    for row in rows:
        if not _is_edge(row):
            raise NoiseIdError(
                f"It is no adjacency matrix, and {', '.join(row)[:80]!r} is no edge. "
                'Head an edge list "from,to", or give a matrix a number in each cell and the same names '
                "along both sides. If this is the data, the model comes first."
            )
    arrows_last = [sorted(row, key=lambda cell: cell in _ARROWS) for row in rows]
    draft = _edges(arrows_last, tail=0, head=1)
    later_cells = {cell for row in rows[1:] for cell in row}
    if len(rows) > 2 and later_cells.isdisjoint(rows[0][:2]):
        warn(f'The first row, {", ".join(rows[0])}, is read as an edge. A header must say "from,to".')
    return draft


def _is_edge(row: list[str]) -> bool:
    """Beside its two ends, an edge may have a weight or an arrow."""
    if not any(row[2:]):
        return True
    if any(row[3:]):
        return False
    return _number(row[2]) is not None or any(cell in _ARROWS for cell in row)


def _edges(rows: Grid, tail: int, head: int) -> GraphDraft:
    """`tail` and `head` are the columns of the two ends. A row with only one of them names a node."""
    draft = GraphDraft()
    for row in rows:
        ends = [row[at] for at in (tail, head) if at < len(row) and row[at]]
        draft.nodes |= {end: {} for end in ends}
        if len(ends) == 2:
            arrows = [_ARROWS[cell.lower()] for cell in row if cell.lower() in _ARROWS and cell not in ends]
            arrow = arrows[0] if arrows else "->"
            draft.edges.append((ends[0], arrow, ends[1]))
    _refuse_two_spellings(draft.nodes)
    return draft


def _refuse_two_spellings(names: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if first != name and len(name) > 2:  # x and X are often meant to differ.
            raise NoiseIdError(f"It has both {first!r} and {name!r}. Spell them alike, or clearly apart.")


def _matrix(rows: Grid) -> GraphDraft | None:
    """None unless the rows are an adjacency matrix, which may have names on top, or also down the side."""
    if not rows:
        return None
    header, *body = _past_title(rows)
    if len(body) > len(header):
        return None
    column_names = header[len(header) - len(body) :]
    row_names = [row[0] for row in body]
    square = len(body) >= max(len(header) - 1, 2) and len(body[0]) > len(body)
    if square and sorted(column_names) == sorted(row_names):
        return _adjacency(column_names, row_names, [row[1:] for row in body], strict=True)
    # With no names down the side, only an empty diagonal tells a matrix from a list of numbered nodes.
    serial_numbers = [str(at) for at in range(len(header))]
    for names, cells in [(header, body), (serial_numbers, [header, *body])]:
        draft = _adjacency(names, names, cells, strict=False)
        if draft and all(a != b for a, _, b in draft.edges):
            return draft
    return None


def _past_title(rows: Grid) -> Grid:
    for at, row in enumerate(rows[:_HEAD_ROWS]):
        if sum(map(bool, row)) > 1:
            return rows[at:]
    return rows


def _adjacency(column_names: list[str], row_names: list[str], cells: Grid, strict: bool) -> GraphDraft | None:
    """None unless the cells are a square of numbers. If `strict`, a cell that is no number is refused."""
    size = len(column_names)
    square = len(cells) == size and all(len(row) == size for row in cells)
    if not square or len(set(column_names)) < size:
        return None
    draft = GraphDraft({name: {} for name in column_names})
    for parent, row in zip(row_names, cells, strict=True):
        for child, cell in zip(column_names, row, strict=True):
            weight = 0 if cell in ("", "0") else _number(cell)
            if weight is None and strict:
                raise NoiseIdError(f"Row {parent}, column {child} has {cell[:60]!r}. Write 1 for an edge, or 0.")
            if weight is None:
                return None
            if weight:
                draft.edges.append((parent, "->", child))
    return draft


def _number(cell: str) -> float | None:
    if cell.lower() in ("true", "false"):
        return float(cell.lower() == "true")
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
