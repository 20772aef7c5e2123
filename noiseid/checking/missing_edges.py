"""Edges that the data call for and the graph lacks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import networkx as nx
import numpy as np

from noiseid.checking.dependence import Departure, beyond, features
from noiseid.model.kind import Array, Columns, blank
from noiseid.model.model import reach

MOST_EDGES = 20
LEAST_SIZE = 0.05


class Fits(Protocol):
    """A variable under any parents. Each method gives a figure for every row, or NaN where it has none."""

    def ranks(self, name: str, parents: tuple[str, ...]) -> Array: ...

    def log_probs(self, name: str, parents: tuple[str, ...]) -> Array: ...


@dataclass(frozen=True)
class MissingEdge:
    parent: str
    child: str
    strength: float
    """A multiple correlation of one variable's noise with the other, from 0 to 1."""
    p: float
    """Allows for all the pairs that were tested."""
    reversible: bool = False
    """Whether the opposite edge, too, would make no cycle."""
    changes_plan: bool | None = None
    reverse_changes_plan: bool | None = None


def missing_edges(
    graph: nx.DiGraph,
    siblings: Mapping[str, Collection[str]],
    children: Collection[str],
    columns: Columns,
    fits: Fits,
    alpha: float,
) -> tuple[list[MissingEdge], int]:
    """The edges into `children`, strongest first, and the number of pairs tested.

    One missing edge makes a noise depend on all that goes with the parent. So the strongest is added and its
    child refitted before the next is sought, and an edge that later ones explain is dropped.
    """
    graph, known = nx.DiGraph(graph), {name: features(values) for name, values in columns.items() if values.ndim == 1}

    def allowed(child: str) -> list[str]:
        """Those that the graph makes independent of the child's noise."""
        touched = reach([child, *siblings.get(child, ())], graph.successors)
        return [name for name in known if name not in touched and not graph.has_edge(name, child)]

    def test(child: str, names: Collection[str]) -> dict[str, Departure]:
        parents = tuple(name for name in graph.pred[child] if name not in names)
        if not names or not (rows := ~blank(noise := fits.ranks(child, parents))).any():
            return {}
        return beyond(noise[rows], {p: columns[p][rows] for p in parents}, {name: known[name][rows] for name in names})

    def gain(parent: str, child: str) -> Array:
        parents = tuple(graph.pred[child])
        return np.asarray(fits.log_probs(child, (*parents, parent)) - fits.log_probs(child, parents))

    def oriented(a: str, b: str) -> tuple[str, str]:
        """The direction that fits clearly better; failing that, the one that gives fewer variables a new ancestor."""
        if a not in tests or b not in allowed(a):
            return a, b
        with np.errstate(invalid="ignore"):
            lead = gain(a, b) - gain(b, a)
        lead = lead[np.isfinite(lead)]
        if abs(lead.sum()) > max(3 * np.sqrt(lead @ lead), 10):
            return (a, b) if lead.sum() > 0 else (b, a)
        parent, child = sorted([a, b], key=lambda name: (-len(nx.descendants(graph, name)), list(graph).index(name)))
        return parent, child

    def stands(each: Departure) -> bool:
        return each.p * pairs < alpha and each.size > LEAST_SIZE

    tests = {child: test(child, allowed(child)) for child in children}
    pairs, added = sum(map(len, tests.values())), list[MissingEdge]()
    while len(added) < MOST_EDGES:
        options = [(t, name, child) for child in tests for name in allowed(child) if (t := tests[child].get(name))]
        if not (options := [option for option in options if stands(option[0])]):
            break
        best, parent, child = max(options, key=lambda option: option[0].size)
        parent, child = oriented(parent, child)
        graph.add_edge(parent, child)
        added.append(MissingEdge(parent, child, best.size, best.p * pairs))
        tests[child] = test(child, allowed(child))
    kept = []
    for at, edge in enumerate(added):
        rivalled = any(later.child == edge.child for later in added[at + 1 :])
        needed = not rivalled or all(map(stands, test(edge.child, [edge.parent]).values()))
        graph.remove_edge(edge.parent, edge.child)
        if needed:
            kept.append(replace(edge, reversible=not nx.has_path(graph, edge.parent, edge.child)))
            graph.add_edge(edge.parent, edge.child)
    return sorted(kept, key=lambda edge: -edge.strength), pairs
