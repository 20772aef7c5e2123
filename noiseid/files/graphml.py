"""GraphML. networkx's reader drops nested graphs, and refuses edges that state their own direction."""

from __future__ import annotations

from xml.etree import ElementTree

from noiseid.files.drawing import Drawing
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model


def read(text: str) -> Model:
    if "<!ENTITY" in text:
        raise NoiseIdError("It defines XML entities, which can expand without bound. Write their text out.")
    root, drawing = ElementTree.fromstring(text.strip()), Drawing()
    if root.find(".//{*}hyperedge") is not None:
        raise NoiseIdError("It has hyperedges. Replace them with edges.")
    keys = {key.get("id"): key.get("attr.name", key.get("id", "")).lower() for key in root.iterfind("{*}key")}
    for graph in root.iterfind(".//{*}graph"):
        for node in graph.iterfind("{*}node"):
            if node.find("{*}graph") is not None:
                continue  # A box around other nodes.
            data = {keys.get(item.get("key"), ""): (item.text or "").strip() for item in node.iterfind("{*}data")}
            data.setdefault("label", node.findtext(".//{*}NodeLabel", "").strip())  # yEd's
            drawing.nodes[node.attrib["id"]] = {key: value for key, value in data.items() if value}
        for edge in graph.iterfind("{*}edge"):
            directed = edge.get("directed", graph.get("edgedefault")) in ("true", "1", "directed")
            drawing.edges.append((edge.attrib["source"], "->" if directed else "--", edge.attrib["target"]))
    return drawing.model()
