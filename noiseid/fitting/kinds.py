"""Tell a variable's kind from its column."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Kind, blank, literal

MOST_ORDERED = 20
MOST_LEVELS = 1_000


def infer(name: str, column: Array, declared: Kind | None = None) -> Kind:
    """The declared kind, checked and completed, or else the kind that the values suggest.

    >>> print(infer("rooms", np.array([1.0, 3, 2, 1])), infer("smokes", np.array([0.0, 1, np.nan])))
    ordered(1, 2, 3) categorical(0, 1)
    """
    if column.ndim > 1:
        return replace(declared or Kind(), shape=column.shape[1:])
    values = column[~blank(column)]
    if values.dtype == object:
        return _complete(name, declared or Kind("categorical"), np.array(sorted(set(values)), object))
    if np.isinf(values).any():
        raise NoiseIdError(f"{name} is infinite in {np.isinf(values).sum():,} rows. Blank or drop them.")
    seen, counts = np.unique(values, return_counts=True)
    kind = _complete(name, declared or _guess(seen, len(values)), seen)
    if kind.discrete or len(seen) < 5:
        return kind
    low = float(seen[0]) if kind.low == -np.inf and _heaped(counts) else kind.low
    high = float(seen[-1]) if kind.high == np.inf and _heaped(counts[::-1]) else kind.high
    return replace(kind, low=low, high=high)


def _guess(seen: Array, rows: int) -> Kind:
    if len(seen) == 2:
        return Kind("categorical")
    # In a few rows even a measurement has few values, but they hardly repeat and lie far apart.
    scattered = len(seen) > rows / 2 and np.ptp(seen) > MOST_ORDERED if len(seen) else False
    return Kind("ordered" if len(seen) <= MOST_ORDERED and not (seen % 1).any() and not scattered else "continuous")


def _heaped(counts: Array) -> bool:
    """Whether the first value is far more common than rounding makes its neighbours."""
    return bool(counts[0] >= max(counts.sum() / 100, 3 * counts[1:6].max() + 2))


def _complete(name: str, kind: Kind, seen: Array) -> Kind:
    """Refuse values that the kind rules out, and fill in its levels."""
    if kind.levels:
        levels = set(kind.levels)
        wrong = [value for value in seen if value not in levels]
    elif seen.dtype == object:
        wrong = list(seen) if kind.type in ("continuous", "count") else []
    else:
        uncountable = (seen < 0) | (seen % 1 != 0) if kind.type == "count" else False
        wrong = list(seen[(seen < kind.low) | (seen > kind.high) | uncountable])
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
