"""What data can say about one mechanism."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from noiseid.checking.dependence import Departure, chance, dependence, empirical_ranks, features, polynomials
from noiseid.fitting.backends import find
from noiseid.fitting.refits import held_out
from noiseid.model import measure
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Backend, Mechanism, Pieces, Training, untied
from noiseid.model.numbers import close

DRAWS = 63
EXACT = 8
"""A standardised log-density above this marks a function of the parents, whose noise is only rounding."""
TRIP_ROWS = {"scalar": 2_000, "shaped": 128}
UNTESTED = Departure(np.nan, 1.0)


@dataclass(frozen=True)
class Diagnosis:
    """A figure is NaN where it is not defined for the mechanism."""

    rows: int
    parents: Columns
    ranks: Array | None = None
    log_likelihood: float = np.nan
    held_out: float = np.nan
    linear: float = np.nan
    likelihood: Departure = UNTESTED
    """Of how far the held-out log-likelihood falls short of the linear one."""
    calibration: Departure = UNTESTED
    independence: Departure = UNTESTED
    composition: Departure = UNTESTED
    effectiveness: Departure = UNTESTED
    reversibility: Departure = UNTESTED


def diagnose(mechanism: Mechanism, data: Training, backend: Backend | None, trained_on: float) -> Diagnosis:
    """`backend` refits the mechanism, and `trained_on` counts its rows: infinitely many for a stated one."""
    rng, rows = np.random.default_rng(data.seed), len(data.values)
    # A right fit still errs by about 1/sqrt(its rows), which enough new rows would show.
    inflation = 1 + rows / trained_on
    found = Diagnosis(rows, data.parents, **_round_trips(mechanism, data, rng, inflation))
    if any(kind.shape for kind in data.kinds.values()):
        return found
    lawful = all(mechanism.noises.values())
    if lawful and sum(not law.finite for law in mechanism.noises.values() if law) <= 1:
        found = replace(found, **_likelihoods(mechanism, data, backend))
    if (
        trained_on < np.inf
        and not data.kinds[data.name].discrete
        and found.held_out + np.log(data.values.std()) > EXACT
    ):
        return replace(found, likelihood=UNTESTED)
    if (ranks := noise_ranks(mechanism, data, rounded=trained_on < np.inf)) is None:
        return found
    moments = polynomials(ranks)
    gap = abs(np.sort(ranks) - (np.arange(rows) + 0.5) / rows).max()
    calibration = (
        Departure(float(gap), chance(moments.mean(axis=0) * np.sqrt(rows / inflation))) if lawful else UNTESTED
    )
    independence = dependence(moments[:, :3] - moments[:, :3].mean(axis=0), data.parents, inflation)
    return replace(found, ranks=ranks, calibration=calibration, independence=independence)


def noise_ranks(mechanism: Mechanism, data: Training, rounded: bool) -> Array | None:
    """Each row's noise as a rank, which under a right mechanism is uniform whatever the parents.

    Where many noises fit, as for a discrete variable, it is the value's rank among draws from the
    mechanism, with ties broken at random. With `rounded`, equal measurements are taken to be rounded.
    """
    rng, kind, values = np.random.default_rng([data.seed, 1]), data.kinds[data.name], data.values
    if rounded and not kind.discrete:
        distinct, at, counts = np.unique(values, return_inverse=True, return_counts=True)
        ends = np.r_[distinct[0], (distinct[1:] + distinct[:-1]) / 2, distinct[-1]]
        tied = (counts[at] > 1) & (values != kind.low) & (values != kind.high)
        values = np.where(tied, rng.uniform(ends[at], ends[at + 1]), values)
    noise, unique = _abduct(mechanism, values, data.parents, rng)
    laws = list(mechanism.noises.values())
    if noise is not None and unique and noise.ndim == 1:
        return np.asarray(laws[0].call("cdf", noise)) if laws[0] else empirical_ranks(noise)
    if not all(laws):
        return None
    below, equal = np.zeros((2, len(values)))
    for _ in range(DRAWS):
        drawn = {n: law.quantile(rng.random((len(values), *law.shape))) for n, law in mechanism.noises.items() if law}
        value = np.broadcast_to(mechanism.predict({**data.parents, **drawn}), values.shape)
        same = close(value, values)
        below, equal = below + ((value < values) & ~same), equal + same
    return np.asarray((below + rng.random(len(values)) * (equal + 1)) / (DRAWS + 1))


def _abduct(mechanism: Mechanism, values: Array, parents: Columns, rng: Any) -> tuple[Array | None, bool]:
    """A noise that fits each row, if a single continuous one does; and whether no other fits."""
    laws = list(mechanism.noises.values())
    if len(laws) != 1 or (laws[0] and laws[0].finite):
        return None, False
    found = mechanism.abduct(values, parents)
    if isinstance(found, np.ndarray):
        return (found, True) if np.isfinite(found).all() else (None, False)
    if not isinstance(found, Pieces):
        return found(lambda count: np.maximum(rng.random((len(values), count)), 1e-16)), False
    if not np.array_equal(found.rows, np.arange(len(values))):
        return None, False
    if (found.low == found.high).all():
        return found.low, True
    return measure.truncated(laws[0], found.low, found.high, rng.random(len(values))) if laws[0] else None, False


def _likelihoods(mechanism: Mechanism, data: Training, backend: Backend | None) -> dict[str, Any]:
    own = mechanism.log_prob(data.values, data.parents)
    unseen = held_out(backend, data) if backend else own
    figures = {"log_likelihood": own.mean(), "held_out": unseen.mean()}
    atoms = all(law and law.finite for law in mechanism.noises.values())
    if atoms and not data.kinds[data.name].discrete:  # a probability cannot be set beside a density
        return figures
    baseline = held_out(find("linear"), data)
    with np.errstate(invalid="ignore"):  # one wild row must not decide, nor hide what the rest show
        short = np.clip(np.nan_to_num(baseline - unseen), -20, 20)
    test = Departure(short.mean(), ndtr(-short.mean() / (short.std() + 1e-9) * np.sqrt(len(short))))
    # The linear fit gives a heap a density, where a mechanism with ties gives it a probability.
    comparable = backend is not None and untied(mechanism) is mechanism
    return figures | {"linear": baseline.mean(), "likelihood": test if comparable else UNTESTED}


def _round_trips(mechanism: Mechanism, data: Training, rng: Any, inflation: float) -> dict[str, Any]:
    """Give each row the parents of another, and then its own again. The engine's copying plays no part."""
    most = TRIP_ROWS["shaped" if any(kind.shape for kind in data.kinds.values()) else "scalar"]
    data = data.part(rng.permutation(len(data.values))[:most])
    values, other = data.values, data.part(np.roll(np.arange(len(data.values)), 1))
    noise, unique = _abduct(mechanism, values, data.parents, rng)
    if noise is None:
        return {}

    def run(parents: Columns, noise: Array) -> Array:
        return mechanism.predict({**parents, next(iter(mechanism.noises)): noise})

    def error(result: Array) -> Departure:
        if data.kinds[data.name].discrete:
            return Departure(float(np.mean(result != values)), 0.0)
        return Departure(float(abs(result - values.astype(float)).mean() / (values.std(axis=0).mean() or 1)), 0.0)

    moved, tests = run(other.parents, noise), {"composition": error(run(data.parents, noise))}
    # The moved values should go with their new parents just as the real values of those parents do.
    shift = np.subtract(*np.split(features(np.concatenate([moved, other.values])), 2))
    tests["effectiveness"] = dependence((shift - shift.mean(axis=0))[:, :3], other.parents, inflation)
    if unique or values.ndim > 1:
        again, unique = _abduct(mechanism, moved, other.parents, rng)
        if again is not None and (unique or values.ndim > 1):
            tests["reversibility"] = error(run(data.parents, again))
    return tests
