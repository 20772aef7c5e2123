"""Edges that the data call for and the graph lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import networkx as nx
import numpy as np

from noiseid.checking.dependence import TestResult, conditional_dependence, features
from noiseid.model.kind import Array, Columns, blank
from noiseid.model.model import reach

MOST_EDGES = 20
LEAST_SIZE = 0.05
"""A weaker dependence is no finding, however sure."""
CLEAR_SCORE = 3
CLEAR_NATS = 10
"""One direction fits clearly better if its log-likelihood leads by this many standard errors, and this many nats."""


class Fits(Protocol):
    """A variable under any parents. Each method gives a figure for every row, or NaN where it has none."""

    def ranks(self, name: str, parents: tuple[str, ...]) -> Array: ...

    def log_probs(self, name: str, parents: tuple[str, ...]) -> Array: ...


@dataclass(frozen=True)
class MissingEdge:
    """An edge that the data call for.

    Attributes:
        parent: The variable at its tail.
        child: The variable at its head.
        strength: A multiple correlation of one variable's noise with the other, from 0 to 1.
        p: The p-value, allowing for all the pairs that were tested.
        reversible: Whether the opposite edge, too, would make no cycle.
        changes_plan: Whether the edge would change the question's plan. None if there was no question.
        reverse_changes_plan: The same for the opposite edge. None also if that would make a cycle.
    """

    parent: str
    child: str
    strength: float
    p: float
    reversible: bool = False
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
    search = _Search(graph, siblings, children, columns, fits, alpha)
    added = search.add_edges()
    kept = search.prune(added)
    return sorted(kept, key=lambda edge: -edge.strength), search.pairs


class _Search:
    """Forward selection of edges and then backward elimination, on a copy of the graph."""

    def __init__(
        self,
        graph: nx.DiGraph,
        siblings: Mapping[str, Collection[str]],
        children: Collection[str],
        columns: Columns,
        fits: Fits,
        alpha: float,
    ) -> None:
        self.graph = nx.DiGraph(graph)
        self.siblings = siblings
        self.columns = columns
        self.fits = fits
        self.alpha = alpha
        self.features = {name: features(values) for name, values in columns.items() if values.ndim == 1}
        self.results = {child: self._test(child, self._candidates(child)) for child in children}
        """For each child, the test of each parent that it might lack."""
        self.pairs = sum(map(len, self.results.values()))

    def add_edges(self) -> list[MissingEdge]:
        added: list[MissingEdge] = []
        while len(added) < MOST_EDGES:
            strongest = max(self._significant_edges(), key=lambda edge: edge.strength, default=None)
            if strongest is None:
                break
            parent, child = self._oriented(strongest.parent, strongest.child)
            self.graph.add_edge(parent, child)
            added.append(replace(strongest, parent=parent, child=child))
            self.results[child] = self._test(child, self._candidates(child))
        return added

    def prune(self, added: list[MissingEdge]) -> list[MissingEdge]:
        """Drop each edge that later ones into the same child explain."""
        kept = []
        for at, edge in enumerate(added):
            needed = True
            if any(later.child == edge.child for later in added[at + 1 :]):
                retested = self._test(edge.child, [edge.parent])
                needed = all(map(self._significant, retested.values()))
            self.graph.remove_edge(edge.parent, edge.child)
            if needed:
                other_path = nx.has_path(self.graph, edge.parent, edge.child)
                kept.append(replace(edge, reversible=not other_path))
                self.graph.add_edge(edge.parent, edge.child)
        return kept

    def _candidates(self, child: str) -> list[str]:
        """The variables that the graph makes independent of the child's noise."""
        touched = reach([child, *self.siblings.get(child, ())], self.graph.successors)
        return [name for name in self.features if name not in touched and not self.graph.has_edge(name, child)]

    def _test(self, child: str, names: Collection[str]) -> dict[str, TestResult]:
        """Test the child's noise against each of these variables, under its other parents."""
        if not names:
            return {}
        parents = tuple(name for name in self.graph.pred[child] if name not in names)
        noise = self.fits.ranks(child, parents)
        rows = ~blank(noise)
        if not rows.any():
            return {}
        given = {name: self.columns[name][rows] for name in parents}
        others = {name: self.features[name][rows] for name in names}
        return conditional_dependence(noise[rows], given, others)

    def _significant(self, result: TestResult) -> bool:
        return result.p * self.pairs < self.alpha and result.size > LEAST_SIZE

    def _significant_edges(self) -> Iterator[MissingEdge]:
        for child, results in self.results.items():
            for parent in self._candidates(child):
                result = results.get(parent)
                if result and self._significant(result):
                    yield MissingEdge(parent, child, result.size, result.p * self.pairs)

    def _oriented(self, a: str, b: str) -> tuple[str, str]:
        """The direction that fits clearly better; failing that, the one that gives fewer variables a new ancestor."""
        if a not in self.results or b not in self._candidates(a):
            return a, b
        with np.errstate(invalid="ignore"):
            leads = self._gain(a, b) - self._gain(b, a)
        leads = leads[np.isfinite(leads)]
        lead = leads.sum()
        standard_error = np.sqrt(leads @ leads)
        if abs(lead) > max(CLEAR_SCORE * standard_error, CLEAR_NATS):
            return (a, b) if lead > 0 else (b, a)
        in_graph_order = [name for name in self.graph if name in (a, b)]
        parent, child = sorted(in_graph_order, key=lambda name: -len(nx.descendants(self.graph, name)))
        return parent, child

    def _gain(self, parent: str, child: str) -> Array:
        """How much the edge would raise each row's log-likelihood."""
        parents = tuple(self.graph.pred[child])
        with_edge = self.fits.log_probs(child, (*parents, parent))
        without_edge = self.fits.log_probs(child, parents)
        return np.asarray(with_edge - without_edge)
