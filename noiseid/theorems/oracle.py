"""Counterfactuals by brute force: run every mechanism on every unit. It shares no logic with planner or engine."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import product
from typing import Any

import numpy as np

from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Rule
from noiseid.model.query import Action, World
from noiseid.theorems.answer import Answer, tallied

Actions = Mapping[str, Action]
Atoms = Mapping[str, Mapping[Any, Any]]
"""For each noise, its values with their weights."""
Borrowed = Mapping[tuple[str, str], Array]
"""For some pairs of a parent and its child, the values that the child reads in the place of the parent's."""


def every_unit(atoms: Atoms) -> tuple[Columns, Array]:
    """Each combination of the noises' values, and its weight."""
    table = np.array(list(product(*atoms.values())), object)
    weights = [math.prod(each) for each in product(*(law.values() for law in atoms.values()))]
    return dict(zip(atoms, table.T, strict=True)), np.array(weights, object)


def count(units: Columns) -> int:
    return max(map(len, units.values()), default=1)


@dataclass(frozen=True)
class Oracle:
    """A model and its interventions. `units` always holds one column for each noise."""

    mechanisms: Mapping[str, Rule]
    actions: Actions

    @cached_property
    def noises(self) -> dict[str, Any]:
        rules = [*self.mechanisms.values(), *(action.rule for action in self.actions.values() if action.rule)]
        return {noise: law for rule in rules for noise, law in rule.noises.items()}

    @cached_property
    def order(self) -> list[str]:
        return list(TopologicalSorter({name: rule.parents for name, rule in self.mechanisms.items()}).static_order())

    @cached_property
    def rewired(self) -> dict[str, list[str]]:
        """Each variable's parents after the interventions, in causal order."""
        parents = {name: list(rule.parents) for name, rule in self.mechanisms.items()}
        for name, action in self.actions.items():
            read = action.rule.parents if action.rule and action.kind == "soft" else ()
            kept = parents[name] if name in read else []  # a shift runs the old mechanism first
            parents[name] = [other for other in read if other != name] + kept
        return {name: parents[name] for name in TopologicalSorter(parents).static_order()}

    @cached_property
    def reached(self) -> set[str]:
        """The intervened variables and their descendants in the original graph."""
        found = set(self.actions)
        for name in self.order:
            if found.intersection(self.mechanisms[name].parents):
                found.add(name)
        return found

    def factual(self, units: Columns, known: Columns | None = None) -> Columns:
        """Every variable's value, but that the `known` ones are taken as given."""
        values = dict(known or {})
        for name in self.order:
            if name not in values:
                values[name] = _run(self.mechanisms[name], values, units)
        return values

    def counterfactual(self, units: Columns, factual: Columns, clamped: Collection[str] = ()) -> Columns:
        """Every variable's value after the interventions. A `clamped` mechanism gives its factual value."""
        return self.run(units, factual, clamped, {})

    def run(self, units: Columns, factual: Columns, clamped: Collection[str], borrowed: Borrowed) -> Columns:
        values: dict[str, Array] = {}

        def read(parent: str, child: str) -> Array:
            return borrowed.get((parent, child), values[parent])

        def old(name: str) -> Array:
            if name in clamped:
                return factual[name]
            rule = self.mechanisms[name]
            return _run(rule, {parent: read(parent, name) for parent in rule.parents}, units)

        for name in self.rewired:
            action = self.actions.get(name)
            if action is None:
                values[name] = old(name)
            elif action.rule is None:
                plain = factual[name].dtype != object and not isinstance(action.value, str)
                values[name] = np.full(factual[name].shape, action.value, float if plain else object)
            elif action.kind == "semi-soft":
                values[name] = _run(action.rule, factual, units)
            else:
                inputs = {other: old(name) if other == name else read(other, name) for other in action.rule.parents}
                values[name] = _run(action.rule, inputs, units)
        return values

    def enumerate(self, units: Columns, weights: Array, evidence: Mapping[str, Any], targets: Sequence[str]) -> Answer:
        """Abduct everything: keep the units that give the evidence, and add up what becomes of them."""
        factual = self.factual(units)
        fits = fitting(factual, evidence)
        after = self.counterfactual(_rows(units, fits), _rows(factual, fits))
        atoms = tallied(weights[fits], (after[name] for name in targets))
        total = sum(atoms.values(), Fraction(0))
        return Answer({atom: weight / total for atom, weight in atoms.items()})

    def regress(self, observed: Sequence[str], targets: Sequence[str]) -> tuple[Array, Array, Array]:
        """For a linear model with standard normal noises: the targets' intercepts, slopes and variances."""
        basis = np.eye(len(self.noises) + 1, dtype=int).astype(object)
        units = dict(zip(self.noises, basis[1:], strict=True))
        factual = self.factual(units)
        after = self.counterfactual(units, factual)
        rows = [*(factual[name] for name in observed), *(after[name] for name in targets)]
        seen, asked = np.split(np.array(rows, complex).real, [len(observed)])
        # The first unit has no noise and each other has one, so the differences are the loadings on the noises.
        seen_loads = seen[:, 1:] - seen[:, :1]
        asked_loads = asked[:, 1:] - asked[:, :1]
        slopes = asked_loads @ np.linalg.pinv(seen_loads, 1e-11)
        intercepts = asked[:, 0] - slopes @ seen[:, 0]
        variances = ((asked_loads - slopes @ seen_loads) ** 2).sum(axis=1)
        return intercepts, slopes, variances


@dataclass(frozen=True)
class ManyWorlds(Oracle):
    """Several worlds at once. `Y@1` is Y in the world of that index, and `Y@0-1` is a difference between two.

    A policy's fresh noise is shared by the worlds that give it the same name. A redrawn `e` takes the values of `e'`.
    """

    worlds: Sequence[World]

    @cached_property
    def noises(self) -> dict[str, Any]:
        noises: dict[str, Any] = {}
        for world in self.worlds:
            noises |= Oracle(self.mechanisms, world.actions).noises
            noises |= {f"{noise}'": None for noise in sorted(world.redrawn)}
        return noises

    def counterfactual(self, units: Columns, factual: Columns, clamped: Collection[str] = ()) -> Columns:
        each = [self._in(world, units, factual) for world in self.worlds]
        values = {f"{name}@{index}": column for index, world in enumerate(each) for name, column in world.items()}
        for index, world in enumerate(each):
            for name, column in world.items():
                if not isinstance(column[0], str):
                    values[f"{name}@0-{index}"] = each[0][name] - column
        return values

    def _in(self, world: World, units: Columns, factual: Columns) -> Columns:
        borrowed = {edge: self._in(source, units, factual)[edge[0]] for edge, source in world.edges.items()}
        drawn = {**units, **{noise: units[f"{noise}'"] for noise in world.redrawn}}
        return Oracle(self.mechanisms, world.actions).run(drawn, factual, (), borrowed)


def _rows(columns: Columns, chosen: Array) -> Columns:
    return {name: values[chosen] for name, values in columns.items()}


def fitting(factual: Columns, evidence: Mapping[str, Any]) -> Array:
    """Which units give the evidence."""
    fits = np.ones(count(factual), bool)
    for name, value in evidence.items():
        fits &= factual[name] == value
    return fits


def _run(rule: Rule, values: Columns, units: Columns) -> Array:
    inputs = {parent: values[parent] for parent in rule.parents} | {noise: units[noise] for noise in rule.noises}
    result = rule.predict(inputs)
    rows = count(units)
    return result if len(result) == rows else np.repeat(result, rows, axis=0)
