"""A plan, drawn on its graph."""

from __future__ import annotations

import html
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from noiseid.model.errors import require
from noiseid.planning.requisites import Requisites
from noiseid.views.picture import Picture, folded

MOST_NODES = 30
MOST_AROUND = 8
"""Of the variables beside the plan. A graph of twice as many is shown whole."""
MOST_UPRIGHT = 10
"""A graph with more variables runs from left to right."""
LABEL_WIDTH = 30
FILLS = {
    "intervened": "#f6b98c",
    "abducted": "#9ecae9",
    "recomputed": "#d9c8ea",
    "only read": "#e4e4e4",
    "untouched": "#ffffff",
}
FAINT = "#8c8c8c"
FONT = {"fontname": "Helvetica", "fontsize": 12}
NOISE = {
    "shape": "ellipse",
    "fillcolor": FILLS["abducted"],
    "fontsize": 10,
    "margin": 0.02,
    "height": 0.3,
    "width": 0.3,
}
NOISE_EDGE = "#2b7bba"


class Style(NamedTuple):
    """Of an edge that needs an entry in the legend."""

    legend: str
    attributes: dict[str, Any]


CUT = Style("dashed edge: cut", {"color": "#c4400a", "style": "dashed", "arrowhead": "tee"})
ADDED = Style("bold edge: added", {"color": "#0a7d55", "style": "bold"})
SHARED = Style("dotted edge: shared noise", {"color": "#555555", "style": "dotted", "dir": "both", "constraint": False})


@dataclass(frozen=True)
class Drawing(Picture):
    dot: str

    def render(self, form: str) -> bytes:
        return bytes(require("pygraphviz", "plot").AGraph(string=self.dot).draw(format=form, prog="dot"))


def _changed(needs: Requisites) -> frozenset[str]:
    return frozenset(needs.copies.changed.get(needs.query.world, ()))


def role(needs: Requisites, name: str) -> str:
    if name in needs.query.world.actions:
        return "intervened"
    if name in needs.mechanisms:
        return "recomputed" if needs.noises.isdisjoint(needs.model.noises(name)) else "abducted"
    if name in needs.columns:
        return "only read"
    return "recomputed" if name in _changed(needs) else "untouched"


def surroundings(needs: Requisites) -> list[str]:
    """The whole of a small graph. Of a large one, the plan outwards from the question, and a few neighbours."""
    model = needs.model
    if len(model.parents) <= 2 * MOST_AROUND:
        return list(model.parents)

    def spread(names: list[str], among: Container[str], most: int) -> list[str]:
        for name in names:
            beside = (*model.parents[name], *model.children[name])
            names += [other for other in beside if other in among and other not in names][:most]
            if len(names) >= most:
                break
        return names[:most]

    asked = list(dict.fromkeys([*needs.query.world.actions, *needs.query.targets]))
    changing = spread(asked, needs.mechanisms | _changed(needs), MOST_NODES)
    used = spread(changing, needs.columns | needs.mechanisms, MOST_NODES)
    return spread(used, model.parents, min(len(used) + MOST_AROUND, MOST_NODES))


def draw(needs: Requisites) -> Drawing:
    canvas = _Canvas(needs)
    for name in canvas.ids:
        canvas.add_variable(name)
        canvas.add_noises(name)
    for parent, child, style in _edges(needs, list(canvas.ids)):
        canvas.add_edge(parent, child, style)
    canvas.add_legend()
    return Drawing(canvas.graph.string())


class _Canvas:
    def __init__(self, needs: Requisites) -> None:
        self.needs = needs
        self.model = needs.model
        self.ids = {name: f"v{number}" for number, name in enumerate(surroundings(needs))}  # a name is only a label
        self.roles = {name: role(needs, name) for name in self.ids}
        self.legend: dict[str, str] = {}
        """Each line, with its colour."""
        graphviz = require("pygraphviz", "plot")
        self.graph = graph = graphviz.AGraph(directed=True, strict=False, bgcolor="white", nodesep=0.2, ranksep=0.4)
        graph.graph_attr.update(FONT, rankdir="LR" if len(self.model.parents) > MOST_UPRIGHT else "TB", pad=0.15)
        graph.node_attr.update(FONT, shape="box", style="rounded,filled", height=0.35, width=0.5, margin="0.14,0.06")
        graph.edge_attr.update(arrowsize=0.7)

    def _ink(self, *names: str) -> str:
        return FAINT if any(self.roles[name] == "untouched" for name in names) else "black"

    def add_variable(self, name: str) -> None:
        model, query = self.model, self.needs.query
        action = query.world.actions.get(name)
        lines = folded(action.text if action else name, LABEL_WIDTH)
        if unseen := sum(other not in self.ids for other in (*model.parents[name], *model.children[name])):
            lines.append(f"(+{unseen:,})")
        style = "rounded,filled"
        if name in model.latent:
            style += ",dashed"
            self.legend["dashed border: latent"] = "black"
        self.graph.add_node(
            self.ids[name],
            label=_label(lines),
            style=style,
            fillcolor=FILLS[self.roles[name]],
            color=self._ink(name),
            fontcolor=self._ink(name),
            penwidth=3 if name in query.outputs else 1,
        )

    def add_noises(self, name: str) -> None:
        abducted = sorted(self.needs.noises)
        for noise in sorted(self.needs.noises.intersection(self.model.noises(name))):
            node = f"e{abducted.index(noise)}"
            lines = ["e"] if noise == self.model.own_noise(name) else folded(noise)
            self.graph.add_node(node, label=_label(lines), **NOISE)
            self.graph.add_edge(node, self.ids[name], color=NOISE_EDGE)

    def add_edge(self, parent: str, child: str, style: Style | None) -> None:
        attributes = style.attributes if style else {"color": self._ink(parent, child)}
        self.graph.add_edge(self.ids[parent], self.ids[child], **attributes)
        if style:
            self.legend[style.legend] = attributes["color"]

    def add_legend(self) -> None:
        if left := len(self.model.parents) - len(self.ids):
            needed = len((self.needs.mechanisms | self.needs.columns) - self.ids.keys())
            line = f"(+n): neighbours not shown. {left:,} variables are left out, {needed:,} of them in the plan"
            self.legend[line] = "black"
        shown = {role: fill for role, fill in FILLS.items() if role in self.roles.values()}
        boxes = "".join(f'<td bgcolor="{fill}" border="1">{role}</td>' for role, fill in shown.items())
        rows = [f'<tr>{boxes}<td border="3">target</td></tr>']
        rows += [
            f'<tr><td colspan="6"><font color="{ink}">{line}</font></td></tr>' for line, ink in self.legend.items()
        ]
        self.graph.graph_attr["label"] = f'<<table border="0" cellspacing="5" cellpadding="3">{"".join(rows)}</table>>'


def _edges(needs: Requisites, names: list[str]) -> Iterator[tuple[str, str, Style | None]]:
    """Each edge among these variables."""
    model = needs.model
    for name in names:
        old = model.parents[name]
        new = needs.query.world.parents(model, name)
        for parent in names:
            if parent in old:
                yield parent, name, None if parent in new else CUT
            elif parent in new:
                yield parent, name, ADDED
    for a, b in combinations(sorted(names), 2):
        if not model.noises(a).keys().isdisjoint(model.noises(b)):
            yield a, b, SHARED


def _label(lines: list[str]) -> str:
    """Graphviz reads entities and backslashes in a label, and takes one in angle brackets for HTML."""
    return "\\n".join(html.escape(line, quote=False).replace("\\", "&#92;&#92;") for line in lines)
