"""Hold a flexible flow near its variable's range, for as long as each parent is within its own.

Parents that are each ordinary can be a combination that no row had. Curves and products that were learnt
elsewhere add up to anything there, and a logarithm or a warp then magnifies it. A trend is another matter:
the range widens fast as a parent leaves its own, and there is no hold on a straight line, nor on
parents that vary independently, whose effects the data do tell apart.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noiseid.fitting.encoding import Number
from noiseid.fitting.rising import Span, Wrapper, span
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Mechanism, State, Training
from noiseid.model.support import Support, summarise
from noiseid_flows.flow import Flow

SLACK = 0.05
"""How far a held value may pass its range, as a share of that."""
GROWTH = 5.0
"""With a parent b of its ranges beyond its own, the range is wider by exp(GROWTH * b) - 1 of itself each way."""
LONG_TAIL = 5.0
"""A parent's tail that reaches this many spreads has too few rows to show a trend that a curved scale may magnify."""
MIXES, UNSEEN = 2_048, 0.015
"""Parents are entangled if, mixed at random that many times, over that share are combinations unlike any row's."""
FAMILIAR, LOOSEST = 0.6, 0.07
"""For parents no stranger than that, the hold has only that share of its strength."""


@dataclass(frozen=True)
class Reined(Wrapper):
    """An excess e over the range `ends` becomes e / (1 + e * tightness), which stays below 1 / tightness."""

    TAG = "Reined"
    held = True

    ends: tuple[float, float]
    trends: dict[str, list[float]]
    """For each parent that is a number: the values past which it widens the range, and its own range's width."""
    support: Support
    loosest: float
    """The share of its strength that the hold has for familiar parents."""

    def _excess(self, value: Array, inputs: Columns) -> tuple[Array, Array, Array]:
        """The rows beyond the range, the ends that they passed, and how tightly each is held."""
        low, high = self.ends
        rows = np.flatnonzero((value < low) | (value > high))
        if not len(rows):
            return rows, value[rows], value[rows]
        parents, beyond = take(inputs, rows), np.zeros(len(rows))
        for name, (least, most, width) in self.trends.items():
            beyond = np.maximum(beyond, abs(parents[name] - np.clip(parents[name], least, most)) / width)
        room = (high - low) * np.expm1(np.minimum(GROWTH * beyond, 600))
        hold = np.interp(self.support.strangeness(parents), [FAMILIAR, 1], [self.loosest, 1])
        return rows, np.clip(value[rows], low - room, high + room), hold / (SLACK * (high - low))

    def predict(self, inputs: Columns) -> Array:
        values = np.array(self.inner.predict(inputs))
        rows, ends, tightness = self._excess(values, inputs)
        excess = values[rows] - ends
        values[rows] = ends + excess / (1 + abs(excess) * tightness)
        return values

    def _released(self, value: Array, inputs: Columns) -> tuple[Array, Array]:
        """The inner mechanism's value, NaN if none gives this one; and the slope of that map."""
        rows, ends, tightness = self._excess(value, inputs)
        excess = value[rows] - ends
        left = 1 - abs(excess) * tightness
        left[left <= 0] = np.nan
        free, slope = value.astype(float), np.ones(len(value))
        free[rows], slope[rows] = ends + excess / left, left**-2
        return free, slope

    def span(self, value: Array, inputs: Columns) -> Span:
        return span(self.inner, self._released(value, inputs)[0], inputs)

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        free, slope = self._released(value, inputs)
        return np.where(np.isnan(free), -np.inf, self.inner.log_prob(free, inputs) + np.log(slope))

    def state(self) -> State:
        own = {"ends": list(self.ends), "trends": self.trends, "support": self.support.state}
        return {**super().state(), **own, "loosest": self.loosest}

    @classmethod
    def load(cls, inner: Mechanism, state: State) -> Reined:
        return cls(inner, tuple(state["ends"]), state["trends"], Support(state["support"]), state["loosest"])

    def __str__(self) -> str:
        return str(self.inner)


def reined(flow: Flow, training: Training) -> Mechanism:
    """The flow, held if its bends may meet in corners that no row had, or its spread may be magnified."""
    conditioner = flow.conditioner
    plain = not flow.link.curved and not any(slot in ("warp", "bounds") for slot, _ in conditioner.weights)
    trusted = {"main", "product"} if plain else {"main"}
    bent = any(block[0] not in trusted for slot, block in conditioner.weights if slot == "location")
    # How far a tail reaches for some parents is then a guess, even where the parents are familiar.
    reshaped = conditioner.varies("tails")
    magnified = reshaped or (not plain and conditioner.varies("scale"))
    if not bent and not magnified:
        return flow
    support = Support(summarise(training.parents, training.kinds))
    if not magnified and not _entangled(support, training):
        return flow
    trends = {}
    for parent in flow.conditioner.parents:
        column = training.parents[parent.name]
        if isinstance(parent, Number) and np.ptp(column):
            extremes = np.array([column.min(), column.max()])
            sparse = (abs(parent.read(extremes)) > LONG_TAIL) & (not plain)
            trends[parent.name] = [*np.where(sparse, [-np.inf, np.inf], extremes).tolist(), float(np.ptp(column))]
    ends = float(training.values.min()), float(training.values.max())
    return Reined(flow, ends, trends, support, 1.0 if reshaped else LOOSEST)


def _entangled(support: Support, training: Training) -> bool:
    """Whether the parents go together so closely that many of their combinations were never seen."""
    rng = np.random.default_rng(training.seed)
    mixed = {name: rng.choice(column, MIXES) for name, column in training.parents.items()}
    return bool(np.mean(support.unseen(mixed)) > UNSEEN)
