"""Tell rows that were copied, as a join copies them, from the ties that coarse data have by chance."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from noiseid.model.distinct import firsts, groups
from noiseid.model.kind import Array, Columns, Kind, blank, take

FEWEST_DISTINCT = 12
"""Fewer distinct rows than this are taken for ties."""
FEW_GROUPS = 4
"""Parents that make at most this many groups have no structure to overfit."""
HEAP = 10
"""A row that is this many times as common as the usual one is a heap in itself, if another is nearly like it."""
CROWDING_FACTOR = 1.5
CROWDING_SLACK = 0.1
"""Chance explains a share of repeated rows up to that factor times the share with a neighbour, plus this."""
NEARLY_ALL = 0.95
"""If this share of a column's values differ, the table holds no copies that matter."""
NEIGHBOUR_STEPS = 1.5
"""Values within this many of a column's least steps are one step apart, whatever their rounding."""


def originals(columns: Columns, kinds: Mapping[str, Kind], few_groups: bool = False) -> Array:
    """For each row, the position of the row that it copies: its own, unless the table holds copies.

    Parents that make `few_groups` have no structure to overfit. So where copies and ties look alike, ties are
    then the safer guess, and rows count as copies only if many were all copied equally often.
    """
    own = np.arange(len(next(iter(columns.values()))))
    if any(column.ndim > 1 for column in columns.values()) or not _often_repeats(columns):
        return own
    columns = {name: _comparable(column) for name, column in columns.items()}
    group = groups(*columns.values())
    counts = np.bincount(group)
    fewest = FEWEST_DISTINCT * FEW_GROUPS if few_groups else FEWEST_DISTINCT
    if len(counts) < fewest:
        return own

    # Chance does not make every count a multiple of one number.
    kept = counts // np.gcd.reduce(counts)
    if not few_groups:
        kept = _without_uneven_copies(take(columns, firsts(group)), kept, kinds)

    # In each group of equal rows the first `kept` are originals, and the others copy them in turn.
    order = np.argsort(group, kind="stable")
    group_starts = np.repeat(np.cumsum(counts) - counts, counts)
    turns = (own - group_starts) % np.repeat(kept, counts)
    source = np.empty_like(own)
    source[order] = order[group_starts + turns]
    return source


def _without_uneven_copies(distinct: Columns, counts: Array, kinds: Mapping[str, Kind]) -> Array:
    """How many of each distinct row to keep. Chance hardly puts two rows on one spot more often than side by side."""
    alike = {name: _alike_but_for(name, distinct) for name in distinct}
    crowding = max(_crowding(distinct[name], alike[name], kinds[name]) for name in distinct)
    if np.mean(counts > 1) <= CROWDING_FACTOR * crowding + CROWDING_SLACK:
        return counts
    usual = int(np.median(counts[counts > 1]))
    accompanied = np.any([_has_company(group) for group in alike.values()], axis=0)
    heaped = accompanied & (counts > HEAP * usual)
    return np.where(heaped, counts // usual, 1)


def _comparable(column: Array) -> Array:
    """With blanks that equal one another."""
    if column.dtype == object:
        return np.where(blank(column), "", column)
    return np.nan_to_num(column, nan=np.finfo(float).min)


def _often_repeats(columns: Columns) -> bool:
    """A quick way out for most tables: one column's values nearly all differ."""
    numbers = (column for column in columns.values() if column.dtype == float)
    return all(np.mean(np.diff(np.sort(column)) > 0) < NEARLY_ALL for column in numbers)


def _alike_but_for(name: str, rows: Columns) -> Array:
    """Number the rows so that those which differ only in this column get the same."""
    others = [column for other, column in rows.items() if other != name]
    return groups(np.zeros(len(rows[name])), *others)


def _has_company(group: Array) -> Array:
    """Which rows share their group with another."""
    return np.asarray(np.bincount(group)[group] > 1)


def _crowding(column: Array, alike: Array, kind: Kind) -> float:
    """The share of distinct rows that have a neighbour: one that differs only by the least step in this column."""
    if column.dtype == object or kind.type == "categorical":
        return float(np.mean(_has_company(alike)))
    step = np.diff(np.unique(column)).min(initial=np.inf)
    order = np.lexsort([column, alike])
    same_group = np.diff(alike[order]) == 0
    near_next = same_group & (np.diff(column[order]) < NEIGHBOUR_STEPS * step)
    return float(np.mean(np.r_[near_next, False] | np.r_[False, near_next]))
