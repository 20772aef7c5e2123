"""Binary, ordered and count variables: a score plus a normal noise, cut into levels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri

from noiseid.fitting.conditioner import LOCATION, Conditioner, Fitted, SlotTerm
from noiseid.fitting.encoding import ONE, Design, encode, level_values
from noiseid.fitting.normal import TINY, log_normal, log_normal_mass
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Pieces, State, Training
from noiseid_regression.boosting import Losses, Objective, halved
from noiseid_regression.candidates import BENDS, LOCATION_ROOM, Slot
from noiseid_regression.derivatives import Derivatives
from noiseid_regression.network import try_network
from noiseid_regression.optimiser import FitProblem, deadline_of, shuffled
from noiseid_regression.selection import SEARCH_ROWS, Search
from noiseid_regression.single_index import try_index

MOST_FREE_CUTS = 24
FREE_CUT_REACH = 3
"""That many thresholds are fitted freely, within this many deviations of the centre. The others follow them."""
SCORE_PENALTY = 0.1
"""Keeps an effect finite when a parent predicts the level perfectly."""
PENALTY_PER_PARENT = 0.3
MOST_SCORE_PENALTY = 10
"""Each further parent adds that to the penalty, up to this, so that a priori the score is no larger with many."""
GAP_PENALTY = 0.5
"""On the log of the factor by which a gap between thresholds differs from what it is with no parents."""
PSEUDO_COUNT = 0.5
"""The rows that each stretch of levels is given beforehand, which keeps the unseen ones possible."""
LAST_COUNT = 1e15
"""Stands in for no last level. Floats still hold every whole number up to it."""
MOST_NOISE = 9
"""No standard normal noise that floating point can draw exceeds this."""
MOST_LISTED_CUTS = 1_000
POSITION_ROUNDING = 1e-9
"""Covers the error of squaring a whole number's root."""
LEAST_PIVOT = 1e-100
"""A smaller pivot of a Cholesky factor counts as zero."""

FAR = 1e6
"""Stands in for an infinite threshold."""

CONSTANT = SlotTerm("location", ONE)
CUTS = SlotTerm("cuts", ONE)


@dataclass(frozen=True)
class Threshold(Fitted):
    """An ordered probit. The level at position `knots[i]` begins where score + noise reaches `heights[i]`.

    Between the knots, the thresholds are straight in the square root of the position.
    """

    TAG = "Threshold"

    kind: Kind
    knots: Array
    heights: Array

    @property
    def assumption(self) -> str:
        return "its position on the latent scale that thresholds cut into levels"

    @property
    def main_effects(self) -> int:
        return 1 + sum(parent.width for parent in self.conditioner.parents)

    @cached_property
    def _levels(self) -> Array:
        return level_values(self.kind)

    def _start(self, position: Array) -> Array:
        """Where the level at each position begins."""
        return np.asarray(np.interp(position**0.5, self.knots**0.5, self.heights, -np.inf, np.inf))

    def _position(self, height: Array) -> Array:
        root = np.interp(height, self.heights, self.knots**0.5, left=0)
        return np.floor(root**2 + POSITION_ROUNDING)

    def score(self, inputs: Columns, rows: int) -> Array:
        return np.asarray(self.conditioner.at(inputs, rows)[0])

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        position = self._position(self.score(inputs, len(noise)) + noise)
        if self.kind.levels:
            return np.asarray(self._levels[position.astype(int)])
        return position + _least_count(self.kind)

    def cuts(self, inputs: Columns) -> Array | None:
        rows = max(map(len, inputs.values()), default=1)
        score = self.score(inputs, rows)
        # A count has no last level, so it ends where no noise reaches.
        last = self.knots[-1] if self.kind.levels else self._position(score.max(initial=0) + MOST_NOISE)
        if not last <= MOST_LISTED_CUTS:
            return None
        return np.asarray(self._start(np.arange(1, int(last) + 1)) - score[:, None])

    def abduct(self, value: Array, inputs: Columns) -> Pieces:
        position = _positions(self.kind, value)
        score = self.score(inputs, len(value))
        rows = np.flatnonzero((position >= 0) & (position <= self.knots[-1]))
        low = self._start(position[rows]) - score[rows]
        high = self._start(position[rows] + 1) - score[rows]
        return Pieces(rows, low, high, lambda: np.zeros(len(rows)))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        pieces = self.abduct(value, inputs)
        logs = np.full(len(value), -np.inf)
        logs[pieces.rows] = log_normal_mass(pieces.low, pieces.high)
        return logs

    def state(self) -> State:
        return {
            **super().state(),
            "type": self.kind.type,
            "levels": list(self.kind.levels),
            "first": _least_count(self.kind),
            "knots": self.knots,
            "heights": self.heights,
        }

    @classmethod
    def load(cls, state: State) -> Threshold:
        kind = Kind(state["type"], state["levels"], state["first"])
        return cls(*cls.common(state), kind, state["knots"], state["heights"])

    def __str__(self) -> str:
        return f"thresholds on a probit score: {self.conditioner.describe('location')}"


def _least_count(kind: Kind) -> float:
    return float(math.ceil(max(kind.low, 0)))


def _positions(kind: Kind, values: Array) -> Array:
    """Each value's position among the levels or the counts; negative if it is none of them."""
    if kind.levels:
        return positions(kind.levels, values)
    return np.where(values == np.floor(values), values - _least_count(kind), -1)


def _last_position(kind: Kind) -> float:
    if kind.levels:
        return len(kind.levels) - 1
    return float(min(np.floor(kind.high) - _least_count(kind), LAST_COUNT))


def main_penalty(parents: int) -> float:
    """On the main effects in a probit's score."""
    return min(SCORE_PENALTY + PENALTY_PER_PARENT * max(parents - 1, 0), MOST_SCORE_PENALTY)


def fit_threshold(training: Training, flexible: bool, thorough: bool = True) -> Threshold:
    """Fit an ordered probit. Its score is linear unless `flexible` lets the data ask for more."""
    deadline = deadline_of(training)
    kind = training.kinds[training.name]
    columns, values = shuffled(training)
    position = _positions(kind, values).astype(float)
    knots, marginal = _marginal_thresholds(position, kind)
    free = _free_cuts(marginal)
    gaps = np.diff(marginal[free])

    # The first free threshold is held at 0, and the score's constant takes its place.
    design = Design.of(encode(columns, training.kinds), columns, len(values))
    weights = {CONSTANT: np.array([[-marginal[free[0]]]]), LOCATION: np.zeros((1, design.width))}
    slots = {"location": Slot(1, BENDS if flexible else (), main_penalty(len(columns)), room=LOCATION_ROOM)}
    if len(gaps):
        weights[CUTS] = np.zeros((len(gaps), 1))
        slots["cuts"] = Slot(len(gaps), penalty=GAP_PENALTY)
    stretch = np.searchsorted(knots[free], position, "right")
    problem = FitProblem(partial(_likelihood, gaps), design, stretch, deadline)
    search = Search(problem.head(SEARCH_ROWS), slots)
    located = search.locate(Conditioner(tuple(design.parents), weights), {CONSTANT: SCORE_PENALTY})
    estimate = located
    if thorough:
        estimate = try_network(search, located, try_index(search, located, training.seed), training.seed)
    search, estimate = search.carry(estimate, problem)
    if flexible and thorough:
        objective = _objective(gaps, search.outputs(estimate), search.problem.values)
        search, estimate = search.try_trees(estimate, objective, training.seed)
    conditioner = search.finish(estimate, problem)

    weights = dict(conditioner.weights)
    if len(gaps):
        gaps = gaps * np.exp(weights.pop(CUTS)[:, 0])
    heights = _all_thresholds(marginal, free, gaps)
    knots, heights = _extended(knots, heights, _last_position(kind))
    return Threshold(training.noise, replace(conditioner, weights=weights), kind, knots, heights)


def _marginal_thresholds(position: Array, kind: Kind) -> tuple[Array, Array]:
    """The knots, and the thresholds there with no parents. Each value that the data have begins and ends at a knot."""
    last = _last_position(kind)
    ends = [1, last] if kind.levels else [1]
    knots = np.unique(np.clip(np.r_[ends, position, position + 1], 1, last))
    # With very many knots, they share the spare rows of MOST_FREE_CUTS.
    spare = PSEUDO_COUNT * min(1, MOST_FREE_CUTS / len(knots))
    below = np.searchsorted(np.sort(position), knots) + spare * np.arange(1, len(knots) + 1)
    total = len(position) + spare * (len(knots) + 1)
    return knots, ndtri(below / total)


def _free_cuts(heights: Array) -> Array:
    """The thresholds to fit: all, or the nearest to an even spacing, which include both ends of a wide level."""
    if len(heights) <= MOST_FREE_CUTS:
        return np.arange(len(heights))
    wanted = np.linspace(max(heights[0], -FREE_CUT_REACH), min(heights[-1], FREE_CUT_REACH), MOST_FREE_CUTS)
    return np.unique(abs(heights - wanted[:, None]).argmin(axis=1))


def _all_thresholds(marginal: Array, free: Array, gaps: Array) -> Array:
    """The free thresholds have these gaps. The others keep the proportions that they have with no parents."""
    fitted = np.cumsum(np.r_[0, gaps])
    free_marginal = marginal[free]
    widening = fitted[-1] / np.diff(free_marginal).sum() if len(gaps) else 1.0
    beyond = marginal - np.clip(marginal, free_marginal[0], free_marginal[-1])
    return np.asarray(np.interp(marginal, free_marginal, fitted) + widening * beyond)


def _extended(knots: Array, heights: Array, last: float) -> tuple[Array, Array]:
    """Beyond the data, a count's thresholds keep their last spacing on a root scale."""
    if last <= knots[-1]:
        return knots, heights
    slope = (heights[-1] - heights[-2]) / (knots[-1] ** 0.5 - knots[-2] ** 0.5)
    last_height = heights[-1] + slope * (last**0.5 - knots[-1] ** 0.5)
    return np.r_[knots, last], np.r_[heights, last_height]


def _objective(gaps: Array, outputs: Mapping[str, Array], stretch: Array) -> Objective:
    """For trees that add to the score."""
    if len(gaps):
        gaps = gaps * np.exp(outputs["cuts"][:, 0])
    thresholds = np.r_[-FAR, 0, np.cumsum(gaps), FAR]
    ends = thresholds[[stretch, stretch + 1]] - halved(outputs["location"])

    def losses(added: Array) -> Losses:
        low, high = noises = ends - added
        logs = log_normal_mass(low, high)
        at_low, at_high = np.exp(log_normal(noises) - logs)
        slope = at_high - at_low
        return Losses(-logs, slope[None], (slope**2 + high * at_high - low * at_low)[None])

    return losses


def _likelihood(gaps: Array, outputs: Mapping[str, Array], stretch: Array) -> tuple[float, Callable[[], Derivatives]]:
    """`stretch` counts the thresholds below each row. The first lies at 0, and "cuts" scales the gaps above it."""
    if len(gaps):
        gaps = gaps * np.exp(outputs["cuts"][:, 0])
    ends = np.array([stretch - 1, stretch])
    finite = (ends >= 0) & (ends <= len(gaps))
    # Each gap's part in a row's two thresholds, of shape (gaps, 2, rows).
    parts = (ends > np.arange(len(gaps))[:, None, None]) * gaps[:, None, None]
    noises = parts.sum(axis=0) - outputs["location"]
    low, high = noises
    logs = log_normal_mass(np.where(finite[0], low, -np.inf), np.where(finite[1], high, np.inf))

    def derive() -> Derivatives:
        # The density at each end of the row's interval, over the interval's probability.
        at_low, at_high = np.exp(np.where(finite, log_normal(noises) - logs, -np.inf))
        # The Cholesky factor of the loss's exact curvature in (low, high).
        first = np.sqrt(np.maximum(at_low * (at_low - low), TINY))
        cross = np.where(first > LEAST_PIVOT, -at_low * at_high / first, 0)
        second = np.sqrt(np.maximum(at_high * (at_high + high) - cross**2, 0))
        by_low = np.array([at_low, first, np.zeros_like(first)])
        by_high = np.array([-at_high, cross, second])
        return {
            "location": -(by_low + by_high)[None],
            "cuts": parts[:, :1] * by_low + parts[:, 1:] * by_high,
        }

    return -float(logs.sum()), derive
