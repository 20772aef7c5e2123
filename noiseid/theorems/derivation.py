"""An answer worked out step by step, as text and as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import sympy
from sympy.printing.latex import latex_escape

from noiseid.inference.formulas import derive
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.query import Ref
from noiseid.planning.requisites import Requisites
from noiseid.symbolic import expressions as ex
from noiseid.symbolic import printing
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.simplification import simplified


def steps(plan: Requisites, unit: Mapping[str, Any]) -> tuple[str, str]:
    """A primed name is a counterfactual value. With a unit's values, the last step puts them in."""
    try:
        found = derive(plan.network)
    except NoiseIdError as error:
        return f"No derivation. {error}", ""
    world, nodes = plan.query.world, plan.network.nodes

    def shown(ref: Ref) -> Expr:
        if ref.factual or ref not in found.values:
            return ex.symbol(ref.name)
        return ex.symbol(f"{ref.name}'" if ref.world == world else f"{ref.name}_unshifted'")

    lines: list[tuple[str, Expr, Expr]] = [("Abduction", shown(noise), form) for noise, form in found.noises.items()]
    for ref, form in found.values.items():
        node = nodes.get(ref)
        if node and node.equation:
            form = ex.substitute(node.equation.expr, {name: shown(source) for name, source in node.inputs.items()})
        lines.append(("Action" if ref.name in world.actions and not ref.factual else "Prediction", shown(ref), form))
    lines += [("Answer", ex.symbol(f"{name}'"), form) for name, form in found.outputs.items()]
    values = {name: ex.adopt(ex.lift(value)) for name, value in unit.items()}
    for name, form in found.outputs.items() if unit else ():
        lines.append(("For this unit", ex.symbol(f"{name}'"), simplified(ex.substitute(form, values))))
    lines = [(step, a, b) for step, a, b in lines if a != b and b is not sympy.nan]
    first = f"abduct {listing(sorted(plan.noises))}"
    text = [f"{'Pre-abduction':15}{first}", *(f"{step:15}{_plain(a)} = {_plain(b)}" for step, a, b in lines)]
    rows = [rf"&\text{{Pre-abduction}} & &\text{{{latex_escape(first)}}}"]
    rows += [rf"&\text{{{step}}} & {_latex(a)} &= {_latex(b)}" for step, a, b in lines]
    return "\n".join(text), "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"


def _plain(form: Expr) -> str:
    return re.sub(r"`(\w+')`", r"\1", printing.text(form))


def _latex(form: Expr) -> str:
    form, names = ex.export(form), {}
    for symbol in form.free_symbols:
        stem = symbol.name.rstrip("'")
        simple = re.fullmatch(r"[A-Za-z](_[A-Za-z0-9]+|\d*)", stem)
        shown = sympy.latex(sympy.Symbol(stem)) if simple else rf"\text{{{latex_escape(stem)}}}"
        names[symbol] = shown if stem == symbol.name else f"{{{shown}'}}"
    return str(sympy.latex(form, symbol_names=names))
