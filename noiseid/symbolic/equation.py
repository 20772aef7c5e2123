"""An equation as a mechanism."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import numpy as np
import sympy

from noiseid.model.errors import NoiseIdError
from noiseid.model.intervals import divide, heights, interior
from noiseid.model.kind import Array, Columns, blank
from noiseid.model.law import Law
from noiseid.model.measure import bounds, log_density, log_weights
from noiseid.model.mechanism import Mechanism, Pieces, Rule, State
from noiseid.model.numbers import close, floats, symbolic
from noiseid.symbolic import expressions as ex
from noiseid.symbolic import printing
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.inversion import VALUE, crossings, forks, inverse, kinks, roots, slope, stairs
from noiseid.symbolic.laws import declared, support

MAX_STEPS = 500
_POWERS = 10.0 ** np.r_[-12:16, 30, 60]
_WIDE = np.r_[-_POWERS[::-1], 0, _POWERS]
_FINE = np.linspace(-12, 12, 241)
_RANKS = np.r_[1e-12, 1e-8, 1e-5, np.linspace(0, 1, 257), 1 - 1e-5, 1 - 1e-8, 1 - 1e-12]


@dataclass(frozen=True)
class Equation(Mechanism):
    """A variable as an expression in its parents and noises. Any other symbol is a param.

    >>> x, e = ex.symbol("X"), ex.symbol("e")
    >>> square = Equation((x + e) ** 2, ("X",), {"e": None})
    >>> square.abduct(np.array([9.0]), {"X": np.array([1.0])}).low
    array([-4.,  2.])
    """

    expr: Expr
    parents: tuple[str, ...] = ()
    noises: Mapping[str, Law | None] = field(default_factory=dict)
    source: str = field(default="", compare=False)
    """The text that it was read from."""
    exact: bool = False
    """Whether it computes with exact values and not with floats."""

    @cached_property
    def exactly(self) -> Equation:
        return replace(self, exact=True)

    @cached_property
    def params(self) -> set[str]:
        return ex.names(self.expr) - {*self.parents, *self.noises}

    @cached_property
    def additive(self) -> frozenset[str]:
        """The noises that are only scaled by a number and added, so that exactly one value always fits."""
        terms = [term.as_coeff_Mul()[1] for term in sympy.Add.make_args(self.expr)]
        elsewhere = {name for term in terms if not term.is_Symbol for name in ex.names(term)}
        return frozenset(ex.names(self.expr) & set(self.noises) - elsewhere)

    def evaluate(self, expr: Expr, inputs: Columns) -> Array:
        return evaluate(expr, inputs, self.exact)

    def predict(self, inputs: Columns) -> Array:
        return self.evaluate(self.expr, inputs)

    def cuts(self, inputs: Columns) -> Array | None:
        noise = self._absent(inputs)
        if (formulas := forks(self.expr, noise)) is None:
            return None
        tables, law = [self._table(formulas, inputs)], self.noises[noise]
        for inner in stairs(self.expr, noise):
            root = roots(inner, noise)
            if law is None or root is None or len(root) != 1 or kinks(inner, noise) != ():
                return None
            # Each whole number that `inner` passes, over all the range that floats can give the noise.
            ends = law.call("ppf", np.array(1e-300)), law.call("isf", np.array(1e-300))
            low, high = np.sort([floats(self.evaluate(inner, {**inputs, noise: np.array([end])})) for end in ends], 0)
            if not (high - low).max() < MAX_STEPS:
                return None
            for above in range(int((high - low).max()) + 2):
                whole = (np.floor(low) + above).astype(int).astype(object if self.exact else float)
                tables.append(self._table(root, {**inputs, VALUE: whole}))
        return np.hstack(tables)

    def abduct(self, value: Array, inputs: Columns) -> Array | Pieces:
        noise, known = self._absent(inputs), {**inputs, VALUE: value}
        solved, bends = roots(self.expr, noise), kinks(self.expr, noise)
        if solved and noise in self.additive:
            return self.evaluate(solved[0], known)
        if self.exact and (self.params or any(map(symbolic, known.values()))):
            formula = inverse(self.expr, noise)
            if formula is None or blank(found := self.evaluate(formula, known)).any():
                raise NoiseIdError(f"Which {noise} fits {self} is undecided for symbols. Give numbers for them.")
            return found
        if solved is None or bends is None:
            points = self._search(noise, value, inputs)
        else:
            points = self._table(solved + bends, known)
        return self._check(noise, points, value, inputs)

    def _check(self, noise: str, points: Array, value: Array, inputs: Columns) -> Pieces:
        """Keep those candidates, and those cells between them, that do give the value."""

        def at(rows: Array, noises: Array, expr: Expr = self.expr) -> Array:
            result = self.evaluate(expr, {name: column[rows] for name, column in inputs.items()} | {noise: noises})
            return np.broadcast_to(result, rows.shape)

        line = np.full(len(value), np.inf, points.dtype)
        rows, low, high = divide(-line, line, points)
        height, flat = heights(lambda noises: at(rows, noises), low, high)
        whole = flat & close(height, value[rows], 0.0, 1e-12) & ~close(low, high)
        if kinks(self.expr, noise) == ():  # a smooth curve is level everywhere, or only by rounding
            whole &= np.bincount(rows, ~whole)[rows] == 0
        # Each candidate is the upper end of one cell. Beside a cell that fits, it adds nothing.
        lone = np.isfinite(floats(high)) & ~whole & ~np.roll(whole, -1) & ~close(low, high)
        sizes = [abs(column[rows[lone]]) for column in inputs.values() if column.dtype == float]
        lone[lone] = close(at(rows[lone], high[lone]), value[rows[lone]], sum(sizes, np.array(1e-3)))
        rows, low, high = (x[whole | lone] for x in (rows, np.where(whole, low, high), high))

        return Pieces(rows, low, high, lambda: abs(floats(at(rows, interior(low, high), slope(self.expr, noise)))))

    def _search(self, noise: str, value: Array, inputs: Columns) -> Array:
        """Bracket the roots on a grid that holds the turning points, and bisect."""
        plain = {name: column if isinstance(column.flat[0], str) else floats(column) for name, column in inputs.items()}

        def curve(expr: Expr, offset: Array) -> Any:
            return lambda rows, noises: (
                evaluate(expr, {name: column[rows] for name, column in plain.items()} | {noise: noises}) - offset[rows]
            )

        gain, law = slope(self.expr, noise), self.noises[noise]
        if (gain.is_positive or gain.is_negative) and kinks(self.expr, noise) == ():
            grid = np.tile(_WIDE[::4], (len(value), 1))
        else:
            likely = law.quantile(_RANKS) if law else _FINE
            # Far out, a staircase is nothing but rounding.
            wide = _WIDE[abs(_WIDE) < 1e9] if stairs(self.expr, noise) else _WIDE
            grid = np.tile(np.unique(np.r_[wide, likely[np.isfinite(likely)]]), (len(value), 1))
            grid = np.sort(np.c_[grid, crossings(curve(gain, np.zeros(len(value))), grid)])
        # The grid is coarse outside the law's support, so what it finds there must not spoil a cell inside.
        ends = np.tile(np.array(bounds(law), float), (len(value), 1))
        points = np.c_[crossings(curve(self.expr, floats(value)), grid), ends]
        return np.asarray(np.frompyfunc(_rational, 1, 1)(points)) if self.exact else points

    def _table(self, formulas: tuple[Expr, ...], inputs: Columns) -> Array:
        rows = max(map(len, inputs.values()), default=1)
        table = np.empty((rows, len(formulas)), object if self.exact else float)
        for column, formula in enumerate(formulas):
            table[:, column] = self.evaluate(formula, inputs)
        if symbolic(table):
            raise NoiseIdError(f"Which branch {self} takes is undecided for symbols. Give numbers for them.")
        return table

    def _absent(self, inputs: Columns) -> str:
        (noise,) = (name for name in self.noises if name not in inputs)
        return noise

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        """Sums over finite noises; of the others, all but one must be among the inputs."""
        absent = {name: declared(name, law) for name, law in self.noises.items() if name not in inputs}
        if not absent:
            return np.asarray(np.where(close(self.predict(inputs), value), 0, -np.inf))
        noise, law = min(absent.items(), key=lambda item: not item[1].finite)
        if law.finite:
            terms = (
                self.log_prob(value, {**inputs, noise: np.full(len(value), atom, atoms.dtype)}) + np.log(p)
                for atoms, chances in [support(law)]
                for atom, p in zip(atoms, chances, strict=True)
            )
            return np.asarray(reduce(np.logaddexp, terms))
        if len(absent) > 1:
            raise NoiseIdError(f"{self} has several continuous noises, so its density has no closed form.")
        found = self.abduct(value, inputs)
        if not isinstance(found, Pieces):
            return np.asarray(log_density(law, found) - np.log(floats(abs(self.evaluate(slope(self.expr, noise), {})))))
        logs, point = log_weights(law, found)
        totals = np.full((2, len(value)), -np.inf)
        np.logaddexp.at(totals, (point.astype(int), found.rows), logs)
        return np.asarray(np.where(np.isfinite(totals[0]), totals[0], totals[1]))

    def state(self) -> State:
        return {"equation": str(self)}

    def __str__(self) -> str:
        return self.source or printing.text(self.expr)

    @property
    def equation(self) -> Equation:
        return self


def equation_of(rule: Rule) -> Equation | None:
    """The equation that a rule equals, as its optional attribute `equation` says."""
    return getattr(rule, "equation", None)


def _rational(root: float) -> Fraction | float:
    """A numerical root as the simple fraction that it equals, if there is one."""
    if not math.isfinite(root):
        return root
    simple = Fraction(root).limit_denominator(1_000)
    return simple if abs(root) < 1e9 and abs(simple - root) <= 1e-14 * max(abs(root), 1e-3) else root
