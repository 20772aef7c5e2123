"""What a claim is tried on: units of one model, and what the planner and the engine make of questions about them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from noiseid.checking.verdicts import ensure
from noiseid.model.kind import Array, Columns
from noiseid.model.numbers import close, symbolic
from noiseid.symbolic.expressions import lift
from noiseid.symbolic.simplification import simplified
from noiseid.theorems.answer import Answer
from noiseid.theorems.oracle import Actions, Oracle
from noiseid.theorems.product import Engine, Needs
from noiseid.theorems.witness import Witness

TOLERANCE = 1e-7
"""For floats that were reached in two ways, relative to their size or to 1."""


@dataclass(frozen=True)
class Case:
    oracle: Oracle
    targets: tuple[str, ...]
    evidence: Mapping[str, Any]
    """Of one unit. Its keys are the observed variables."""
    units: Columns
    """They may be symbols."""
    others: Columns
    """As many unrelated units."""
    plans: Sequence[Needs]
    """For this question, the graph's first."""
    plan: Callable[[Actions, tuple[str, ...]], Needs]
    """The graph's plan for any interventions and targets, with the same variables observed."""
    ask: Callable[[Actions, tuple[str, ...]], Answer | None]
    """The engine's answer to the same, for the evidence. None where the model lacks a law or a mechanism for it."""
    engine: Engine
    """For other models."""

    @cached_property
    def factual(self) -> Columns:
        return self.oracle.factual(self.units)

    @cached_property
    def after(self) -> Columns:
        return self.oracle.counterfactual(self.units, self.factual)

    @property
    def unreached(self) -> list[str]:
        return [name for name in self.oracle.order if name not in self.oracle.reached]

    def witness(self, noise: str) -> Witness:
        return Witness(self.oracle, self.evidence.keys(), self.targets, noise)


def same(a: Array, b: Array) -> bool:
    """Whether they are equal; for symbols, whether the difference simplifies to 0. NaN equals nothing."""
    if np.all(a == b):
        return True
    if symbolic(a) or symbolic(b):
        return all(simplified(lift(x) - lift(y)) == 0 for x, y in zip(a, b, strict=True))
    return bool(close(a, b, 1.0, TOLERANCE).all())


def ensure_same(a: Columns, b: Columns, names: Iterable[str], complaint: str) -> None:
    """`complaint` has a place for the name."""
    for name in names:
        ensure(same(a[name], b[name]), complaint.format(name))
