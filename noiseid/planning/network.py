"""The part of the twin network that a query needs, as nodes to evaluate in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import sympy

from noiseid.model.law import Law
from noiseid.model.mechanism import Rule
from noiseid.model.model import Model, reach
from noiseid.model.query import Function, Query
from noiseid.planning.bayes_ball import Copies, Marks
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.expressions import If, exceeds, names, substitute
from noiseid.symbolic.inversion import roots


@dataclass(frozen=True)
class Node:
    """A variable in one world. Its key is its name in the factual world, and `key(name, world)` in others."""

    name: str
    rule: Rule
    inputs: Mapping[str, str]
    """The key that each of the rule's parents stands for."""
    original: bool = False
    """Whether the rule is the variable's own mechanism."""


@dataclass(frozen=True)
class Network:
    nodes: Mapping[str, Node]
    """Inputs come first."""
    columns: Set[str]
    """The observed variables. Those that are nodes too are evidence about noises."""
    settings: Mapping[str, Any]
    """The value of each hard intervention, by key."""
    outputs: Mapping[str, str]
    """The key of each target and quantity."""
    rewritten: Set[str] = field(default_factory=frozenset)
    """The keys of the nodes whose equations were simplified."""

    @cached_property
    def laws(self) -> dict[str, Law | None]:
        return {noise: law for node in self.nodes.values() for noise, law in node.rule.noises.items()}

    @cached_property
    def hidden(self) -> list[str]:
        return [key for key, node in self.nodes.items() if key == node.name and key not in self.columns]


def key(name: str, world: int | str) -> str:
    return f"{name}\0{world}" if world else name


def variable(key: str) -> str:
    return key.partition("\0")[0]


def original(model: Model, name: str, where: Callable[[str], str] = str) -> Node:
    rule = model.mechanisms.get(name) or Function(model.parents[name], model.noises(name))
    return Node(name, rule, {parent: where(parent) for parent in model.parents[name]}, original=True)


def counterfactual(model: Model, query: Query, copies: Copies) -> Network:
    """The copies alone, in no order, with the factual variables that they read as columns."""
    nodes: dict[str, Node] = {}
    settings: dict[str, Any] = {}

    def place(world: int) -> Callable[[str], str]:
        return lambda name: key(name, world if name in copies.changed[world] else 0)

    for world, actions in enumerate(query.worlds):
        here = place(world)
        for name in model.ordered(copies.changed[world]):
            action = actions.get(name)
            if action is None:
                nodes[here(name)] = original(model, name, here)
            elif action.rule is None:
                settings[here(name)] = action.value
            else:
                source = here if action.kind == "soft" else place(action.source)
                inputs = {parent: source(parent) for parent in action.rule.parents}
                if action.kind == "soft" and name in inputs:
                    inputs[name] = name
                    if not copies.changed[world].isdisjoint(model.parents[name]):
                        inputs[name] = key(name, f"{world} unshifted")
                        nodes[inputs[name]] = original(model, name, here)
                nodes[here(name)] = Node(name, action.rule, inputs)
    outputs = {name: place(len(query.worlds) - 1)(name) for name in query.targets}
    for label, quantity in query.quantities.items():
        inputs = {parent: place(world)(name) for parent, (name, world) in quantity.inputs.items()}
        outputs[label] = key(f"({label})", "quantity")
        nodes[outputs[label]] = Node(f"({label})", quantity.rule, inputs)
    return Network(in_order(nodes, outputs.values()), copies.read, settings, outputs)


def complete(model: Model, copies: Network, marks: Marks) -> Network:
    """Add the factual nodes, in an order that keeps few values live at once."""
    nodes = {name: original(model, name) for name in model.ordered(marks.top)}
    evidence = [name for name in nodes if name in marks.columns]
    earlier = _expose_noises(nodes, evidence, marks.hidden)
    holders = defaultdict(list)
    for name in evidence:
        for noise in nodes[name].rule.noises:
            holders[noise].append(name)
    # A copy follows its twin and the evidence on its noises, which can then be solved for and not drawn.
    for at, node in copies.nodes.items():
        earlier[at] = [node.name, *(name for noise in node.rule.noises for name in holders[noise])]
    nodes |= copies.nodes

    def needs(at: str) -> list[str]:
        return [*(source for source in nodes[at].inputs.values() if source not in marks.columns), *earlier.get(at, ())]

    place = {at: float(n) for n, at in enumerate(in_order(nodes, copies.outputs.values(), needs))}
    goals = [*place, *evidence]
    # Evidence that no output needs comes as soon as it can, and so frees what it reads.
    for at, node in nodes.items():
        place.setdefault(at, max((place.get(source, -1) for source in node.inputs.values()), default=-1) + 1e-7)
    ordered = in_order(nodes, [*sorted(goals, key=place.__getitem__), *nodes], needs)
    return replace(copies, nodes=ordered, columns=marks.columns)


def abducting(model: Model, known: Iterable[str], observed: Set[str]) -> Network:
    """No question, only the evidence: as much of it as the mechanisms of the `known` variables account for."""

    def hidden_parents(name: str) -> list[str]:
        return [parent for parent in model.parents[name] if parent not in observed]

    usable = set[str]()
    for name in model.ordered(known):
        if usable.issuperset(hidden_parents(name)):
            usable.add(name)
    return complete(model, Network({}, set(), {}, {}), Marks(reach(usable & observed, hidden_parents), observed))


def _expose_noises(nodes: dict[str, Node], evidence: list[str], hidden: Set[str]) -> dict[str, list[str]]:
    """Write hidden parents' equations into evidence that has no noise of its own to solve for.

    Returns for each such parent the evidence that has to come before it.
    """
    earlier: dict[str, list[str]] = {}
    for name in evidence if hidden else ():
        while (
            isinstance(rule := nodes[name].rule, Equation) and _can_bypass(rule, hidden) and not exceeds(rule.expr, 200)
        ):
            rules = {
                parent: nodes[parent].rule for parent in rule.parents if parent in hidden and parent not in earlier
            }
            inner = {p: r for p, r in rules.items() if isinstance(r, Equation) and (_solvable(r) or not r.noises)}
            read = dict.fromkeys(q for p in rule.parents for q in (inner[p].parents if p in inner else [p]))
            above = reach(read, lambda p: nodes[p].inputs.values() if p in hidden else ())
            if not inner or not above.isdisjoint([*inner, *earlier]):
                break
            noises = {noise: law for each in (rule, *inner.values()) for noise, law in each.noises.items()}
            expr = substitute(rule.expr, {parent: each.expr for parent, each in inner.items()})
            nodes[name] = Node(name, Equation(expr, tuple(read), noises), {p: p for p in read})
            earlier |= {parent: [name] for parent in inner}
    return earlier


def _continuous(rule: Rule) -> list[str]:
    return [noise for noise, law in rule.noises.items() if not (law and law.finite)]


def _can_bypass(rule: Equation, hidden: Set[str]) -> bool:
    """Whether, on some branch, the value follows from hidden parents with no noise of its own."""
    own = set(_continuous(rule))
    choices = [fork.args[isinstance(fork, If) :] for fork in rule.expr.atoms(If, sympy.Max, sympy.Min)]
    branches = [names(branch) for each in choices if any(own & names(b) for b in each) for branch in each]
    return not own or (own.isdisjoint(rule.additive) and any(b & hidden and not b & own for b in branches))


def _solvable(rule: Equation) -> bool:
    """Whether its value can pin down a continuous noise, as that of a threshold cannot."""
    return any(roots(rule.expr, noise) != () for noise in _continuous(rule))


def in_order(
    nodes: Mapping[str, Node], goals: Iterable[str], needs: Callable[[str], list[str]] | None = None
) -> dict[str, Node]:
    """The nodes that the goals need, by default their inputs, depth first and without recursion."""
    done: dict[str, Node] = {}
    started: set[str] = set()
    stack = [(goal, False) for goal in reversed(list(goals))]
    while stack:
        at, ready = stack.pop()
        if ready:
            done[at] = nodes[at]
        elif at in nodes and at not in started:
            started.add(at)
            stack.append((at, True))
            stack += [(need, False) for need in reversed(needs(at) if needs else [*nodes[at].inputs.values()])]
    return done
