"""Gaussian conditioning: exact answers where all that is unknown is affine in normal noises, singular cases included.

Each row has one particle, which holds the posterior means. An affine rule takes its inputs' means to its own, so
`predict` needs nothing more. Beside each uncertain value stands its loading on the noises, for its variance.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

import numpy as np
import sympy

from noiseid.inference.batch import Batch, Effort
from noiseid.inference.belief import Belief
from noiseid.inference.outcome import Attempt, Outcome
from noiseid.inference.predict import predict
from noiseid.model import measure
from noiseid.model.kind import Array, Columns, blank, some
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism
from noiseid.model.numbers import SMALLEST_SCALE, close, divided, floats
from noiseid.model.posterior import Posterior
from noiseid.model.query import Ref
from noiseid.planning.network import Node
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr

MAX_NOISES = 2_000
MAX_EXACT = 40
"""With more normal noises than this, the arithmetic is in floats."""
NO_VARIANCE = 1e-20
"""A variance below this share of the terms that made it is rounding."""
REACH = 4
"""A normal value is taken to reach this many standard deviations, which is about as far as a sample of it does."""


def condition(batch: Batch, effort: Effort) -> Attempt:
    """Answers every row or none."""
    normal = {noise: law for noise, law in batch.network.laws.items() if law and law.normal}
    if not 0 < len(normal) <= MAX_NOISES or not any(node.equation for node in batch.network.nodes.values()):
        return Attempt.declined(len(batch))
    conditioning = Conditioning(batch.in_floats() if len(normal) > MAX_EXACT else batch, normal)
    if not conditioning.abduct():
        return Attempt.declined(len(batch))
    return predict(Gaussian(conditioning))


@dataclass(frozen=True)
class Loading:
    """How a value varies with the standardised noises. The first axis is the row, or has length 1."""

    weights: Array
    size: Array
    """The standard deviation, had no terms cancelled."""

    def __add__(self, other: Loading) -> Loading:
        return Loading(self.weights + other.weights, self.size + other.size)

    def times(self, slope: Array) -> Loading:
        return Loading(slope[:, None] * self.weights, abs(floats(slope)) * self.size)


@lru_cache(maxsize=2**12)
def _slopes(expr: Expr, unknown: tuple[str, ...]) -> list[Expr] | None:
    """The coefficient of each unknown; None unless the expression is affine in them."""
    symbols = [ex.symbol(name) for name in unknown]
    for call in expr.atoms(sympy.Function, sympy.Max, sympy.Min):
        deciding = call.args[0] if isinstance(call, ex.If) else call
        if deciding.has(*symbols):
            return None
    slopes = [expr.diff(symbol) for symbol in symbols]
    return None if any(slope.has(*symbols) for slope in slopes) else slopes


def slopes(batch: Batch, node: Node, unknown: Mapping[str, Loading], inputs: Columns) -> list[Array] | None:
    """The same in each row, for a node."""
    formulas = _slopes(node.equation.expr, tuple(unknown)) if node.equation else None
    return None if formulas is None else [evaluate(formula, inputs, batch.exact) for formula in formulas]


def total(loadings: Mapping[str, Loading], slopes: list[Array]) -> Loading:
    first, *rest = (loading.times(slope) for loading, slope in zip(loadings.values(), slopes, strict=True))
    return sum(rest, first)


class Conditioning:
    """Abduction. Each observation adds a direction to an orthogonal basis of what is known about the noises."""

    def __init__(self, batch: Batch, normal: Mapping[Ref, Law]) -> None:
        self.batch = batch
        self.noises = list(normal)
        self.prior_means = dict(batch.given)
        """Of all that is known, or affine in the noises."""
        self.loadings: dict[Ref, Loading] = {}
        """Of the latter."""
        dtype = object if batch.exact else float
        for index, (noise, law) in enumerate(normal.items()):
            mean, sd = (evaluate(ex.lift(arg), {}, batch.exact) for arg in law.args)
            weights = np.zeros((1, len(normal)), dtype)
            weights[:, index] = sd
            self.prior_means[noise] = self._in_each_row(mean)
            self.loadings[noise] = Loading(weights, floats(sd))
        self.shift = np.zeros((len(batch), len(normal)), dtype)
        """The posterior mean of the standardised noises."""
        self.basis = np.zeros((1, 0, len(normal)), dtype)
        self.duals = self.basis
        self.entangled: set[Ref] = set()
        """The noises that some loading holds, which can no longer be solved for alone."""

    def abduct(self) -> bool:
        """Condition on all the evidence, if it has the right form."""
        network = self.batch.network
        for ref, node in network.nodes.items():
            if not ref.factual:
                continue
            if ref in network.evidence:
                if not self._solve_alone(ref, node) and not self._observe(ref, node):
                    return False
            elif found := self._carry(node):
                self.prior_means[ref], loading = found
                if loading:
                    self.loadings[ref] = loading
        return True

    def _carry(self, node: Node) -> tuple[Array, Loading | None] | None:
        """The prior mean of the node's value, and its loading if it has one. None unless it is affine in the noises."""
        if any(source not in self.prior_means for source in node.inputs.values()):
            return None
        inputs = {name: self.prior_means[source] for name, source in node.inputs.items()}
        unknown = {name: self.loadings[source] for name, source in node.inputs.items() if source in self.loadings}
        loading = None
        if unknown:
            found = slopes(self.batch, node, unknown, inputs)
            if found is None:
                return None
            self.entangled.update(node.noises.values())
            loading = total(unknown, found)
        mean = self._in_each_row(self.batch.rule(node).predict(inputs))
        return None if some(blank(mean)) else (mean, loading)

    def _solve_alone(self, ref: Ref, node: Node) -> bool:
        """Abduct a continuous noise of any law, if it is the node's one unknown and one value fits each row."""
        inputs = {name: self.prior_means[source] for name, source in node.inputs.items() if self._known(source)}
        unknown = node.inputs.keys() - inputs.keys()
        if len(unknown) != 1 or not unknown <= node.noises.keys():
            return False
        (name,) = unknown
        noise = node.noises[name]
        law = node.rule.noises[name]
        if noise in self.entangled or (law and law.finite):
            return False
        points = Posterior.of(cast(Mechanism, self.batch.rule(node)), self.batch.given[ref], inputs).point()
        if not measure.within(law, points).all():
            return False
        self.prior_means[noise] = points
        self.loadings.pop(noise, None)
        return True

    def _known(self, ref: Ref) -> bool:
        return ref in self.prior_means and ref not in self.loadings

    def _observe(self, ref: Ref, node: Node) -> bool:
        found = self._carry(node) if node.equation else None
        if found is None:
            return False
        prior_mean, loading = found
        loading = loading or Loading(0 * self.shift[:1], np.zeros(1))
        value = self.batch.given[ref]
        mean = self.posterior_mean(prior_mean, loading)
        direction = self._unexplained(loading)
        variance = _variance(direction, loading.size)
        fixed = variance == 0
        contradicted = np.flatnonzero(fixed & ~close(mean, value, loading.size + SMALLEST_SCALE))
        if len(contradicted):
            raise self.batch.impossible(ref, contradicted[0])
        dual = divided(direction, np.where(fixed, 1, variance)[:, None]) * ~fixed[:, None]
        self.shift = self.shift + (value - mean)[:, None] * dual
        self.basis = _extended(self.basis, direction)
        self.duals = _extended(self.duals, dual)
        return True

    def posterior_mean(self, prior_mean: Array, loading: Loading) -> Array:
        return np.asarray(prior_mean + (loading.weights * self.shift).sum(axis=1))

    def variance(self, loading: Loading) -> Array:
        """In each row, given the evidence."""
        return self._in_each_row(_variance(self._unexplained(loading), loading.size))

    def _unexplained(self, loading: Loading) -> Array:
        """The part of a loading that the evidence so far leaves open."""
        rest = loading.weights[:, None, :]
        for _ in range(1 if self.batch.exact else 2):  # projecting twice keeps floats orthogonal
            rest = rest - (rest @ self.duals.swapaxes(1, 2)) @ self.basis
        return rest[:, 0]

    def _in_each_row(self, values: Array) -> Array:
        return np.broadcast_to(values, (len(self.batch), *values.shape[1:]))


def _variance(direction: Array, size: Array) -> Array:
    variance = (direction**2).sum(axis=1)
    return np.where(floats(variance) <= NO_VARIANCE * size**2, 0, variance)


def _extended(vectors: Array, vector: Array) -> Array:
    return np.concatenate([np.broadcast_to(vectors, (len(vector), *vectors.shape[1:])), vector[:, None]], axis=1)


class Gaussian(Belief):
    def __init__(self, conditioning: Conditioning) -> None:
        super().__init__(conditioning.batch)
        self.conditioning = conditioning
        self.loadings: dict[Ref, Loading] = {}
        """Of the values that may be uncertain."""
        for noise in self.network.laws.keys() & conditioning.prior_means.keys():
            self.table.values[noise] = conditioning.prior_means[noise]
        for index, noise in enumerate(conditioning.noises):
            if loading := conditioning.loadings.get(noise):
                moved = loading.weights[:, index] * conditioning.shift[:, index]
                self.table.values[noise] = self.table[noise] + moved
                self.loadings[noise] = loading

    def _variance(self, loading: Loading) -> Array:
        return self.conditioning.variance(loading)[self.table.row]

    def prepare(self, ref: Ref) -> bool:
        node = self.network.nodes[ref]
        known = all(noise in self.table for noise in node.noises.values())
        if known and self._propagate(ref, node):
            return True
        # A rule of any form will do for an input that the evidence has fixed, which costs more to find out.
        for source in node.inputs.values():
            if source in self.loadings and not some(self._variance(self.loadings[source]) != 0):
                del self.loadings[source]
        if not (known and self._propagate(ref, node)):
            self.give_up(np.ones(len(self.table), bool))
        return True

    def _propagate(self, ref: Ref, node: Node) -> bool:
        """Give the node its loading, if it is affine in its uncertain inputs."""
        uncertain = {name: self.loadings[source] for name, source in node.inputs.items() if source in self.loadings}
        if not uncertain:
            return True
        found = slopes(self.batch, node, uncertain, self.inputs(ref))
        if found is None:
            return False
        self.loadings[ref] = total(uncertain, [self._by_row(slope) for slope in found])
        return True

    def _by_row(self, values: Array) -> Array:
        """Loadings keep a place for the rows that were refused."""
        if len(values) == 1 or self.table.plain:
            return values
        whole = np.zeros(len(self.batch), values.dtype)
        whole[self.table.row] = values
        return whole

    def differ(self, copy: Ref, factual: Ref) -> Array:
        differ = super().differ(copy, factual)
        signs = {ref: np.array([sign]) for ref, sign in ((copy, 1), (factual, -1)) if ref in self.loadings}
        if not signs or differ.all():
            return differ
        first, *rest = (self.loadings[ref].times(sign) for ref, sign in signs.items())
        return np.asarray(differ | (self._variance(sum(rest, first)) != 0))

    def span(self, ref: Ref) -> tuple[Array, Array]:
        mean = self.table[ref]
        if ref not in self.loadings:
            return mean, mean
        variance = floats(self._variance(self.loadings[ref]))
        if not some(variance != 0):
            return mean, mean
        reach = REACH * np.sqrt(variance)
        return floats(mean) - reach, floats(mean) + reach

    def passed(self, ref: Ref) -> None:
        super().passed(ref)
        for expired in self.network.expiring[ref]:
            self.loadings.pop(expired, None)

    def outcome(self) -> Outcome:
        outputs = self.network.outputs.items()
        variances = {label: self._variance(self.loadings[ref]) for label, ref in outputs if ref in self.loadings}
        uncertain = {label: variance for label, variance in variances.items() if some(variance != 0)}
        return replace(super().outcome(), variances=uncertain)
