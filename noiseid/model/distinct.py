"""Telling apart the distinct values of columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from noiseid.model.kind import Array


def codes(column: Array) -> Array:
    """Number a column's distinct values in order of first appearance.

    >>> codes(np.array(["b", "a", "b"], object))
    array([0, 1, 0])
    """
    if len(column) < 1_000:
        seen: dict[object, int] = {}
        return np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], int)
    import pandas as pd  # quicker from here on, but slow to import

    if column.dtype != object:
        return np.asarray(pd.factorize(column, use_na_sentinel=False)[0])
    # Labels are mostly the same few objects, and telling objects apart is far quicker than comparing them.
    objects = codes(np.frombuffer(column.tobytes(), np.intp))
    return np.asarray(pd.factorize(column[firsts(objects)], use_na_sentinel=False)[0][objects])


def groups(*columns: Array) -> Array:
    """Number the distinct rows in order of first appearance."""
    group, count = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        numbers = codes(column)
        if count * len(column) >= 2**62:
            group, count = codes(group), len(column)
        width = int(numbers.max(initial=0)) + 1
        group, count = group * width + numbers, count * width
    return codes(group)


def firsts(numbers: Array) -> Array:
    """Where each of the numbers that `codes` or `groups` gave first appears."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def positions(levels: Sequence[str | float], values: Array) -> Array:
    """Where each value stands among the levels; -1 if it is none of them."""
    index = {level: position for position, level in enumerate(levels)}
    if len(values) < 200:
        return np.array([index.get(value, -1) for value in values.tolist()], int)
    group = codes(values)
    return np.asarray(np.array([index.get(value, -1) for value in values[firsts(group)].tolist()], int)[group])
