"""Events and contrasts across worlds, as expressions whose symbols are the twin network's keys."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any, TypeAlias

import sympy

from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model
from noiseid.model.query import Quantity
from noiseid.planning.network import key
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.actions import level, scalar
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.language import check_labels
from noiseid.symbolic.syntax import Reader, tree

Statement: TypeAlias = str | Mapping[Any, Any] | sympy.Basic
"""A variable, an expression in variables, or a mapping to values that holds when all are taken."""


def expression(model: Model, statement: Statement, world: int, named: Mapping[str, Expr] | None = None) -> Expr:
    """The statement in a world. `factual(Y)` reads world 0, and `named` adds names for other expressions."""
    named = named or {}

    def factual(expr: Expr) -> Expr:
        return ex.substitute(expr, {name: ex.symbol(key(name, "0")) for name in ex.names(expr)})

    if isinstance(statement, Mapping):
        values = {str(n) if str(n) in named else model.variable(n, "ask about"): v for n, v in statement.items()}
        expr = sympy.Mul(*(
            ex.Equal(ex.symbol(n), ex.adopt(ex.lift(scalar(v) if n in named else level(model, n, v))))
            for n, v in values.items()
        ))  # fmt: skip
    elif isinstance(statement, sympy.Basic):
        expr = ex.adopt(statement)
    elif str(statement) in model.parents or statement in named:
        expr = ex.symbol(str(statement))
    elif not isinstance(statement, str):
        raise NoiseIdError(f'Write {statement!r} as text in the model language, such as "Y > 3", or as a mapping.')
    else:
        known: Any = ChainMap(named, model.parents)  # type: ignore[arg-type]
        try:
            expr = Reader(known, iter(()), {"factual": factual}).expression(tree(statement, "expr"))
        except StopIteration:
            raise NoiseIdError(f"{statement} draws from a law, and a question cannot.") from None
    check_labels(expr, model.kinds)
    places = {}
    for name in ex.names(expr):
        stem, marked, _ = name.partition("\0")
        places[name] = (
            named[name] if name in named else ex.symbol(key(model.variable(stem, "ask about"), 0 if marked else world))
        )
    return ex.substitute(expr, places)


def quantity(expr: Expr) -> Quantity:
    places = {at: at.partition("\0") for at in sorted(ex.names(expr))}
    return Quantity(
        Equation(expr, tuple(places)),
        {at: (name, int(world or 0)) for at, (name, _, world) in places.items()},
    )
