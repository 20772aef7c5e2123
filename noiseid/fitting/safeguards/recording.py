"""What a column shows of how it was recorded: its rounding, its heaps, and its floor and ceiling."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noiseid.fitting.encoding import centre_and_spread
from noiseid.fitting.kinds import PILE_RATIO, busiest_neighbour
from noiseid.model.distinct import groups
from noiseid.model.kind import Array
from noiseid.model.mechanism import Training

FEWEST_TIED = 5
LARGE = 0.02
"""Ties are modelled only in a column in which one holds this share of the rows. Finer ones change no answer."""
LARGE_IN_LEVEL = 0.1
FEWEST_TIED_IN_LEVEL = 10
"""Or in which one holds that share of the rows at one level of a parent, and this many."""
COMMON = 0.003
"""The least share of the rows in a heap."""
HEAP_RATIO = 1.3
HEAP_ERRORS = 3
"""On a grid, a heap has that many times the rows of its neighbours, and this many standard errors more."""
FINE = 0.15
OFF_FINE_GRID = 0.25
"""If a grid's step is under that share of the column's spread, this share of the rows may be off it."""
ON_GRID = 1e-3
"""A value within this share of a step from a grid's value is that value."""
GRID_DIGITS = 6
"""The decimals that a grid's values have beyond the first of its step."""
FEWEST_AT_EDGE = 10
"""The rows that a least or greatest value needs for the data to end abruptly there."""
CEILINGS = (1.0, 100.0)
"""Of shares and percentages."""
CEILING_PARTS = 20
"""Rows crowd up to such a ceiling in the last of this many parts of their range."""


class Grid(NamedTuple):
    """The values `origin + k * step`, for whole k."""

    origin: float
    step: float

    def round(self, values: Array) -> Array:
        nearest = self.origin + self.step * np.round((values - self.origin) / self.step)
        decimals = GRID_DIGITS - math.floor(math.log10(self.step))
        # So that 3 steps of 0.1 are 0.3, and zero has no sign.
        return np.round(nearest, decimals) + 0.0

    def holds(self, values: Array) -> Array:
        return np.asarray(abs(self.round(values) - values) < ON_GRID * self.step)


@dataclass(frozen=True)
class Recording:
    """A floor or ceiling is infinite unless the data make it evident."""

    grid: Grid | None
    heaps: Array
    floor: float
    ceiling: float
    certain_floor: bool
    certain_ceiling: bool
    """For each of those, whether it is zero or rows pile up on it. Otherwise the data merely end there."""

    def without_edges(self) -> Recording:
        """For data whose parents are the reason that they end where they do."""
        floor = self.floor if self.certain_floor else -math.inf
        ceiling = self.ceiling if self.certain_ceiling else math.inf
        return replace(self, floor=floor, ceiling=ceiling)

    @property
    def tied(self) -> bool:
        return self.grid is not None or len(self.heaps) > 0


def recording(training: Training, ties: bool) -> Recording:
    """Read it off the values. Without `ties`, only a count's grid and the bounds are sought."""
    values = training.values
    distinct, counts = np.unique(values, return_counts=True)

    certain_floor = distinct[0] == 0 or _piled(counts)
    certain_ceiling = distinct[-1] == 0 or _piled(counts[::-1])
    floor = float(distinct[0]) if certain_floor or _abrupt(counts) else -math.inf
    ceiling = float(distinct[-1]) if certain_ceiling or _abrupt(counts[::-1]) else _round_ceiling(values)

    grid = Grid(0.0, 1.0) if training.kinds[training.name].discrete else None
    heaps = np.zeros(0)
    if ties and _has_large_tie(training, counts):
        common = counts >= max(COMMON * len(values), FEWEST_TIED)
        grid = grid or _grid(distinct[common], values)
        heaps = _heaps(distinct, counts, common, grid)
    if grid:
        floor = _snapped(floor, grid)
        ceiling = _snapped(ceiling, grid)
    return Recording(grid, heaps, floor, ceiling, certain_floor, certain_ceiling)


def _snapped(bound: float, grid: Grid) -> float:
    """So that a rounded value equals its bound bit for bit."""
    if math.isfinite(bound) and grid.holds(np.array(bound)):
        return float(grid.round(np.array(bound)))
    return bound


def _abrupt(counts: Array) -> bool:
    """Whether the first value is common, and not much rarer than the next ones. A tail would thin out."""
    return len(counts) > 2 and bool(counts[0] >= max(FEWEST_AT_EDGE, busiest_neighbour(counts) / PILE_RATIO))


def _piled(counts: Array) -> bool:
    return len(counts) > 2 and bool(counts[0] > PILE_RATIO * busiest_neighbour(counts))


def _round_ceiling(values: Array) -> float:
    """1 or 100, if the values crowd up to it and never pass it."""
    least = values.min()
    for ceiling in CEILINGS:
        if least < 0 or values.max() > ceiling:
            continue
        near = np.sum(values >= ceiling - (ceiling - least) / CEILING_PARTS)
        if near >= max(LARGE * len(values), FEWEST_TIED):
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
            in_level = _group_sizes(groups(column))
            in_tie = _group_sizes(groups(column, training.values))
            if (in_tie >= np.maximum(LARGE_IN_LEVEL * in_level, FEWEST_TIED_IN_LEVEL)).any():
                return True
    return False


def _group_sizes(group: Array) -> Array:
    """For each row, the number of rows in its group."""
    return np.asarray(np.bincount(group)[group])


def _grid(common: Array, values: Array) -> Grid | None:
    """The grid that the common values suggest: by their usual gap, or if that misses more rows, by their least."""
    gaps = np.diff(common)
    if len(gaps) < 2:
        return None

    def through(gap: int) -> Grid:
        # Nine digits leave out the subtraction's error of rounding.
        return Grid(float(common[gap]), float(f"{gaps[gap]:.9g}"))

    by_size = np.argsort(gaps)
    coarse = through(by_size[len(gaps) // 2])
    fine = through(by_size[0])
    grid = coarse if coarse.holds(values).mean() >= fine.holds(values).mean() - LARGE else fine

    # Answers are rounded to the grid, which must not move the rows that are off it by much.
    _, spread = centre_and_spread(values)
    allowed = LARGE if grid.step > FINE * spread else OFF_FINE_GRID
    off_grid = values[~grid.holds(values)]
    if len(off_grid) > allowed * len(values) or np.isin(off_grid, common).sum() > LARGE * len(values):
        return None
    return grid


def _heaps(distinct: Array, counts: Array, common: Array, grid: Grid | None) -> Array:
    """The common values that rounding does not account for."""
    if grid is None:
        return np.asarray(distinct[common])
    on_grid = grid.holds(distinct)
    tally = dict(zip(grid.round(distinct[on_grid]).tolist(), counts[on_grid], strict=True))
    heaps = []
    for value in grid.round(distinct[common & on_grid]):
        sides = grid.round(value + grid.step * np.array([-1, 1]))
        beside = [tally.get(side, 0) for side in sides if distinct[0] <= side <= distinct[-1]]
        usual = np.mean(beside) if beside else 0
        if tally[value] > HEAP_RATIO * usual + HEAP_ERRORS * math.sqrt(usual + 1):
            heaps.append(value)
    return np.unique(heaps)
