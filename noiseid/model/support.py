"""Where a mechanism's parents lay jointly, as a few ellipsoids that hold no training row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from noiseid.model.distinct import codes, positions
from noiseid.model.kind import Array, Columns, Kind, take

SUMMARY_ROWS = 2_048
"""The sample of rows that is summarised."""
POOL_ROWS = 32 * SUMMARY_ROWS
LEVEL_ROWS = 100
"""Out of a pool of that many rows, up to this many of each level join the sample."""
MOST_AXIS_LEVELS = 8
"""The commonest levels of a parent, which are told apart."""
LEVEL_DISTANCE = 2.0
"""The height of a level's indicator, where a number has unit spread."""
CENTRAL_WIDTH = 3.3
"""The width of the middle 90% of a normal law, in standard deviations."""
STRAIGHT_SPREADS = 3
"""A number's axis is straight for about this many spreads, and logarithmic in a longer tail."""

MOST_CELLS = 16
FEWEST_IN_CELL = 20
ROWS_PER_AXIS = 5
"""A covariance needs this many rows for each of its axes."""
NO_SCATTER = 1e-9
"""A cell with a smaller sum of squares is one point, and is not cut."""
BLUR = 0.03
"""The least width of a cell, as a share of each parent's spread."""
COVERED = 0.995
NEW_ROW_FACTOR = 1.5
"""New rows lie further from a cell than those that shaped it: by this factor, in that quantile's squared distance."""
NORMAL_MISSES = 1e-3
"""A cell is at least so wide that it would miss only this share of a normal law."""

CORE_PROBES = 1_024
NEAREST_PROBE = 1e-3
PROBE_REACH = 2.5
"""The core is probed from that radius up to this many deviations past a typical row's."""
CORE_SHARE = 0.9
"""The core's radius, as a share of that of the nearest probe that lies in no cell."""
LEAST_VARIANCE = 1e-12
"""Keeps the core invertible when the parents are collinear."""

TIGHT = 0.07
"""Numbers determine one another if a combination of them has less than this share of their spreads."""
BAND_FACTOR = 1.5
BAND_ROUNDING = 1e-9
"""Such a combination may stray that many times as far as in any row, plus this share of the numbers' size."""

CACHED_NUMBERS = 2**16
FEWEST_AT_ONCE = 256
"""About that many numbers are worked on at once, so that they stay in the cache; but at least this many rows."""


class _Ellipsoids:
    """One matrix and one offset that whiten a point for all the ellipsoids at once."""

    def __init__(self, centres: Any, whiteners: Any) -> None:
        matrices = np.array(whiteners)
        self.count = len(matrices)
        self.matrix = np.concatenate(matrices)
        self.offset = np.concatenate(matrices @ np.array(centres)[:, :, None])
        self.step = max(CACHED_NUMBERS // len(self.matrix), FEWEST_AT_ONCE)

    def distances(self, points: Array) -> Array:
        """The squared Mahalanobis distance to the nearest ellipsoid, for points of shape (features, rows)."""
        rows = points.shape[1]
        if rows > self.step:
            starts = range(0, rows, self.step)
            return np.concatenate([self.distances(points[:, start : start + self.step]) for start in starts])
        white = self.matrix @ points
        white -= self.offset
        white *= white
        if self.count == 1:
            return np.asarray(np.add.reduce(white))
        to_each = np.add.reduce(white.reshape(self.count, len(points), rows), axis=1)
        return np.asarray(np.minimum.reduce(to_each))


@dataclass(frozen=True)
class Support:
    """Reads the summary that `summarise` gives."""

    state: Mapping[str, Any]

    @cached_property
    def _cells(self) -> _Ellipsoids:
        return _Ellipsoids(self.state["centres"], self.state["whiteners"])

    @cached_property
    def _core(self) -> _Ellipsoids:
        core = self.state["core"]
        return _Ellipsoids([core["centre"]], [core["whitener"]])

    def strangeness(self, parents: Columns) -> Array:
        """How unlike the training rows each row's parents are: over 1 if they lie in no cell."""
        points = _points(self.state["axes"], parents)
        return self._cells.distances(points) / float(self.state["radius"])

    def unseen(self, parents: Columns) -> Array:
        """Which rows lie in no cell."""
        if "core" not in self.state:
            return self.strangeness(parents) > 1
        numbers = np.array([parents[axis["name"]] for axis in self.state["axes"]], float)
        unseen = self._core.distances(numbers) > 1
        (rows,) = unseen.nonzero()
        if len(rows) == len(unseen):
            return self.strangeness(parents) > 1
        if len(rows):
            unseen[rows] = self.strangeness(take(parents, rows)) > 1
        return unseen

    def broken(self, parents: Columns) -> dict[tuple[str, ...], Array]:
        """For each set of parents that determined one another, the rows in which they do not."""
        found: dict[tuple[str, ...], Array] = {}
        for bond in self.state.get("bonds", ()):
            total = sum(weight * parents[name] for name, weight in bond["weights"])
            outside = abs(total - bond["centre"]) > bond["width"]
            names = tuple(bond["names"])
            found[names] = found.get(names, False) | outside
        return found


def summarise(parents: Columns, kinds: Mapping[str, Kind]) -> dict[str, Any]:
    """Cut the rows into cells, and keep each cell's mean and covariance."""
    from scipy.special import chdtri  # slow to import, and planning never needs it

    scalars = {name: values for name, values in parents.items() if values.ndim == 1}
    if not scalars:
        return {}
    rng = np.random.default_rng(0)
    sample = take(scalars, _chosen(scalars, kinds, rng))
    axes = [_axis(name, values, kinds[name]) for name, values in sample.items()]
    points = _points(axes, sample)
    features = len(points)

    cells = _cut_into_cells(points.T, max(FEWEST_IN_CELL, ROWS_PER_AXIS * features))
    centres = [cell.mean(axis=0).tolist() for cell in cells]
    roots = [np.linalg.cholesky(np.cov(cell.T) + BLUR**2 * np.eye(features)) for cell in cells]
    whiteners = np.linalg.inv(roots).tolist()
    distances = _Ellipsoids(centres, whiteners).distances(points)
    radius = max(NEW_ROW_FACTOR * np.quantile(distances, COVERED), chdtri(features, NORMAL_MISSES))

    state = {"axes": axes, "centres": centres, "whiteners": whiteners, "radius": float(radius)}
    numbers = [axis for axis in axes if "spread" in axis]
    if len(numbers) == len(axes):
        state["core"] = _core(Support(state), sample, rng)
    state["bonds"] = _bonds(numbers, sample)
    return state


def _chosen(parents: Columns, kinds: Mapping[str, Kind], rng: np.random.Generator) -> Array:
    """A sample of the rows, in which even a rare level that is told apart has enough of them for a cell."""
    rows = len(next(iter(parents.values())))
    pool = rng.choice(rows, min(rows, POOL_ROWS), replace=False)
    kept = np.arange(len(pool)) < SUMMARY_ROWS
    for name, values in parents.items():
        if _has_categories(kinds[name]):
            level = codes(values[pool])
            for common in np.argsort(-np.bincount(level))[:MOST_AXIS_LEVELS]:
                kept[np.flatnonzero(level == common)[:LEVEL_ROWS]] = True
    return pool[kept]


def _has_categories(kind: Kind) -> bool:
    return kind.labelled or kind.type == "categorical"


def _axis(name: str, values: Array, kind: Kind) -> dict[str, Any]:
    if _has_categories(kind):
        commonest = Counter(values.tolist()).most_common(MOST_AXIS_LEVELS)
        return {"name": name, "levels": [level for level, _ in commonest]}
    low, high = np.quantile(values, [0.05, 0.95])
    spread = (high - low) / CENTRAL_WIDTH or values.std() or 1
    return {"name": name, "centre": float(low + high) / 2, "spread": float(spread)}


def _points(axes: list[dict[str, Any]], parents: Columns) -> Array:
    """Of shape (features, rows)."""
    features = []
    for axis in axes:
        values = parents[axis["name"]]
        if "levels" in axis:
            indicators = _indicators(len(axis["levels"]))
            features.append(indicators.take(positions(axis["levels"], values), axis=1))
        else:
            standard = (values.astype(float, copy=False)[None] - axis["centre"]) / axis["spread"]
            features.append(STRAIGHT_SPREADS * np.arcsinh(standard / STRAIGHT_SPREADS))
    return np.concatenate(features)


@cache
def _indicators(levels: int) -> Array:
    """A column of features for each level, and a last one of zeros for any other value."""
    return LEVEL_DISTANCE * np.eye(levels, levels + 1)


def _cut_into_cells(rows: Array, fewest: int) -> list[Array]:
    """Bisecting clustering: halve the cell with the greatest sum of squares, again and again."""

    def scatter(cell: Array) -> float:
        if len(cell) < 2 * fewest:
            return 0.0
        return float(cell.var(axis=0).sum() * len(cell))

    cells = [rows]
    while len(cells) < MOST_CELLS:
        scatters = [scatter(cell) for cell in cells]
        if max(scatters) < NO_SCATTER:
            break
        widest = cells.pop(int(np.argmax(scatters)))
        cells += _halves(widest, fewest)
    return cells


def _halves(cell: Array, fewest: int) -> list[Array]:
    """Cut across the longest axis, where that leaves the least spread along it."""
    centred = cell - cell.mean(axis=0)
    _, axes = np.linalg.eigh(centred.T @ centred)
    along = centred @ axes[:, -1]
    order = np.argsort(along)
    sizes = np.arange(fewest, len(cell) - fewest + 1)
    variance_between = np.cumsum(along[order])[sizes - 1] ** 2 / (sizes * (len(cell) - sizes))
    return np.split(cell[order], [sizes[variance_between.argmax()]])


def _core(support: Support, sample: Columns, rng: np.random.Generator) -> dict[str, Any]:
    """One ellipsoid in the parents' own units that lies within the cells. It clears most rows at little cost."""
    spreads = np.array([axis["spread"] for axis in support.state["axes"]])
    rows = np.array(list(sample.values()), float).T
    centre = rows.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((rows / spreads).T)))
    root = spreads[:, None] * axes * np.sqrt(np.maximum(variances, LEAST_VARIANCE))

    # Probe ever further out, in random directions, until a probe lies in no cell.
    directions = rng.normal(size=(len(spreads), CORE_PROBES))
    directions /= np.linalg.norm(directions, axis=0)
    radii = np.linspace(NEAREST_PROBE, np.sqrt(len(spreads)) + PROBE_REACH, CORE_PROBES)
    probes = centre[:, None] + root @ (directions * radii)
    strange = support.strangeness(dict(zip(sample, probes, strict=True))) > 1
    reached = radii[strange.argmax()] if strange.any() else radii[-1]
    whitener = np.linalg.inv(root) / (CORE_SHARE * reached)
    return {"centre": centre.tolist(), "whitener": whitener.tolist()}


def _bonds(axes: list[dict[str, Any]], sample: Columns) -> list[dict[str, Any]]:
    """The combinations of numbers that hardly vary, each with the band in which it stays."""
    names = [axis["name"] for axis in axes]
    if len(names) < 2 or len(sample[names[0]]) < ROWS_PER_AXIS * len(names):
        return []
    spreads = np.array([axis["spread"] for axis in axes])
    scaled = np.array([sample[name] for name in names], float) / spreads[:, None]
    variances, directions = np.linalg.eigh(np.cov(scaled))
    bonds = []
    for direction in directions.T[variances < TIGHT**2]:
        members = [name for name, weight in zip(names, direction, strict=True) if abs(weight) > TIGHT]
        if len(members) < 2:
            continue
        total = direction @ scaled
        width = BAND_FACTOR * abs(total - total.mean()).max() + BAND_ROUNDING * (1 + abs(scaled).max())
        weights = [list(pair) for pair in zip(names, (direction / spreads).tolist(), strict=True)]
        bonds.append({"names": members, "weights": weights, "centre": float(total.mean()), "width": float(width)})
    return bonds
