"""A measurement that often sits exactly on a bound, such as earnings of zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from noiseid.fitting.backends import Probit
from noiseid.fitting.normal import log_normal_mass
from noiseid.fitting.safeguards.copies import CountedRows
from noiseid.fitting.safeguards.rising import Safeguard, Span, inner_state, noise_span, predict_at
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, literal, take
from noiseid.model.mechanism import Mechanism, State, overfits

# The places that a value can have, which are the levels of the gate.
OUTSIDE = -1
LOW = 0.0
INSIDE = 1.0
HIGH = 2.0

FEWEST_INSIDE = 3
"""The distinct values off the bounds that a continuous mechanism needs."""
FITS_PER_BUDGET = 3
"""The gate, the inner mechanism and their censored rival share the time budget."""


@dataclass(frozen=True)
class PointMass(Safeguard):
    """One noise ranks the units: the lowest and highest sit on the bounds, and `inner` spreads the rest."""

    gate: Mechanism
    """Its levels are those of LOW, INSIDE and HIGH that the data have."""
    bounds: Array

    @property
    def overfits(self) -> bool:
        return overfits(self.inner) or overfits(self.gate)

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        low, high = noise_span(self.gate, np.full(len(noise), INSIDE), inputs)
        values = self.bounds[(noise > low).astype(int)]

        # The inner noise has the rank that this one has among the noises that keep off the bounds.
        rows = np.flatnonzero((low < noise) & (noise < high))
        inside = log_normal_mass(low[rows], high[rows])
        below = log_normal_mass(low[rows], noise[rows]) - inside
        above = log_normal_mass(noise[rows], high[rows]) - inside
        values[rows] = predict_at(self.inner, take(inputs, rows), _noise_between(below, above))
        return np.asarray(np.clip(values, *self.bounds))

    def noise_span(self, value: Array, inputs: Columns) -> Span:
        place = _place(value, self.bounds)
        low, high = noise_span(self.gate, place, inputs)
        rows = np.flatnonzero(place == INSIDE)
        on_bounds = log_ndtr([low[rows], -high[rows]])
        inside = log_normal_mass(low[rows], high[rows])

        def outer(inner_noise: Array) -> Array:
            with np.errstate(invalid="ignore"):
                below, above = np.logaddexp(on_bounds, inside + log_ndtr([inner_noise, -inner_noise]))
            return _noise_between(below, above)

        inner_low, inner_high = noise_span(self.inner, value[rows], take(inputs, rows))
        low[rows] = outer(inner_low)
        high[rows] = outer(inner_high)
        return low, high

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        place = _place(value, self.bounds)
        logs = self.gate.log_prob(place, inputs)
        rows = np.flatnonzero(place == INSIDE)
        if len(rows):
            logs[rows] += self.inner.log_prob(value[rows], take(inputs, rows))
        return logs

    def state(self) -> State:
        return {"gate": self.gate.state(), "inside": inner_state(self.inner), "bounds": self.bounds}

    def __str__(self) -> str:
        probit = self.gate
        while isinstance(probit, Safeguard):
            probit = probit.inner
        reached = np.isin([LOW, HIGH], cast(Probit, probit).kind.levels)
        atoms = listing(map(literal, self.bounds[reached]))
        return f"a point mass at {atoms} ({self.gate}), and otherwise {self.inner}"


def _noise_between(below: Array, above: Array) -> Array:
    """The noise with these log-probabilities on its two sides. The smaller is used, since it keeps its digits."""
    return np.asarray(ndtri_exp(np.minimum(below, above)) * np.where(below < above, 1, -1))


def _place(value: Array, bounds: Array) -> Array:
    low, high = bounds
    inside = (low < value) & (value < high)
    return np.select([value == low, value == high, inside], [LOW, HIGH, INSIDE], OUTSIDE)


def split_at_bounds(rows: CountedRows) -> tuple[CountedRows, CountedRows]:
    """What the two parts learn from: which bound each row is on, if any; and the rows that are on none."""
    training = rows.all
    kind = training.kinds[training.name]
    place = _place(training.values, np.array([kind.low, kind.high]))
    if len(np.unique(training.values[place == INSIDE])) < FEWEST_INSIDE:
        raise NoiseIdError(
            f"{training.name} has fewer than {FEWEST_INSIDE} distinct values off the bounds of {kind}. "
            "Give it the kind 'ordered'."
        )
    if training.time_budget is not None:
        training = replace(training, time_budget=training.time_budget / FITS_PER_BUDGET)
    kinds = {**training.kinds, training.name: Kind("ordered", tuple(np.unique(place).tolist()))}
    places = CountedRows(replace(training, values=place, kinds=kinds), rows.copies)
    off_bounds = CountedRows(training, rows.copies).where(place == INSIDE)
    return places, off_bounds
