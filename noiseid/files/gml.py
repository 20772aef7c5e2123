"""GML."""

from __future__ import annotations

import networkx as nx

from noiseid.files.draft import GraphDraft
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model


def read(text: str) -> Model:
    graph = nx.parse_gml(text, label=None)
    if graph.number_of_edges() and not graph.is_directed():
        raise NoiseIdError(
            'The graph has undirected edges. If each runs from its source to its target, add "directed 1".'
        )
    draft = GraphDraft()
    for node, attributes in graph.nodes(data=True):
        scalars = {key: str(value) for key, value in attributes.items() if isinstance(value, str | int | float)}
        draft.nodes[str(node)] = scalars
    draft.edges = [(str(a), "->", str(b)) for a, b in graph.edges()]
    return draft.model(labelled=True)
