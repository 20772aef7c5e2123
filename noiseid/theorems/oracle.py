"""Counterfactuals by brute force: run every mechanism on every unit. It shares no logic with planner or engine."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import product, zip_longest
from numbers import Rational
from typing import TYPE_CHECKING, Any

import numpy as np

from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Rule
from noiseid.model.query import Action

if TYPE_CHECKING:
    from noiseid.inference.outcome import Outcome

Actions = Mapping[str, Action]
Atoms = Mapping[str, Mapping[Any, Any]]
"""For each noise, its values with their weights."""


@dataclass(frozen=True)
class Answer:
    """The targets' joint law. A normal law is one atom, its mean, with a variance for each target."""

    atoms: Mapping[tuple[Any, ...], Any]
    variances: tuple[Any, ...] = ()
    draws: float = math.inf
    """The effective sample size, if it was sampled."""

    @classmethod
    def of(cls, outcome: Outcome) -> Answer:
        """Read the engine's outcome for one unit."""
        variances = tuple(outcome.variances.get(name, [0])[0] for name in outcome.values)
        return cls(_added(outcome.weight, outcome.values.values()), variances, outcome.draws[0])

    def matches(self, other: Answer) -> bool:
        """Exactly where this law is in fractions, and otherwise to six digits."""
        if all(isinstance(x, Rational | str) for atom, weight in self.atoms.items() for x in (*atom, weight)):
            return self.atoms == other.atoms and not any(other.variances)

        def near(a: Iterable[Any], b: Iterable[Any]) -> bool:
            return all(
                x == y or (not isinstance(x, str) and math.isclose(x, y, rel_tol=1e-6, abs_tol=1e-6))
                for x, y in zip_longest(a, b, fillvalue=0)
            )

        def mass(law: Answer, point: tuple[Any, ...]) -> list[Any]:
            return [sum(weight for atom, weight in law.atoms.items() if near(atom, point))]

        return near(self.variances, other.variances) and all(
            near(mass(self, point), mass(other, point)) for point in (*self.atoms, *other.atoms)
        )

    def fits(self, sample: Answer) -> bool:
        """Whether the sample has only this law's values, each within five standard errors of its probability."""
        errors = (
            abs(sample.atoms.get(atom, 0) - p) - 5 * math.sqrt(p * (1 - p) / sample.draws)
            for atom, p in self.atoms.items()
        )
        return sample.atoms.keys() <= self.atoms.keys() and max(errors) < 1e-9

    def __str__(self) -> str:
        atoms = (f"({', '.join(map(str, atom))}) with {weight}" for atom, weight in self.atoms.items())
        return ", ".join(atoms) + f" and the variances {self.variances}" * any(self.variances)


def _added(weights: Array, columns: Iterable[Array]) -> dict[tuple[Any, ...], Any]:
    atoms: dict[tuple[Any, ...], Any] = defaultdict(int)
    for weight, *atom in zip(weights, *columns, strict=True):
        atoms[tuple(atom)] += weight
    return dict(atoms)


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
            parents[name] = [other for other in read if other != name] + parents[name] * (name in read)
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
        values: dict[str, Array] = {}

        def old(name: str) -> Array:
            return factual[name] if name in clamped else _run(self.mechanisms[name], values, units)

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
                inputs = {other: old(name) if other == name else values[other] for other in action.rule.parents}
                values[name] = _run(action.rule, inputs, units)
        return values

    def enumerate(self, units: Columns, weights: Array, evidence: Mapping[str, Any], targets: Sequence[str]) -> Answer:
        """Abduct everything: keep the units that give the evidence, and add up what becomes of them."""
        factual = self.factual(units)
        fits = fitting(factual, evidence)
        units, factual = ({name: values[fits] for name, values in each.items()} for each in (units, factual))
        after = self.counterfactual(units, factual)
        atoms = _added(weights[fits], (after[name] for name in targets))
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
        seen_loads, asked_loads = seen[:, 1:] - seen[:, :1], asked[:, 1:] - asked[:, :1]
        slopes = asked_loads @ np.linalg.pinv(seen_loads, 1e-11)
        return asked[:, 0] - slopes @ seen[:, 0], slopes, ((asked_loads - slopes @ seen_loads) ** 2).sum(axis=1)


def fitting(factual: Columns, evidence: Mapping[str, Any]) -> Array:
    """Which units give the evidence."""
    fits = np.ones(count(factual), bool)
    for name, value in evidence.items():
        fits &= factual[name] == value
    return fits


def _run(rule: Rule, values: Columns, units: Columns) -> Array:
    inputs = {parent: values[parent] for parent in rule.parents} | {noise: units[noise] for noise in rule.noises}
    result, rows = rule.predict(inputs), len(next(iter(units.values()), [0]))
    return result if len(result) == rows else np.repeat(result, rows, axis=0)
