"""The text in which Tetrad and causal-learn print a graph."""

from __future__ import annotations

import re

from noiseid.files.draft import GraphDraft
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model

_ARROWS = {"-->": "->", "<--": "<-"}


def read(text: str) -> Model:
    """Nodes in brackets are latent. Sections besides the nodes and the edges are skipped.

    >>> model = read("Graph Nodes:\\na;(h)\\n\\nGraph Edges:\\n1. h --> a dd nl")
    >>> model.parents, model.latent
    ({'a': ('h',), 'h': ()}, frozenset({'h'}))
    """
    draft = GraphDraft()
    section = ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        edge = re.split(r"\s([<o-]-[>o-])\s", line, maxsplit=1)
        if len(edge) == 3:
            left, arrow, right = edge
            left = re.sub(r"^\d+\.\s", "", left).strip()
            right = right.strip()
            if right not in draft.nodes:  # Notes may follow.
                right = right.split()[0]
            draft.edges.append((left, _ARROWS.get(arrow, arrow), right))
        elif line.endswith(":"):
            section = line.lower()
        elif line and section == "graph edges:":
            raise NoiseIdError(f"Line {number} is no edge: {line[:80]!r}. Write one as 1. a --> b")
        elif section == "graph nodes:":
            draft.nodes |= _nodes(line)
    return draft.model()


def _nodes(line: str) -> dict[str, dict[str, str]]:
    nodes = {}
    separator = ";" if ";" in line else ","
    for name in map(str.strip, line.split(separator)):
        if name.startswith("(") and name.endswith(")"):
            nodes[name[1:-1]] = {"latent": "true"}
        elif name:
            nodes[name] = {}
    return nodes
