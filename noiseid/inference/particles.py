"""A table of weighted partial assignments: for each row, the ways in which its evidence may have arisen."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from noiseid.inference.batch import Batch
from noiseid.model.distinct import firsts, groups
from noiseid.model.kind import Array
from noiseid.model.numbers import divided


class Particles:
    """Starts as `copies` particles for each row. `row` stays in ascending order."""

    def __init__(self, batch: Batch, copies: int = 1) -> None:
        self.batch = batch
        self.slot = np.arange(len(batch) * copies)
        """The first particle that each descends from."""
        self.row = self.slot // copies if copies > 1 else self.slot
        self.weight: Array = np.ones(len(self.row), object if batch.exact else float)
        self.densities = np.zeros(len(self.row), int)
        """How many factors of the weight are densities. A probability outweighs any density."""
        self.values: dict[str, Array] = {}
        self.plain = copies == 1
        """Whether the particles are still just the rows."""

    def __len__(self) -> int:
        return len(self.row)

    def __contains__(self, key: str) -> bool:
        return key in self.values or key in self.batch.given

    def __getitem__(self, key: str) -> Array:
        if key in self.values:
            return self.values[key]
        return self.batch.given[key] if self.plain else self.batch.given[key][self.row]

    def select(self, index: Array) -> None:
        """Keep these particles, each as often as it is named."""
        if len(index) == len(self) and (index.all() if index.dtype == bool else (np.diff(index) == 1).all()):
            return
        self.row, self.slot, self.plain = self.row[index], self.slot[index], False
        self.weight, self.densities = self.weight[index], self.densities[index]
        self.values = {key: column[index] for key, column in self.values.items()}

    def alone(self) -> bool:
        """Whether no row has two particles, so that weights do not matter."""
        return self.plain or not (self.row[1:] == self.row[:-1]).any()

    def reweigh(self, logs: Array) -> None:
        """Multiply the weights by exp(logs), up to a factor for each row, and drop the impossible."""
        possible = logs > -np.inf
        self.select(possible)
        logs = logs[possible]
        if self.batch.exact:
            logs = logs - self.by_row(np.maximum, logs)
            self.weight = self.weight * np.exp(logs) if logs.any() else self.weight
        else:
            logs = logs + np.log(np.maximum(self.weight, 1e-300))
            self.weight = np.exp(logs - self.by_row(np.maximum, logs))

    def by_row(self, reduction: np.ufunc, values: Array) -> Array:
        """For each particle, the reduction over its row."""
        starts, counts = runs(self.row)
        return np.repeat(reduction.reduceat(values, starts), counts) if len(self) else values

    def forget(self, keys: Iterable[str]) -> bool:
        """Drop columns, and say whether there were any."""
        return bool([self.values.pop(key) for key in keys if key in self.values])

    def merge(self) -> None:
        """Sum the particles that no column tells apart: this is what eliminates a forgotten variable."""
        if self.alone() or any(column.ndim > 1 for column in self.values.values()):
            return
        group = groups(self.row, self.densities, *self.values.values())
        first = firsts(group)
        total = np.zeros(len(first), self.weight.dtype)
        np.add.at(total, group, self.weight)
        self.select(first)
        self.weight = total

    def normalise(self) -> None:
        if self.alone():
            self.weight = np.ones_like(self.weight)
            return
        self.select(self.densities == self.by_row(np.minimum, self.densities))
        self.weight = divided(self.weight, self.by_row(np.add, self.weight))


def runs(ascending: Array) -> tuple[Array, Array]:
    """Where each run of equal values starts, and its length."""
    edges = np.flatnonzero(np.r_[True, ascending[1:] != ascending[:-1], True][: len(ascending) + 1])
    return edges[:-1], np.diff(edges)
