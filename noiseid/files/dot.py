"""Graphviz's DOT and dagitty's dialect of it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any

import lark

from noiseid.files.draft import GraphDraft
from noiseid.files.source import limit
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import MAX_EDGES, Model

MAX_NESTING = 100

Defaults = dict[str, dict[str, str]]
"""Under "node", "edge" and "graph", the attributes that statements such as `node [...]` have set."""


@cache
def _parser() -> lark.Lark:
    return lark.Lark.open("dot.lark", rel_to=__file__, parser="lalr")


def read(text: str) -> Model:
    """Read either dialect.

    >>> read('dag { "blood pressure" -> b -> {c d} <- e }').parents
    {'blood pressure': (), 'b': ('blood pressure',), 'c': ('b', 'e'), 'd': ('b', 'e'), 'e': ()}
    """
    try:
        kind, *_, body = _parser().parse(text).children
    except lark.UnexpectedInput as error:
        if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
            raise NoiseIdError(f"It ends at line {error.line}, before the graph's closing }}. Add it.") from None
        raise NoiseIdError(
            f"Syntax error at line {error.line}, column {error.column}:\n{error.get_context(text).rstrip()}\n"
            'Write a graph as dag { a -> b } or digraph { a -> b }, with "quotes" around an unusual name.'
        ) from None
    if str(kind).lower() in ("mag", "pag"):
        raise NoiseIdError(f"A {kind} stands for many causal graphs. Choose one of them, and write it as a dag.")
    draft = _DotDraft(dagitty="graph" not in str(kind).lower())
    draft.add_block(body, {"node": {}, "edge": {}, "graph": {}}, depth=0)
    return draft.model()


@dataclass
class _DotDraft(GraphDraft):
    dagitty: bool = False

    def add_block(self, tree: Any, defaults: Defaults, depth: int) -> list[str]:
        """Add the statements between two braces, and return the nodes that they name."""
        limit(depth, MAX_NESTING, "levels of braces")
        named: dict[str, None] = {}
        for statement in tree.children:
            if _rule(statement) != "statement":
                continue
            chain = [part for part in statement.children if _rule(part) != "attribute"]
            attributes = _attributes(statement.children[len(chain) :])
            keyword = self._keyword(chain)
            if keyword:
                defaults = defaults | {keyword: defaults[keyword] | attributes}
            else:
                named |= dict.fromkeys(self._add_chain(chain, attributes, defaults, depth))
        return list(named)

    def _keyword(self, chain: list[Any]) -> str | None:
        """What the statement sets defaults for, if it does. In dagitty, a variable may be called node or edge."""
        if len(chain) > 1 or not isinstance(chain[0], str):
            return None
        word = chain[0].lower()
        keywords = ("graph",) if self.dagitty else ("node", "edge", "graph")
        return word if word in keywords else None

    def _add_chain(self, chain: list[Any], attributes: dict[str, str], defaults: Defaults, depth: int) -> list[str]:
        """Add groups of nodes with an arrow between each two, as in a -> {b c} <- d, and return the nodes."""
        ends = chain[::2]
        arrows = chain[1::2]
        if self.dagitty and arrows and "listed" in map(_rule, ends):
            raise NoiseIdError(
                f"Line {arrows[0].line} has a comma beside an edge. Write a -> {{b c}}, or a -> b; c -> d."
            )
        groups = [self._add_group(end, defaults, depth) for end in ends]
        if not arrows:
            for node in groups[0]:
                self.nodes[node] |= attributes
        for written, (left, right) in zip(arrows, pairwise(groups), strict=True):
            arrow = _arrow(str(written), defaults["edge"] | attributes)
            if arrow:
                limit(len(self.edges) + len(left) * len(right), MAX_EDGES, "edges")
                self.edges.extend(product(left, [arrow], right))
        return [node for group in groups for node in group]

    def _add_group(self, end: Any, defaults: Defaults, depth: int) -> list[str]:
        rule = _rule(end)
        if rule == "block":
            return self.add_block(end, defaults, depth + 1)
        if rule == "listed":
            return [node for part in end.children for node in self._add_group(part, defaults, depth)]
        if rule != "port":
            node = _text(end)
        elif self.dagitty:
            node = ":".join(map(_text, end.children))
        else:  # In DOT, a:b is a port of a.
            node = _text(end.children[0])
        if node not in self.nodes:
            self.nodes[node] = {key: value for key, value in defaults["node"].items() if key != "label"}
        return [node]


def _attributes(parts: list[Any]) -> dict[str, str]:
    attributes = {}
    for part in parts:
        key, *value = map(_text, part.children)
        attributes[key.lower()] = value[0] if value else ""
    return attributes


def _rule(part: Any) -> str:
    """The name of the part's rule in dot.lark. A token has none."""
    return "" if isinstance(part, str) else str(part.data)


def _text(token: str) -> str:
    if not token.startswith('"'):
        return str(token)
    return re.sub(r'\\(?:(["\\])|\r?\n)', r"\1", token[1:-1])


def _arrow(written: str, attributes: dict[str, str]) -> str:
    """The arrow that Graphviz would draw; none for an edge that only serves the layout."""
    if "invis" in attributes.get("style", ""):
        return ""
    if written not in ("->", "--") or not attributes:
        return written
    direction = attributes.get("dir", "forward" if written == "->" else "none")
    tail = attributes.get("arrowtail", "normal") if direction in ("back", "both") else "none"
    head = attributes.get("arrowhead", "normal") if direction in ("forward", "both") else "none"
    left = _tip(tail, "<")
    right = _tip(head, ">")
    return f"{left}-{right}" if left or right else "--"


def _tip(shape: str, arrowhead: str) -> str:
    if shape == "none":
        return ""
    if shape == "odot":  # A circle is how Tetrad and causal-learn draw an end that they could not decide.
        return "o"
    return arrowhead


def write(model: Model, dagitty: bool) -> str:
    """The graph, with its confounding and its marks.

    >>> print(write(read("dag { a [latent]; a -> b }"), dagitty=False))
    digraph {
      "a" [latent=true]
      "b"
      "a" -> "b"
    }
    """
    graph = model.graph
    lines = ["dag {" if dagitty else "digraph {"]
    for name, attributes in graph.nodes(data=True):
        marks = ",".join(mark if dagitty else f"{mark}=true" for mark in attributes)
        lines.append(f"{_quote(name)} [{marks}]" if marks else _quote(name))
    for child, parents in model.parents.items():
        lines += [f"{_quote(parent)} -> {_quote(child)}" for parent in parents]
    bidirected = "{} <-> {}" if dagitty else "{} -> {} [dir=both,style=dashed]"
    lines += [bidirected.format(_quote(a), _quote(b)) for a, b in graph.graph["confounded"]]
    return "\n  ".join(lines) + "\n}"


def _quote(name: str) -> str:
    escaped = name.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
