"""Equations built twice over: as text for noiseid to parse, and as Python for the oracle to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from noiseid.model.kind import Array, Columns, literal
from noiseid.model.mechanism import Rule
from noiseid.model.query import Action
from noiseid.symbolic.printing import quote

RANK = "a rank"
"""The law of the uniform noise behind a law that is written inside an equation."""

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({}*{})": lambda a, b: a * b,
    "({} + 2*{})": lambda a, b: a + 2 * b,
    "({}/2 + {})": lambda a, b: Fraction(a) / 2 + b,
    "({} > {})": lambda a, b: int(a > b),
    "({} >= {})": lambda a, b: int(a >= b),
    "({} == {})": lambda a, b: int(a == b),
    "Min({}, {})": min,
    "Max({}, {})": max,
    "(({} + {}) % 3)": lambda a, b: (a + b) % 3,
    "({} if {} else 1)": lambda a, b: a if b else 1,
    "({}*({} % 3))": lambda a, b: a * (b % 3),
    "({0} - ({0} > {1}))": lambda a, b: a - int(a > b),
    "({0} + (1 + Abs({0}))*{1})": lambda a, b: a + (1 + abs(a)) * b,
    "({} + {}**3)": lambda a, b: a + b**3,
    "({0} + {1}**3 + {1})": lambda a, b: a + b**3 + b,
    "Abs({} + {})": lambda a, b: abs(a + b),
    "(({} + {})**2)": lambda a, b: (a + b) ** 2,
    '("hi" if {} > {} else "lo")': lambda a, b: "hi" if a > b else "lo",
    # A law with variable arguments is its quantile function at a rank, which the text does not name.
    "Bernoulli(1/3 if {0} else 2/3)": lambda a, rank: int(rank > (2 / 3 if a else 1 / 3)),
    "DiscreteUniform({0}, {0} + 2)": lambda a, rank: a + int(3 * rank),
    "Categorical({{2: 1/3, 0: 2/3 if {0} else 0, 1: 0 if {0} else 2/3}})": lambda a, rank: (
        2 if rank < 1 / 3 else int(not a)
    ),
}


@dataclass(frozen=True)
class Term(Rule):
    """Exact, on columns of Python numbers.

    >>> term = variable("X").then("({} + 2*{})", constant(3))
    >>> str(term), term.predict({"X": np.array([1], object)})
    ('X + 2*3', array([7], dtype=object))
    """

    text: str
    parents: tuple[str, ...]
    noises: Mapping[str, None]
    function: Callable[[Columns], Array]

    def predict(self, inputs: Columns) -> Array:
        return self.function(inputs)

    def then(self, template: str, other: Term) -> Term:
        operation = np.frompyfunc(OPERATIONS[template], 2, 1)
        return _joined(template.format(self.text, other.text), [self, other], operation)

    def __str__(self) -> str:
        return self.text[1:-1] if self.text.startswith("(") else self.text


def constant(value: int | str) -> Term:
    return Term(literal(value), (), {}, lambda inputs: np.array([value], object))


def variable(name: str) -> Term:
    return Term(quote(name), (name,), {}, lambda inputs: inputs[name])


def noise(name: str, written: str = "") -> Term:
    return Term(written or quote(name), (), {name: None}, lambda inputs: inputs[name])


def total(terms: Iterable[Term]) -> Term:
    parts = list(terms) or [constant(0)]
    if len(parts) == 1:
        return parts[0]
    text = f"({' + '.join(part.text for part in parts)})"
    return _joined(text, parts, lambda *columns: sum(columns))


def _joined(text: str, parts: list[Term], function: Callable[..., Any]) -> Term:
    parents = tuple(dict.fromkeys(name for part in parts for name in part.parents))
    noises = {name: None for part in parts for name in part.noises}
    return Term(text, parents, noises, lambda inputs: function(*(part.predict(inputs) for part in parts)))


def action(name: str, kind: Literal["hard", "semi-soft", "soft"], term: Term) -> Action:
    if kind == "hard":
        return Action(kind, f"{quote(name)} = {term}", term.predict({})[0])
    return Action(kind, f"{quote(name)} {':=' if kind == 'soft' else '<-'} {term}", rule=term)


def model_text(equations: Mapping[str, Rule], laws: Mapping[str, str]) -> str:
    """The model in the model language, with the laws of the noises that it names."""
    alike = defaultdict(list)
    for name in dict.fromkeys(name for rule in equations.values() for name in rule.noises):
        if laws[name] != RANK:
            alike[laws[name]].append(quote(name))
    lines = [f"{quote(name)} := {rule}" for name, rule in equations.items()]
    lines += [f"{', '.join(names)} ~ {law}" for law, names in alike.items()]
    return "\n".join(lines)


def written(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items()) or "none"
