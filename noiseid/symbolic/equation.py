"""An equation as a mechanism."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np
import sympy

from noiseid.model.errors import Undecided
from noiseid.model.intervals import divide, heights, interior
from noiseid.model.kind import Array, Columns, blank, take
from noiseid.model.law import Law
from noiseid.model.measure import bounds, log_density, log_weights
from noiseid.model.mechanism import Mechanism, Pieces, Rule, State
from noiseid.model.numbers import ROUNDING, SMALLEST_SCALE, close, floats, symbolic
from noiseid.model.posterior import Posterior
from noiseid.symbolic import expressions as ex
from noiseid.symbolic import printing
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.inversion import (
    VALUE,
    branch_points,
    breakpoints,
    comparisons,
    crossings,
    floor_arguments,
    inverse,
    roots,
    slope,
)
from noiseid.symbolic.laws import declared, support

MAX_STEPS = 500
"""A rounding that passes more whole numbers than this is not cut at each."""
FARTHEST_TAIL = 1e-300
"""About the least probability that a float can hold."""
LARGEST_STEPPED = 1e9
"""Beyond this, a staircase is nothing but rounding, and so is a root's likeness to a fraction."""
LARGEST_DENOMINATOR = 1_000

# The grids on which roots are bracketed: every order of magnitude, and where the noise is likely to be.
_POWERS = 10.0 ** np.r_[-12:16, 30, 60]
_MAGNITUDES = np.r_[-_POWERS[::-1], 0, _POWERS]
_WITHOUT_LAW = np.linspace(-12, 12, 241)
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

    @property
    def equation(self) -> Equation:
        return self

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
        formulas = branch_points(self.expr, noise)
        if formulas is None:
            return None
        tables = [self._table(formulas, inputs)]
        for rounded in floor_arguments(self.expr, noise):
            steps = self._steps(rounded, noise, inputs)
            if steps is None:
                return None
            tables += steps
        return np.hstack(tables)

    def _steps(self, rounded: Expr, noise: str, inputs: Columns) -> list[Array] | None:
        """The noises at which `rounded` passes each whole number, over all the range that floats can give them."""
        law = self.noises[noise]
        root = roots(rounded, noise)
        if law is None or root is None or len(root) != 1 or breakpoints(rounded, noise) != ():
            return None
        ends = (law.call(method, np.array([FARTHEST_TAIL])) for method in ("ppf", "isf"))
        low, high = np.sort([floats(self.evaluate(rounded, {**inputs, noise: end})) for end in ends], axis=0)
        widest = (high - low).max()
        if not widest < MAX_STEPS:
            return None
        first = np.floor(low).astype(int).astype(object if self.exact else float)
        return [self._table(root, {**inputs, VALUE: first + step}) for step in range(int(widest) + 2)]

    def abduct(self, value: Array, inputs: Columns) -> Array | Pieces:
        noise = self._absent(inputs)
        known = {**inputs, VALUE: value}
        solved = roots(self.expr, noise)
        if solved and noise in self.additive:
            return self.evaluate(solved[0], known)
        if self.exact and (self.params or any(map(symbolic, known.values()))):
            return self._in_symbols(noise, known)
        bends = breakpoints(self.expr, noise)
        if solved is not None and bends is not None:
            candidates = self._table(solved + bends, known)
        elif isinstance(value[0], str):  # labels have no order in which to bracket a root
            zeros = np.zeros(len(value))
            differences = (replace(self, expr=each) for each in comparisons(self.expr, noise))
            candidates = np.hstack([difference._search(noise, zeros, inputs) for difference in differences])
        else:
            candidates = self._search(noise, value, inputs)
        return self._preimage(noise, candidates, value, inputs)

    def _in_symbols(self, noise: str, known: Columns) -> Array:
        formula = inverse(self.expr, noise)
        found = None if formula is None else self.evaluate(formula, known)
        if found is None or blank(found).any():
            raise Undecided(f"Which {noise} fits {self} is undecided for symbols. Give numbers for them.")
        return found

    def _preimage(self, noise: str, candidates: Array, value: Array, inputs: Columns) -> Pieces:
        """Keep those candidates, and those cells between them, that do give the value."""

        def at(rows: Array, noises: Array, expr: Expr = self.expr) -> Array:
            return np.broadcast_to(self.evaluate(expr, take(inputs, rows) | {noise: noises}), rows.shape)

        infinite = np.full(len(value), np.inf, candidates.dtype)
        rows, low, high = divide(-infinite, infinite, candidates)
        wide = ~close(low, high)
        height, flat = heights(lambda noises: at(rows, noises), low, high)
        whole = flat & wide & close(height, value[rows], 0.0, ROUNDING)
        if breakpoints(self.expr, noise) == ():  # a smooth curve is level everywhere, or only by rounding
            whole &= np.bincount(rows, ~whole)[rows] == 0

        # Each candidate is the upper end of one cell. Beside a cell that fits, it adds nothing.
        lone = np.isfinite(floats(high)) & wide & ~whole & ~np.roll(whole, -1)
        sizes = (abs(column[rows[lone]]) for column in inputs.values() if column.dtype == float)
        scale = sum(sizes, np.array(SMALLEST_SCALE))
        lone[lone] = close(at(rows[lone], high[lone]), value[rows[lone]], scale)

        kept = whole | lone
        owners = rows[kept]
        starts = np.where(whole, low, high)[kept]
        ends = high[kept]

        def slopes() -> Array:
            return abs(floats(at(owners, interior(starts, ends), slope(self.expr, noise))))

        return Pieces(owners, starts, ends, slopes)

    def _search(self, noise: str, value: Array, inputs: Columns) -> Array:
        """Bracket the roots on a grid that holds the turning points, and bisect."""
        plain = {name: column if isinstance(column.flat[0], str) else floats(column) for name, column in inputs.items()}
        law = self.noises[noise]

        def curve(expr: Expr, offset: Array) -> Callable[[Array, Array], Array]:
            return lambda rows, noises: evaluate(expr, take(plain, rows) | {noise: noises}) - offset[rows]

        gain = slope(self.expr, noise)
        if (gain.is_positive or gain.is_negative) and breakpoints(self.expr, noise) == ():
            grid = np.tile(_MAGNITUDES[::4], (len(value), 1))  # it has one root at most
        else:
            likely = law.quantile(_RANKS) if law else _WITHOUT_LAW
            reach = LARGEST_STEPPED if floor_arguments(self.expr, noise) else np.inf
            points = np.unique(np.r_[_MAGNITUDES[abs(_MAGNITUDES) < reach], likely[np.isfinite(likely)]])
            grid = np.tile(points, (len(value), 1))
            turning_points = crossings(curve(gain, np.zeros(len(value))), grid)
            grid = np.sort(np.c_[grid, turning_points])
        # The grid is coarse outside the law's support, so what it finds there must not spoil a cell inside.
        ends = np.tile(bounds(law), (len(value), 1))
        candidates = np.c_[crossings(curve(self.expr, floats(value)), grid), ends]
        return np.asarray(np.frompyfunc(_rational, 1, 1)(candidates)) if self.exact else candidates

    def _table(self, formulas: tuple[Expr, ...], inputs: Columns) -> Array:
        """A column for each formula."""
        rows = max(map(len, inputs.values()), default=1)
        table = np.empty((rows, len(formulas)), object if self.exact else float)
        for column, formula in enumerate(formulas):
            table[:, column] = self.evaluate(formula, inputs)
        if symbolic(table):
            raise Undecided(f"Which branch {self} takes is undecided for symbols. Give numbers for them.")
        return table

    def _absent(self, inputs: Columns) -> str:
        (noise,) = (name for name in self.noises if name not in inputs)
        return noise

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        """Sums over finite noises; of the others, all but one must be among the inputs."""
        absent = {name: declared(name, law) for name, law in self.noises.items() if name not in inputs}
        if not absent:
            return np.asarray(np.where(close(self.predict(inputs), value), 0, -np.inf))
        for noise, law in absent.items():
            if law.finite:
                return self._summed_over(noise, law, value, inputs)
        if len(absent) > 1:
            raise Undecided(f"{self} has several continuous noises, so its density has no closed form.")
        ((noise, law),) = absent.items()
        posterior = Posterior.of(self, value, inputs)
        if posterior.pieces is None:  # the noise is only scaled and added
            scale = abs(floats(self.evaluate(slope(self.expr, noise), {})))
            return np.asarray(log_density(law, posterior.point()) - np.log(scale))
        logs, point = log_weights(law, posterior.pieces)
        totals = np.full((2, len(value)), -np.inf)
        np.logaddexp.at(totals, (point.astype(int), posterior.pieces.rows), logs)
        probability, density = totals
        return np.asarray(np.where(np.isfinite(probability), probability, density))

    def _summed_over(self, noise: str, law: Law, value: Array, inputs: Columns) -> Array:
        atoms, probabilities = support(law)
        terms = (
            self.log_prob(value, {**inputs, noise: np.full(len(value), atom, atoms.dtype)}) + np.log(probability)
            for atom, probability in zip(atoms, probabilities, strict=True)
        )
        return np.asarray(reduce(np.logaddexp, terms))

    def state(self) -> State:
        return {"equation": str(self)}

    def __str__(self) -> str:
        return self.source or printing.text(self.expr)


def equation_of(rule: Rule) -> Equation | None:
    """The equation that a rule equals, if it offers one as `equation`. It then gets formulas and exact laws."""
    return getattr(rule, "equation", None)


def _rational(root: float) -> Fraction | float:
    """A numerical root as the simple fraction that it equals to the last digits, if there is one."""
    if math.isnan(root) or abs(root) >= LARGEST_STEPPED:
        return root
    simple = Fraction(root).limit_denominator(LARGEST_DENOMINATOR)
    return simple if math.isclose(simple, root, rel_tol=1e-14, abs_tol=1e-14 * SMALLEST_SCALE) else root
