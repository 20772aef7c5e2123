"""A model's equations as LaTeX."""

from __future__ import annotations

import re
from collections import defaultdict

from sympy.printing.latex import LatexPrinter

from noiseid.model.model import Model
from noiseid.symbolic import printing
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.expressions import Equal, Expr, If, Less
from noiseid.views.terminal import printable

MOST_LINES = 50

# Inside \text, TeX, MathJax and KaTeX disagree on escapes. Outside it they agree.
_SPECIAL = {sign: "\\" + sign for sign in "$%&#_{}"}
_SPECIAL |= {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": "{<}", ">": "{>}", "`": "'"}
_OPERATORS = {
    Less: r"\left[{} < {}\right]",
    Equal: r"\left[{} = {}\right]",
    If: r"\left({1} \text{{ if }} {0} \text{{ else }} {2}\right)",
}


def words(text: object) -> str:
    r"""Any text, as itself.

    >>> print(words("cost in $"))
    \text{cost in }\$
    """
    runs = re.split(r"([$%&#_{}\\^~<>`])", printable(text).replace("\n", " "))
    return "".join(_SPECIAL.get(run) or rf"\text{{{run}}}" for run in runs if run)


def symbol(name: str) -> str:
    if name.startswith("e_") and name[2:]:
        return rf"\varepsilon_{{{symbol(name[2:])}}}"
    short = re.fullmatch(r"([A-Za-z])([0-9]*)", name)
    if not short:
        return f"{{{words(name)}}}"
    letter, digits = short.groups()
    return f"{letter}_{{{digits}}}" if digits else letter


class _Printer(LatexPrinter):  # type: ignore[misc]
    def _print_Symbol(self, expr: Expr, style: str = "") -> str:
        return symbol(expr.name)

    def _print_Label(self, expr: Expr) -> str:
        return words(f"“{expr.name}”")

    def _print_Rational(self, expr: Expr) -> str:
        text = printing.text(expr)
        if "/" in text:
            return str(super()._print_Rational(expr))
        if "e" in text:  # as in 1e-7
            return words(text)
        return text

    def _print_Mul(self, expr: Expr) -> str:
        factor, rest = expr.as_coeff_Mul()
        if factor.is_Rational and "." in printing.text(factor):
            return rf"{self._print(factor)} \cdot {self.parenthesize(rest, printing.FACTOR_PRECEDENCE)}"
        return str(super()._print_Mul(expr))

    def _print_Function(self, expr: Expr, exp: str | None = None) -> str:
        if expr.func not in _OPERATORS:
            return str(super()._print_Function(expr, exp))
        text = _OPERATORS[expr.func].format(*map(self._print, expr.args))
        return f"{text}^{{{exp}}}" if exp else text


def latex(model: Model) -> str:
    """An `aligned` environment, in which a mechanism that is no equation is a function f."""
    lines = []
    noises_by_law: dict[str, dict[str, None]] = defaultdict(dict)
    for name in model.ordered(model.parents):
        lines.append(_line(model, name))
        for noise, law in model.noises(name).items():
            if law:
                noises_by_law[words(law)][symbol(noise)] = None
    lines += [rf"{', '.join(noises)} &\sim {law}" for law, noises in noises_by_law.items()]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _line(model: Model, name: str) -> str:
    mechanism = model.mechanisms.get(name)
    if isinstance(mechanism, Equation):
        right = _Printer({"mul_symbol": "dot"}).doprint(mechanism.expr)
    else:
        inputs = ", ".join(map(symbol, [*model.parents[name], *model.noises(name)]))
        right = f"f_{{{symbol(name)}}}({inputs})"
    remarks = []
    if name in model.latent:
        remarks.append("latent")
    if name in model.fits:
        remarks.append("fitted")
    if mechanism is None:
        remarks.append("unknown")
    line = f"{symbol(name)} &:= {right}"
    if remarks:
        line += rf" && \text{{{', '.join(remarks)}}}"
    return line
