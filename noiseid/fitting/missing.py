"""Edges that the data call for and the graph lacks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import networkx as nx

from noiseid.fitting.dependence import Test, beyond, features
from noiseid.model.kind import Array, Columns
from noiseid.model.model import reach

MOST_EDGES = 20
LEAST_SIZE = 0.05

Ranks = Callable[[str, tuple[str, ...]], tuple[Array, Array] | None]
"""Gives a variable's noise ranks under these parents, and which rows they are for."""


@dataclass(frozen=True)
class MissingEdge:
    parent: str
    child: str
    strength: float
    """A multiple correlation of the child's noise with the parent, from 0 to 1."""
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
    ranks: Ranks,
    alpha: float,
) -> tuple[list[MissingEdge], int]:
    """The edges into `children`, strongest first, and the number of pairs tested.

    One missing edge makes a noise depend on all that goes with the parent. So the strongest is added and its
    child refitted before the next is sought, and an edge that later ones explain is dropped.
    """
    graph, known = nx.DiGraph(graph), {name: features(values) for name, values in columns.items()}

    def allowed(child: str) -> list[str]:
        """Those that the graph makes independent of the child's noise."""
        touched = reach([child, *siblings.get(child, ())], graph.successors)
        return [name for name in known if name not in touched and not graph.has_edge(name, child)]

    def test(child: str, names: Collection[str]) -> dict[str, Test]:
        parents = tuple(name for name in graph.pred[child] if name not in names)
        if not names or (found := ranks(child, parents)) is None:
            return {}
        noise, rows = found
        return beyond(noise, {p: columns[p][rows] for p in parents}, {name: known[name][rows] for name in names})

    def stands(each: Test) -> bool:
        return each.p * pairs < alpha and each.size > LEAST_SIZE

    tests = {child: test(child, allowed(child)) for child in children}
    pairs, added = sum(map(len, tests.values())), list[MissingEdge]()
    while len(added) < MOST_EDGES:
        options = [(t, name, child) for child in tests for name in allowed(child) if (t := tests[child].get(name))]
        if not (options := [option for option in options if stands(option[0])]):
            break
        best, parent, child = max(options, key=lambda option: option[0].size)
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
