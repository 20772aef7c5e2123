"""The counterfactual side of the twin network: a copy of each variable that a world changes and the query needs.

No copy is observed, so a Bayes ball that goes down into one never comes back. Its walk therefore has two legs: up
the copies from the outputs, which is this module, and then around the factual world.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

from noiseid.model.model import Model
from noiseid.model.query import FACTUAL, Function, Output, Quantity, Query, Ref, World
from noiseid.planning.bayes_ball import neighbours
from noiseid.planning.network import Network, Node, in_order
from noiseid.planning.paths import changing, disturbed


@dataclass
class Uses:
    """What some copies take from the factual world."""

    read: Set[str] = field(default_factory=set)
    """The factual variables."""
    original: set[str] = field(default_factory=set)
    """The variables whose own mechanism runs again."""
    rerun: set[str] = field(default_factory=set)
    """Some of those, all of whose noises are the unit's own. It spares a large graph the naming of each noise."""
    noises: set[str] = field(default_factory=set)
    """The unit's further noises."""
    draws: set[str] = field(default_factory=set)
    """The noises that are drawn afresh."""

    def add(self, model: Model, name: str, node: Node) -> None:
        """Note a node's mechanism and its noises."""
        if node.original:
            self.original.add(name)
        self.noises |= model.with_confounders(ref.name for ref in node.noises.values() if ref.factual)
        self.draws |= {ref.name for ref in node.noises.values() if not ref.factual}


@dataclass(frozen=True)
class Copies:
    changed: Mapping[World, Set[str]]
    """For each world, the variables that need a copy there."""
    uses: Uses

    def place(self, ref: Ref) -> Ref:
        """The copy; or if its world leaves the variable as it was, the factual one."""
        if ref.world is None or ref.name in self.changed.get(ref.world, ()):
            return ref
        return Ref(ref.name)


def copies(model: Model, query: Query) -> Copies:
    wanted: dict[World | None, set[str]] = defaultdict(set)
    for ref in query.variables:
        wanted[ref.world].add(ref.name)
    changed: dict[World, Set[str]] = {}
    uses = Uses(noises=model.with_confounders(query.noises))
    uses.read = read = wanted[FACTUAL]
    for world in query.worlds:
        targets = wanted[world]
        changed[world] = between = changing(model, world, targets)
        # Most copies run their own mechanism on their parents in the same world, and are handled as one set.
        special = between & _mentioned(model, world)
        plain = between - special
        uses.original |= plain
        uses.rerun |= plain
        read.update(filterfalse(between.__contains__, neighbours(plain, model.parents)))
        for name in special:
            nodes = _nodes(model, world, name, between)
            for node in nodes.values():
                uses.add(model, name, node)
                for source in filterfalse(nodes.__contains__, node.parents.values()):
                    wanted[source.world].add(source.name)
        read |= targets - between
    return Copies(changed, uses)


def _mentioned(model: Model, world: World) -> set[str]:
    names = set(world.actions)
    for noise in world.redrawn:
        names.update(model.users_of(noise))
    for _, child in world.edges:
        names.add(child)
    return names


def original(model: Model, name: str, world: World = FACTUAL) -> Node:
    """A variable's own mechanism in a world. An unknown one says only what it reads."""
    rule = model.mechanisms.get(name) or Function(model.parents[name], model.noises(name))
    parents = {parent: world.parent(parent, name) for parent in model.parents[name]}
    return Node(rule, parents, {noise: world.noise(model, noise, name) for noise in rule.noises}, original=True)


def _nodes(model: Model, world: World, name: str, changed: Set[str]) -> dict[Ref, Node]:
    """The nodes that give one copy, whose parents are not yet placed. A hard intervention has none."""
    action = world.actions.get(name)
    if action is None:
        return {Ref(name, world): original(model, name, world)}
    if action.rule is None:
        return {}
    ref = Ref(name, world)
    noises = {noise: world.noise(model, noise, name) for noise in action.rule.noises}
    if action.kind == "semi-soft":
        return {ref: Node(action.rule, {parent: Ref(parent) for parent in action.rule.parents}, noises)}

    nodes = {}
    parents = {parent: world.parent(parent, name) for parent in action.rule.parents}
    if name in parents:  # a shift, which starts from the value that the variable would have without it
        moved = any(parent in changed and (parent, name) not in world.edges for parent in model.parents[name])
        if moved or name in disturbed(model, world):
            parents[name] = Ref(name, world.without(name))
            nodes[parents[name]] = original(model, name, world)
        else:
            parents[name] = Ref(name)
    nodes[ref] = Node(action.rule, parents, noises)
    return nodes


def counterfactual(model: Model, query: Query, copies: Copies) -> Network:
    """The copies and the quantities alone, with the factual variables that they read as columns."""
    builder = _Builder(copies)
    for world, changed in copies.changed.items():
        for name in model.ordered(changed):
            action = world.actions.get(name)
            if action and action.rule is None:
                builder.settings[Ref(name, world)] = action.value
            else:
                builder.add_nodes(_nodes(model, world, name, changed))
    outputs = {label: builder.add_output(label, output) for label, output in query.outputs.items()}
    return Network(in_order(builder.nodes, outputs.values()), copies.uses.read, builder.settings, outputs)


class _Builder:
    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self.nodes: dict[Ref, Node] = {}
        self.settings: dict[Ref, Any] = {}
        self.quantities: dict[Quantity, Ref] = {}

    def add_nodes(self, nodes: Mapping[Ref, Node]) -> None:
        for ref, node in nodes.items():
            parents = {
                name: source if source in nodes else self.copies.place(source) for name, source in node.parents.items()
            }
            # The start of a shift may be a copy in a world of the query too. The two are then equal.
            self.nodes.setdefault(ref, replace(node, parents=parents))

    def add_output(self, label: str, output: Output) -> Ref:
        if not isinstance(output, Quantity):
            return self.copies.place(output)
        if output not in self.quantities:
            parents = {name: self.add_output(label, part) for name, part in output.inputs.items()}
            for name, values in output.constants.items():
                parents[name] = self._unused(label)
                self.settings[parents[name]] = values
            ref = self.quantities[output] = self._unused(label)
            self.nodes[ref] = Node(output.rule, parents, _own(output.rule.noises))
        return self.quantities[output]

    def _unused(self, label: str) -> Ref:
        ref = Ref(label, None)
        while ref in self.nodes or ref in self.settings:
            ref = Ref(f"({ref.name})", None)
        return ref


def _own(noises: Iterable[str]) -> dict[str, Ref]:
    return {noise: Ref(noise) for noise in noises}
