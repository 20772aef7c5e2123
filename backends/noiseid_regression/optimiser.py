"""Levenberg-Marquardt on a penalised likelihood, with penalties set by the marginal likelihood (MacKay, 1992)."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from noiseid.fitting.conditioner import Conditioner, SlotTerm
from noiseid.fitting.encoding import CHUNK_ROWS, MAIN, ONE, Design
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Training
from noiseid_regression.derivatives import Derivatives, backpropagate, moments

Likelihood = Callable[[Mapping[str, Array], Array], tuple[float, Callable[[], Derivatives]]]
"""From the slots' outputs and the values: the total negative log-likelihood, and a way to its derivatives."""

LEAST_GAIN = 0.2
"""A gain in log-likelihood too small to go on for."""
KEPT_ROWS = 50_000
"""Up to this many rows, features are built once. Beyond, memory matters more."""
GRAM_ROUNDING = 1e-11
"""This share of a Gram matrix's diagonal covers the rounding that would make collinear features indefinite."""

# The damping is added to the curvature once for each row.
FIRST_DAMPING = 1e-6
FIRST_NETWORK_DAMPING = 1e-3
"""With hidden units the loss is far from quadratic, so the first steps are shorter."""
SLIGHT_DAMPING = 1e-4
"""Below this, a step that foretells little gain means convergence, and not that it was damped."""
LEAST_BACKTRACKED_DAMPING = 1e-5
"""After a step had to be shortened, the damping grows from at least this."""
STEP_LENGTHS = (1, 0.4, 0.12, 0.03)
"""The shares of a step that the line search tries."""
DAMPING_CUTS = ((0.7, 0.35), (0.3, 0.8))
"""If a full step gains over the first share of what was foretold, the damping is multiplied by the second."""
DAMPING_RISE = 1.5
"""The factor after a poorer full step."""

LEAST_PENALTY = 1e-3
MOST_PENALTY = 1e8
MOST_PENALTY_FALL = 10
MOST_PENALTY_RISE = 3
"""The factors by which a penalty may change in one step. It rises slowly, so that a new term has time to grow."""
LEAST_DETERMINED = 1e-3
LEAST_SQUARES = 1e-12
"""These keep MacKay's ratio defined for a term whose weights are still zero."""


def shuffled(training: Training) -> tuple[Columns, Array]:
    """The parents and values in an order whose first rows are a sample that misses no rare cause.

    Each level of a parent, and each number's extremes, come early. Choosing on the parents biases nothing.
    """
    if len(training.values) <= CHUNK_ROWS:
        return training.parents, training.values
    order = np.random.default_rng(training.seed).permutation(len(training.values))
    early = np.zeros(len(order), bool)
    for name, column in training.parents.items():
        levels = training.kinds[name].levels
        if levels:
            example = np.zeros(len(levels), int)
            example[positions(levels, column)[order]] = np.arange(len(order))
            early[example] = True
        else:
            early[column[order].argmin()] = True
            early[column[order].argmax()] = True
    order = np.r_[order[early], order[~early]]
    return take(training.parents, order), training.values[order]


def deadline_of(training: Training) -> float:
    """When the time budget will be spent, if the fit starts now."""
    if training.time_budget is None:
        return math.inf
    return time.monotonic() + training.time_budget


@dataclass(frozen=True)
class FitProblem:
    """Rows to explain, and the moment at which to settle for what has been found."""

    likelihood: Likelihood
    design: Design
    values: Array
    deadline: float = math.inf
    offsets: Array | None = None
    """What is added to each row's location."""

    def loss(self, outputs: Mapping[str, Array], rows: slice) -> tuple[float, Callable[[], Derivatives]]:
        if self.offsets is not None:
            outputs = {**outputs, "location": outputs["location"] + self.offsets[:, rows]}
        return self.likelihood(outputs, self.values[rows])

    @cached_property
    def _kept(self) -> list[tuple[slice, Design]]:
        return list(self.design.chunks())

    def chunks(self) -> Iterable[tuple[slice, Design]]:
        return self._kept if self.design.rows <= KEPT_ROWS else self.design.chunks()

    def head(self, rows: int) -> FitProblem:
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
    penalties: Mapping[SlotTerm, float]
    """The precision of the normal prior on each term's weights."""
    loss: float
    gradient: Array
    curvature: Array
    """Like `loss` and `gradient`, of the likelihood alone."""

    @cached_property
    def terms(self) -> dict[SlotTerm, slice]:
        """Each term, with the place of its weights in `flat`."""
        places = {}
        start = 0
        for term, weights in self.conditioner.weights.items():
            places[term] = slice(start, start + weights.size)
            start += weights.size
        return places

    @cached_property
    def flat(self) -> Array:
        return np.concatenate([weights.ravel() for weights in self.conditioner.weights.values()])

    @cached_property
    def ridge(self) -> Array:
        """The penalty on each weight in `flat`."""
        penalties = [self.penalties[term] for term in self.conditioner.weights]
        sizes = [weights.size for weights in self.conditioner.weights.values()]
        return np.repeat(penalties, sizes)

    def at(self, flat: Array) -> Conditioner:
        """The same structure with other weights."""
        old = self.conditioner.weights
        weights = {term: flat[place].reshape(old[term].shape) for term, place in self.terms.items()}
        return replace(self.conditioner, weights=weights)

    def cholesky(self, damping: float = 0) -> Array:
        """The lower factor of the objective's curvature."""
        diagonal = self.ridge + damping + GRAM_ROUNDING * self.curvature.diagonal()
        factor, _ = lapack.dpotrf(self.curvature + np.diag(diagonal), lower=True)
        return np.asarray(factor)

    @cached_property
    def root(self) -> Array:
        """The posterior covariance is root' root."""
        inverse, _ = lapack.dtrtri(self.cholesky(), lower=True)
        return np.asarray(inverse)

    @cached_property
    def determined(self) -> Array:
        """For each weight, the share of it that the data fix and not the prior."""
        return np.asarray(1 - self.ridge * np.square(self.root).sum(axis=0))

    @property
    def objective(self) -> float:
        """The loss with the penalties."""
        return self.loss + float(self.ridge @ self.flat**2) / 2

    @property
    def slope(self) -> Array:
        """The gradient of the objective."""
        return np.asarray(self.gradient + self.ridge * self.flat)

    @cached_property
    def log_marginal_likelihood(self) -> float:
        """The log-probability of the data under this structure, with the weights integrated out."""
        log_occam_factor = float(np.log(self.ridge * self.root.diagonal() ** 2).sum()) / 2
        return log_occam_factor - self.objective


@np.errstate(all="ignore")
def estimate_at(
    problem: FitProblem, conditioner: Conditioner, penalties: Mapping[SlotTerm, float], ceiling: float = math.inf
) -> Estimate | None:
    """The estimate at these weights, unless their loss is over the ceiling or not finite."""
    size = sum(weights.size for weights in conditioner.weights.values())
    loss = 0.0
    gradient = np.zeros(size)
    curvature = np.zeros((size, size))
    for rows, design in problem.chunks():
        forward = conditioner.forward(design)
        chunk_loss, derive = problem.loss(forward.outputs, rows)
        loss += chunk_loss
        # A density can exceed 1, so the loss may still fall until the last chunk.
        is_total = rows.stop == problem.design.rows
        if not math.isfinite(loss) or (is_total and loss >= ceiling):
            return None
        derivatives = backpropagate(conditioner, forward, derive())
        chunk = moments(conditioner.weights, derivatives, forward)
        gradient += chunk.gradient
        curvature += chunk.curvature
    if not np.isfinite(curvature).all():
        return None
    return Estimate(conditioner, penalties, loss, gradient, curvature)


def optimise(problem: FitProblem, estimate: Estimate, steps: int) -> Estimate:
    """Descend until two steps running gain less than LEAST_GAIN on average."""
    damping = FIRST_NETWORK_DAMPING if "hidden" in estimate.conditioner.slots else FIRST_DAMPING
    last_gain = math.inf
    for _ in range(steps):
        slope = estimate.slope
        total_damping = damping * problem.design.rows
        uphill, _ = lapack.dpotrs(estimate.cholesky(total_damping), slope, lower=True)
        step = -uphill
        foretold = step @ (total_damping * step - slope) / 2
        if problem.late or (foretold < LEAST_GAIN / 2 and damping < SLIGHT_DAMPING):
            break

        trial, length, gain = _line_search(problem, estimate, step)
        if length == 1:
            damping *= _damping_factor(gain, foretold)
        else:
            damping = max(damping, LEAST_BACKTRACKED_DAMPING) / length
        if trial:
            estimate = _update_penalties(trial)
            if gain + last_gain < 2 * LEAST_GAIN:
                break
            last_gain = gain
    return estimate


def _line_search(problem: FitProblem, estimate: Estimate, step: Array) -> tuple[Estimate | None, float, float]:
    """The first estimate along the step that lowers the objective, if any; the share of the step; and the gain."""
    for length in STEP_LENGTHS:
        flat = estimate.flat + length * step
        ceiling = estimate.objective - float(estimate.ridge @ flat**2) / 2
        trial = estimate_at(problem, estimate.at(flat), estimate.penalties, ceiling)
        if trial:
            return trial, length, ceiling - trial.loss
    return None, STEP_LENGTHS[-1], 0


def _damping_factor(gain: float, foretold: float) -> float:
    for share, factor in DAMPING_CUTS:
        if gain > share * foretold:
            return factor
    return DAMPING_RISE


def _update_penalties(estimate: Estimate) -> Estimate:
    """MacKay's rule: a term's penalty is its number of well-determined weights over their sum of squares."""
    penalties = dict(estimate.penalties)
    for term, place in estimate.terms.items():
        if term.basis == ONE:
            continue
        weights = estimate.flat[place]
        wanted = max(estimate.determined[place].sum(), LEAST_DETERMINED) / (weights @ weights + LEAST_SQUARES)
        least = max(penalties[term] / MOST_PENALTY_FALL, LEAST_PENALTY)
        rise = 1 if term.basis == MAIN else MOST_PENALTY_RISE  # a main effect is never shrunk further
        most = min(rise * penalties[term], MOST_PENALTY)
        penalties[term] = min(max(wanted, least), most)
    return replace(estimate, penalties=penalties)
