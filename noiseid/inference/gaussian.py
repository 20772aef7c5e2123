"""Exact answers where all that is unknown is affine in normal noises, singular cases included."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np
import sympy

from noiseid.inference.batch import Batch, Outcome
from noiseid.inference.outside import extreme_noise, strange_parents
from noiseid.model import measure
from noiseid.model.kind import Array
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.mechanism import Mechanism, Pieces
from noiseid.model.numbers import close, divided, floats
from noiseid.planning.network import Node
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr

MAX_NOISES = 2_000
MAX_EXACT = 40
"""With more normal noises than this, the arithmetic is in floats."""
_ROUNDING = 1e-20
"""A variance below this share of the terms that made it is rounding."""


@dataclass(frozen=True)
class Affine:
    """`offset + loading @ noises`, with standard normal noises. The first axis is the row, or has length 1."""

    offset: Array
    loading: Array
    size: Array
    """The standard deviation, had no terms cancelled."""


@lru_cache(maxsize=2**12)
def _coefficients(expr: Expr, unknown: tuple[str, ...]) -> list[Expr] | None:
    """The constant term, then the coefficient of each unknown; None unless the expression is affine in them."""
    symbols = [ex.symbol(name) for name in unknown]
    for call in expr.atoms(sympy.Function, sympy.Max, sympy.Min):
        if (call.args[0] if isinstance(call, ex.If) else call).has(*symbols):
            return None
    slopes = [expr.diff(symbol) for symbol in symbols]
    if any(slope.has(*symbols) for slope in slopes):
        return None
    return [ex.substitute(expr, dict.fromkeys(unknown, sympy.S.Zero)), *slopes]


class Conditioning:
    """Each observation adds a direction to an orthogonal basis of what is known about the noises."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.known = batch, dict(batch.given)
        dtype = object if batch.exact else float
        laws = {
            noise: law for noise, law in batch.network.laws.items() if law and law.family == "Normal" and not law.shape
        }
        self.forms: dict[str, Affine] = {}
        for index, (noise, law) in enumerate(laws.items()):
            mean, sd = (evaluate(ex.lift(arg), {}, batch.exact) for arg in law.args)
            self.forms[noise] = Affine(
                mean, (np.arange(len(laws)) == index).astype(int).astype(dtype) * sd[:, None], floats(sd)
            )
        self.mean = np.zeros((len(batch), len(laws)), dtype)
        self.basis = np.zeros((1, 0, len(laws)), dtype)
        self.duals = self.basis
        self.touched: set[str] = set()

    def run(self) -> Outcome | None:
        nodes, network = self.batch.network.nodes, self.batch.network
        for at in sorted(nodes, key=lambda at: at != nodes[at].name):
            if not self._step(at, nodes[at]):
                return None
        values, variances = {}, {}
        for label, at in network.outputs.items():
            if at in self.known:
                values[label] = self._rows(self.known[at])
            else:
                values[label], variances[label] = map(self._rows, self._moments(self.forms[at])[:2])
        if any((column != column).any() for column in values.values()):
            return None
        certain = Outcome.certain(self.batch.ids, values, self.batch.exact)
        return Outcome(certain.row, certain.weight, values, certain.draws, variances)

    def _step(self, at: str, node: Node) -> bool:
        rule, observed = self.batch.rule(node), at in self.batch.network.columns
        sources = dict(node.inputs) | {noise: noise for noise in rule.noises}
        means = {}
        for name, source in sources.items() if at != node.name else ():
            if source not in self.known and source in self.forms:
                means[name], variance, _ = self._moments(self.forms[source])
                if not variance.any():
                    self.known[source] = means[name]
        inputs = {name: self._rows(self.known[source]) for name, source in sources.items() if source in self.known}
        unknown = tuple(name for name in sources if name not in inputs)
        if at != node.name:
            self._watch(node, inputs | means)
        if not unknown and not observed:
            self.known[at] = rule.predict(inputs)
            return True
        alone = observed and len(unknown) == 1 and unknown[0] in rule.noises and unknown[0] not in self.touched
        if alone and self._solve(node, cast(Mechanism, rule), unknown[0], inputs):
            return True
        if not isinstance(rule, Equation) or any(sources[name] not in self.forms for name in unknown):
            return False
        if (coefficients := _coefficients(rule.expr, unknown) if unknown else [rule.expr]) is None:
            return False
        self.touched.update(unknown)
        offset, *slopes = (rule.evaluate(coefficient, inputs) for coefficient in coefficients)
        terms = list(zip(slopes, (self.forms[sources[name]] for name in unknown), strict=True))
        self.forms[at] = form = Affine(
            sum((slope * term.offset for slope, term in terms), offset),
            sum((slope[:, None] * term.loading for slope, term in terms), 0 * self.mean[:1]),
            sum((abs(floats(slope)) * term.size for slope, term in terms), np.zeros(1)),
        )
        if observed:
            self._observe(at, form)
        return True

    def _watch(self, node: Node, inputs: dict[str, Array]) -> None:
        """Note the rows in which a fitted mechanism is run outside its training data, going by their means."""
        if not (fit := self.batch.watched(node)):
            return
        rows = np.arange(len(self.batch))
        self.batch.note(strange_parents(node.name, fit, {name: self._rows(x) for name, x in inputs.items()}), rows)
        if node.name in self.batch.network.nodes:  # the noise was abducted at the factual parents
            factual = {name: self.known.get(name) for name in node.inputs}
            for name in [name for name, values in factual.items() if values is None and name in self.forms]:
                factual[name] = self._moments(self.forms[name])[0]
            known = {name: self._rows(values) for name, values in factual.items() if values is not None}
            causes = strange_parents(node.name, fit, known)
            for noise, law in node.rule.noises.items():
                if law == STANDARD_NORMAL and noise in inputs:
                    causes |= extreme_noise(node.name, fit, self._rows(inputs[noise]), self._rows(inputs[noise]))
            self.batch.note(causes, rows)

    def _solve(self, node: Node, rule: Mechanism, noise: str, inputs: dict[str, Array]) -> bool:
        """Abduct a noise of any law, if exactly one value fits each row."""
        law = rule.noises[noise]
        if law and law.finite:
            return False
        found = rule.abduct(self.known[node.name], inputs)
        if isinstance(found, Pieces) and len(found.rows) == len(self.batch) and (np.diff(found.rows) == 1).all():
            found = found.low if (found.low == found.high).all() else found
        if not isinstance(found, np.ndarray) or not measure.within(law, found).all():
            return False
        self.known[noise] = found
        return True

    def _observe(self, name: str, form: Affine) -> None:
        mean, variance, direction = self._moments(form)
        value, fixed = self.known[name], variance == 0
        for row in np.flatnonzero(fixed & ~close(mean, value, form.size + 1e-3))[:1]:
            raise self.batch.impossible(name, row)
        dual = divided(direction, np.where(fixed, 1, variance)[:, None]) * ~fixed[:, None]
        self.mean = self.mean + (value - mean)[:, None] * dual
        self.basis, self.duals = (
            np.concatenate([np.broadcast_to(old, (len(dual), *old.shape[1:])), new[:, None]], axis=1)
            for old, new in ((self.basis, direction), (self.duals, dual))
        )

    def _moments(self, form: Affine) -> tuple[Array, Array, Array]:
        """The mean and variance given the evidence so far, and the part of the loading that it leaves open."""
        rest = form.loading[:, None, :]
        for _ in range(1 if self.batch.exact else 2):  # projecting twice keeps floats orthogonal
            rest = rest - (rest @ self.duals.swapaxes(1, 2)) @ self.basis
        variance = (rest[:, 0] ** 2).sum(axis=1)
        rounding = floats(variance) <= _ROUNDING * form.size**2
        return (
            form.offset + (form.loading * self.mean).sum(axis=1),
            np.where(rounding, 0, variance),
            rest[:, 0],
        )

    def _rows(self, values: Array) -> Array:
        return np.broadcast_to(values, (len(self.batch), *values.shape[1:]))


def condition(batch: Batch) -> Outcome | None:
    """The outputs' normal laws, or None if the network is not of this form."""
    normal = sum(1 for law in batch.network.laws.values() if law and law.family == "Normal" and not law.shape)
    if not 0 < normal <= MAX_NOISES or not any(isinstance(n.rule, Equation) for n in batch.network.nodes.values()):
        return None
    return Conditioning(batch.in_floats() if batch.exact and normal > MAX_EXACT else batch).run()
