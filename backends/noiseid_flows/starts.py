"""Where the search for a flow begins: the values that it sees, their scale, and a spline's first shape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from noiseid.fitting.conditioner import LOCATION, Conditioner
from noiseid.fitting.encoding import MAIN, ONE, Design
from noiseid.fitting.link import Link
from noiseid.fitting.proposals import blocks
from noiseid.fitting.regression import least_squares
from noiseid.model.kind import Array
from noiseid_flows.flow import Chain
from noiseid_flows.layers import BINS, BOUND

GUESSES = [
    *({"bounds": np.array([[low], [high]])} for low in (-4, -1.5, 4.0) for high in (-4, -1.5, 4.0) if low + high < 8),
    *({"warp": np.array([[0], [power], [width]])} for power, width in [(-1.0, -3), (-1.0, -1), (-3.0, -1)]),
]
"""The parameters of the first layers that a rough fit tries."""


@dataclass(frozen=True)
class Start:
    """A scale on which to look for structure: a link, and maybe a guess at a first layer."""

    link: Link
    chain: Chain
    guess: Mapping[str, Array]

    def apply(self, values: Array) -> tuple[Array, float]:
        """The values on this scale, and their total log-slope."""
        warped, log_slope = self.chain.forward(self.link.apply(values), self.chain.context(self.guess))
        return warped.numpy(), float(log_slope.sum()) + self.link.log_slope(values).sum()


def starts(links: list[Link], design: Design, values: Array, guessing: bool) -> list[Start]:
    """The plain scale, and any on which a rough fit to the design's rows is better; the likeliest first."""
    found = [Start(link, Chain(*link.apply(np.array([values.min(), values.max()])).tolist()), {}) for link in links]
    found += [replace(found[0], guess=guess) for guess in GUESSES if guessing]
    warped, scores = map(np.array, zip(*(start.apply(values[: design.rows]) for start in found), strict=True))
    features = design[MAIN]
    for block in blocks(design, ("curve", "product"), warped[0] - warped[0].mean()):
        if len(features) + len(design[block]) < min(design.rows / 10, 100):
            features = np.concatenate([features, design[block]])
    misses = warped - least_squares(features @ features.T, features @ warped.T).T @ features
    scores -= design.rows * np.log(misses.std(axis=1) + 1e-9)
    scores[1:] -= [8 if start.guess else 4 for start in found[1:]]
    kept = {0, len(links) - 1, int(scores.argmax())}
    return [found[i] for i in sorted(kept, key=lambda i: -scores[i]) if scores[i] >= scores[0]]


def misfit(noise: Array, cells: int = 24) -> float:
    """What the log-likelihood would gain from a histogram of the noise, beyond what chance gives."""
    counts = np.bincount((ndtr(noise) * (cells - 1e-9)).astype(int), minlength=cells) + 1e-9
    return float(counts @ np.log(counts * cells / len(noise))) - cells / 2


def with_spline(old: Conditioner, residuals: Array, slot: str, size: int) -> Conditioner:
    """Replace the skew and tails by a spline that follows the residuals' own quantiles."""
    centre, spread, rows = residuals.mean(), residuals.std(), len(residuals)
    plot = (np.sort(residuals) - centre) / spread, ndtri((np.arange(rows) + 0.5) / rows)
    x, y = (np.r_[-BOUND, np.clip(each, -BOUND, BOUND), BOUND] for each in plot)
    # Knots at equal distances along the quantile plot fall both into modes and into the gaps between them.
    inner = np.linspace(np.quantile(x + y, 0.01), np.quantile(x + y, 0.99), BINS - 1)
    widths, heights = (np.log(np.diff(np.r_[-BOUND, np.interp(inner, x + y, c), BOUND]) + 0.05) for c in (x, y))
    slopes = heights - widths
    raw = np.r_[widths - widths.mean(), heights - heights.mean(), (slopes[1:] + slopes[:-1]) / 2]
    weights = {term: each.copy() for term, each in old.weights.items() if term[0] != "tails"}
    weights[slot, ONE] = np.r_[raw, np.zeros(size - len(raw))][:, None]
    weights[LOCATION][0, 0] += centre * np.exp(weights["scale", ONE].item())
    weights["scale", ONE] += np.log(spread)
    return replace(old, weights=weights)
