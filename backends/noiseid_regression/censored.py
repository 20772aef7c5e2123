"""A measurement that is cut off at its bounds (Tobin, 1958)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_ndtr

from noiseid.fitting.conditioner import LOCATION, SCALE, Conditioner, Fitted
from noiseid.fitting.encoding import Design, centre_and_spread, encode
from noiseid.fitting.normal import log_normal
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Pieces, State, Training
from noiseid_regression.candidates import BENDS, LOCATION_ROOM, Slot
from noiseid_regression.derivatives import Derivatives
from noiseid_regression.network import try_network
from noiseid_regression.optimiser import FitProblem, deadline_of, shuffled
from noiseid_regression.outliers import outlier_mixture
from noiseid_regression.selection import SEARCH_ROWS, Search
from noiseid_regression.single_index import try_index

LOCATION_PENALTY = 1e-3
SCALE_PENALTY = 1e-2
"""These keep the weights finite when all the rows of a level lie on a bound."""


@dataclass(frozen=True)
class Censored(Fitted):
    """A location plus a scaled normal noise, in units of `spread` about `centre`, clipped to the bounds."""

    TAG = "Censored"

    bounds: Array
    centre: float
    spread: float

    def _location_and_scale(self, inputs: Columns, rows: int) -> tuple[Array, Array]:
        (location,) = self.conditioner.at(inputs, rows, "location")
        (log_scale,) = self.conditioner.at(inputs, rows, "scale")
        return self.centre + self.spread * location, self.spread * np.exp(log_scale)

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        location, scale = self._location_and_scale(inputs, len(noise))
        return np.asarray(np.clip(location + scale * noise, *self.bounds))

    def cuts(self, inputs: Columns) -> Array:
        rows = max(map(len, inputs.values()), default=1)
        location, scale = self._location_and_scale(inputs, rows)
        finite = self.bounds[np.isfinite(self.bounds)]
        return np.asarray((finite - location[:, None]) / scale[:, None])

    def abduct(self, value: Array, inputs: Columns) -> Pieces:
        location, scale = self._location_and_scale(inputs, len(value))
        floor, ceiling = self.bounds
        noise = (value - location) / scale
        low = np.where(value == floor, -np.inf, noise)
        high = np.where(value == ceiling, np.inf, noise)
        rows = np.flatnonzero((floor <= value) & (value <= ceiling))
        return Pieces(rows, low[rows], high[rows], lambda: scale[rows])

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        location, scale = self._location_and_scale(inputs, len(value))
        logs = _log_prob((value - location) / scale, np.log(scale), _sides(value, self.bounds))
        return np.where(value == np.clip(value, *self.bounds), logs, -np.inf)

    def state(self) -> State:
        return {**super().state(), "bounds": self.bounds, "size": [self.centre, self.spread]}

    @classmethod
    def load(cls, state: State) -> Censored:
        return cls(*cls.common(state), state["bounds"], *state["size"])

    def __str__(self) -> str:
        location = self.conditioner.describe("location")
        scale = self.conditioner.describe("scale")
        return f"normal noise, cut off at the bounds: location {location}; scale {scale}"


def _sides(values: Array, bounds: Array) -> Array:
    """1 on the lower bound, -1 on the upper, and 0 between."""
    floor, ceiling = bounds
    return np.select([values == floor, values == ceiling], [1.0, -1.0], 0.0)


def _log_prob(noise: Array, log_scale: Array, sides: Array) -> Array:
    return np.where(sides != 0, log_ndtr(sides * noise), log_normal(noise) - log_scale)


def fit_censored(training: Training, flexible: bool) -> Censored:
    """Fit the location and the scale. Unless `flexible`, the first is linear and the second constant."""
    deadline = deadline_of(training)
    kind = training.kinds[training.name]
    bounds = np.array([kind.low, kind.high], float)
    columns, values = shuffled(training)
    centre, spread = centre_and_spread(values[_sides(values, bounds) == 0])
    # Widen the unit, so that no row on a bound starts as an outlier.
    reached = bounds[np.isin(bounds, values)]
    spread += abs(reached - centre).max(initial=0) / 2

    design = Design.of(encode(columns, training.kinds), columns, len(values))
    likelihood = partial(_likelihood, (bounds - centre) / spread)
    problem = FitProblem(likelihood, design, (values - centre) / spread, deadline)
    slots = {
        "location": Slot(1, BENDS if flexible else (), LOCATION_PENALTY, room=LOCATION_ROOM),
        "scale": Slot(1, ("line",) if flexible else (), SCALE_PENALTY),
    }
    search = Search(problem.head(SEARCH_ROWS), slots)
    weights = {LOCATION: np.zeros((1, design.width)), SCALE: np.zeros((1, 1))}
    located = search.locate(Conditioner(tuple(design.parents), weights), {})
    grown = search.grow(try_index(search, located, training.seed))
    search, chosen = search.carry(try_network(search, located, grown, training.seed), problem)
    return Censored(training.noise, search.finish(chosen, problem), bounds, centre, float(spread))


def _likelihood(bounds: Array, outputs: Mapping[str, Array], values: Array) -> tuple[float, Callable[[], Derivatives]]:
    (location,) = outputs["location"]
    (log_scale,) = outputs["scale"]
    sides = _sides(values, bounds)
    noise = (values - location) * np.exp(-log_scale)
    logs = _log_prob(noise, log_scale, sides)
    loss, root_responsibility = outlier_mixture(logs, values)

    def derive() -> Derivatives:
        censored = sides != 0
        inverse_mills_ratio = np.exp(log_normal(noise) - logs)
        slope = np.where(censored, -sides * inverse_mills_ratio, noise)
        root_curvature = np.where(censored, np.maximum(slope * (slope - noise), 0) ** 0.5, 1)
        by_noise = np.array([slope, root_curvature, np.zeros_like(noise)])
        # The scale acts through the noise and, off the bounds, through the density's own factor.
        by_scale = np.outer([1, 0, 1], ~censored) - noise * by_noise
        # The responsibility weighs the gradient, and its root each factor of the curvature.
        row_weights = np.array([root_responsibility**2, root_responsibility, root_responsibility])[None]
        return {"location": -row_weights * by_noise * np.exp(-log_scale), "scale": row_weights * by_scale}

    return loss, derive
