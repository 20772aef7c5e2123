"""The text in which Tetrad and causal-learn print a graph."""

from __future__ import annotations

import re

from noiseid.files.drawing import Drawing
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model

_ARROWS = {"-->": "->", "<--": "<-"}


def read(text: str) -> Model:
    """Nodes in brackets are latent. Sections besides the nodes and the edges are skipped.

    >>> model = read("Graph Nodes:\\na;(h)\\n\\nGraph Edges:\\n1. h --> a dd nl")
    >>> model.parents, model.latent
    ({'a': ('h',), 'h': ()}, frozenset({'h'}))
    """
    drawing, section = Drawing(), ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        edge = re.split(r"\s([<o-]-[>o-])\s", line, maxsplit=1)
        if len(edge) == 3:
            left, right = re.sub(r"^\d+\.\s", "", edge[0]).strip(), edge[2].strip()
            right = right if right in drawing.nodes else right.split()[0]  # Notes may follow.
            drawing.edges.append((left, _ARROWS.get(edge[1], edge[1]), right))
        elif line.endswith(":"):
            section = line.lower()
        elif line and section == "graph edges:":
            raise NoiseIdError(f"Line {number} is no edge: {line[:80]!r}. Write one as 1. a --> b")
        elif section == "graph nodes:":
            for name in filter(None, map(str.strip, line.split(";" if ";" in line else ","))):
                latent = name.startswith("(") and name.endswith(")")
                drawing.nodes[name[1:-1] if latent else name] = {"latent": str(latent)}
    return drawing.model()
