"""A sum of regression trees, kept as plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noiseid.model.kind import Array
from noiseid.model.mechanism import State

MOST_LEAVES = 32
"""Of one tree, so that a set of its leaves is the bits of one integer."""
EVERY_LEAF = np.uint32(2**MOST_LEAVES - 1)
CELLS = 2**16
"""Rows are taken in batches of about this many rows times trees, which stay in the cache."""


class Splits(NamedTuple):
    """One entry for each split of any tree. A value up to the threshold goes left."""

    tree: Array
    parent: Array
    threshold: Array
    left: Array
    right: Array
    """The sets of leaves on the two sides."""


class _Lookup(NamedTuple):
    """One parent's thresholds; and between each two of them, the leaves of every tree that a value leaves open."""

    thresholds: Array
    open_leaves: Array


def split_values(orders: Sequence[Array], read: Sequence[Array]) -> Array:
    """What trees split on, a row for each parent: a number as it is read, and for a level its place in an order."""
    return np.array(
        [order[column] if len(order) else column for order, column in zip(orders, read, strict=True)], float
    )


@dataclass(frozen=True)
class Forest:
    """No tree is walked. Each parent's value rules some leaves out, and one leaf of each tree is left.

    That is QuickScorer (Lucchese et al., 2015), and takes a few array operations for any number of trees.
    """

    orders: Sequence[Array]
    """For each parent with levels, each level's place. It is empty for a number."""
    splits: Splits
    leaves: Array
    """Their values, of shape (outputs, trees for each, leaves). The trees are numbered in that order."""

    @cached_property
    def _lookups(self) -> dict[int, _Lookup]:
        outputs, trees, _ = self.leaves.shape
        lookups = {}
        for parent in np.unique(self.splits.parent).tolist():
            own = Splits(*(column[self.splits.parent == parent] for column in self.splits))
            thresholds, place = np.unique(own.threshold, return_inverse=True)
            below, above = np.full((2, len(thresholds) + 1, outputs * trees), EVERY_LEAF)
            np.bitwise_and.at(below, (place, own.tree), ~own.right)
            np.bitwise_and.at(above, (place + 1, own.tree), ~own.left)
            open_leaves = np.bitwise_and.accumulate(below[::-1])[::-1] & np.bitwise_and.accumulate(above)
            lookups[parent] = _Lookup(thresholds, open_leaves)
        return lookups

    def __call__(self, read: Sequence[Array]) -> Array:
        """The sums, of shape (outputs, rows), from the parents as a design reads them."""
        values = split_values(self.orders, read)
        cells = np.array([np.searchsorted(each.thresholds, values[parent]) for parent, each in self._lookups.items()])
        # A row that is sampled comes once for each draw, so runs of equal rows are worked out once.
        new = np.ones(cells.shape[1], bool)
        new[1:] = (cells[:, 1:] != cells[:, :-1]).any(axis=0)
        distinct = cells[:, new]
        outputs, trees, _ = self.leaves.shape
        step = max(CELLS // (outputs * trees), 1)
        sums = [self._sums(distinct[:, start : start + step]) for start in range(0, distinct.shape[1] or 1, step)]
        return np.asarray(np.concatenate(sums).T[:, new.cumsum() - 1])

    def _sums(self, cells: Array) -> Array:
        outputs, trees, leaves = self.leaves.shape
        left_open = np.full((cells.shape[1], outputs * trees), EVERY_LEAF)
        for lookup, cell in zip(self._lookups.values(), cells, strict=True):
            left_open &= lookup.open_leaves[cell]
        # A tree's own leaf is the lowest bit, since those that it lacks stay open.
        leaf = np.bitwise_count(~left_open & (left_open - np.uint32(1)))
        values = self.leaves.take(leaf + leaves * np.arange(outputs * trees))
        return np.asarray(values.reshape(len(values), outputs, trees).sum(axis=2))

    def state(self) -> State:
        return {"orders": list(self.orders), "splits": self.splits._asdict(), "leaves": self.leaves}

    @classmethod
    def load(cls, state: State) -> Forest:
        return cls(state["orders"], Splits(**state["splits"]), state["leaves"])
