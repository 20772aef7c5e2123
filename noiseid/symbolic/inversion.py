"""Where an expression, as a function of one noise, may take a value or change its behaviour.

These are only candidates: the caller checks each by substitution.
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
_FORKS = (ex.Less, ex.Equal, ex.If, sympy.Abs, sympy.Max, sympy.Min)


@lru_cache(maxsize=2**14)
def roots(expr: Expr, noise: str) -> tuple[Expr, ...] | None:
    """Formulas among which is every isolated noise that gives `VALUE`; None if there is no closed form."""
    unknown, branches, found = ex.symbol(noise), [expr], []
    for branch in branches:
        fork = next((p for p in sympy.preorder_traversal(branch) if isinstance(p, _FORKS) and p.has(unknown)), None)
        if fork is not None:
            branches += [branch.xreplace({fork: outcome}) for outcome in _outcomes(fork)]
        elif (undone := _undo(branch, unknown, ex.symbol(VALUE))) is not None:
            found += undone
        else:
            return None
        if len(branches) > MAX_BRANCHES:
            return None
    return tuple(dict.fromkeys(found))


def inverse(expr: Expr, noise: str) -> Expr | None:
    """One formula for the only noise that gives `VALUE`, undefined where the noise has no say; or None."""
    unknown = ex.symbol(noise)
    gate = next(
        (fork for fork in sympy.preorder_traversal(expr) if isinstance(fork, _FORKS) and fork.has(unknown)), None
    )
    if gate is None:
        found = roots(expr, noise)
        return None if found is None or len(found) > 1 else found[0] if found else sympy.nan
    if not isinstance(gate, ex.If) or gate.args[0].has(unknown) or roots(expr, noise) is None:
        return None
    sides = [inverse(expr.xreplace({gate: branch}), noise) for branch in gate.args[1:]]
    return None if None in sides else ex.If(gate.args[0], *sides)


@lru_cache(maxsize=2**14)
def kinks(expr: Expr, noise: str) -> tuple[Expr, ...] | None:
    """Formulas for the noises at which a branch changes; None if there is no closed form, or no end to them."""
    return None if stairs(expr, noise) else forks(expr, noise)


@lru_cache(maxsize=2**14)
def forks(expr: Expr, noise: str) -> tuple[Expr, ...] | None:
    """The kinks, but for those of `stairs`."""
    found = []
    for fork in sorted(expr.atoms(*_FORKS), key=sympy.default_sort_key):
        sides = (fork.args[0], 0) if isinstance(fork, ex.If | sympy.Abs) else fork.args
        for a, b in combinations(sides, 2):
            if (ties := roots(a - b, noise)) is None:
                return None
            found += [ex.substitute(tie, {VALUE: sympy.S.Zero}) for tie in ties]
    return tuple(dict.fromkeys(found))


def stairs(expr: Expr, noise: str) -> list[Expr]:
    """The functions of the noise that are rounded down, so that the expression jumps where one is whole."""
    return [floor.args[0] for floor in _floors(expr).atoms(ex.step) if floor.has(ex.symbol(noise))]


@lru_cache(maxsize=2**10)
def slope(expr: Expr, noise: str) -> Expr:
    """The derivative, away from jumps."""
    return _floors(expr).diff(ex.symbol(noise))


def _floors(expr: Expr) -> Expr:
    if not expr.has(sympy.Mod, sympy.floor):
        return expr
    return expr.replace(sympy.Mod, lambda a, b: a - b * ex.step(a / b)).replace(sympy.floor, ex.step)


def _outcomes(fork: Expr) -> tuple[Expr, ...]:
    if isinstance(fork, ex.Less | ex.Equal):
        return sympy.S.Zero, sympy.S.One
    if isinstance(fork, sympy.Abs):
        return fork.args[0], -fork.args[0]
    return tuple(fork.args[isinstance(fork, ex.If) :])


def _undo(expr: Expr, unknown: Expr, value: Expr) -> list[Expr] | None:
    """Undo the operations around the unknown, from the outside in."""
    if expr == unknown:
        return [value]
    inner = [arg for arg in expr.args if arg.has(unknown)]
    if not inner:
        return []
    if len(inner) > 1:
        gain = slope(expr, unknown.name)
        if stairs(expr, unknown.name) or gain.has(unknown):
            return None
        return [(value - ex.substitute(expr, {unknown.name: sympy.S.Zero})) / gain]
    rest = [arg for arg in expr.args if not arg.has(unknown)]
    if expr.is_Add:
        values = [value - sympy.Add(*rest)]
    elif expr.is_Mul:
        values = [value / sympy.Mul(*rest)]
    elif expr.is_Pow and inner[0] == expr.exp:
        values = [sympy.log(value) / sympy.log(expr.base)]
    elif expr.is_Pow:
        size = abs(value) ** (1 / expr.exp)
        values = [sympy.sign(value) * size] if expr.exp.is_odd else [size]
        values += [-size] if expr.exp.is_integer is not False and not expr.exp.is_odd else []
    elif expr.func in _INVERSES and inner[0] == expr.args[0]:
        values = [_INVERSES[expr.func](value, *rest)]
    else:
        return None
    undone = [_undo(inner[0], unknown, each) for each in values]
    return None if None in undone else [root for each in undone for root in each or ()]


def crossings(function: Callable[[Array, Array], Array], grid: Array) -> Array:
    """Where `function(rows, noise)` changes sign along each row of a sorted grid, padded with NaN."""

    def sign(rows: Array, noise: Array) -> Array:
        return np.broadcast_to(np.nan_to_num(np.sign(function(rows, noise)), nan=2), noise.shape)

    signs = sign(np.arange(len(grid))[:, None], grid)
    rows, cells = np.nonzero((signs[:, :-1] != signs[:, 1:]) & ~np.isnan(grid[:, 1:]))
    # Closing in from each side finds both ends of a flat stretch, and a root beside an undefined one.
    rows, near, far = np.repeat(rows, 2), np.c_[cells, cells + 1].ravel(), np.c_[cells + 1, cells].ravel()
    start, a, b = signs[rows, near], _ordinal(grid[rows, near]), _ordinal(grid[rows, far])
    for _ in range(64):  # halving the count of floats between them makes any two adjacent
        middle = (a >> 1) + (b >> 1) + (a & b & 1)
        same = sign(rows, _ordinal(middle).view(float)) == start
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    place = np.arange(len(rows)) - np.searchsorted(rows, rows)
    found = np.full((len(grid), place.max(initial=0) + 1), np.nan)
    found[rows, place] = _ordinal(b).view(float)
    return found


def _ordinal(numbers: Array) -> Array:
    """Floats as integers in the same order; it is its own inverse."""
    bits = numbers.view(np.int64)
    return np.asarray(bits ^ ((bits >> 63) & np.iinfo(np.int64).max))
