"""A model's equations as LaTeX."""

from __future__ import annotations

import re
from collections import defaultdict

from sympy.printing.latex import LatexPrinter

from noiseid.model.model import Model
from noiseid.symbolic import printing
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.expressions import Expr
from noiseid.views.terminal import printable

MOST_LINES = 50

# Inside \text, TeX, MathJax and KaTeX disagree on escapes. Outside it they agree.
_SPECIAL = {sign: "\\" + sign for sign in "$%&#_{}"}
_SPECIAL |= {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": "{<}", ">": "{>}", "`": "'"}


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
    if short := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return f"{short[1]}_{{{short[2]}}}" if short[2] else name
    return f"{{{words(name)}}}"


class _Printer(LatexPrinter):  # type: ignore[misc]
    def _print_Symbol(self, expr: Expr, style: str = "") -> str:
        return symbol(expr.name)

    def _print_Label(self, expr: Expr) -> str:
        return words(f"“{expr.name}”")

    def _print_Rational(self, expr: Expr) -> str:
        return (
            str(super()._print_Rational(expr))
            if "/" in (text := printing.text(expr))
            else words(text)
            if "e" in text
            else text
        )

    def _print_Mul(self, expr: Expr) -> str:
        factor, rest = expr.as_coeff_Mul()
        if factor.is_Rational and "." in printing.text(factor):
            return rf"{self._print(factor)} \cdot {self.parenthesize(rest, 45)}"
        return str(super()._print_Mul(expr))

    def _print_Function(self, expr: Expr, exp: str | None = None) -> str:
        forms = {"Less": r"\left[{} < {}\right]", "Equal": r"\left[{} = {}\right]"}
        forms["If"] = r"\left({1} \text{{ if }} {0} \text{{ else }} {2}\right)"
        if form := forms.get(type(expr).__name__):
            return form.format(*map(self._print, expr.args)) + f"^{{{exp}}}" * bool(exp)
        return str(super()._print_Function(expr, exp))


def latex(model: Model) -> str:
    """An `aligned` environment, in which a mechanism that is no equation is a function f."""
    printer, lines, laws = _Printer({"mul_symbol": "dot"}), [], defaultdict[str, dict[str, None]](dict)
    for name in model.ordered(model.parents):
        mechanism, noises = model.mechanisms.get(name), model.noises(name)
        if isinstance(mechanism, Equation):
            right = printer.doprint(mechanism.expr)
        else:
            right = f"f_{{{symbol(name)}}}({', '.join(map(symbol, [*model.parents[name], *noises]))})"
        remarks = (
            ["latent"] * (name in model.latent) + ["fitted"] * (name in model.fits) + ["unknown"] * (not mechanism)
        )
        lines.append(f"{symbol(name)} &:= {right}" + rf" && \text{{{', '.join(remarks)}}}" * bool(remarks))
        for noise, law in noises.items():
            if law:
                laws[words(law)][symbol(noise)] = None
    lines += [rf"{', '.join(noises)} &\sim {law}" for law, noises in laws.items()]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"
