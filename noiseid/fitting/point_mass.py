"""A measurement that often sits exactly on a bound, such as earnings of zero."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from noiseid.fitting.censored import fit_censored
from noiseid.fitting.conditioner import LOCATION
from noiseid.fitting.normal import log_mass, log_normal
from noiseid.fitting.refits import part
from noiseid.fitting.threshold import Threshold, fit_threshold
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, literal
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, Pieces, State, Training

LOW, INSIDE, HIGH = 0.0, 1.0, 2.0


@dataclass(frozen=True)
class PointMass(Mechanism):
    """One noise ranks the units: the lowest and highest sit on the bounds, and `inside` spreads the rest."""

    gate: Threshold
    inside: Mechanism
    bounds: Array

    @property
    def parents(self) -> tuple[str, ...]:
        return self.gate.parents

    @property
    def noises(self) -> Mapping[str, Law | None]:
        return self.gate.noises

    def _window(self, inputs: Columns, rows: int) -> tuple[Array, Array]:
        """The noises that give a value off the bounds."""
        window = self.gate.abduct(np.full(rows, INSIDE), inputs)
        return window.low, window.high

    def _given(self, inputs: Columns, rows: Array) -> dict[str, Array]:
        return {name: inputs[name][rows] for name in self.parents}

    def _place(self, value: Array) -> Array:
        low, high = self.bounds
        return np.select([value == low, value == high, (low < value) & (value < high)], [LOW, HIGH, INSIDE], -1)

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.gate.noise]
        low, high = self._window(inputs, len(noise))
        result, rows = self.bounds[(noise > low).astype(int)], np.flatnonzero((low < noise) & (noise < high))
        if len(rows):
            low, high, noise = low[rows], high[rows], noise[rows]
            below, above = log_mass(low, noise), log_mass(noise, high)
            own = ndtri_exp(np.minimum(below, above) - log_mass(low, high)) * np.where(below < above, 1, -1)
            result[rows] = self.inside.predict(self._given(inputs, rows) | {self.gate.noise: own})
        return np.asarray(np.clip(result, *self.bounds))

    def cuts(self, inputs: Columns) -> Array | None:
        return self.gate.cuts(inputs)

    def abduct(self, value: Array, inputs: Columns) -> Pieces:
        place = self._place(value)
        rows, low, high, _ = self.gate.abduct(place, inputs)
        free = place[rows] == INSIDE
        given, values = self._given(inputs, rows[free]), value[rows[free]]
        if free.any():
            found = self.inside.abduct(values, given)
            own = np.full(len(values), np.nan)
            own[found.rows if isinstance(found, Pieces) else ...] = found.low if isinstance(found, Pieces) else found
            # Measure from the nearer tail, where probabilities keep their digits.
            ends, share = np.array([low[free], -high[free]]), log_mass(low[free], high[free])
            below, above = np.logaddexp(log_ndtr(ends), share + log_ndtr([own, -own]))
            low[free] = high[free] = ndtri_exp(np.minimum(below, above)) * np.where(below < above, 1, -1)
        fits = ~np.isnan(low)

        def slope() -> Array:
            density = np.where(free, self.log_prob(value, inputs)[rows], np.inf)
            return np.asarray(np.exp(log_normal(low) - density)[fits])

        return Pieces(rows[fits], low[fits], high[fits], slope)

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        place = self._place(value)
        result, rows = self.gate.log_prob(place, inputs), np.flatnonzero(place == INSIDE)
        if len(rows):
            result[rows] += self.inside.log_prob(value[rows], self._given(inputs, rows))
        return result

    def state(self) -> State:
        inside = {"parents": list(self.inside.parents), "noise": self.gate.noise, **self.inside.state()}
        return {"gate": self.gate.state(), "inside": inside, "bounds": self.bounds}

    def __str__(self) -> str:
        atoms = [bound for bound, at in zip(self.bounds, (LOW, HIGH), strict=True) if at in self.gate.kind.levels]
        return f"a point mass at {listing(map(literal, atoms))} ({self.gate}), and otherwise {self.inside}"


def fit_point_mass(training: Training, fit: Callable[[Training], Mechanism], flexible: bool) -> Mechanism:
    """Fit a continuous variable with `fit`, giving each bound that it reaches a probability of its own."""
    name, kind, values = training.name, training.kinds[training.name], training.values
    place = np.select([values == kind.low, values == kind.high], [LOW, HIGH], INSIDE)
    free = place == INSIDE
    if free.all():
        return fit(training)
    if len(np.unique(values[free])) < 3:
        raise NoiseIdError(
            f"{name} has fewer than 3 distinct values off the bounds of {kind}. Give it the kind 'ordered'."
        )
    training = replace(training, time_budget=training.time_budget and training.time_budget / 3)
    kinds = {**training.kinds, name: Kind("ordered", tuple(np.unique(place).tolist()))}
    gate = fit_threshold(replace(training, values=place, kinds=kinds), flexible)
    inside = fit(part(training, free))
    two_part = PointMass(gate, inside, np.array([kind.low, kind.high], float))
    censored = fit_censored(training, flexible)
    # The second part must earn its own set of weights, and no stray row may decide.
    gains = two_part.log_prob(values, training.parents) - censored.log_prob(values, training.parents)
    return two_part if gains.clip(-20, 20).sum() > 10 + gate.conditioner.weights[LOCATION].size else censored
