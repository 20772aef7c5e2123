"""Tell a variable's kind from its column."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Kind, blank, literal

MOST_ORDERED = 20
"""Whole numbers with more distinct values than this are a measurement."""
MOST_LEVELS = 1_000
FEWEST_DISTINCT_FOR_BOUNDS = 5
PILE_NEIGHBOURS = 5
PILE_RATIO = 3
"""Rows pile up on an extreme value if it has over this many times the rows of any of its nearest neighbours."""
PILE_MARGIN = 2
"""The further rows that an inferred bound needs, since small counts reach that ratio by chance."""
PILE_PERCENT = 1
"""The least share of the rows on an inferred bound."""


def infer(name: str, column: Array, declared: Kind | None = None) -> Kind:
    """The declared kind, checked and completed, or else the kind that the values suggest.

    >>> print(infer("rooms", np.array([1.0, 3, 2, 1])), infer("smokes", np.array([0.0, 1, np.nan])))
    ordered(1, 2, 3) categorical(0, 1)
    """
    if column.ndim > 1:
        return replace(declared or Kind(), shape=column.shape[1:])
    values = column[~blank(column)]
    if values.dtype == object:
        labels = np.array(sorted(set(values)), object)
        return _complete(name, declared or Kind("categorical"), labels)
    if np.isinf(values).any():
        raise NoiseIdError(f"{name} is infinite in {np.isinf(values).sum():,} rows. Blank or drop them.")

    seen, counts = np.unique(values, return_counts=True)
    kind = _complete(name, declared or _guess(seen, len(values)), seen)
    if kind.discrete or len(seen) < FEWEST_DISTINCT_FOR_BOUNDS:
        return kind
    low = kind.low
    high = kind.high
    if low == -np.inf and _begins_at_bound(counts):
        low = float(seen[0])
    if high == np.inf and _begins_at_bound(counts[::-1]):
        high = float(seen[-1])
    return replace(kind, low=low, high=high)


def _guess(seen: Array, rows: int) -> Kind:
    if len(seen) == 2:
        return Kind("categorical")
    if len(seen) > MOST_ORDERED or (seen % 1).any():
        return Kind("continuous")
    # In a few rows even a measurement has few values, but they hardly repeat and lie far apart.
    if len(seen) > rows / 2 and np.ptp(seen) > MOST_ORDERED:
        return Kind("continuous")
    return Kind("ordered")


def busiest_neighbour(counts: Array) -> int:
    """The most rows that any of the values next to the first one has."""
    return int(counts[1 : 1 + PILE_NEIGHBOURS].max())


def _begins_at_bound(counts: Array) -> bool:
    """Whether the first value is far more common than rounding makes its neighbours."""
    common = counts[0] >= PILE_PERCENT * counts.sum() / 100
    return bool(common and counts[0] >= PILE_RATIO * busiest_neighbour(counts) + PILE_MARGIN)


def _ruled_out(kind: Kind, seen: Array) -> list[object]:
    if kind.levels:
        levels = set(kind.levels)
        return [value for value in seen if value not in levels]
    if seen.dtype == object:
        return list(seen) if kind.type in ("continuous", "count") else []
    wrong = (seen < kind.low) | (seen > kind.high)
    if kind.type == "count":
        wrong |= (seen < 0) | (seen % 1 != 0)
    return list(seen[wrong])


def _complete(name: str, kind: Kind, seen: Array) -> Kind:
    """Refuse values that the kind rules out, and fill in its levels."""
    wrong = _ruled_out(kind, seen)
    if wrong:
        raise NoiseIdError(
            f"{name} is {kind}, but the data hold {listing(map(literal, wrong), most=5)}. Correct the data or the kind."
        )
    if kind.levels or kind.type in ("continuous", "count"):
        return kind
    if kind.type == "ordered" and seen.dtype == object and len(seen) > 2:
        raise NoiseIdError(
            f"{name} is ordered, but its labels have no order of their own. "
            f"List them from low to high, as in {Kind('ordered', tuple(seen[:MOST_ORDERED]))}."
        )
    if len(seen) > MOST_LEVELS:
        raise NoiseIdError(
            f"{name} has {len(seen):,} levels, such as {literal(seen[0])}, and the limit is {MOST_LEVELS:,}. "
            "Merge the rare ones, or give it as numbers if it is a measurement."
        )
    return replace(kind, levels=tuple(seen.tolist()))
