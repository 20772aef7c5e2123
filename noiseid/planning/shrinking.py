"""Dropping what the equations prove not to matter. Sampling only picks what to try to prove."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from sympy.simplify.fu import TR6

from noiseid.model.errors import NoiseIdError
from noiseid.model.model import Model
from noiseid.planning.network import Network, Node, in_order
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr

MAX_SIZE = 40
"""A node whose formula in the noises is larger than this is not substituted into its children."""
MAX_INLINED = 500
"""In a network with more copies than this, only constants are substituted."""
MAX_PROOFS = 20
MAX_TERMS = 2_000


def shrink(model: Model, copies: Network, unit: Mapping[str, Any]) -> Network:
    """Rewrite each copy whose value provably ignores a noise or a column; `unit` fixes observed values."""
    fixed = {**copies.settings, **unit}
    forms = {at: ex.adopt(ex.lift(value)) for at, value in fixed.items() if value is not None and not np.ndim(value)}
    nodes, rewritten, proofs = dict(copies.nodes), set(copies.rewritten), MAX_PROOFS
    for at, node in copies.nodes.items():
        rule = node.rule
        if not isinstance(rule, Equation) or (node.original and node.name in model.fits):
            continue
        inputs = {parent: forms.get(source, ex.symbol(source)) for parent, source in node.inputs.items()}
        leaves = {name for form in inputs.values() for name in ex.names(form)} | set(rule.noises)
        try:
            form = ex.substitute(rule.expr, inputs)
            if proofs and _seems_reducible(form):
                form, proofs = simplified(form), proofs - 1
        except NoiseIdError:  # too large to work out
            continue
        if form.has(sympy.nan) and not rule.expr.has(sympy.nan):
            continue
        kept = ex.names(form)
        if leaves - kept - rule.params:
            noises = {noise: copies.laws[noise] for noise in sorted(kept) if noise in copies.laws}
            parents = [name for name in sorted(kept) if name in nodes or name in fixed or name in model.parents]
            nodes[at] = Node(node.name, Equation(form, tuple(parents), noises), {p: p for p in parents}, node.original)
            rewritten.add(at)
        if not ex.exceeds(form, MAX_SIZE if len(nodes) <= MAX_INLINED else 1) and not _cuts_a_noise(form, copies):
            forms[at] = form
    if rewritten == copies.rewritten and all(nodes[at] is copies.nodes[at] for at in rewritten):
        return copies
    nodes = in_order(nodes, copies.outputs.values())
    read = {source for node in nodes.values() for source in node.inputs.values()} | {*copies.outputs.values()}
    return replace(
        copies, nodes=nodes, columns=(read | unit.keys()) & copies.columns, rewritten=rewritten & nodes.keys()
    )


def _cuts_a_noise(form: Expr, copies: Network) -> bool:
    """Whether it is a step in a continuous noise. The engine enumerates one such noise in each node, not two."""
    stepped = {name for step in form.atoms(ex.Less, sympy.floor) for name in ex.names(step)}
    return any(law and not law.finite for law in map(copies.laws.get, stepped))


def _seems_reducible(form: Expr) -> bool:
    """Whether some name that occurs twice made no difference at a few arbitrary points."""
    counts = Counter(part.name for part in sympy.preorder_traversal(form) if type(part) is sympy.Symbol)
    repeated = [name for name, count in counts.items() if count > 1]
    if not repeated:
        return False
    points = np.random.default_rng(0).uniform(0.2, 1.2, (len(counts) + 1, 1, 4))
    moved = np.arange(len(repeated) + 1)[:, None] - 1
    inputs = {
        name: point + (moved == repeated.index(name)) * points[-1] if name in repeated else point
        for name, point in zip(counts, points, strict=False)
    }
    values = evaluate(form, inputs)
    return values.dtype != object and bool(np.isclose(values[1:], values[0], 1e-11, 1e-13).all(axis=1).any())


def simplified(form: Expr) -> Expr:
    """An equal expression in as few names as bounded work can find."""
    if terms(form) > MAX_TERMS:
        return form
    options = [form, sympy.expand(form)]
    if not ex.exceeds(form, 60) and terms(form) < 50 and not form.has(ex.If, ex.Less, ex.Equal, ex.rank, ex.quantile):
        options.append(sympy.cancel(options[1]))
        if form.has(sympy.cos):  # as 1 - sin**2; trigsimp factorises, which has no bound
            options.append(sympy.expand(TR6(options[1])))
    return min(options, key=lambda option: len(ex.names(option)))


def terms(expr: Expr) -> float:
    """A bound on the terms that expanding the expression goes through."""
    inner = [terms(arg) for arg in expr.args]
    if expr.is_Mul:
        return min(math.prod(inner), 1e9)
    if expr.is_Pow and expr.exp.is_Rational:
        return min(max(inner[0], 1.2) ** min(math.ceil(abs(expr.exp)), 30), 1e9) if expr.base.args else 1
    return float(sum(inner)) or 1
