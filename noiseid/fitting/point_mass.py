"""A measurement that often sits exactly on a bound, such as earnings of zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from noiseid.fitting.normal import log_mass
from noiseid.fitting.repeats import Rows
from noiseid.fitting.rising import Span, Wrapper, inner_state, run, span
from noiseid.fitting.threshold import Threshold
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, literal, take
from noiseid.model.mechanism import Mechanism, State

LOW, INSIDE, HIGH = 0.0, 1.0, 2.0


@dataclass(frozen=True)
class PointMass(Wrapper):
    """One noise ranks the units: the lowest and highest sit on the bounds, and `inner` spreads the rest."""

    gate: Mechanism
    """Its levels are those of LOW, INSIDE and HIGH that the data have."""
    bounds: Array

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        low, high = span(self.gate, np.full(len(noise), INSIDE), inputs)
        result = self.bounds[(noise > low).astype(int)]
        rows = np.flatnonzero((low < noise) & (noise < high))
        low, high, noise = low[rows], high[rows], noise[rows]
        below, above = log_mass(low, noise), log_mass(noise, high)
        own = ndtri_exp(np.minimum(below, above) - log_mass(low, high)) * np.where(below < above, 1, -1)
        result[rows] = run(self.inner, take(inputs, rows), own)
        return np.asarray(np.clip(result, *self.bounds))

    def span(self, value: Array, inputs: Columns) -> Span:
        place = _place(value, self.bounds)
        low, high = span(self.gate, place, inputs)
        rows = np.flatnonzero(place == INSIDE)
        # Measure from the nearer tail, where probabilities keep their digits.
        outside, share = log_ndtr([low[rows], -high[rows]]), log_mass(low[rows], high[rows])
        for end, own in zip((low, high), span(self.inner, value[rows], take(inputs, rows)), strict=True):
            with np.errstate(invalid="ignore"):
                below, above = np.logaddexp(outside, share + log_ndtr([own, -own]))
            end[rows] = ndtri_exp(np.minimum(below, above)) * np.where(below < above, 1, -1)
        return low, high

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        place = _place(value, self.bounds)
        result, rows = self.gate.log_prob(place, inputs), np.flatnonzero(place == INSIDE)
        if len(rows):
            result[rows] += self.inner.log_prob(value[rows], take(inputs, rows))
        return result

    def state(self) -> State:
        return {"gate": self.gate.state(), "inside": inner_state(self.inner), "bounds": self.bounds}

    def __str__(self) -> str:
        probit = self.gate
        while isinstance(probit, Wrapper):
            probit = probit.inner
        reached = np.isin([LOW, HIGH], cast(Threshold, probit).kind.levels)
        atoms = listing(map(literal, self.bounds[reached]))
        return f"a point mass at {atoms} ({self.gate}), and otherwise {self.inner}"


def _place(value: Array, bounds: Array) -> Array:
    low, high = bounds
    return np.select([value == low, value == high, (low < value) & (value < high)], [LOW, HIGH, INSIDE], -1)


def divide(rows: Rows) -> tuple[Rows, Rows]:
    """What the two parts learn from: which bound each row is on, if any; and the rows that are on none."""
    training = rows.all
    name, kind = training.name, training.kinds[training.name]
    place = _place(training.values, np.array([kind.low, kind.high]))
    if len(np.unique(training.values[place == INSIDE])) < 3:
        raise NoiseIdError(
            f"{name} has fewer than 3 distinct values off the bounds of {kind}. Give it the kind 'ordered'."
        )
    training = replace(training, time_budget=training.time_budget and training.time_budget / 3)
    kinds = {**training.kinds, name: Kind("ordered", tuple(np.unique(place).tolist()))}
    gate = replace(rows, all=replace(training, values=place, kinds=kinds))
    return gate, replace(rows, all=training).where(place == INSIDE)
