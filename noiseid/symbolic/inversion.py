"""Where an expression, as a function of one noise, may take a value or change its behaviour.

`roots`, `inverse` and `crossings` solve for the noise. The others find breakpoints, where the expression may jump
or bend. These are of two kinds:

- At a *branch point*, a comparison, `if`, `abs`, `max` or `min` changes its branch. `branch_points` lists them.
- At a *rounding step*, the argument of `floor` or `%` passes a whole number. There is no end to these, so
  `floor_arguments` lists the arguments.

`breakpoints` lists all the breakpoints, which it can do only where there is no rounding step.

Roots and breakpoints are only candidates: the caller checks each by substitution.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations

import numpy as np
import sympy

from noiseid.model.kind import Array
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.expressions import Expr

MAX_BRANCHES = 64
VALUE = "\0value"
"""The name that stands for the observed value in a root."""

_INVERSES = {
    sympy.exp: sympy.log,
    sympy.log: sympy.exp,
    sympy.tanh: sympy.atanh,
    ex.sigmoid: lambda y: sympy.log(y / (1 - y)),
    ex.softplus: ex.softplus_inverse,
    ex.quantile: ex.rank,
    ex.rank: ex.quantile,
}
_BRANCHING = (ex.Less, ex.Equal, ex.If, sympy.Abs, sympy.Max, sympy.Min)
_UNDEFINED_SIGN = 2
"""Stands for the sign of NaN, so that it equals itself and no other."""
_FLOAT_BITS = 64


@lru_cache(maxsize=2**14)
def roots(expr: Expr, noise: str) -> tuple[Expr, ...] | None:
    """Formulas among which is every isolated noise that gives `VALUE`; None if there is no closed form."""
    unknown = ex.symbol(noise)
    found = []
    cases = [expr]
    for case in cases:  # the list grows, until each case is free of branches
        branching = _outermost_branching(case, unknown)
        if branching is None:
            solutions = _solve(case, unknown, ex.symbol(VALUE))
            if solutions is None:
                return None
            found += solutions
        else:
            cases += [case.xreplace({branching: branch}) for branch in _branches(branching)]
            if len(cases) > MAX_BRANCHES:
                return None
    return tuple(dict.fromkeys(found))


def inverse(expr: Expr, noise: str) -> Expr | None:
    """One formula for the only noise that gives `VALUE`, undefined where the noise has no say; or None."""
    unknown = ex.symbol(noise)
    found = roots(expr, noise)
    if found is None:
        return None
    branching = _outermost_branching(expr, unknown)
    if branching is None:
        if len(found) > 1:
            return None
        return found[0] if found else sympy.nan
    if not isinstance(branching, ex.If):
        return None
    condition, *branches = branching.args
    if condition.has(unknown):
        return None
    inverses = [inverse(expr.xreplace({branching: branch}), noise) for branch in branches]
    if None in inverses:
        return None
    return ex.If(condition, *inverses)


@lru_cache(maxsize=2**14)
def breakpoints(expr: Expr, noise: str) -> tuple[Expr, ...] | None:
    """Formulas for all breakpoints; None if there is no closed form, or no end to them."""
    if floor_arguments(expr, noise):
        return None
    return branch_points(expr, noise)


@lru_cache(maxsize=2**14)
def branch_points(expr: Expr, noise: str) -> tuple[Expr, ...] | None:
    """Formulas for the branch points, and not the rounding steps; None if there is no closed form."""
    found = []
    for difference in comparisons(expr, noise):
        ties = roots(difference, noise)
        if ties is None:
            return None
        found += [ex.substitute(tie, {VALUE: sympy.S.Zero}) for tie in ties]
    return tuple(dict.fromkeys(found))


def comparisons(expr: Expr, noise: str) -> list[Expr]:
    """The functions of the noise that are 0 at a branch point. A label changes only where one of these does."""
    differences = []
    for branching in sorted(expr.atoms(*_BRANCHING), key=sympy.default_sort_key):
        compared = branching.args
        if isinstance(branching, ex.If | sympy.Abs):
            compared = (branching.args[0], 0)
        if not any(map(_is_label, compared)):
            differences += [a - b for a, b in combinations(compared, 2)]
    return [difference for difference in differences if difference.has(ex.symbol(noise))]


def _is_label(expr: Expr) -> bool:
    return isinstance(expr, ex.Label) or (isinstance(expr, ex.If) and any(map(_is_label, expr.args[1:])))


def floor_arguments(expr: Expr, noise: str) -> list[Expr]:
    """The functions of the noise that are rounded down. There is a rounding step wherever one of them is whole."""
    floors = _with_steps(expr).atoms(ex.step)
    return [floor.args[0] for floor in floors if floor.has(ex.symbol(noise))]


@lru_cache(maxsize=2**10)
def slope(expr: Expr, noise: str) -> Expr:
    """The derivative, away from jumps."""
    return _with_steps(expr).diff(ex.symbol(noise))


def _with_steps(expr: Expr) -> Expr:
    """With `floor` and `%` written by `step`, which has a derivative."""
    if not expr.has(sympy.Mod, sympy.floor):
        return expr
    without_mod = expr.replace(sympy.Mod, lambda a, b: a - b * ex.step(a / b))
    return without_mod.replace(sympy.floor, ex.step)


def _outermost_branching(expr: Expr, unknown: Expr) -> Expr | None:
    for part in sympy.preorder_traversal(expr):
        if isinstance(part, _BRANCHING) and part.has(unknown):
            return part
    return None


def _branches(branching: Expr) -> tuple[Expr, ...]:
    """All that it can come to."""
    if isinstance(branching, ex.Less | ex.Equal):
        return sympy.S.Zero, sympy.S.One
    if isinstance(branching, sympy.Abs):
        return branching.args[0], -branching.args[0]
    if isinstance(branching, ex.If):
        return tuple(branching.args[1:])
    return tuple(branching.args)


def _solve(expr: Expr, unknown: Expr, value: Expr) -> list[Expr] | None:
    """Undo the operations around the unknown, from the outside in."""
    if expr == unknown:
        return [value]
    operands = [arg for arg in expr.args if arg.has(unknown)]
    if not operands:
        return []
    if len(operands) > 1:
        return _solve_affine(expr, unknown, value)
    (operand,) = operands
    operand_values = _undo_outermost(expr, operand, value)
    if operand_values is None:
        return None
    found = []
    for operand_value in operand_values:
        solutions = _solve(operand, unknown, operand_value)
        if solutions is None:
            return None
        found += solutions
    return found


def _solve_affine(expr: Expr, unknown: Expr, value: Expr) -> list[Expr] | None:
    """None unless the expression is affine in the unknown."""
    coefficient = slope(expr, unknown.name)
    if floor_arguments(expr, unknown.name) or coefficient.has(unknown):
        return None
    intercept = ex.substitute(expr, {unknown.name: sympy.S.Zero})
    return [(value - intercept) / coefficient]


def _undo_outermost(expr: Expr, operand: Expr, value: Expr) -> list[Expr] | None:
    """The values of one operand at which the expression may have this value."""
    others = [arg for arg in expr.args if arg != operand]
    if expr.is_Add:
        return [value - sympy.Add(*others)]
    if expr.is_Mul:
        return [value / sympy.Mul(*others)]
    if expr.is_Pow and operand == expr.exp:
        return [sympy.log(value) / sympy.log(expr.base)]
    if expr.is_Pow:
        size = abs(value) ** (1 / expr.exp)
        if expr.exp.is_odd:
            return [sympy.sign(value) * size]
        if expr.exp.is_integer is False:  # a negative base has no such power
            return [size]
        return [size, -size]
    if expr.func in _INVERSES and operand == expr.args[0]:
        return [_INVERSES[expr.func](value, *others)]
    return None


def crossings(function: Callable[[Array, Array], Array], grid: Array) -> Array:
    """Where `function(rows, noise)` changes sign along each row of a sorted grid, padded with NaN."""

    def sign(rows: Array, noise: Array) -> Array:
        signs = np.nan_to_num(np.sign(function(rows, noise)), nan=_UNDEFINED_SIGN)
        return np.broadcast_to(signs, noise.shape)

    signs = sign(np.arange(len(grid))[:, None], grid)
    changes = (signs[:, :-1] != signs[:, 1:]) & ~np.isnan(grid[:, 1:])
    rows, cells = np.nonzero(changes)

    # Bisecting from each side finds both ends of a flat stretch, and a root beside an undefined one.
    rows = np.repeat(rows, 2)
    near_ends = np.c_[cells, cells + 1].ravel()
    far_ends = np.c_[cells + 1, cells].ravel()
    near_sign = signs[rows, near_ends]
    near = _ordinal(grid[rows, near_ends])
    far = _ordinal(grid[rows, far_ends])
    for _ in range(_FLOAT_BITS):  # halving the count of floats between them makes any two adjacent
        middle = (near >> 1) + (far >> 1) + (near & far & 1)  # their mean, without overflow
        same = sign(rows, _ordinal(middle).view(float)) == near_sign
        near = np.where(same, middle, near)
        far = np.where(same, far, middle)

    place_in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
    found = np.full((len(grid), place_in_row.max(initial=0) + 1), np.nan)
    found[rows, place_in_row] = _ordinal(far).view(float)
    return found


def _ordinal(numbers: Array) -> Array:
    """Floats as integers in the same order; it is its own inverse."""
    bits = numbers.view(np.int64)
    return np.asarray(bits ^ ((bits >> 63) & np.iinfo(np.int64).max))
