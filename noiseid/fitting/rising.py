"""Mechanisms whose value never falls as their one standard normal noise rises."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from noiseid.fitting.normal import log_normal
from noiseid.model.kind import Array, Columns, take
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, Pieces, State, held, untied
from noiseid.symbolic.equation import Equation

Span = tuple[Array, Array]
"""The least and the greatest noise that give each row's value: equal for a point, and NaN if none does."""

FAR = 30.0
"""Stands in for an infinite noise."""
MOST_FLATS = 64
"""A noise that passes through more values than this is sampled."""
NUDGE = 1e-9
"""A step in the noise that outlasts rounding, and has no probability to speak of."""


def span(mechanism: Mechanism, value: Array, inputs: Columns) -> Span:
    """Abduct, whatever form the mechanism gives its answer in."""
    if not len(value):
        return np.zeros(0), np.zeros(0)
    if isinstance(mechanism, Rising):
        return mechanism.span(value, inputs)
    found = mechanism.abduct(value, inputs)
    if not isinstance(found, Pieces):
        return np.array(found, float), np.array(found, float)
    low, high = np.full((2, len(value)), np.nan)
    np.fmin.at(low, found.rows, found.low)
    np.fmax.at(high, found.rows, found.high)
    return low, high


def run(mechanism: Mechanism, parents: Columns, noise: Array) -> Array:
    """Predict, without having to know the noise's name."""
    (name,) = mechanism.noises
    return mechanism.predict({**parents, name: noise}) if len(noise) else np.zeros(0)


def rules_out(mechanism: Mechanism, value: float, parents: Columns) -> bool:
    """Whether the value lies beyond a bound of the mechanism, which is the same for every row."""
    return bool(np.isnan(span(mechanism, np.array([value]), take(parents, slice(1)))[0]).all())


def inner_state(mechanism: Mechanism) -> State:
    """The state of a mechanism inside another. An equation's own lacks the names that it reads."""
    if isinstance(mechanism, Equation):
        (noise,) = mechanism.noises
        return {"parents": list(mechanism.parents), "noise": noise, **mechanism.state()}
    return mechanism.state()


class Rising(Mechanism):
    """Abduction, and the stretches on which the value stays the same, both follow from `span`."""

    @abstractmethod
    def span(self, value: Array, inputs: Columns) -> Span: ...

    def abduct(self, value: Array, inputs: Columns) -> Array | Pieces:
        low, high = self.span(value, inputs)
        if not (low < high).any():
            return low
        rows = np.flatnonzero(low <= high)

        def slope() -> Array:
            points = rows[low[rows] == high[rows]]
            slopes = np.zeros(len(value))
            slopes[points] = np.exp(log_normal(low[points]) - self.log_prob(value[points], take(inputs, points)))
            return np.asarray(slopes[rows])

        return Pieces(rows, low[rows], high[rows], slope)

    def flats(self, inputs: Columns, low: Array, high: Array) -> Pieces:
        """Walk up each row's interval from one value to the next."""

        def end_of_flat(rows: Array, noise: Array) -> Array:
            parents = take(inputs, rows)
            return self.span(run(self, parents, np.clip(noise, -FAR, FAR)), parents)[1]

        failed = np.zeros(len(low), bool)
        endless = np.flatnonzero(high == np.inf)
        failed[endless] = end_of_flat(endless, high[endless]) != np.inf
        rows = np.flatnonzero(~failed)
        start = low[rows]
        found = [(rows[:0], start[:0], start[:0])]
        for _ in range(MOST_FLATS):
            if not len(rows):
                break
            probe = np.maximum(start, -FAR) + NUDGE
            end = end_of_flat(rows, probe)
            flat = end > probe + NUDGE
            failed[rows[~flat]] = True
            done = end >= high[rows] - NUDGE
            found.append((rows, start, np.where(done, high[rows], end)))
            rows, start = rows[flat & ~done], end[flat & ~done]
        failed[rows] = True
        owners, starts, ends = map(np.concatenate, zip(*found, strict=True))
        kept = np.flatnonzero(~failed[owners])
        kept = kept[np.argsort(owners[kept], kind="stable")]
        return Pieces(owners[kept], starts[kept], ends[kept], lambda: np.zeros(len(kept)))


@dataclass(frozen=True)
class Wrapper(Rising):
    """Amends another rising mechanism, whose parents and noise it shares."""

    TAG: ClassVar[str]
    """Names the mechanism in a saved file. Once released, it never changes."""

    inner: Mechanism

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return self.inner.parents

    @cached_property
    def noises(self) -> Mapping[str, Law | None]:
        return self.inner.noises

    @cached_property
    def noise(self) -> str:
        (name,) = self.noises
        return name

    @property
    def assumption(self) -> str:
        return self.inner.assumption

    @cached_property
    def held(self) -> bool:
        return held(self.inner)

    def untied(self) -> Wrapper:
        inner = untied(self.inner)
        return self if inner is self.inner else replace(self, inner=inner)

    def state(self) -> State:
        return {"mechanism": self.TAG, "inner": inner_state(self.inner)}
