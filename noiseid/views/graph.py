"""A plan, drawn on its graph."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from noiseid.model.errors import require
from noiseid.planning.plan import Plan
from noiseid.symbolic.actions import new_parents
from noiseid.views.picture import Picture, folded

MOST_NODES, MOST_AROUND = 30, 8
FILLS = {
    "intervened": "#f6b98c",
    "abducted": "#9ecae9",
    "recomputed": "#d9c8ea",
    "only read": "#e4e4e4",
    "untouched": "#ffffff",
}
CUT, NEW, FAINT = "#c4400a", "#0a7d55", "#8c8c8c"


@dataclass(frozen=True)
class Drawing(Picture):
    graph: Any
    """A pygraphviz AGraph."""

    def render(self, form: str) -> bytes:
        return bytes(self.graph.draw(format=form, prog="dot"))


def role(plan: Plan, name: str) -> str:
    if name in plan.query.worlds[-1]:
        return "intervened"
    if name in plan.mechanisms:
        return "recomputed" if plan.noises.isdisjoint(plan.model.noises(name)) else "abducted"
    return "only read" if name in plan.columns else "recomputed" if name in plan.copies.changed[-1] else "untouched"


def surroundings(plan: Plan) -> list[str]:
    """The whole of a small graph. Of a large one, the plan outwards from the question, and a few neighbours."""
    model, asked = plan.model, [*plan.query.worlds[-1], *plan.query.targets]
    if len(model.parents) <= 2 * MOST_AROUND:
        return list(model.parents)

    def spread(names: list[str], among: Any, most: int) -> list[str]:
        for name in names:
            names += [n for n in (*model.parents[name], *model.children[name]) if n in among and n not in names][:most]
            if len(names) >= most:
                break
        return names[:most]

    changing = spread(list(dict.fromkeys(asked)), plan.mechanisms | plan.copies.changed[-1], MOST_NODES)
    used = spread(changing, plan.columns | plan.mechanisms, MOST_NODES)
    return spread(used, model.parents, min(len(used) + MOST_AROUND, MOST_NODES))


def draw(plan: Plan) -> Drawing:
    model, actions = plan.model, plan.query.worlds[-1]
    ids = {name: f"v{number}" for number, name in enumerate(surroundings(plan))}  # a name is only ever a label
    graph = require("pygraphviz", "plot").AGraph(directed=True, strict=False, bgcolor="white", nodesep=0.2, ranksep=0.4)
    font = {"fontname": "Helvetica", "fontsize": 12}
    graph.graph_attr.update(font, rankdir="LR" if len(model.parents) > 10 else "TB", pad=0.15)
    graph.node_attr.update(font, shape="box", style="rounded,filled", height=0.35, width=0.5, margin="0.14,0.06")
    graph.edge_attr.update(arrowsize=0.7)
    roles, keys = {name: role(plan, name) for name in ids}, {}
    for name, node in ids.items():
        ink = FAINT if roles[name] == "untouched" else "black"
        more = sum(other not in ids for other in (*model.parents[name], *model.children[name]))
        lines = folded(actions[name].text if name in actions else name, 30)
        graph.add_node(
            node, label=_label(lines + [f"(+{more:,})"] * bool(more)), fillcolor=FILLS[roles[name]], color=ink
        )
        graph.get_node(node).attr.update(fontcolor=ink, penwidth=3 if name in plan.query.targets else 1)
        if name in model.latent:
            graph.get_node(node).attr["style"] += ",dashed"
            keys["dashed border: latent"] = "black"
        for noise in sorted(plan.noises.intersection(model.noises(name))):
            at = f"e{sorted(plan.noises).index(noise)}"
            label = _label(folded(noise) if noise != model.own_noise(name) else ["e"])
            graph.add_node(
                at,
                label=label,
                shape="ellipse",
                fillcolor=FILLS["abducted"],
                fontsize=10,
                margin=0.02,
                height=0.3,
                width=0.3,
            )
            graph.add_edge(at, node, color="#2b7bba")
    for a, b, key, style in _edges(plan, list(ids)):
        graph.add_edge(ids[a], ids[b], **{"color": FAINT if "untouched" in (roles[a], roles[b]) else "black", **style})
        keys |= {key: style["color"]} if key else {}
    if left := len(model.parents) - len(ids):
        needed = len((plan.mechanisms | plan.columns) - ids.keys())
        keys[f"(+n): neighbours not shown. {left:,} variables are left out, {needed:,} of them in the plan"] = "black"
    boxes = "".join(f'<td bgcolor="{fill}" border="1">{r}</td>' for r, fill in FILLS.items() if r in roles.values())
    notes = "".join(f'<tr><td colspan="6"><font color="{ink}">{key}</font></td></tr>' for key, ink in keys.items())
    row = f'<tr>{boxes}<td border="3">target</td></tr>'
    graph.graph_attr["label"] = f'<<table border="0" cellspacing="5" cellpadding="3">{row}{notes}</table>>'
    return Drawing(graph)


def _edges(plan: Plan, names: list[str]) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """Each edge among these variables, with its entry in the legend and its style."""
    model = plan.model
    for name in names:
        old, new = model.parents[name], new_parents(model, plan.query.worlds[-1], name)
        for parent in (parent for parent in names if parent in old or parent in new):
            if parent not in new:
                yield parent, name, "dashed edge: cut", {"color": CUT, "style": "dashed", "arrowhead": "tee"}
            elif parent not in old:
                yield parent, name, "bold edge: added", {"color": NEW, "style": "bold"}
            else:
                yield parent, name, "", {}
    for a, b in combinations(sorted(names), 2):
        if not model.noises(a).keys().isdisjoint(model.noises(b)):
            yield (
                a,
                b,
                "dotted edge: shared noise",
                {"color": "#555555", "style": "dotted", "dir": "both", "constraint": False},
            )


def _label(lines: list[str]) -> str:
    """Graphviz reads entities and backslashes in a label, and takes one in angle brackets for HTML."""
    return "\\n".join(html.escape(line, quote=False).replace("\\", "&#92;&#92;") for line in lines)
