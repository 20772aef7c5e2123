"""Expressions as text that parses back."""

from __future__ import annotations

import math
import re
from decimal import Decimal

import sympy
from sympy.printing.str import StrPrinter

from noiseid.model.kind import literal
from noiseid.symbolic.expressions import Expr

KEYWORDS = frozenset({"and", "or", "not", "if", "else", "is", "param", "latent"})


def quote(name: str) -> str:
    """A name as the language writes it.

    >>> print(quote("age"), quote("Credit amount"))
    age `Credit amount`
    """
    if re.fullmatch(r"[^\W\d]\w*", name) and name not in KEYWORDS:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n") + "`"


def unquote(text: str) -> str:
    """Undo `quote`, or the quoting of a label."""
    if text[:1] not in ("`", '"', "'"):
        return text
    return re.sub(r"\\([\\`\"'n])", lambda match: "\n" if match[1] == "n" else match[1], text[1:-1])


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print_Symbol(self, expr: Expr) -> str:
        return quote(expr.name)

    def _print_Label(self, expr: Expr) -> str:
        return literal(expr.name)

    def _print_Rational(self, expr: Expr) -> str:
        short = Decimal(repr(float(expr))) if _is_decimal(expr) else None
        return f"{short:g}" if short is not None else str(super()._print_Rational(expr))

    def _print_Mul(self, expr: Expr) -> str:
        factor, rest = expr.as_coeff_Mul()
        if factor.is_Rational and _is_decimal(factor) and not rest.is_Add:
            return f"{self._print(factor)}*{self.parenthesize(rest, 45)}"
        return str(super()._print_Mul(expr))

    def _print_Exp1(self, expr: Expr) -> str:
        return "exp(1)"

    def _print_NaN(self, expr: Expr) -> str:
        return "(0/0)"

    def _print_Less(self, expr: Expr) -> str:
        return "({} < {})".format(*map(self._print, expr.args))

    def _print_Equal(self, expr: Expr) -> str:
        return "({} == {})".format(*map(self._print, expr.args))

    def _print_If(self, expr: Expr) -> str:
        return "({1} if {0} else {2})".format(*map(self._print, expr.args))

    def _print_Mod(self, expr: Expr) -> str:
        return "(({}) % ({}))".format(*map(self._print, expr.args))

    def _print_Pi(self, expr: Expr) -> str:
        return repr(math.pi)


def _is_decimal(number: Expr) -> bool:
    """Whether it reads better as a decimal, and that decimal is exact."""
    return bool(
        number.q > 4
        and abs(number) < 1e300
        and sympy.Rational(*Decimal(repr(float(number))).as_integer_ratio()) == number
    )


def text(expr: Expr) -> str:
    return str(_Printer().doprint(expr))
