"""What data can say about one mechanism."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noiseid.checking.dependence import (
    NOISE_FEATURES,
    UNTESTED,
    TestResult,
    bonferroni_p,
    centred,
    dependence,
    empirical_ranks,
    features,
    polynomials,
)
from noiseid.fitting.backends import find
from noiseid.fitting.refits import held_out
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Backend, Mechanism, Training, overfits, untied
from noiseid.model.numbers import close
from noiseid.model.posterior import Posterior

DRAWS = 63
"""How many draws a value is ranked among, where many noises fit it."""
DETERMINISTIC = 8
"""A standardised log-density above this marks a function of the parents, whose noise is only rounding."""
MOST_SHORTFALL = 20
"""In nats. One wild row must not decide a comparison of likelihoods, nor hide what the rest show."""
SCALAR_TRIP_ROWS = 2_000
ARRAY_TRIP_ROWS = 128
"""How many rows make the round trips."""
LEAST_UNIFORM = 1e-16
"""A uniform draw of 0 would give an infinite noise."""


@dataclass(frozen=True)
class Diagnosis:
    """One mechanism's figures and tests. A figure is NaN where it is not defined for the mechanism.

    Attributes:
        rows: How many rows have the variable and its parents.
        parents: The parents' values in those rows.
        ranks: Each row's noise as a rank, from 0 to 1.
        log_likelihood: The mean over those rows.
        held_out: The same, with each row scored by a fit that has not seen it.
        linear: The same again, for a linear fit.
        likelihood: How far `held_out` falls short of `linear`.
        calibration: How far the ranks are from uniform.
        independence: How much the ranks depend on the parents.
        composition: How far a row's own noise and parents are from giving back its value.
        effectiveness: How far a value that is given new parents is from following them as real rows do.
        reversibility: How far such a value is from coming back when its own parents are restored.
    """

    rows: int
    parents: Columns
    ranks: Array | None = None
    log_likelihood: float = np.nan
    held_out: float = np.nan
    linear: float = np.nan
    likelihood: TestResult = UNTESTED
    calibration: TestResult = UNTESTED
    independence: TestResult = UNTESTED
    composition: TestResult = UNTESTED
    effectiveness: TestResult = UNTESTED
    reversibility: TestResult = UNTESTED


def diagnose(mechanism: Mechanism, data: Training, backend: Backend | None, trained_on: float) -> Diagnosis:
    """`backend` refits the mechanism, and `trained_on` counts its rows: infinitely many for a stated one."""
    rows = len(data.values)
    fitted = trained_on < np.inf
    # A right fit still errs by about 1/sqrt(its rows), which enough new rows would show.
    inflation = 1 + rows / trained_on
    found = _with_round_trips(Diagnosis(rows, data.parents), mechanism, data, inflation)
    if _has_arrays(data):
        return found

    laws = mechanism.noises.values()
    has_laws = all(laws)
    continuous_noises = sum(not law.finite for law in laws if law)
    if has_laws and continuous_noises <= 1:
        found = _with_likelihoods(found, mechanism, data, backend)
    if fitted and not data.kinds[data.name].discrete:
        standardised = found.held_out + np.log(data.values.std())
        if standardised > DETERMINISTIC:
            return replace(found, likelihood=UNTESTED)

    ranks = noise_ranks(mechanism, data, rounded=fitted)
    if ranks is None:
        return found
    if backend and overfits(mechanism) and rows == trained_on:  # its own rows have less noise than it expects
        ranks = held_out(backend, data, partial(noise_ranks, rounded=True))
    moments = polynomials(ranks)
    calibration = _calibration(ranks, moments, inflation) if has_laws else UNTESTED
    independence = dependence(centred(moments[:, :NOISE_FEATURES]), data.parents, inflation)
    return replace(found, ranks=ranks, calibration=calibration, independence=independence)


def _has_arrays(data: Training) -> bool:
    return any(kind.shape for kind in data.kinds.values())


def _calibration(ranks: Array, moments: Array, inflation: float) -> TestResult:
    """The size is the ranks' greatest distance from uniform ones. Under uniformity each moment has mean 0."""
    rows = len(ranks)
    uniform = (np.arange(rows) + 0.5) / rows
    distance = abs(np.sort(ranks) - uniform).max()
    scores = moments.mean(axis=0) * np.sqrt(rows / inflation)
    return TestResult(float(distance), bonferroni_p(scores))


def noise_ranks(mechanism: Mechanism, data: Training, rounded: bool) -> Array | None:
    """Each row's noise as a rank, which under a right mechanism is uniform whatever the parents.

    Where many noises fit, as for a discrete variable, it is the value's rank among draws from the
    mechanism, with ties broken at random. With `rounded`, equal measurements are taken to be rounded.
    """
    rng = np.random.default_rng([data.seed, 1])
    kind = data.kinds[data.name]
    values = data.values
    if rounded and not kind.discrete:
        values = _dequantised(values, kind, rng)
    noise = _abduct(mechanism, values, data.parents, rng)
    if noise and noise.unique and noise.values.ndim == 1:
        (law,) = mechanism.noises.values()
        if law is None:
            return empirical_ranks(noise.values)
        return np.asarray(law.call("cdf", noise.values))
    if not all(mechanism.noises.values()):
        return None
    return _ranks_among_draws(mechanism, values, data.parents, rng)


def _dequantised(values: Array, kind: Kind, rng: np.random.Generator) -> Array:
    """Spread equal values evenly, up to halfway to their neighbours. Those on a bound are truly equal."""
    distinct, at, counts = np.unique(values, return_inverse=True, return_counts=True)
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    ends = np.r_[distinct[0], midpoints, distinct[-1]]
    tied = (counts[at] > 1) & (values != kind.low) & (values != kind.high)
    return np.where(tied, rng.uniform(ends[at], ends[at + 1]), values)


def _ranks_among_draws(mechanism: Mechanism, values: Array, parents: Columns, rng: np.random.Generator) -> Array:
    rows = len(values)
    laws = {name: law for name, law in mechanism.noises.items() if law}
    below = np.zeros(rows)
    equal = np.zeros(rows)
    for _ in range(DRAWS):
        noises = {name: law.quantile(rng.random((rows, *law.shape))) for name, law in laws.items()}
        drawn = np.broadcast_to(mechanism.predict({**parents, **noises}), values.shape)
        same = close(drawn, values)
        below += (drawn < values) & ~same
        equal += same
    place_among_equals = rng.random(rows) * (equal + 1)
    return np.asarray((below + place_among_equals) / (DRAWS + 1))


class _Noise(NamedTuple):
    values: Array
    unique: bool
    """Whether no other values fit."""


def _abduct(mechanism: Mechanism, values: Array, parents: Columns, rng: np.random.Generator) -> _Noise | None:
    """A noise that fits each row. None unless the mechanism has a single, continuous noise, and one does fit."""
    if len(mechanism.noises) != 1:
        return None
    (law,) = mechanism.noises.values()
    if law and law.finite:
        return None
    posterior = Posterior.of(mechanism, values, parents)
    point = posterior.point()
    if np.isfinite(point).all():
        return _Noise(point, unique=True)
    several_roots = posterior.pieces is not None and len(posterior.pieces.rows) > len(values)
    if law is None or several_roots:
        return None

    def uniforms(count: int) -> Array:
        return np.maximum(rng.random((len(values), count)), LEAST_UNIFORM)

    drawn = posterior.draw(law, uniforms)
    return _Noise(drawn, unique=False) if np.isfinite(drawn).all() else None


def _with_likelihoods(found: Diagnosis, mechanism: Mechanism, data: Training, backend: Backend | None) -> Diagnosis:
    own = mechanism.log_prob(data.values, data.parents)
    unseen = held_out(backend, data) if backend else own
    found = replace(found, log_likelihood=own.mean(), held_out=unseen.mean())
    only_atoms = all(law and law.finite for law in mechanism.noises.values())
    if only_atoms and not data.kinds[data.name].discrete:  # a probability cannot be set beside a density
        return found
    baseline = held_out(find("linear"), data)
    found = replace(found, linear=baseline.mean())
    # The linear fit gives a heap a density, where a mechanism with ties gives it a probability.
    if backend is None or untied(mechanism) is not mechanism:
        return found
    with np.errstate(invalid="ignore"):
        shortfall = np.clip(np.nan_to_num(baseline - unseen), -MOST_SHORTFALL, MOST_SHORTFALL)
    spread = shortfall.std() + 1e-9  # never 0
    score = shortfall.mean() / spread * np.sqrt(len(shortfall))
    return replace(found, likelihood=TestResult(shortfall.mean(), ndtr(-score)))


def _with_round_trips(found: Diagnosis, mechanism: Mechanism, data: Training, inflation: float) -> Diagnosis:
    """Give each row the parents of another, and then its own again. The engine's copying plays no part."""
    rng = np.random.default_rng(data.seed)
    most = ARRAY_TRIP_ROWS if _has_arrays(data) else SCALAR_TRIP_ROWS
    own = data.part(rng.permutation(len(data.values))[:most])
    other = own.part(np.roll(np.arange(len(own.values)), 1))
    noise = _abduct(mechanism, own.values, own.parents, rng)
    if noise is None:
        return found
    (noise_name,) = mechanism.noises

    def predict(parents: Columns, noise: _Noise) -> Array:
        return mechanism.predict({**parents, noise_name: noise.values})

    def reversible(noise: _Noise) -> bool:
        """A scalar that many noises fit need not come back. An array should, up to its autoencoder's error."""
        return noise.unique or own.values.ndim > 1

    moved = predict(other.parents, noise)
    composition = _error(predict(own.parents, noise), own)
    found = replace(found, composition=composition, effectiveness=_effectiveness(moved, other, inflation))
    if not reversible(noise):
        return found
    moved_noise = _abduct(mechanism, moved, other.parents, rng)
    if moved_noise is None or not reversible(moved_noise):
        return found
    return replace(found, reversibility=_error(predict(own.parents, moved_noise), own))


def _effectiveness(moved: Array, other: Training, inflation: float) -> TestResult:
    """The moved values should go with their new parents just as the real values of those parents do."""
    of_moved, of_real = np.split(features(np.concatenate([moved, other.values])), 2)
    difference = centred(of_moved - of_real)
    return dependence(difference[:, :NOISE_FEATURES], other.parents, inflation)


def _error(result: Array, data: Training) -> TestResult:
    """The share of wrong levels, or the mean error over the spread. It involves no chance, so its p is 0."""
    if data.kinds[data.name].discrete:
        return TestResult(float(np.mean(result != data.values)), p=0.0)
    spread = data.values.std(axis=0).mean() or 1
    mean_error = abs(result - data.values.astype(float)).mean()
    return TestResult(float(mean_error / spread), p=0.0)
