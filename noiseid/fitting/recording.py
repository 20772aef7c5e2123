"""What a column shows of how it was recorded: its rounding, its heaps, and its floor and ceiling."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noiseid.fitting.encoding import centre_and_spread
from noiseid.model.distinct import groups
from noiseid.model.kind import Array
from noiseid.model.mechanism import Training

FEWEST_TIED = 5
LARGE = 0.02
"""Ties are modelled only in a column in which one holds this share of the rows. Finer ones change no answer."""
COMMON = 0.003
"""The least share of the rows in a heap."""
FINE, OFF_GRID = 0.15, 0.25
"""If a grid's step is under that share of the column's spread, that share of the rows may be off it."""
CEILINGS = (1.0, 100.0)
"""Of shares and percentages."""


class Grid(NamedTuple):
    """The values `origin + k * step`, for whole k."""

    origin: float
    step: float

    def round(self, values: Array) -> Array:
        nearest = self.origin + self.step * np.round((values - self.origin) / self.step)
        # So that 3 steps of 0.1 are 0.3, and zero has no sign.
        return np.round(nearest, 6 - math.floor(math.log10(self.step))) + 0.0

    def holds(self, values: Array) -> Array:
        return np.asarray(abs(self.round(values) - values) < 1e-3 * self.step)


@dataclass(frozen=True)
class Recording:
    """A floor or ceiling is infinite unless the data make it evident."""

    grid: Grid | None
    heaps: Array
    floor: float
    ceiling: float
    certain: tuple[bool, bool]
    """For each of those, whether it is zero or rows pile up on it. Otherwise the data merely end there."""

    def without_edges(self) -> Recording:
        """For data whose parents are the reason that they end where they do."""
        floor, ceiling = np.where(self.certain, [self.floor, self.ceiling], [-np.inf, np.inf]).tolist()
        return replace(self, floor=floor, ceiling=ceiling)

    @property
    def tied(self) -> bool:
        return self.grid is not None or len(self.heaps) > 0


def recording(training: Training, ties: bool) -> Recording:
    """Read it off the values. Without `ties`, only a count's grid and the bounds are sought."""
    values, kind = training.values, training.kinds[training.name]
    distinct, counts = np.unique(values, return_counts=True)
    certain = distinct[0] == 0 or _piled(counts), distinct[-1] == 0 or _piled(counts[::-1])
    floor = distinct[0] if certain[0] or _abrupt(counts) else -math.inf
    ceiling = distinct[-1] if certain[1] or _abrupt(counts[::-1]) else _round_ceiling(values)
    grid, heaps = Grid(0.0, 1.0) if kind.discrete else None, np.zeros(0)
    if ties and _has_large_tie(training, counts):
        common = counts >= max(COMMON * len(values), FEWEST_TIED)
        grid = grid or _grid(distinct[common], values)
        heaps = _heaps(distinct, counts, common, grid)
    bounds = np.array([floor, ceiling], float)
    if grid:  # so that a rounded value equals its bound bit for bit
        finite = bounds[np.isfinite(bounds)]
        bounds[np.isfinite(bounds)] = np.where(grid.holds(finite), grid.round(finite), finite)
    floor, ceiling = bounds.tolist()
    return Recording(grid, heaps, floor, ceiling, certain)


def _abrupt(counts: Array) -> bool:
    """Whether the first value is common, and not much rarer than the next ones. A tail would thin out."""
    return len(counts) > 2 and bool(counts[0] >= max(2 * FEWEST_TIED, counts[1:6].max() / 3))


def _piled(counts: Array) -> bool:
    return len(counts) > 2 and bool(counts[0] > 3 * counts[1:6].max())


def _round_ceiling(values: Array) -> float:
    """1 or 100, if the values crowd up to it and never pass it."""
    for ceiling in CEILINGS:
        near = np.sum(values >= ceiling - (ceiling - values.min()) / 20)
        if values.min() >= 0 and values.max() <= ceiling and near >= max(LARGE * len(values), FEWEST_TIED):
            return ceiling
    return math.inf


def _has_large_tie(training: Training, counts: Array) -> bool:
    """In all the rows, or a far larger one within a level of a parent."""
    if counts.max() < FEWEST_TIED:
        return False
    if counts.max() >= LARGE * len(training.values):
        return True
    for name, column in training.parents.items():
        if training.kinds[name].levels:
            level, tie = groups(column), groups(column, training.values)
            tied = np.bincount(tie)[tie]
            if (tied >= np.maximum(5 * LARGE * np.bincount(level)[level], 2 * FEWEST_TIED)).any():
                return True
    return False


def _grid(common: Array, values: Array) -> Grid | None:
    """The grid that the common values suggest: by their usual gap, or if that misses more rows, by their least."""
    if len(common) < 3:
        return None
    gaps = np.diff(common)
    coarse, fine = (Grid(float(common[at]), float(f"{gaps[at]:.9g}")) for at in np.argsort(gaps)[[len(gaps) // 2, 0]])
    grid = coarse if coarse.holds(values).mean() >= fine.holds(values).mean() - LARGE else fine
    strays = values[~grid.holds(values)]
    # Answers are rounded to the grid, which must not move the rows that are off it by much.
    allowed = LARGE if grid.step > FINE * centre_and_spread(values)[1] else OFF_GRID
    few = len(strays) <= allowed * len(values) and np.isin(strays, common).sum() <= LARGE * len(values)
    return grid if few else None


def _heaps(distinct: Array, counts: Array, common: Array, grid: Grid | None) -> Array:
    """The common values that rounding does not account for."""
    if grid is None:
        return np.asarray(distinct[common])
    kept = grid.holds(distinct)
    tally = dict(zip(grid.round(distinct[kept]).tolist(), counts[kept], strict=True))
    found = []
    for value in grid.round(distinct[common & kept]):
        sides = grid.round(value + grid.step * np.array([-1, 1]))
        usual = np.mean([tally.get(side, 0) for side in sides if distinct[0] <= side <= distinct[-1]] or 0)
        if tally[value] > 1.3 * usual + 3 * math.sqrt(usual + 1):
            found.append(value)
    return np.unique(found)
