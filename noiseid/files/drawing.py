"""A graph as a file draws it, on its way to being a model. Every graph reader fills one in."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.model import Model

_YES, _NO = ("", "true", "yes", "1"), ("false", "no", "0")


@dataclass
class Drawing:
    nodes: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each with its attributes."""
    edges: list[tuple[str, str, str]] = field(default_factory=list)
    """A node, an arrow and a node. An arrow other than ->, <- and <-> has no direction."""

    def model(self, labelled: bool = False) -> Model:
        """Nodes take their labels for names if `labelled`, or if all that they have is serial numbers."""
        if not self.nodes:
            raise NoiseIdError("The graph has no variables.")
        labelled = labelled or all(re.fullmatch(r"n?\d+", node) for node in self.nodes)
        name = {n: (labelled and (a.get("name") or a.get("label"))) or n for n, a in self.nodes.items()}
        parents: dict[str, dict[str, None]] = {label: {} for label in name.values()}
        if len(parents) < len(name):
            twice = Counter(name.values()).most_common(1)[0][0]
            raise NoiseIdError(f"Several nodes are labelled {twice!r}. Give each its own name.")
        confounded, undirected = set(), []
        for left, arrow, right in self.edges:
            for node in (left, right):
                if node not in name:
                    raise NoiseIdError(f"An edge ends at {node!r}, which is no node.{suggestion(node, name)}")
            a, b = name[left], name[right]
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
            return tuple(name[node] for node, found in self.nodes.items() if found and _has(found, mark))

        return Model(
            {child: tuple(above) for child, above in parents.items()},
            latent=frozenset(marked("latent")),
            confounded=frozenset(confounded),
            exposures=marked("exposure"),
            outcomes=marked("outcome"),
        )


def _has(attributes: Mapping[str, str], mark: str) -> bool:
    def says(key: str, answers: tuple[str, ...]) -> bool:
        return attributes.get(key, "-").strip().lower() in answers

    # dagitty also says "unobserved", and DoWhy observed="no".
    return says(mark, _YES) or (mark == "latent" and (says("unobserved", _YES) or says("observed", _NO)))
