"""Telling apart the distinct values of columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from noiseid.model.kind import Array

_ROWS_FOR_PANDAS = 1_000
"""From this many rows on, pandas numbers a column more quickly than a dict does."""
_ROWS_FOR_GROUPING = 200
"""From this many rows on, it is quicker to look up each distinct value once."""
_MAX_GROUP = 2**62
"""Keeps a group's number within an int64."""


def codes(column: Array) -> Array:
    """Number a column's distinct values in order of first appearance.

    >>> codes(np.array(["b", "a", "b"], object))
    array([0, 1, 0])
    """
    if len(column) < _ROWS_FOR_PANDAS:
        seen: dict[object, int] = {}
        return np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], int)
    import pandas as pd  # slow to import

    if column.dtype != object:
        numbers, _ = pd.factorize(column, use_na_sentinel=False)
        return np.asarray(numbers)
    # Labels are mostly the same few objects, and telling objects apart is far quicker than comparing them.
    addresses = np.frombuffer(column.tobytes(), np.intp)
    objects = codes(addresses)
    numbers, _ = pd.factorize(column[firsts(objects)], use_na_sentinel=False)
    return np.asarray(numbers[objects])


def groups(*columns: Array) -> Array:
    """Number the distinct rows in order of first appearance."""
    # Each column is one digit of a row's number, in the base of that column's count of values.
    group = np.zeros(len(columns[0]), np.int64)
    bound = 1
    for column in columns:
        if bound * len(column) >= _MAX_GROUP:
            group = codes(group)
            bound = len(column)
        digits = codes(column)
        base = int(digits.max(initial=0)) + 1
        group = group * base + digits
        bound *= base
    return codes(group)


def firsts(numbers: Array) -> Array:
    """Where each of the numbers that `codes` or `groups` gave first appears."""
    greatest_so_far = np.maximum.accumulate(numbers)
    return np.flatnonzero(np.diff(greatest_so_far, prepend=-1))


def positions(levels: Sequence[str | float], values: Array) -> Array:
    """Where each value stands among the levels; -1 if it is none of them."""
    index = {level: position for position, level in enumerate(levels)}

    def look_up(column: Array) -> Array:
        return np.array([index.get(value, -1) for value in column.tolist()], int)

    if len(values) < _ROWS_FOR_GROUPING:
        return look_up(values)
    group = codes(values)
    distinct = values[firsts(group)]
    return np.asarray(look_up(distinct)[group])
