"""A model, a unit and a question, with the right answer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from noiseid.model.kind import Array, Columns, literal
from noiseid.model.query import World
from noiseid.theorems.answer import DIGITS, Answer
from noiseid.theorems.oracle import Actions, ManyWorlds, Oracle, every_unit
from noiseid.theorems.terms import RANK, Term, model_text, written

NORMAL = "Normal(0, 1)"
UNIFORM = "Uniform(0, 3)"
LABELS = ("hi", "lo")
_THIRD = Fraction(1, 3)
LAWS: dict[str, dict[Any, Fraction]] = {
    "Bernoulli(1/2)": {0: Fraction(1, 2), 1: Fraction(1, 2)},
    "Bernoulli(1/3)": {0: 2 * _THIRD, 1: _THIRD},
    "DiscreteUniform(0, 2)": dict.fromkeys([0, 1, 2], _THIRD),
    "Categorical({0: 1/2, -1: 1/6, 2: 1/3})": {0: Fraction(1, 2), -1: Fraction(1, 6), 2: _THIRD},
    # These two are only ever cut into thirds, so the middle of each third stands for all of it.
    UNIFORM: dict.fromkeys([0.5, 1.5, 2.5], _THIRD),
    RANK: dict.fromkeys([1 / 6, 3 / 6, 5 / 6], _THIRD),
    # A few values, for the claims that hold under any law. Answers use the normal law itself.
    NORMAL: {-1: Fraction(1, 2), 2: Fraction(1, 2)},
}


@dataclass(frozen=True, repr=False)
class Problem:
    """`unit` is the noise that gave the evidence."""

    family: str
    oracle: Oracle
    laws: Mapping[str, str]
    centres: Mapping[str, Term]
    """For a normal noise that is added to a term and then loses its sign, that term."""
    unit: Mapping[str, Any]
    observed: tuple[str, ...]
    targets: tuple[str, ...]
    labelled: tuple[str, ...] = ()
    """The variables whose values are `LABELS`."""
    confounded: tuple[str, ...] = ()
    """Two variables that the model joins with `<->`."""
    bounds: tuple[float, ...] = ()
    """The least and the greatest value that the model declares for the first target."""

    def asking(self, actions: Actions, targets: tuple[str, ...]) -> Problem:
        """Another question about the same unit."""
        return replace(self, oracle=Oracle(self.oracle.mechanisms, actions), targets=targets)

    @property
    def text(self) -> str:
        lines = [model_text(self.oracle.mechanisms, self.laws)]
        lines += [f"{name} is categorical({', '.join(map(literal, LABELS))})" for name in self.labelled]
        if self.confounded:
            lines.append(" <-> ".join(self.confounded))
        if self.bounds:
            low, high = self.bounds
            lines.append(f"{self.targets[0]} is continuous({low}, {high})")
        return "\n".join(lines)

    @property
    def do(self) -> list[str]:
        return [action.text for action in self.oracle.actions.values()]

    @cached_property
    def factual(self) -> Columns:
        return self.oracle.factual({noise: np.array([value], object) for noise, value in self.unit.items()})

    @property
    def evidence(self) -> dict[str, Any]:
        return {name: self.factual[name][0] for name in self.observed}

    @cached_property
    def population(self) -> tuple[Columns, Array]:
        """With weights in sixths, since whole numbers multiply far faster than fractions."""
        return every_unit({noise: {x: int(6 * p) for x, p in LAWS[law].items()} for noise, law in self.laws.items()})

    @cached_property
    def answer(self) -> Answer:
        """The targets' law given the evidence, found by abducting every noise."""
        if self.family == "linear":
            intercepts, slopes, variances = self.oracle.regress(self.observed, self.targets)
            means = intercepts + slopes @ np.array(list(self.evidence.values()), float)
            return Answer({tuple(means.tolist()): 1.0}, tuple(variances.tolist()))
        if self.family != "non-linear":
            return self.oracle.enumerate(*self.population, self.evidence, self.targets)
        # Everything is observed, so a normal noise is the unit's own or its mirror image, at which the slope is equal.
        atoms: dict[str, Mapping[Any, Any]] = {noise: LAWS[law] for noise, law in self.laws.items()}
        for noise, law in self.laws.items():
            if law != NORMAL:
                continue
            values = [self.unit[noise]]
            if noise in self.centres:
                values.append(-2 * self.centres[noise].predict(self.factual)[0] - self.unit[noise])
            atoms[noise] = {x: math.exp(-min(x * x, 1_400) / 2) for x in values}
        return self.oracle.enumerate(*every_unit(atoms), self.evidence, self.targets)

    @property
    def breaches(self) -> bool | None:
        """Whether the first target can leave its bounds. None if only a normal law's tail does."""
        low, high = self.bounds
        values = [atom[0] for atom in self.answer.atoms]
        if min(values) < low or max(values) > high:
            return True
        return None if any(variance > DIGITS for variance in self.answer.variances[:1]) else False

    def __repr__(self) -> str:
        if isinstance(self.oracle, ManyWorlds):
            actions = [f"World {index}: {_in_words(world)}" for index, world in enumerate(self.oracle.worlds)]
        else:
            actions = [f"Do: {'; '.join(self.do)}"]
        evidence = f"Evidence: {written(self.evidence)}"
        return "\n".join([self.text, evidence, *actions, f"Targets: {', '.join(self.targets)}"])


def _in_words(world: World) -> str:
    parts = [action.text for action in world.actions.values()]
    parts += [f"{noise} is redrawn" for noise in sorted(world.redrawn)]
    parts += [f"{child} reads {parent} in ({_in_words(source)})" for (parent, child), source in world.edges.items()]
    return "; ".join(parts) or "the facts"
