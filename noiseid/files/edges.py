"""Graphs as CSV: an edge list, or an adjacency matrix whose rows point to its columns."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata

from noiseid.files.drawing import Drawing
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.model import Model

_HEADINGS = "from to, source target, cause effect, parent child, src dst, tail head, start end, node1 node2, "
_HEADINGS += "var1 var2, variable1 variable2"
_ARROWS = {arrow: arrow for arrow in ("->", "<-", "<->", "--", "---", "o->", "<-o", "o-o")}
_ARROWS |= {"-->": "->", "<--": "<-", "bidirected": "<->", "undirected": "--"}

Rows = list[list[str]]


def read(text: str) -> Model:
    """The layout tells which of the two it is.

    >>> read("to;from\\nb;a").parents == read(",a,b\\na,0,1\\nb,0,0").parents
    True
    """
    top = [line for line in re.sub(r'"[^"]*"', "x", text[:1_000_000]).splitlines()[:50] if line.strip()]
    # The separator is on most lines. Where a semicolon is too, commas are decimal marks.
    separator = max("\t;,|", key=lambda mark: sum(mark in line for line in top))
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline="")
    reader = csv.reader(
        (line for line in lines if not line.startswith(("# ", "```"))),
        delimiter=separator if any(separator in line for line in top) else " ",
        skipinitialspace=True,
    )
    rows = [row for cells in reader if any(row := [cell.strip() for cell in cells])]
    width = max((len(row) - [*map(bool, reversed(row))].index(True) for row in rows), default=0)
    rows = [row[:width] for row in rows]  # Without trailing separators.
    return (_headed(rows) or _matrix(rows) or _pairs(rows)).model()


def _headed(rows: Rows) -> Drawing | None:
    for at, row in enumerate(rows[:20]):
        words = [re.sub(r"[ _]", "", cell.lower()) for cell in row]
        for tail, head in map(str.split, _HEADINGS.split(",")):
            # A longer header is a matrix's, with variables of these names.
            if tail in words and head in words and not (len(row) > 2 and _matrix(rows[at:])):
                return _edges(rows[at + 1 :], words.index(tail), words.index(head))
    return None


def _pairs(rows: Rows) -> Drawing:
    """An edge list with no header. A third cell may be a weight or an arrow."""
    if rows and not rows[0][0] and (odd := sorted(set(rows[0]) ^ {row[0] for row in rows})):
        raise NoiseIdError(f"Only one side of the matrix has {listing(map(repr, odd))}. Name both sides alike.")
    for row in rows:
        if any(row[3:]) or (any(row[2:]) and _number(row[2]) is None and not _ARROWS.keys() & row):
            raise NoiseIdError(
                f"It is no adjacency matrix, and {', '.join(row)[:80]!r} is no edge. "
                'Head an edge list "from,to", or give a matrix a number in each cell and the same names '
                "along both sides. If this is the data, the model comes first."
            )
    drawing = _edges([sorted(row, key=_ARROWS.__contains__) for row in rows], 0, 1)
    if len(rows) > 2 and not {cell for row in rows[1:] for cell in row}.intersection(rows[0][:2]):
        warn(f'The first row, {", ".join(rows[0])}, is read as an edge. A header must say "from,to".')
    return drawing


def _edges(rows: Rows, tail: int, head: int) -> Drawing:
    drawing = Drawing()
    for row in rows:
        ends = [row[at] for at in (tail, head) if at < len(row) and row[at]]
        drawing.nodes |= {end: {} for end in ends}
        if len(ends) == 2:
            arrows = [_ARROWS[cell.lower()] for cell in row if cell.lower() in _ARROWS and cell not in ends]
            drawing.edges.append((ends[0], arrows[0] if arrows else "->", ends[1]))
    spelt: dict[str, str] = {}
    for node in drawing.nodes:
        twin = spelt.setdefault(unicodedata.normalize("NFKC", node).casefold(), node)
        if twin != node and len(node) > 2:  # x and X are often meant to differ.
            raise NoiseIdError(f"It has both {twin!r} and {node!r}. Spell them alike, or clearly apart.")
    return drawing


def _matrix(rows: Rows) -> Drawing | None:
    start = next((at for at, row in enumerate(rows[:20]) if sum(map(bool, row)) > 1), 0)  # Past a title.
    if not rows or len(rows) - start > 1 + len(rows[start]):
        return None
    header, *body = rows[start:]
    names, sides = header[len(header) - len(body) :], [row[0] for row in body]
    if len(body) >= max(len(header) - 1, 2) and sorted(names) == sorted(sides) and len(body[0]) > len(body):
        return _cells(names, sides, [row[1:] for row in body], strict=True)
    # With no names down the side, only an empty diagonal tells a matrix from a list of numbered nodes.
    for names, cells in (header, body), ([str(at) for at in range(len(header))], [header, *body]):
        drawing = _cells(names, names, cells, strict=False)
        if drawing and all(a != b for a, _, b in drawing.edges):
            return drawing
    return None


def _cells(names: list[str], sides: list[str], cells: Rows, strict: bool) -> Drawing | None:
    if len(cells) != len(names) or len(set(names)) < len(names) or any(len(row) != len(names) for row in cells):
        return None
    drawing = Drawing({name: {} for name in names})
    for side, row in zip(sides, cells, strict=True):
        for name, cell in zip(names, row, strict=True):
            weight = 0 if cell in ("", "0") else _number(cell)
            if weight is None and strict:
                raise NoiseIdError(f"Row {side}, column {name} has {cell[:60]!r}. Write 1 for an edge, or 0.")
            if weight is None:
                return None
            if weight:
                drawing.edges.append((side, "->", name))
    return drawing


def _number(cell: str) -> float | None:
    try:
        value = float({"true": "1", "false": "0"}.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
