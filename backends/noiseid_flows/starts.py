"""Where the search for a flow begins: the scale on which it sees the values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from noiseid.fitting.encoding import MAIN, Design
from noiseid.fitting.link import Link
from noiseid.model.kind import Array
from noiseid_flows.chain import Chain
from noiseid_regression.candidates import candidate_bases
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
