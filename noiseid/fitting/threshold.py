"""Binary, ordered and count variables: a score plus a normal noise, cut into levels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri

from noiseid.fitting.conditioner import LOCATION, Conditioner, Fitted
from noiseid.fitting.encoding import ONE, Design, encode, level_values
from noiseid.fitting.normal import log_mass, log_normal
from noiseid.fitting.optimiser import Derivatives, Problem, deadline, shuffled
from noiseid.fitting.proposals import BENDS, Slot
from noiseid.fitting.selection import SAMPLE, Search
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Pieces, State, Training

MOST_CUTS = 24
"""That are fitted freely; any others lie between them."""
PENALTY = 0.1
"""Keeps an effect finite when a parent predicts the level perfectly."""


@dataclass(frozen=True)
class Threshold(Fitted):
    """The level at position `knots[i]` begins where score + noise reaches `heights[i]`."""

    TAG = "Threshold"

    kind: Kind
    knots: Array
    heights: Array

    @property
    def assumption(self) -> str:
        return "its position on the latent scale that thresholds cut into levels"

    @cached_property
    def _levels(self) -> Array:
        return level_values(self.kind)

    def _start(self, position: Array) -> Array:
        """Where the level at each position begins."""
        return np.asarray(np.interp(position**0.5, self.knots**0.5, self.heights, -np.inf, np.inf))

    def _position(self, height: Array) -> Array:
        return np.floor(np.interp(height, self.heights, self.knots**0.5, left=0) ** 2 + 1e-9)

    def score(self, inputs: Columns, rows: int) -> Array:
        return np.asarray(self.conditioner.at(inputs, rows)[0])

    def _interval(self, value: Array, inputs: Columns) -> tuple[Array, Array, Array]:
        position, score = _positions(self.kind, value), self.score(inputs, len(value))
        rows = np.flatnonzero((position >= 0) & (position <= self.knots[-1]))
        return rows, self._start(position[rows]) - score[rows], self._start(position[rows] + 1) - score[rows]

    def predict(self, inputs: Columns) -> Array:
        position = self._position(self.score(inputs, len(inputs[self.noise])) + inputs[self.noise])
        return self._levels[position.astype(int)] if self.kind.levels else position + _first(self.kind)

    def cuts(self, inputs: Columns) -> Array | None:
        score = self.score(inputs, max(map(len, inputs.values()), default=1))
        # A count has no last level, but no noise that floating point can draw exceeds 9.
        last = self.knots[-1] if self.kind.levels else self._position(score.max(initial=0) + 9)
        return self._start(np.arange(1, int(last) + 1)) - score[:, None] if last <= 1_000 else None

    def abduct(self, value: Array, inputs: Columns) -> Pieces:
        rows, low, high = self._interval(value, inputs)
        return Pieces(rows, low, high, lambda: np.zeros(len(rows)))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        rows, low, high = self._interval(value, inputs)
        result = np.full(len(value), -np.inf)
        result[rows] = log_mass(low, high)
        return result

    def state(self) -> State:
        own = {"type": self.kind.type, "levels": list(self.kind.levels), "first": _first(self.kind)}
        return {**super().state(), **own, "knots": self.knots, "heights": self.heights}

    @classmethod
    def load(cls, state: State) -> Threshold:
        kind = Kind(state["type"], state["levels"], state["first"])
        return cls(*cls.common(state), kind, state["knots"], state["heights"])

    def __str__(self) -> str:
        return f"thresholds on a probit score: {self.conditioner.describe('location')}"


def _first(kind: Kind) -> float:
    return float(math.ceil(max(kind.low, 0)))


def _positions(kind: Kind, values: Array) -> Array:
    if kind.levels:
        return positions(kind.levels, values)
    return np.where(values == np.floor(values), values - _first(kind), -1)


def fit_threshold(training: Training, flexible: bool) -> Threshold:
    """Fit an ordered probit. Its score is linear unless `flexible` lets the data ask for more."""
    kind, stop = training.kinds[training.name], deadline(training)
    columns, values = shuffled(training)
    position = _positions(kind, values).astype(float)
    last = len(kind.levels) - 1 if kind.levels else min(np.floor(kind.high) - _first(kind), 1e15)
    # Each value that the data have begins and ends at a knot.
    knots = np.unique(np.clip(np.r_[1, position, position + 1, last if kind.levels else 1], 1, last))
    # Half a row for each stretch of levels keeps the unseen ones possible.
    spare = min(0.5, MOST_CUTS / len(knots) / 2)
    below = np.searchsorted(np.sort(position), knots) + spare * np.arange(1, len(knots) + 1)
    marginal = ndtri(below / (len(values) + spare * (len(knots) + 1)))
    free = _free_cuts(marginal)

    design = Design.of(encode(columns, training.kinds), columns, len(values))
    weights = {LOCATION: np.r_[-marginal[free[0]], np.zeros(design.width - 1)][None]}
    slots = {"location": Slot(1, BENDS * flexible, PENALTY)}
    gaps = np.diff(marginal[free])
    if len(gaps):
        weights["cuts", ONE], slots["cuts"] = np.zeros((len(gaps), 1)), Slot(len(gaps), penalty=0.5)
    stretch = np.searchsorted(knots[free], position, "right")
    problem = Problem(partial(_likelihood, gaps), design, stretch, stop)
    search = Search(problem.head(SAMPLE), slots)
    located = search.locate(Conditioner(tuple(design.parents), weights))
    conditioner = search.finish(search.challenge(located, located, training.seed), problem)

    fitted = np.cumsum(np.r_[0, gaps * np.exp(conditioner.weights.get(("cuts", ONE), np.zeros((0, 1))))[:, 0]])
    # The other thresholds keep the proportions that they have with no parents.
    widening = fitted[-1] / gaps.sum() if len(gaps) else 1.0
    beyond = marginal - np.clip(marginal, *marginal[free[[0, -1]]])
    heights = np.interp(marginal, marginal[free], fitted) + widening * beyond
    if last > knots[-1]:  # beyond the data, a count's thresholds keep their last spacing on a root scale
        slope = (heights[-1] - heights[-2]) / (knots[-1] ** 0.5 - knots[-2] ** 0.5)
        heights = np.r_[heights, heights[-1] + slope * (last**0.5 - knots[-1] ** 0.5)]
        knots = np.r_[knots, last]
    score = {term: each for term, each in conditioner.weights.items() if term[0] != "cuts"}
    return Threshold(training.noise, replace(conditioner, weights=score), kind, knots, heights)


def _free_cuts(heights: Array) -> Array:
    """The thresholds to fit: all, or the nearest to an even spacing, which include both ends of a wide level."""
    if len(heights) <= MOST_CUTS:
        return np.arange(len(heights))
    wanted = np.linspace(max(heights[0], -3), min(heights[-1], 3), MOST_CUTS)
    return np.unique(abs(heights - wanted[:, None]).argmin(axis=1))


def _likelihood(gaps: Array, outputs: Mapping[str, Array], stretch: Array) -> tuple[float, Callable[[], Derivatives]]:
    """`stretch` counts the thresholds below each row. The first lies at 0, and "cuts" scales the gaps above it."""
    gaps = gaps * np.exp(outputs["cuts"][:, 0]) if len(gaps) else gaps
    ends = np.array([stretch - 1, stretch])
    inside = (ends >= 0) & (ends <= len(gaps))
    # Each gap's part in a row's two thresholds.
    shares = (ends > np.arange(len(gaps))[:, None, None]) * gaps[:, None, None]
    low, high = shares.sum(axis=0) - outputs["location"]
    logs = log_mass(np.where(inside[0], low, -np.inf), np.where(inside[1], high, np.inf))

    def derive() -> Derivatives:
        a, b = np.exp(np.where(inside, log_normal(np.array([low, high])) - logs, -np.inf))
        # The Cholesky factor of the loss's exact curvature in (low, high).
        first = np.sqrt(np.maximum(a * (a - low), 1e-300))
        cross = np.where(first > 1e-100, -a * b / first, 0)
        second = np.sqrt(np.maximum(b * (b + high) - cross**2, 0))
        by_low, by_high = np.array([a, first, 0 * a]), np.array([-b, cross, second])
        return {
            "location": -(by_low + by_high)[None],
            "cuts": shares[:, :1] * by_low + shares[:, 1:] * by_high,
        }

    return -float(logs.sum()), derive
