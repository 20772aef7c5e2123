"""Hold a flexible flow near its variable's range, for as long as each parent is within its own.

Parents that are each ordinary can be a combination that no row had. Curves and products that were learnt
elsewhere add up to anything there, and a logarithm or a warp then magnifies it. A trend is another matter:
the range widens fast as a parent leaves its own, and there is no hold on a straight line, nor on
parents that vary independently, whose effects the data do tell apart.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noiseid.fitting.encoding import NumericParent
from noiseid.fitting.safeguards.rising import Safeguard, Span, noise_span
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid.model.support import Support, summarise
from noiseid_flows.flow import Flow

SLACK = 0.05
"""How far a held value may pass its range, as a share of that."""
GROWTH = 5.0
"""With a parent b of its ranges beyond its own, the range is wider by exp(GROWTH * b) - 1 of itself each way."""
MOST_GROWTH = 600
"""Keeps that exponential finite."""
LONG_TAIL = 5.0
"""A parent's tail that reaches this many spreads has too few rows to show a trend that a curved scale may magnify."""
WIDE_LOG_SCALES = 7.0
"""Scales whose limits are further apart than this differ a hundredfold in the data."""
MIXES = 2_048
UNSEEN_MIXES = 0.015
"""Parents are entangled if, mixed at random that many times, over this share are combinations unlike any row's."""
FAMILIAR = 0.6
LOOSEST = 0.07
"""For parents no stranger than that, the hold has only this share of its strength."""


@dataclass(frozen=True)
class Held(Safeguard):
    """An excess e over the range `ends` becomes e / (1 + e * tightness), which stays below 1 / tightness."""

    TAG = "Reined"
    held = True

    ends: tuple[float, float]
    trends: dict[str, list[float]]
    """For each parent that is a number: the values past which it widens the range, and its own range's width."""
    support: Support
    loosest: float
    """The share of its strength that the hold has for familiar parents."""

    def _outside(self, value: Array) -> Array:
        """The rows beyond the training range."""
        low, high = self.ends
        return ((value < low) | (value > high)).nonzero()[0]

    def _grip(self, value: Array, parents: Columns) -> tuple[Array, Array]:
        """For such rows: the nearest value in the range as their parents widen it, and the hold's tightness."""
        low, high = self.ends
        beyond = np.zeros(len(value))
        for name, (least, most, width) in self.trends.items():
            distance = abs(parents[name] - np.clip(parents[name], least, most))
            beyond = np.maximum(beyond, distance / width)
        room = (high - low) * np.expm1(np.minimum(GROWTH * beyond, MOST_GROWTH))
        strength = np.interp(self.support.strangeness(parents), [FAMILIAR, 1], [self.loosest, 1])
        return np.clip(value, low - room, high + room), strength / (SLACK * (high - low))

    def predict(self, inputs: Columns) -> Array:
        values = self.inner.predict(inputs)
        rows = self._outside(values)
        if not len(rows):
            return values
        nearest, tightness = self._grip(values[rows], take(inputs, rows))
        excess = values[rows] - nearest
        values = values.copy()
        values[rows] = nearest + excess / (1 + abs(excess) * tightness)
        return values

    def _released(self, value: Array, inputs: Columns) -> tuple[Array, Array | float]:
        """The inner mechanism's value, NaN if none gives this one; and the slope of that map."""
        rows = self._outside(value)
        if not len(rows):
            return value, 1.0
        nearest, tightness = self._grip(value[rows], take(inputs, rows))
        excess = value[rows] - nearest
        slack_left = 1 - abs(excess) * tightness
        slack_left[slack_left <= 0] = np.nan
        free = value.astype(float)
        free[rows] = nearest + excess / slack_left
        slope = np.ones(len(value))
        slope[rows] = slack_left**-2
        return free, slope

    def noise_span(self, value: Array, inputs: Columns) -> Span:
        free, _ = self._released(value, inputs)
        return noise_span(self.inner, free, inputs)

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        free, slope = self._released(value, inputs)
        return np.where(np.isnan(free), -np.inf, self.inner.log_prob(free, inputs) + np.log(slope))

    def state(self) -> State:
        return {
            **super().state(),
            "ends": list(self.ends),
            "trends": self.trends,
            "support": self.support.state,
            "loosest": self.loosest,
        }

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Held:
        return cls(inner, tuple(state["ends"]), state["trends"], Support(state["support"]), state["loosest"])


def with_hold(flow: Flow, training: Training) -> Mechanism:
    """The flow, held if its bends may meet in corners that no row had, or its spread may be magnified."""
    conditioner = flow.conditioner
    plain = not flow.link.curved and conditioner.slots.keys().isdisjoint(["warp", "bounds"])
    harmless = {"main", "product", "moderated"} if plain else {"main"}
    bent = any(basis.form not in harmless for basis, _ in conditioner.slots["location"])
    # How far a tail reaches for some parents is then a guess, even where the parents are familiar.
    unlike_scales = np.ptp(conditioner.limits.get("scale", 0)) > WIDE_LOG_SCALES
    reshaped = conditioner.varies("tails") or ("tails" in conditioner.slots and unlike_scales)
    magnified = reshaped or (not plain and conditioner.varies("scale"))
    if not bent and not magnified:
        return flow
    support = Support(summarise(training.parents, training.kinds))
    if not magnified and not _entangled(support, training):
        return flow
    loosest = 1.0 if reshaped else LOOSEST
    return Held(flow, _range(training.values), _trends(flow, training, plain), support, loosest)


def _range(values: Array) -> tuple[float, float]:
    """Less a lone extreme that is further from the other values than they reach. The tails then carry that."""
    least, low, high, most = np.sort(values)[[0, 1, -2, -1]].tolist()
    reach = high - low
    return (low if low - least > reach > 0 else least), (high if most - high > reach > 0 else most)


def _trends(flow: Flow, training: Training, plain: bool) -> dict[str, list[float]]:
    trends = {}
    for parent in flow.conditioner.parents:
        column = training.parents[parent.name]
        if not isinstance(parent, NumericParent) or not np.ptp(column):
            continue
        extremes = np.array([column.min(), column.max()])
        if not plain:
            sparse = abs(parent.read(extremes)) > LONG_TAIL
            extremes = np.where(sparse, [-np.inf, np.inf], extremes)
        trends[parent.name] = [*extremes.tolist(), float(np.ptp(column))]
    return trends


def _entangled(support: Support, training: Training) -> bool:
    """Whether the parents go together so closely that many of their combinations were never seen."""
    rng = np.random.default_rng(training.seed)
    mixed = {name: rng.choice(column, MIXES) for name, column in training.parents.items()}
    return bool(np.mean(support.unseen(mixed)) > UNSEEN_MIXES)
