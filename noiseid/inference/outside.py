"""The one rule for "outside the data". A row is outside if a fitted mechanism that its answer runs meets:

- a parent beyond its training range,
- parents, factual or counterfactual, in a combination unlike any that trained it,
- a noise further out than its training rows can vouch for, or
- the end of its variable's range, if it is one that holds its values near that.
"""

from __future__ import annotations

from functools import cache
from statistics import NormalDist

import numpy as np

from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns, anywhere
from noiseid.model.mechanism import Fit

UNEXPECTED = 0.02
"""A noise is extreme if fewer training rows than this would be expected beyond it."""
WITNESSES = 25
"""Enough draws to tell whether a row is likely to lie outside."""
NOTICEABLE = 0.01
"""As a share of a variable's range."""


def strange_parents(name: str, fit: Fit, parents: Columns) -> dict[str, Array]:
    """Each cause in words, with the rows that it applies to. Parents are judged jointly only if all are given."""
    found: dict[str, Array] = {}
    for parent, (low, high) in fit.ranges.items():
        if parent in parents and (beyond := anywhere((parents[parent] < low) | (parents[parent] > high))).any():
            found[f"{parent} is outside the training data (seen from {low:.6g} to {high:.6g})"] = beyond
    names = [axis["name"] for axis in fit.support.get("axes", ())]
    if not names or not parents.keys() >= set(names):
        return found
    parents = {parent: parents[parent] for parent in names}
    for members, broken in fit.region.broken(parents).items():
        if broken.any():
            found[f"{listing(members)} are collinear in the training data, and not here"] = broken
    unseen = fit.region.unseen(parents)
    for named in found.values():
        unseen &= ~named
    if unseen.any():
        found[f"hardly any row that trained {name} is like it in {listing(names, 5)}"] = unseen
    return found


def extreme_noise(name: str, fit: Fit, low: Array, high: Array) -> dict[str, Array]:
    """The same for a standard normal noise that is known to lie between two ends."""
    extreme = np.maximum(low, -high) > _edge(fit.rows)
    return {f"{name} is extreme for its parents": extreme} if extreme.any() else {}


def cut_short(name: str, fit: Fit, values: Array) -> dict[str, Array]:
    """The same for the values of a mechanism that holds them near their training range."""
    low, high = fit.span
    beyond = abs(values - np.clip(values, low, high)) > NOTICEABLE * (high - low)
    cause = f"{name} leaves its training range ({low:.6g} to {high:.6g}), and may be cut short"
    return {cause: beyond} if beyond.any() else {}


@cache
def _edge(rows: int) -> float:
    return -NormalDist().inv_cdf(UNEXPECTED / rows)
