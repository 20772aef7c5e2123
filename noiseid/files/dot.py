"""Graphviz's DOT and dagitty's dialect of it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any

import lark

from noiseid.files.drawing import Drawing
from noiseid.files.source import limit
from noiseid.model.errors import NoiseIdError
from noiseid.model.model import MAX_EDGES, Model

MAX_NESTING = 100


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
    reader = _Reader(dagitty="graph" not in str(kind).lower())
    reader.block(body, {"node": {}, "edge": {}, "graph": {}}, 0)
    return reader.model()


@dataclass
class _Reader(Drawing):
    dagitty: bool = False

    def block(self, tree: Any, defaults: dict[str, dict[str, str]], depth: int) -> list[str]:
        """Draw the statements between two braces, and return the nodes that they name."""
        limit(depth, MAX_NESTING, "levels of braces")
        named: dict[str, None] = {}
        for statement in tree.children:
            if _rule(statement) != "statement":
                continue
            chain = [part for part in statement.children if _rule(part) != "attribute"]
            pairs = (part.children for part in statement.children[len(chain) :])
            attributes = {_text(key).lower(): "".join(map(_text, value)) for key, *value in pairs}
            word = chain[0].lower() if len(chain) == 1 and not _rule(chain[0]) else ""
            if word in defaults and not (self.dagitty and word != "graph"):
                defaults = defaults | {word: defaults[word] | attributes}
                continue
            if self.dagitty and len(chain) > 1 and "listed" in map(_rule, chain):
                raise NoiseIdError(
                    f"Line {chain[1].line} has a comma beside an edge. Write a -> {{b c}}, or a -> b; c -> d."
                )
            groups = [self.group(end, defaults, depth) for end in chain[::2]]
            for group in groups:
                named |= dict.fromkeys(group)
            for node in groups[0] if len(chain) == 1 else ():
                self.nodes[node] |= attributes
            for arrow, (left, right) in zip(chain[1::2], pairwise(groups), strict=True):
                if drawn := _arrow(str(arrow), defaults["edge"] | attributes):
                    limit(len(self.edges) + len(left) * len(right), MAX_EDGES, "edges")
                    self.edges.extend(product(left, [drawn], right))
        return list(named)

    def group(self, end: Any, defaults: dict[str, dict[str, str]], depth: int) -> list[str]:
        if _rule(end) == "block":
            return self.block(end, defaults, depth + 1)
        if _rule(end) == "listed":
            return [node for part in end.children for node in self.group(part, defaults, depth)]
        parts = end.children if _rule(end) else [end]
        node = ":".join(map(_text, parts if self.dagitty else parts[:1]))  # In DOT, a:b is a port of a.
        if node not in self.nodes:
            self.nodes[node] = {key: value for key, value in defaults["node"].items() if key != "label"}
        return [node]


def _rule(part: Any) -> str:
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
    # A circle is how Tetrad and causal-learn draw an end that they could not decide.
    left, right = ({"none": "", "odot": "o"}.get(end, tip) for end, tip in ((tail, "<"), (head, ">")))
    return f"{left}-{right}" if left or right else "--"


def write(model: Model, dagitty: bool) -> str:
    """The graph, with its confounding and its marks.

    >>> print(write(read("dag { a [latent]; a -> b }"), dagitty=False))
    digraph {
      "a" [latent=true]
      "b"
      "a" -> "b"
    }
    """

    def quote(name: str) -> str:
        return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'

    graph, lines = model.graph, []
    for name, attributes in graph.nodes(data=True):
        marks = ",".join(mark if dagitty else f"{mark}=true" for mark in attributes)
        lines.append(quote(name) + (f" [{marks}]" if marks else ""))
    lines += [f"{quote(a)} -> {quote(b)}" for b, above in model.parents.items() for a in above]
    both = "{} <-> {}" if dagitty else "{} -> {} [dir=both,style=dashed]"
    lines += [both.format(*map(quote, pair)) for pair in graph.graph["confounded"]]
    return "\n  ".join(["dag {" if dagitty else "digraph {", *lines]) + "\n}"
