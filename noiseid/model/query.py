"""Interventions as users give them, and the query that they become once matched to a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns
from noiseid.model.law import Law
from noiseid.model.mechanism import Rule


@dataclass(frozen=True)
class Hard:
    """Set a variable to a constant, a label, a sympy symbol, or one value per row."""

    value: Any = None


@dataclass(frozen=True)
class SemiSoft:
    """Set a variable to a function of observed values, whatever happens upstream.

    Give an expression, or a callable or mapping that takes the variable's own observed value.
    """

    rule: Any = None


@dataclass(frozen=True)
class Soft:
    """Give a variable a new equation, in which its own name stands for what its old mechanism gives.

    A callable takes that value.
    """

    rule: Any = None


@dataclass(frozen=True)
class Function(Rule):
    """A rule given as code, or, for planning alone, only by what it reads."""

    parents: tuple[str, ...]
    noises: Mapping[str, Law | None] = field(default_factory=dict)
    function: Callable[[Columns], Array] | None = None

    def predict(self, inputs: Columns) -> Array:
        if self.function is None:
            raise NoiseIdError("Only an intervention's kind was given. An answer needs its equation too.")
        return self.function(inputs)


@dataclass(frozen=True)
class Action:
    """An intervention, checked against the model."""

    kind: Literal["hard", "semi-soft", "soft"]
    text: str
    value: Any = None
    """A hard intervention's constant, or its array of one value per row."""
    rule: Rule | None = None
    source: int = 0
    """The world that a semi-soft rule reads."""


World = Mapping[str, Action]


@dataclass(frozen=True)
class Quantity:
    """A function of variables from several worlds. `inputs` gives each parent's variable and world."""

    rule: Rule
    inputs: Mapping[str, tuple[str, int]]


@dataclass(frozen=True)
class Query:
    """Worlds that share a unit's noise, and what to report of them.

    World 0 is the factual one. `targets` are read in the last.
    """

    worlds: tuple[World, ...]
    targets: tuple[str, ...]
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
