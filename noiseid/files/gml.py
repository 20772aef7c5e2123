"""GML."""

from __future__ import annotations

import networkx as nx

from noiseid.files.drawing import Drawing
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model


def read(text: str) -> Model:
    graph = nx.parse_gml(text, label=None)
    if graph.number_of_edges() and not graph.is_directed():
        raise NoiseIdError(
            'The graph has undirected edges. If each runs from its source to its target, add "directed 1".'
        )
    nodes = {
        str(node): {key: str(value) for key, value in found.items() if isinstance(value, str | int | float)}
        for node, found in graph.nodes(data=True)
    }
    return Drawing(nodes, [(str(a), "->", str(b)) for a, b in graph.edges()]).model(labelled=True)
