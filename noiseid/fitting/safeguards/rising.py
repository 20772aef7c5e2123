"""Mechanisms whose value never falls as their one standard normal noise rises."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from noiseid.fitting.normal import log_normal
from noiseid.fitting.wrapper import Wrapper
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Mechanism, Pieces, State
from noiseid.model.posterior import Posterior
from noiseid.symbolic.equation import equation_of

Span = tuple[Array, Array]
"""The least and the greatest noise that give each row's value: equal for a point, and NaN if none does."""

FAR = 30.0
"""Stands in for an infinite noise."""
MOST_FLATS = 64
"""A noise that passes through more values than this is sampled."""
NUDGE = 1e-9
"""A step in the noise that outlasts rounding, and has no probability to speak of."""


def noise_span(mechanism: Mechanism, value: Array, inputs: Columns) -> Span:
    """Abduct, whatever form the mechanism gives its answer in."""
    if not len(value):
        return np.zeros(0), np.zeros(0)
    method: Callable[[Array, Columns], Span] | None = getattr(mechanism, "noise_span", None)
    if method:  # a safeguard has the span at hand
        return method(value, inputs)
    return Posterior.of(mechanism, value, inputs).span()


def predict_at(mechanism: Mechanism, parents: Columns, noise: Array) -> Array:
    """Predict, without having to know the noise's name."""
    if not len(noise):
        return np.zeros(0)
    (name,) = mechanism.noises
    return mechanism.predict({**parents, name: noise})


def rules_out(mechanism: Mechanism, value: float, parents: Columns) -> bool:
    """Whether the value lies beyond a bound of the mechanism, which is the same for every row."""
    low, _ = noise_span(mechanism, np.array([value]), take(parents, slice(1)))
    return bool(np.isnan(low).all())


def inner_state(mechanism: Mechanism) -> State:
    """The state of a mechanism inside another. An equation's own lacks the names that it reads."""
    if equation_of(mechanism) is None:
        return mechanism.state()
    (noise,) = mechanism.noises
    return {"parents": list(mechanism.parents), "noise": noise, **mechanism.state()}


@dataclass(frozen=True)
class Safeguard(Wrapper):
    """Amends a rising mechanism, and rises too.

    Abduction, and the stretches on which the value stays the same, both follow from `noise_span`.
    """

    TAG: ClassVar[str]
    """Names the mechanism in a saved file. Once released, it never changes."""

    @abstractmethod
    def noise_span(self, value: Array, inputs: Columns) -> Span: ...

    @cached_property
    def noise(self) -> str:
        (name,) = self.noises
        return name

    def state(self) -> State:
        return {"mechanism": self.TAG, "inner": inner_state(self.inner)}

    def abduct(self, value: Array, inputs: Columns) -> Array | Pieces:
        low, high = self.noise_span(value, inputs)
        if not np.count_nonzero(low < high):
            return low
        rows = np.flatnonzero(low <= high)

        def slope() -> Array:
            # By the change of variables, the slope is the noise's density over the value's.
            points = rows[low[rows] == high[rows]]
            log_density = self.log_prob(value[points], take(inputs, points))
            slopes = np.zeros(len(value))
            slopes[points] = np.exp(log_normal(low[points]) - log_density)
            return np.asarray(slopes[rows])

        return Pieces(rows, low[rows], high[rows], slope)

    def _end_of_flat(self, inputs: Columns, rows: Array, noise: Array) -> Array:
        """For these rows, the greatest noise that gives the same value as this one."""
        parents = take(inputs, rows)
        value = predict_at(self, parents, np.clip(noise, -FAR, FAR))
        _, high = self.noise_span(value, parents)
        return high

    def flats(self, inputs: Columns, low: Array, high: Array) -> Pieces:
        """Walk up each row's interval from one value to the next."""
        # A walk to infinity ends only if the last value lasts for ever.
        failed = np.zeros(len(low), bool)
        endless = np.flatnonzero(high == np.inf)
        failed[endless] = self._end_of_flat(inputs, endless, high[endless]) != np.inf

        rows = np.flatnonzero(~failed)
        start = low[rows]
        found = [(rows[:0], start[:0], start[:0])]
        for _ in range(MOST_FLATS):
            if not len(rows):
                break
            probe = np.maximum(start, -FAR) + NUDGE
            end = self._end_of_flat(inputs, rows, probe)
            flat = end > probe + NUDGE
            failed[rows[~flat]] = True
            done = end >= high[rows] - NUDGE
            found.append((rows, start, np.where(done, high[rows], end)))
            walking = flat & ~done
            rows = rows[walking]
            start = end[walking]
        failed[rows] = True

        owners, starts, ends = map(np.concatenate, zip(*found, strict=True))
        kept = np.flatnonzero(~failed[owners])
        kept = kept[np.argsort(owners[kept], kind="stable")]
        return Pieces(owners[kept], starts[kept], ends[kept], lambda: np.zeros(len(kept)))
