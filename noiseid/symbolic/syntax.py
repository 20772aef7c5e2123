"""From text to expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import Any

import lark
import sympy

from noiseid.model.errors import NoiseIdError, listing, suggestion
from noiseid.model.law import FAMILIES, Law
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.laws import apply, checked
from noiseid.symbolic.printing import unquote

MAX_NESTING = 60
MAX_DIGITS = 1_000

Tree = lark.Tree[lark.Token]

_UNARY = {name: getattr(sympy, name) for name in ["exp", "log", "sqrt", "sin", "cos", "tanh", "Abs", "floor"]}
_UNARY |= {"abs": sympy.Abs, "sigmoid": ex.sigmoid, "softplus": ex.softplus}
_VARIADIC = {"Min": sympy.Min, "Max": sympy.Max, "min": sympy.Min, "max": sympy.Max}
_VARIADIC["xor"] = lambda *args: _fold(lambda a, b: ex.If(a, ex.negate(b), ex.truth(b)), args)
_COMPARE = {"<": sympy.Lt, ">": sympy.Gt, "<=": sympy.Le, ">=": sympy.Ge, "==": sympy.Eq, "!=": sympy.Ne}


@cache
def _parser() -> lark.Lark:
    return lark.Lark.open(
        "model.lark", rel_to=__file__, parser="lalr", start=["model", "expr"], propagate_positions=True
    )


def tree(text: str, start: str) -> Tree:
    try:
        root = _parser().parse(text, start)
    except lark.UnexpectedInput as error:
        raise NoiseIdError(
            f"Syntax error at line {error.line}, column {error.column}:\n{error.get_context(text).rstrip()}\n"
            "Write an equation as Y := 2*X + e_Y, and put `backticks` around a name with spaces."
        ) from None
    layer = [root]
    for _ in range(MAX_NESTING):
        layer = [child for node in layer for child in node.children if isinstance(child, lark.Tree)]
    if layer:
        raise NoiseIdError(f"An expression nests more than {MAX_NESTING} deep. Name its parts as variables.")
    return root


def number(text: str) -> Expr:
    if len(text) > MAX_DIGITS or abs(int(text.lower().partition("e")[2] or 0)) > MAX_DIGITS:
        raise NoiseIdError(f"The number {text[:20]}... has more than {MAX_DIGITS:,} digits.")
    return ex.lift(Fraction(text))


def _fold(join: Callable[[Expr, Expr], Expr], args: Any) -> Expr:
    """Join pairwise, so that a long chain nests only logarithmically deep."""
    half = len(args) // 2
    return join(_fold(join, args[:half]), _fold(join, args[half:])) if half else args[0]


def _both(*args: Expr) -> Expr:
    return _fold(lambda a, b: ex.If(a, ex.truth(b), 0), args)


@dataclass
class Reader(lark.Transformer[lark.Token, Expr]):
    """Builds one expression, noting the names that it reads and the noises that its laws bring."""

    known: Collection[str]
    fresh: Iterator[str]
    """Names for those noises."""
    special: dict[str, Callable[..., Expr]] = field(default_factory=dict)
    """Further functions of one argument."""
    read: dict[str, None] = field(default_factory=dict)
    noises: dict[str, Law] = field(default_factory=dict)
    __visit_tokens__ = False

    def expression(self, node: Any) -> Expr:
        try:
            expr = self.transform(node)
        except lark.exceptions.VisitError as error:
            raise error.orig_exc from None
        for part in sympy.preorder_traversal(expr) if node.data != "entry" and expr.has(ex.Label) else ():
            operands = part.args[:1] if part.func in (ex.If, *ex.LAW_FUNCTIONS) else part.args
            if not isinstance(part, ex.Equal) and any(isinstance(operand, ex.Label) for operand in operands):
                raise NoiseIdError('A quoted label can be compared, as in sex == "male", but not computed with.')
        return expr

    def number(self, items: list[str]) -> Expr:
        return number(items[0])

    def label(self, items: list[str]) -> Expr:
        return ex.label(unquote(items[0]))

    def name(self, items: list[str]) -> Expr:
        name = unquote(str(items[0]))
        if name not in self.known:
            raise NoiseIdError(
                f"{name!r} is no variable, noise or param of the model."
                + (suggestion(name, self.known) or ' Declare it, or put "quotes" around a label.')
            )
        self.read[name] = None
        return ex.symbol(name)

    def choice(self, items: list[Expr]) -> Expr:
        return ex.build(ex.If, items[1], items[0], items[2])

    def either(self, items: list[Expr]) -> Expr:
        return _fold(lambda a, b: ex.If(a, 1, ex.truth(b)), items)

    def both(self, items: list[Expr]) -> Expr:
        return _both(*items)

    def negate(self, items: list[Expr]) -> Expr:
        return ex.negate(items[0])

    def comparison(self, items: list[Any]) -> Expr:
        pairs = zip(items[1::2], pairwise(items[::2]), strict=True)
        return _both(*(ex.build(ex.COMPARISONS[_COMPARE[sign]], *sides) for sign, sides in pairs))

    def sum(self, items: list[Any]) -> Expr:
        terms = zip(items[1::2], items[2::2], strict=True)
        return ex.build(sympy.Add, items[0], *(term if sign == "+" else -term for sign, term in terms))

    def product(self, items: list[Any]) -> Expr:
        if items[1::2].count("%") > MAX_NESTING or len(items) > 2 * MAX_DIGITS:
            raise NoiseIdError("A product is too long. Name its parts as variables.")
        result = items[0]
        for sign, factor in zip(items[1::2], items[2::2], strict=True):
            result = ex.build({"*": operator.mul, "/": operator.truediv, "%": sympy.Mod}[sign], result, factor)
        return result

    def minus(self, items: list[Expr]) -> Expr:
        return -items[0]

    def power(self, items: list[Expr]) -> Expr:
        return ex.build(sympy.Pow, *items)

    def entry(self, items: list[Expr]) -> Expr:
        return tuple(items)

    def table(self, items: list[Any]) -> Expr:
        if items[0] != "Categorical":
            raise NoiseIdError(f"Only Categorical takes a table of values, and {items[0]} does not.")
        return self._draw("Categorical", items[1:])

    def call(self, items: list[Any]) -> Expr:
        name, *args = items
        unary = _UNARY | self.special
        if name in FAMILIES:
            expected = FAMILIES[name].arguments
            if len(args) != len(expected) or name == "Categorical":
                raise NoiseIdError(f"Write this law as {name}({', '.join(expected)}).")
            return self._draw(str(name), args)
        if name in _VARIADIC:
            return ex.build(_VARIADIC[name], *args)
        if name not in unary:
            options = [*unary, *_VARIADIC, *FAMILIES]
            hint = suggestion(name, options) or f" There are {listing(options, 40)}."
            raise NoiseIdError(f"{name} is no function or law.{hint}")
        if len(args) != 1:
            raise NoiseIdError(f"{name} takes one argument, and has {len(args)}.")
        return self.special[name](*args) if name in self.special else ex.build(unary[name], *args)

    def _draw(self, family: str, args: list[Any]) -> Expr:
        noise = next(self.fresh)
        expr, self.noises[noise] = apply(checked(family, args), ex.symbol(noise))
        return expr
