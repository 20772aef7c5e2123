"""Where the search for a flow begins: the values that it sees, their scale, and a spline's first shape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri

from noiseid.fitting.conditioner import LOCATION, SCALE, Conditioner, SlotTerm
from noiseid.fitting.encoding import MAIN, ONE, Design
from noiseid.fitting.link import Link
from noiseid.model.kind import Array
from noiseid_flows.flow import Chain
from noiseid_flows.layers import BINS, SPLINE_REACH
from noiseid_regression.proposals import candidate_bases
from noiseid_regression.regression import LEAST_SCALE, least_squares

DISTANT = 4.0
LOG_GAPS = (-4.0, -1.5, DISTANT)
"""The guesses at the log of the gap between the data and a learnt bound: close, near, and as good as none."""
WARPS = ((0.0, -1.0, -3.0), (0.0, -1.0, -1.0), (0.0, -3.0, -1.0))
"""The guesses at a warp's parameters: no skew, and tails that are drawn in."""
CURVED_LINK_COST = 4
GUESS_COST = 8
"""The log-likelihood that a rough fit must gain on a curved link, and with a guessed layer."""
ROUGH_FEATURES = 100
ROUGH_ROWS_PER_FEATURE = 10
"""A rough fit has fewer features than that, and more rows than this for each."""

HISTOGRAM_CELLS = 24
SLIVER = 1e-9
"""Keeps a rank of 1 inside the last cell, and an empty cell's logarithm finite."""
OUTER_KNOT_RANKS = (0.01, 0.99)
"""Where the first and the last inner knot of a new spline lie among the residuals."""
BIN_PADDING = 0.05
"""Added to the width and height of each of its bins, so that none starts empty."""


@dataclass(frozen=True)
class Start:
    """A scale on which to look for structure: a link, and maybe a guess at a first layer."""

    link: Link
    chain: Chain
    guess: Mapping[str, Array]

    @property
    def cost(self) -> float:
        """What it must gain over the plain scale."""
        if self.guess:
            return GUESS_COST
        return CURVED_LINK_COST if self.link.curved else 0

    def apply(self, values: Array) -> tuple[Array, float]:
        """The values on this scale, and their total log-slope."""
        warped, log_slope = self.chain.forward(self.link.apply(values), self.guess)
        return warped, float(log_slope.sum()) + self.link.log_slope(values).sum()


def _guesses() -> list[dict[str, Array]]:
    """The parameters of the first layers that a rough fit tries, each as a column."""
    guesses = []
    for gaps in product(LOG_GAPS, repeat=2):
        if gaps != (DISTANT, DISTANT):
            guesses.append({"bounds": np.array(gaps)[:, None]})
    for warp in WARPS:
        guesses.append({"warp": np.array(warp)[:, None]})
    return guesses


def starts(links: list[Link], design: Design, values: Array, guessing: bool) -> list[Start]:
    """The plain scale, and any on which a rough fit to the design's rows is better; the likeliest first."""
    candidates = []
    for link in links:
        least, most = link.apply(np.array([values.min(), values.max()])).tolist()
        candidates.append(Start(link, Chain(least, most), {}))
    plain = candidates[0]
    if guessing:
        candidates += [replace(plain, guess=guess) for guess in _guesses()]

    scores = _rough_scores(candidates, design, values[: design.rows])
    # Each link is worth a full search, and so is the best guess.
    shortlist = {*range(len(links)), int(scores.argmax())}
    ranked = sorted(shortlist, key=lambda at: -scores[at])
    return [candidates[at] for at in ranked if scores[at] >= scores[0]]


def _rough_scores(candidates: list[Start], design: Design, values: Array) -> Array:
    """On each scale, the log-likelihood of least squares on curves and products, less the scale's cost."""
    applied = [start.apply(values) for start in candidates]
    warped = np.array([on_scale for on_scale, _ in applied])
    log_slopes = np.array([log_slope for _, log_slope in applied])

    features = design[MAIN]
    most_features = min(design.rows / ROUGH_ROWS_PER_FEATURE, ROUGH_FEATURES)
    for basis in candidate_bases(design, ("curve", "product"), warped[0] - warped[0].mean()):
        if len(features) + len(design[basis]) < most_features:
            features = np.concatenate([features, design[basis]])
    weights = least_squares(features @ features.T, features @ warped.T)
    residuals = warped - weights.T @ features
    log_likelihoods = log_slopes - design.rows * np.log(residuals.std(axis=1) + LEAST_SCALE)
    return np.asarray(log_likelihoods - [start.cost for start in candidates])


def histogram_gain(noise: Array) -> float:
    """What the log-likelihood would gain from a histogram of the noise's ranks, beyond what chance gives."""
    cells = (ndtr(noise) * (HISTOGRAM_CELLS - SLIVER)).astype(int)
    counts = np.bincount(cells, minlength=HISTOGRAM_CELLS) + SLIVER
    gain = float(counts @ np.log(counts * HISTOGRAM_CELLS / len(noise)))
    return gain - HISTOGRAM_CELLS / 2


def with_spline(old: Conditioner, residuals: Array, slot: str, size: int) -> Conditioner:
    """Replace the skew and tails by a spline that follows the residuals' own quantiles."""
    centre = residuals.mean()
    spread = residuals.std()
    parameters = _spline_parameters((np.sort(residuals) - centre) / spread)
    weights = {term: each.copy() for term, each in old.weights.items() if term.slot != "tails"}
    weights[SlotTerm(slot, ONE)] = np.pad(parameters, (0, size - len(parameters)))[:, None]
    # The spline sees standardised residuals, so the location and the scale take up the rest.
    weights[LOCATION][0, 0] += centre * np.exp(weights[SCALE].item())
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
