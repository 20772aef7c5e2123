"""A graph as a file states it, on its way to being a model. Every graph reader fills one in."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.model import Model

_YES = ("", "true", "yes", "1")
"""An attribute with no value is set, as in [latent]."""
_NO = ("false", "no", "0")


@dataclass
class GraphDraft:
    nodes: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each with its attributes."""
    edges: list[tuple[str, str, str]] = field(default_factory=list)
    """A node, an arrow and a node. An arrow other than ->, <- and <-> has no direction."""

    def model(self, labelled: bool = False) -> Model:
        """Nodes take their labels for names if `labelled`, or if all that they have is serial numbers."""
        if not self.nodes:
            raise NoiseIdError("The graph has no variables.")
        names = self._names(labelled)
        parents: dict[str, dict[str, None]] = {name: {} for name in names.values()}
        confounded = set()
        undirected = []
        for left, arrow, right in self.edges:
            for node in (left, right):
                if node not in names:
                    raise NoiseIdError(f"An edge ends at {node!r}, which is no node.{suggestion(node, names)}")
            a = names[left]
            b = names[right]
            if arrow == "->":
                parents[b][a] = None
            elif arrow == "<-":
                parents[a][b] = None
            elif arrow != "<->":
                undirected.append(f"{a} {arrow} {b}")
            elif a != b:
                confounded.add((min(a, b), max(a, b)))
        if undirected:
            raise NoiseIdError(f"The graph has undirected edges: {listing(undirected)}. Give each a direction.")

        def marked(mark: str) -> tuple[str, ...]:
            return tuple(names[node] for node, attributes in self.nodes.items() if _has_mark(attributes, mark))

        return Model(
            {child: tuple(above) for child, above in parents.items()},
            latent=frozenset(marked("latent")),
            confounded=frozenset(confounded),
            exposures=marked("exposure"),
            outcomes=marked("outcome"),
        )

    def _names(self, labelled: bool) -> dict[str, str]:
        """The name of each node's variable."""
        serial_numbers = all(re.fullmatch(r"n?\d+", node) for node in self.nodes)
        if not labelled and not serial_numbers:
            return {node: node for node in self.nodes}
        names = {}
        for node, attributes in self.nodes.items():
            names[node] = attributes.get("name") or attributes.get("label") or node
        commonest, uses = Counter(names.values()).most_common(1)[0]
        if uses > 1:
            raise NoiseIdError(f"Several nodes are labelled {commonest!r}. Give each its own name.")
        return names


def _has_mark(attributes: Mapping[str, str], mark: str) -> bool:
    if not attributes:
        return False

    def says(key: str, answers: tuple[str, ...]) -> bool:
        return key in attributes and attributes[key].strip().lower() in answers

    if says(mark, _YES):
        return True
    # dagitty also says "unobserved", and DoWhy observed="no".
    return mark == "latent" and (says("unobserved", _YES) or says("observed", _NO))
