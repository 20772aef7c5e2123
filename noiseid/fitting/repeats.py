"""Tell rows that were copied, as a join copies them, from the ties that coarse data have by chance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseid.fitting.departures import Examiner
from noiseid.model.distinct import firsts, groups
from noiseid.model.kind import Array, Columns, Kind, blank, take
from noiseid.model.mechanism import Training

FEWEST_DISTINCT = 12
"""Fewer distinct rows than this are taken for ties."""
FEW_GROUPS = 4
HEAP = 10
"""A row that is this many times as common as the usual one is a heap in itself, if another is nearly like it."""
MOST_EXAMINED = 2**17


@dataclass(frozen=True)
class Rows:
    """Training rows, some of which may be copies. A mechanism is fitted on one of each, and checked on all."""

    all: Training
    copies: Array | None = None
    """How many rows each one stands for, which is 0 for a copy. None if no row is one."""

    @classmethod
    def of(cls, training: Training) -> Rows:
        cells = math.prod(len(training.kinds[name].levels) or math.inf for name in training.parents)
        columns = {**training.parents, training.name: training.values}
        source = originals(columns, training.kinds, cells <= FEW_GROUPS)
        copies = np.bincount(source, minlength=len(source))
        return cls(training, None if copies.all() else copies)

    def where(self, kept: Array) -> Rows:
        return Rows(self.all.part(kept), None if self.copies is None else self.copies[kept])

    @cached_property
    def distinct(self) -> Training:
        return self.all if self.copies is None else self.all.part(self.copies > 0)

    def examiner(self) -> Examiner:
        training, rows = self.all, len(self.all.values)
        repeats = 1.0 if self.copies is None else float(self.copies @ self.copies / rows)  # Kish's design effect
        if rows > MOST_EXAMINED:
            training = training.sample(MOST_EXAMINED)
            repeats = 1 + (repeats - 1) * MOST_EXAMINED / rows
        return Examiner(training, repeats)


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
    counts, first = np.bincount(group), firsts(group)
    if len(counts) < FEWEST_DISTINCT * (FEW_GROUPS if few_groups else 1):
        return own
    # Chance does not make every count a multiple of one number.
    kept = counts // np.gcd.reduce(counts)
    if not few_groups:
        kept = _without_uneven_copies(take(columns, first), kept, kinds)
    order = np.argsort(group, kind="stable")
    starts = np.repeat(np.cumsum(counts) - counts, counts)
    source = np.empty_like(own)
    source[order] = order[starts + (own - starts) % np.repeat(kept, counts)]
    return source


def _without_uneven_copies(distinct: Columns, counts: Array, kinds: Mapping[str, Kind]) -> Array:
    """How many of each distinct row to keep. Chance hardly puts two rows on one spot more often than side by side."""
    others = {name: _alike_but_for(name, distinct) for name in distinct}
    crowded = max(_crowding(distinct[name], others[name], kinds[name]) for name in distinct)
    if np.mean(counts > 1) <= 1.5 * crowded + 0.1:
        return counts
    usual = int(np.median(counts[counts > 1]))
    accompanied = np.any([np.bincount(each)[each] > 1 for each in others.values()], axis=0)
    return np.where(accompanied & (counts > HEAP * usual), counts // usual, 1)


def _comparable(column: Array) -> Array:
    """With blanks that equal one another."""
    if column.dtype == object:
        return np.where(blank(column), "", column)
    return np.nan_to_num(column, nan=np.finfo(float).min)


def _often_repeats(columns: Columns) -> bool:
    """A quick way out for most tables: one column's values nearly all differ."""
    numbers = (column for column in columns.values() if column.dtype == float)
    return all(np.mean(np.diff(np.sort(column)) > 0) < 0.95 for column in numbers)


def _alike_but_for(name: str, rows: Columns) -> Array:
    """Number the rows so that those which differ only in this column get the same."""
    return groups(np.zeros(len(rows[name])), *(each for other, each in rows.items() if other != name))


def _crowding(column: Array, others: Array, kind: Kind) -> float:
    """The share of distinct rows that have a neighbour: one that differs only by the least step in this column."""
    if column.dtype == object or kind.type == "categorical":
        return float(np.mean(np.bincount(others)[others] > 1))
    step = np.diff(np.unique(column)).min(initial=np.inf)
    order = np.lexsort([column, others])
    near = (np.diff(others[order]) == 0) & (np.diff(column[order]) < 1.5 * step)
    return float(np.mean(np.r_[near, False] | np.r_[False, near]))
