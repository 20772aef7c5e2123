"""Give a flow's noise its shape: tails that depend on the parents, or a spline and the weights of its modes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from noiseid.fitting.conditioner import LOCATION, SCALE, Conditioner, SlotTerm
from noiseid.fitting.encoding import LINES, MAIN, ONE
from noiseid.model.kind import Array
from noiseid_flows.chain import Chain
from noiseid_flows.layers import BINS, SPLINE_REACH, LinearSpline, QuadraticSpline
from noiseid_flows.modes import two_modes
from noiseid_regression.candidates import Slot
from noiseid_regression.optimiser import Estimate
from noiseid_regression.selection import Search

VARYING_TAILS = ("one", "line", "curve")
"""Once the rest is grown, the skew and tails may take these forms."""

SPLINE_SIZES = {"quadratic": QuadraticSpline.size, "linear": LinearSpline.size}
SPLINE_PENALTY = 1.5
SPLINE_ROOM = 100
SPLINE_SLOTS = {
    "quadratic": Slot(QuadraticSpline.size, (), SPLINE_PENALTY, optional=True),
    "mixing": Slot(1, ("line", "lines", "curve"), optional=True),
}
"""A shift of the noise after the spline moves weight from one mode to the next."""
SPLINE_GAIN = 15
"""A spline is tried if a histogram of the noise would gain this much in log-likelihood."""
SPLINE_STEPS = 25
"""The optimiser's steps for a new spline."""
FIRST_MIXING = 0.5
"""The share of a mixture's shift that a flow starts with. Its spline starts from all rows' modes together."""

HISTOGRAM_CELLS = 24
SLIVER = 1e-9
"""Keeps a rank of 1 inside the last cell, and an empty cell's logarithm finite."""
OUTER_KNOT_RANKS = (0.01, 0.99)
"""Where the first and the last inner knot of a new spline lie among the residuals."""
BIN_PADDING = 0.05
"""Added to the width and height of each of its bins, so that none starts empty."""


def fixed_spline(search: Search, estimate: Estimate, chain: Chain, family: str) -> tuple[Search, Estimate]:
    """With a spline of this family whatever it gains, which may depend on the parents."""
    slot = Slot(SPLINE_SIZES[family], ("line",), SPLINE_PENALTY, room=SPLINE_ROOM)
    search = replace(search, slots={**search.slots, family: slot})
    return search, _grown(search, estimate, _spline_start(search, estimate, chain, family)) or estimate


def best_shape(search: Search, located: Estimate, estimate: Estimate, chain: Chain) -> tuple[Search, Estimate]:
    """Whichever shape is most probable. `located` is the estimate before all but its location was grown."""
    splined = replace(search, slots={**search.slots, **SPLINE_SLOTS})
    search = replace(search, slots={**search.slots, "tails": replace(search.slots["tails"], forms=VARYING_TAILS)})
    estimate = search.grow(estimate)
    noise, _ = chain.forward(search.problem.values, estimate.conditioner(search.problem.design))
    best = estimate
    if _histogram_gain(noise) > SPLINE_GAIN:
        best = splined.best(best, _grown(splined, estimate, _spline_start(search, estimate, chain, "quadratic")))
    start = _mixture_start(search, located, best, chain)
    if start:
        best = splined.best(best, _grown(splined, located, start))
    return (search, estimate) if best is estimate else (splined, best)


def _grown(search: Search, old: Estimate, start: Conditioner) -> Estimate | None:
    fitted = search.fit(start, old.penalties, SPLINE_STEPS)
    return search.grow(fitted) if fitted else None


def _spline_start(search: Search, estimate: Estimate, chain: Chain, family: str) -> Conditioner:
    outputs = estimate.conditioner(search.problem.design)
    outputs.pop("tails", None)
    residuals, _ = chain.forward(search.problem.values, outputs)
    return _with_spline(estimate.conditioner, residuals, family)


def simplest(estimate: Estimate) -> bool:
    """Whether it is a straight line with normal noise."""
    return estimate.terms.keys() == {LOCATION, SCALE}


def _mixture_start(search: Search, located: Estimate, best: Estimate, chain: Chain) -> Conditioner | None:
    """From two modes whose weights shift, if those are likelier than the best so far, with its warp or with none."""
    design = search.problem.design
    if not design.parents or simplest(best) or search.problem.late:
        return None
    bases = [basis for basis, _ in located.conditioner.slots["location"]]
    features = np.concatenate([design[basis] for basis in bases])
    warps = {term: weights for term, weights in best.conditioner.weights.items() if term.slot in ("bounds", "warp")}
    start = None
    bar = design.width - best.loss  # each weight of the modes' log-odds must gain 1
    for warp in [{}, warps] if warps else [{}]:
        values, log_slope = chain.forward(search.problem.values, {term.slot: each for term, each in warp.items()})
        mixture = two_modes(features, design[MAIN], values)
        if mixture.log_likelihood + log_slope.sum() > bar:
            bar = mixture.log_likelihood + log_slope.sum()
            parts = np.split(mixture.weights, np.cumsum([len(design[basis]) for basis in bases])[:-1])
            weights = {SlotTerm("location", basis): part[None] for basis, part in zip(bases, parts, strict=True)}
            weights[SCALE] = np.zeros((1, 1))
            weights[SlotTerm("mixing", ONE)] = np.zeros((1, 1))
            weights[SlotTerm("mixing", LINES)] = FIRST_MIXING * mixture.shift[None, 1:]
            unshaped = replace(located.conditioner, weights=weights | warp)
            start = _with_spline(unshaped, values - mixture.weights @ features, "quadratic")
    return start


def _histogram_gain(noise: Array) -> float:
    """What the log-likelihood would gain from a histogram of the noise's ranks, beyond what chance gives."""
    cells = (ndtr(noise) * (HISTOGRAM_CELLS - SLIVER)).astype(int)
    counts = np.bincount(cells, minlength=HISTOGRAM_CELLS) + SLIVER
    gain = float(counts @ np.log(counts * HISTOGRAM_CELLS / len(noise)))
    return gain - HISTOGRAM_CELLS / 2


def _with_spline(old: Conditioner, residuals: Array, slot: str) -> Conditioner:
    """Replace the skew and tails by a spline that follows the residuals' own quantiles."""
    centre = residuals.mean()
    spread = residuals.std()
    parameters = _spline_parameters((np.sort(residuals) - centre) / spread)
    weights = {term: each.copy() for term, each in old.weights.items() if term.slot != "tails"}
    weights[SlotTerm(slot, ONE)] = np.pad(parameters, (0, SPLINE_SIZES[slot] - len(parameters)))[:, None]
    # The spline sees standardised residuals, so the location and the scale take up the rest.
    constant = LOCATION if LOCATION in weights else SlotTerm("location", ONE)
    weights[constant][0, 0] += centre * np.exp(weights[SCALE].item())
    weights[SCALE] += np.log(spread)
    return replace(old, weights=weights)


def _spline_parameters(ordered: Array) -> Array:
    """Widths, heights and slopes that follow the normal quantile plot of these sorted values."""

    def within_reach(points: Array) -> Array:
        return np.asarray(np.r_[-SPLINE_REACH, np.clip(points, -SPLINE_REACH, SPLINE_REACH), SPLINE_REACH])

    x = within_reach(ordered)
    y = within_reach(ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)))
    # Knots at equal distances along the quantile plot fall both into modes and into the gaps between them.
    distance = x + y
    first, last = np.quantile(distance, OUTER_KNOT_RANKS)
    knots = np.linspace(first, last, BINS - 1)
    log_widths = np.log(np.diff(within_reach(np.interp(knots, distance, x))) + BIN_PADDING)
    log_heights = np.log(np.diff(within_reach(np.interp(knots, distance, y))) + BIN_PADDING)
    in_bins = log_heights - log_widths
    log_slopes = (in_bins[1:] + in_bins[:-1]) / 2
    return np.concatenate([log_widths - log_widths.mean(), log_heights - log_heights.mean(), log_slopes])
