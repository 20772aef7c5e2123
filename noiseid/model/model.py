"""A causal graph with whichever of its mechanisms are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import networkx as nx

from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.kind import Kind
from noiseid.model.law import Law
from noiseid.model.mechanism import Fit, Mechanism

MAX_EDGES = 5_000_000
"""The most that a text may stand for, since a few groups of names can stand for very many."""


@dataclass(frozen=True, eq=False)
class Model:
    """Checked and indexed once, as it is built. `parents` has every variable as a key."""

    parents: Mapping[str, tuple[str, ...]]
    mechanisms: Mapping[str, Mechanism] = field(default_factory=dict)
    latent: frozenset[str] = frozenset()
    confounded: frozenset[tuple[str, str]] = frozenset()
    """The pairs joined by `<->`, each in sorted order."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    params: frozenset[str] = frozenset()
    fits: Mapping[str, Fit] = field(default_factory=dict)
    exposures: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()
    """With `exposures`, the default question."""
    children: Mapping[str, list[str]] = field(init=False, repr=False)
    depth: Mapping[str, int] = field(init=False, repr=False)
    """The longest path into each variable. Its keys are in causal order."""

    prefixed: frozenset[str] = field(init=False, repr=False)
    """The variables whose names look like a noise's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "prefixed", frozenset(name for name in self.parents if name.startswith("e_")))
        children: dict[str, list[str]] = {name: [] for name in self.parents}
        for name, parents in self.parents.items():
            for parent in parents:
                children[parent].append(name)
        object.__setattr__(self, "children", children)
        object.__setattr__(self, "depth", depths(self.parents, children))

    @classmethod
    def from_graph(cls, graph: nx.DiGraph) -> Model:
        """Read the attributes that `graph` writes: `latent`, `exposure`, `outcome` and `confounded`."""
        if not graph.is_directed():
            edges = listing(f"{a} -- {b}" for a, b in graph.edges())
            raise NoiseIdError(f"The graph has undirected edges: {edges}. Give each a direction.")
        parents = {str(name): tuple(map(str, above)) for name, above in graph.pred.items()}
        if len(parents) < len(graph):
            raise NoiseIdError("Two of the graph's nodes have the same name as text, like 1 and '1'.")

        def marked(mark: str) -> tuple[str, ...]:
            return tuple(str(name) for name, value in graph.nodes(data=mark) if value)

        pairs = [sorted(map(str, pair)) for pair in graph.graph.get("confounded", ())]
        return cls(
            parents,
            latent=frozenset(marked("latent")),
            confounded=frozenset((a, b) for a, b in pairs if a != b and a in parents and b in parents),
            exposures=marked("exposure"),
            outcomes=marked("outcome"),
        )

    @cached_property
    def graph(self) -> nx.DiGraph:
        """A frozen graph. A noise in several equations shows as `confounded` pairs."""
        graph = nx.DiGraph(confounded=tuple(sorted(self.confounded | self.sharing)))
        graph.add_nodes_from(self.parents)
        graph.add_edges_from((parent, name) for name, above in self.parents.items() for parent in above)
        for mark, names in ("latent", self.latent), ("exposure", self.exposures), ("outcome", self.outcomes):
            nx.set_node_attributes(graph, dict.fromkeys(names, True), mark)
        return nx.freeze(graph)

    def own_noise(self, name: str) -> str:
        """The name for the noise of a variable with no equation."""
        noise = f"e_{name}"
        while noise in self.prefixed:
            noise += "_"
        return noise

    def noises(self, name: str) -> Mapping[str, Law | None]:
        if name in self.mechanisms:
            return self.mechanisms[name].noises
        return dict.fromkeys([self.own_noise(name), *self._confounders.get(name, ())])

    @cached_property
    def _confounders(self) -> Mapping[str, list[str]]:
        noises = defaultdict(list)
        for pair in sorted(self.confounded):
            for name in pair:
                noises[name].append("<->".join(pair))
        return dict(noises)

    @cached_property
    def users(self) -> Mapping[str, list[str]]:
        """The variables that use each noise, but for the own noises of unknown mechanisms."""
        users = defaultdict(list)
        for name in self.mechanisms | self._confounders:  # type: ignore[operator]
            for noise in self.noises(name):
                users[noise].append(name)
        return dict(users)

    @cached_property
    def shared(self) -> Mapping[str, list[str]]:
        """The noises with several users."""
        return {noise: names for noise, names in self.users.items() if len(names) > 1}

    @cached_property
    def sharing(self) -> frozenset[tuple[str, str]]:
        """The pairs of variables that share a noise, each in sorted order."""
        return frozenset((a, b) for names in self.shared.values() for a in names for b in names if a < b)

    def kind(self, name: str) -> Kind:
        return self.kinds.get(name, _CONTINUOUS)

    def known_kind(self, name: str) -> Kind | None:
        """None where data may yet show the variable to have labels."""
        return self.kinds.get(name, _CONTINUOUS if name in self.mechanisms else None)

    def variable(self, name: object, purpose: str) -> str:
        """The variable of this name, or an error that begins "Cannot <purpose>"."""
        if str(name) not in self.parents:
            raise NoiseIdError(
                f"Cannot {purpose} {name!r}: the model has {listing(self.parents)}." + suggestion(name, self.parents)
            )
        return str(name)

    def ordered(self, names: Iterable[str]) -> list[str]:
        """Causes before effects, and otherwise by name."""
        return sorted(names, key=lambda name: (self.depth[name], name))


_CONTINUOUS = Kind()


def depths(parents: Mapping[str, tuple[str, ...]], children: Mapping[str, list[str]]) -> dict[str, int]:
    """The longest path into each variable, in causal order. Refuses a cycle."""
    waiting = {name: len(above) for name, above in parents.items()}
    ready = [name for name, count in waiting.items() if not count]
    depth = dict.fromkeys(ready, 0)
    for name in ready:
        for child in children[name]:
            waiting[child] -= 1
            if not waiting[child]:
                depth[child] = depth[name] + 1
                ready.append(child)
    if len(depth) < len(parents):
        stuck = nx.DiGraph((a, b) for b in parents if b not in depth for a in parents[b] if a not in depth)
        cycle = [name for name, _ in nx.find_cycle(stuck)]
        raise NoiseIdError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove an edge of it.")
    return depth


def reach(start: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    """The start, and everything that repeated steps lead to."""
    seen: set[str] = set()
    frontier = set(start)
    while frontier:
        seen |= frontier
        frontier = set(chain.from_iterable(map(step, frontier))) - seen
    return seen
