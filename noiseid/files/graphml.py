"""GraphML. networkx's reader drops nested graphs, and refuses edges that state their own direction."""

from __future__ import annotations

from xml.etree import ElementTree

from noiseid.files.draft import GraphDraft
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model


def read(text: str) -> Model:
    if "<!ENTITY" in text:
        raise NoiseIdError("It defines XML entities, which can expand without bound. Write their text out.")
    root = ElementTree.fromstring(text.strip())
    if root.find(".//{*}hyperedge") is not None:
        raise NoiseIdError("It has hyperedges. Replace them with edges.")
    attribute_names = {}
    for key in root.iterfind("{*}key"):
        attribute_names[key.get("id")] = key.get("attr.name", key.get("id", "")).lower()
    draft = GraphDraft()
    for graph in root.iterfind(".//{*}graph"):
        for node in graph.iterfind("{*}node"):
            if node.find("{*}graph") is None:  # Otherwise it is a box around other nodes.
                draft.nodes[node.attrib["id"]] = _attributes(node, attribute_names)
        for edge in graph.iterfind("{*}edge"):
            directed = edge.get("directed", graph.get("edgedefault")) in ("true", "1", "directed")
            arrow = "->" if directed else "--"
            draft.edges.append((edge.attrib["source"], arrow, edge.attrib["target"]))
    return draft.model()


def _attributes(node: ElementTree.Element, names: dict[str | None, str]) -> dict[str, str]:
    attributes = {}
    for item in node.iterfind("{*}data"):
        name = names.get(item.get("key"), "")
        attributes[name] = (item.text or "").strip()
    attributes.setdefault("label", node.findtext(".//{*}NodeLabel", "").strip())  # yEd's
    return {name: value for name, value in attributes.items() if value}
