"""Levenberg-Marquardt on a penalised likelihood, with penalties set by the evidence (MacKay, 1992)."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from noiseid.fitting.conditioner import NETWORK, Conditioner, Term
from noiseid.fitting.encoding import CHUNK, MAIN, ONE, Design
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Training

Derivatives = dict[str, Array]
"""For each slot an array of shape (outputs, 3, rows): the gradient of each row's loss, and two vectors
whose outer products add up to its curvature."""
Likelihood = Callable[[Mapping[str, Array], Array], tuple[float, Callable[[], Derivatives]]]
"""From the slots' outputs and the values: the total negative log-likelihood, and a way to its derivatives."""

TOLERANCE = 0.15
"""A gain in log-likelihood too small to go on for."""
KEPT_ROWS = 50_000
"""Up to this many rows, features are built once. Beyond, memory matters more."""


def shuffled(training: Training) -> tuple[Columns, Array]:
    """The parents and values in an order whose first rows are a sample that misses no rare cause.

    Each level of a parent, and each number's extremes, come early. Choosing on the parents biases nothing.
    """
    if len(training.values) <= CHUNK:
        return training.parents, training.values
    order = np.random.default_rng(training.seed).permutation(len(training.values))
    early = np.zeros(len(order), bool)
    for name, column in training.parents.items():
        if levels := training.kinds[name].levels:
            example = np.zeros(len(levels), int)
            example[positions(levels, column)[order]] = np.arange(len(order))
            early[example] = True
        else:
            early[[column[order].argmin(), column[order].argmax()]] = True
    order = np.r_[order[early], order[~early]]
    return take(training.parents, order), training.values[order]


def deadline(training: Training) -> float:
    return math.inf if training.time_budget is None else time.monotonic() + training.time_budget


@dataclass(frozen=True)
class Problem:
    """Rows to explain, and the moment at which to settle for what has been found."""

    likelihood: Likelihood
    design: Design
    values: Array
    deadline: float = math.inf

    @cached_property
    def _kept(self) -> list[tuple[slice, Design]]:
        return list(self.design.chunks())

    def chunks(self) -> Iterable[tuple[slice, Design]]:
        return self._kept if self.design.rows <= KEPT_ROWS else self.design.chunks()

    def head(self, rows: int) -> Problem:
        """The same for the first rows alone."""
        if rows >= self.design.rows:
            return self
        return replace(self, design=self.design.head(rows), values=self.values[:rows])

    @property
    def late(self) -> bool:
        return time.monotonic() > self.deadline


@dataclass(frozen=True)
class Estimate:
    """A conditioner with Laplace's approximation to the posterior of its weights."""

    conditioner: Conditioner
    penalties: Mapping[Term, float]
    """The precision of the normal prior on each term's weights."""
    loss: float
    gradient: Array
    curvature: Array
    """Like `loss` and `gradient`, of the likelihood alone."""

    @cached_property
    def spans(self) -> dict[Term, slice]:
        ends = np.cumsum([weights.size for weights in self.conditioner.weights.values()]).tolist()
        return dict(zip(self.conditioner.weights, map(slice, [0, *ends], ends), strict=False))

    @cached_property
    def flat(self) -> Array:
        return np.concatenate([weights.ravel() for weights in self.conditioner.weights.values()])

    @cached_property
    def ridge(self) -> Array:
        weights = self.conditioner.weights
        return np.repeat([self.penalties[term] for term in weights], [each.size for each in weights.values()])

    def at(self, flat: Array) -> Conditioner:
        shapes = self.conditioner.weights
        weights = {term: flat[span].reshape(shapes[term].shape) for term, span in self.spans.items()}
        return replace(self.conditioner, weights=weights)

    def cholesky(self, damping: float = 0) -> Array:
        # The share of the diagonal covers the rounding that would make collinear features indefinite.
        diagonal = self.ridge + damping + 1e-11 * self.curvature.diagonal()
        return np.asarray(lapack.dpotrf(self.curvature + np.diag(diagonal), lower=True)[0])

    @cached_property
    def root(self) -> Array:
        """The posterior covariance is root' root."""
        return np.asarray(lapack.dtrtri(self.cholesky(), lower=True)[0])

    @property
    def slope(self) -> Array:
        """The gradient of the objective."""
        return np.asarray(self.gradient + self.ridge * self.flat)

    @property
    def objective(self) -> float:
        return self.loss + float(self.ridge @ self.flat**2) / 2

    @cached_property
    def evidence(self) -> float:
        """The log-probability of the data under this structure."""
        return float(np.log(self.ridge * self.root.diagonal() ** 2).sum()) / 2 - self.objective


def jacobian(terms: Iterable[Term], derivatives: Derivatives, design: Design) -> tuple[Array, Array]:
    """The gradient in the terms' weights, and a matrix J for which J J' is the curvature."""
    pairs = [(derivatives[slot], design[block]) for slot, block in terms]
    matrix = np.empty((sum(len(d) * len(features) for d, features in pairs), 2, design.rows))
    gradients, start = [], 0
    for d, features in pairs:
        part = matrix[start : (start := start + len(d) * len(features))]
        np.multiply(d[:, None, 1:], features[:, None], out=part.reshape(len(d), len(features), 2, -1))
        gradients.append((d[:, 0] @ features.T).ravel())
    return np.concatenate(gradients), matrix.reshape(len(matrix), -1)


def differentiate(
    conditioner: Conditioner, outputs: Mapping[str, Array], derive: Callable[[], Derivatives]
) -> Derivatives:
    """The likelihood's derivatives, carried back to the hidden units."""
    derivatives = derive()
    if fed := [(slot, weights) for (slot, block), weights in conditioner.weights.items() if block == NETWORK]:
        above = np.concatenate([derivatives[slot] for slot, _ in fed])
        back = np.dot(np.concatenate([weights for _, weights in fed]).T, above.reshape(len(above), -1))
        derivatives["hidden"] = back.reshape(len(back), 3, -1) * outputs["hidden"][:, None]
    return derivatives


@np.errstate(all="ignore")
def measure(
    problem: Problem, conditioner: Conditioner, penalties: Mapping[Term, float], ceiling: float = math.inf
) -> Estimate | None:
    """The estimate at these weights, unless their loss is over the ceiling or not finite."""
    size = sum(weights.size for weights in conditioner.weights.values())
    loss, gradient, curvature = 0.0, np.zeros(size), np.zeros((size, size))
    for rows, design in problem.chunks():
        outputs = conditioner(design)
        part, derive = problem.likelihood(outputs, problem.values[rows])
        loss += part
        if not math.isfinite(loss) or (rows.stop == problem.design.rows and loss >= ceiling):
            return None
        slope, matrix = jacobian(conditioner.weights, differentiate(conditioner, outputs, derive), design)
        gradient += slope
        curvature += matrix @ matrix.T
    return Estimate(conditioner, penalties, loss, gradient, curvature) if np.isfinite(curvature).all() else None


def optimise(problem: Problem, estimate: Estimate, steps: int) -> Estimate:
    """Descend until two steps running gain less than the tolerance."""
    damping, gained = 1e-3 if ("hidden", ONE) in estimate.spans else 1e-6, math.inf
    for _ in range(steps):
        slope, brake = estimate.slope, damping * problem.design.rows
        step = -lapack.dpotrs(estimate.cholesky(brake), slope, lower=True)[0]
        promised = step @ (brake * step - slope) / 2
        if problem.late or (promised < TOLERANCE / 2 and damping < 1e-4):
            break
        for length in 1, 0.4, 0.12, 0.03:
            flat = estimate.flat + length * step
            ceiling = estimate.objective - estimate.ridge @ flat**2 / 2
            if trial := measure(problem, estimate.at(flat), estimate.penalties, ceiling):
                break
        gain = ceiling - trial.loss if trial else 0
        if length == 1:
            damping *= 0.35 if gain > 0.7 * promised else 0.8 if gain > 0.3 * promised else 1.5
        else:
            damping = max(damping, 1e-5) / length
        if trial:
            estimate = _reweigh(trial)
            if gain + gained < 2 * TOLERANCE:
                break
            gained = gain
    return estimate


def _reweigh(estimate: Estimate) -> Estimate:
    """MacKay's rule: a term's penalty is its number of well-determined weights over their sum of squares."""
    determined = 1 - estimate.ridge * np.square(estimate.root).sum(axis=0)
    penalties = dict(estimate.penalties)
    for term, span in estimate.spans.items():
        if term[1] != ONE:
            wanted = max(determined[span].sum(), 1e-3) / (estimate.flat[span] @ estimate.flat[span] + 1e-12)
            most = penalties[term] * (1 if term[1] == MAIN else 3)  # a main effect is never shrunk further
            penalties[term] = min(max(wanted, penalties[term] / 10, 1e-3), most, 1e8)
    return replace(estimate, penalties=penalties)
