"""The model that proves a noise indispensable for a graph."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from noiseid.model.kind import Columns
from noiseid.model.query import Action, Function
from noiseid.planning.requisites import Requisites
from noiseid.theorems import terms
from noiseid.theorems.oracle import Oracle
from noiseid.theorems.terms import Term, constant, total, written

LAW = "DiscreteUniform(1, 3)"


def shape(plan: Requisites) -> Oracle:
    """Only what a plan's mechanisms and interventions read, the shared noise of each `<->` included."""
    model = plan.model
    mechanisms = {name: Function(parents, model.noises(name)) for name, parents in model.parents.items()}
    actions = dict(plan.query.world.actions)
    for name, action in actions.items():
        if action.rule:
            noises = dict.fromkeys(sorted(model.with_confounders(action.rule.noises)))
            actions[name] = replace(action, rule=Function(action.rule.parents, noises))
    return Oracle(mechanisms, actions)


@dataclass(frozen=True, repr=False)
class Witness:
    """Three units of one model: every noise is 1, but that `noise` is 1, 2 and 3.

    The model keeps of `shape` only what each rule reads. In the first two units every observed variable is
    0. After the interventions each value that they reach rises strictly with all that it reads.
    """

    shape: Oracle
    observed: Collection[str]
    targets: tuple[str, ...]
    noise: str | None = None

    @cached_property
    def table(self) -> Columns:
        return {n: np.array([1, 2, 3] if n == self.noise else [1, 1, 1], object) for n in self.shape.noises}

    @cached_property
    def oracle(self) -> Oracle:
        equations: dict[str, Term] = {}
        values = dict(self.table)
        push = 1
        for name in self.shape.order:
            rule = self.shape.mechanisms[name]
            above = total(map(terms.variable, sorted(rule.parents)))
            gain = _product(rule.noises)
            if name in self.observed:
                # Hidden parents stay under the bar in the first two units; the interventions push past every bar.
                bar = above.predict(values)[:2].max()
                push += bar
                if bar:
                    above = above.then("({} - {})", constant(bar)).then("Max({}, {})", constant(0))
                own = gain.then("({} > {})", constant(2))
                inherited = gain.then("({}*{})", above)
            else:
                own = gain
                inherited = above
            equations[name] = total([own, inherited]) if rule.parents else own
            values[name] = equations[name].predict(values)
        return Oracle(equations, self._actions(push))

    def _actions(self, push: int) -> dict[str, Action]:
        """Each gives `push` plus the sum of all that it reads."""
        known = Oracle(self.shape.mechanisms, {}).noises
        actions = {}
        for name, action in self.shape.actions.items():
            read: list[Term] = []
            if action.rule:
                read += map(terms.variable, action.rule.parents)
                read += (terms.noise(noise, "" if noise in known else LAW) for noise in action.rule.noises)
            actions[name] = terms.action(name, action.kind, total([*read, constant(push)]))
        return actions

    @cached_property
    def worlds(self) -> tuple[Columns, Columns]:
        factual = self.oracle.factual(self.table)
        return factual, self.oracle.counterfactual(self.table, factual)

    @property
    def text(self) -> str:
        return terms.model_text(self.oracle.mechanisms, dict.fromkeys(self.table, LAW))

    @property
    def do(self) -> list[str]:
        return [action.text for action in self.oracle.actions.values()]

    @property
    def evidence(self) -> dict[str, int]:
        return self._seen(0)

    @property
    def units(self) -> list[dict[str, int]]:
        """The two that agree on the evidence."""
        return [_row(self.table, self.table, row) for row in (0, 1)]

    @property
    def answers(self) -> list[dict[str, int]]:
        return [_row(self.worlds[1], self.targets, row) for row in (0, 1)]

    @property
    def matters(self) -> bool:
        """Whether the noise changes the answer and leaves the evidence as it is."""
        return self._seen(0) == self._seen(1) and self.answers[0] != self.answers[1]

    @property
    def informed(self) -> bool:
        """Whether the evidence rules out a value of the noise, so that its prior will not do."""
        return self._seen(0) != self._seen(2)

    def _seen(self, row: int) -> dict[str, int]:
        return _row(self.worlds[0], [name for name in self.shape.order if name in self.observed], row)

    def __repr__(self) -> str:
        return "\n".join([
            self.text,
            f"Evidence: {written(self.evidence)}",
            f"Do: {'; '.join(self.do)}",
            "Two units give this evidence, and have every other noise at 1:",
            *(f"  {self.noise} = {n} gives {written(answer)}" for n, answer in enumerate(self.answers, 1)),
        ])  # fmt: skip


def _product(noises: Collection[str]) -> Term:
    if not noises:
        return constant(1)
    return reduce(lambda a, b: a.then("({}*{})", b), map(terms.noise, noises))


def _row(columns: Columns, names: Collection[str], row: int) -> dict[str, Any]:
    return {name: columns[name][row] for name in names}
