"""The answer as a formula in the observed variables."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import sympy

from noiseid.model.errors import NoiseIdError, listing
from noiseid.planning.network import Network
from noiseid.planning.shrinking import simplified
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.expressions import Expr
from noiseid.symbolic.inversion import VALUE, inverse

MAX_SIZE = 2_000
MAX_DEPTH = 60


@dataclass
class Derivation:
    noises: dict[str, Expr] = field(default_factory=dict)
    """Abduction: each noise that the evidence fixes."""
    values: dict[str, Expr] = field(default_factory=dict)
    """Action and prediction: each other node, by key."""
    outputs: dict[str, Expr] = field(default_factory=dict)


def derive(network: Network) -> Derivation:
    """Solve each observed equation for a noise and substitute. Refuses unless every open noise cancels.

    It holds wherever its denominators are not 0. A hard intervention with one value per row is left as
    a symbol, named by its key.
    """
    found, open_ = Derivation(), set[str]()
    constants = {at: value for at, value in network.settings.items() if value is not None and not np.ndim(value)}
    found.values |= {at: ex.adopt(ex.lift(value)) for at, value in constants.items()}
    for at in sorted(network.nodes, key=lambda at: at != network.nodes[at].name):
        node = network.nodes[at]
        if not isinstance(node.rule, Equation):
            raise NoiseIdError(
                f"{node.name} has no equation, so there is no formula. Give it one, or fit with backend='linear'."
            )
        inputs = {parent: found.values.get(source, ex.symbol(source)) for parent, source in node.inputs.items()}
        solved = {noise: found.noises[noise] for noise in node.rule.noises if noise in found.noises}
        form = _bounded(ex.substitute(node.rule.expr, inputs | solved), node.name)
        unknown = sorted(
            filter(network.laws.__contains__, ex.names(form)), key=lambda n: (n not in node.rule.noises, n)
        )
        if at not in network.columns:
            found.values[at] = form
            open_ |= {at} if unknown else set()
            continue
        for noise in unknown:
            if (formula := inverse(form, noise)) not in (None, sympy.nan):
                root = ex.substitute(formula, {VALUE: ex.symbol(at)})
                for other in open_:
                    table = found.noises if other in found.noises else found.values
                    table[other] = _bounded(ex.substitute(table[other], {noise: root}), node.name)
                found.noises[noise] = root
                open_ |= {noise} if len(unknown) > 1 else set()
                break
    for label, at in network.outputs.items():
        found.outputs[label] = form = simplified(found.values.get(at, ex.symbol(at)))
        if left := sorted(filter(network.laws.__contains__, ex.names(form))):
            raise NoiseIdError(
                f"{label} has no formula: it depends on {listing(left)}, which the observed variables do not "
                "give in closed form. Use counterfactual() or distribution()."
            )
    return found


def _bounded(form: Expr, name: str) -> Expr:
    layer = {form}
    for _ in range(MAX_DEPTH):
        layer = {arg for part in layer for arg in part.args}
    if layer or ex.exceeds(form, MAX_SIZE):
        raise NoiseIdError(
            f"The formula outgrows its limit at {name} ({MAX_SIZE:,} terms, nested {MAX_DEPTH} deep). "
            "Use counterfactual(), which works variable by variable."
        )
    return form.n() if ex.bits(form) > ex.MAX_BITS else form
