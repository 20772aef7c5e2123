"""The targets' joint law for one unit, and when two such laws agree."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Rational
from typing import TYPE_CHECKING, Any

from noiseid.model.kind import Array
from noiseid.model.numbers import approximate

if TYPE_CHECKING:
    from noiseid.inference.outcome import Outcome

Atom = tuple[Any, ...]

DIGITS = 1e-6
"""How far two laws in floats may differ."""
STANDARD_ERRORS = 5
"""How far a sampled probability may lie from the true one."""


@dataclass(frozen=True)
class Answer:
    """The targets' joint law. A normal law is one atom, its mean, with a variance for each target."""

    atoms: Mapping[Atom, Any]
    variances: tuple[Any, ...] = ()
    draws: float = math.inf
    """The effective sample size, if it was sampled."""

    @classmethod
    def of(cls, outcome: Outcome) -> Answer:
        """Read the engine's outcome for one unit."""
        variances = tuple(outcome.variances.get(name, [0])[0] for name in outcome.values)
        return cls(tallied(outcome.weight, outcome.values.values()), variances, outcome.draws[0])

    @property
    def sampled(self) -> bool:
        return math.isfinite(self.draws)

    @property
    def certain(self) -> bool:
        return len(self.atoms) == 1 and not any(self.variances)

    def matches(self, other: Answer) -> bool:
        """Exactly where this law is in fractions, and otherwise to six digits. NaN matches nothing."""
        if not _near(self.variances, other.variances):
            return False
        if all(isinstance(x, Rational | str) for atom, weight in self.atoms.items() for x in (*atom, weight)):
            return self.atoms == other.atoms
        points = (*self.atoms, *other.atoms)
        return all(_near(point, point) and _near([self._mass(point)], [other._mass(point)]) for point in points)

    def _mass(self, point: Atom) -> Any:
        return sum(weight for atom, weight in self.atoms.items() if _near(atom, point))

    def fits(self, sample: Answer) -> bool:
        """Whether the sample has only this law's values, each about as often as it should."""
        if not sample.atoms.keys() <= self.atoms.keys():
            return False
        for atom, probability in self.atoms.items():
            standard_error = math.sqrt(probability * (1 - probability) / sample.draws)
            if not abs(sample.atoms.get(atom, 0) - probability) <= STANDARD_ERRORS * standard_error + DIGITS:
                return False
        return True

    def __str__(self) -> str:
        atoms = ", ".join(f"({', '.join(map(str, atom))}) with {weight}" for atom, weight in self.atoms.items())
        if any(self.variances):
            return f"{atoms} and the variances {self.variances}"
        return atoms


def _near(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(
        x == y or math.isclose(approximate(x), approximate(y), rel_tol=DIGITS, abs_tol=DIGITS)
        for x, y in zip_longest(first, second, fillvalue=0)
    )


def tallied(weights: Array, columns: Iterable[Array]) -> dict[Atom, Any]:
    """The total weight of each distinct row."""
    atoms: dict[Atom, Any] = defaultdict(int)
    for weight, *atom in zip(weights, *columns, strict=True):
        atoms[tuple(atom)] += weight
    return dict(atoms)
