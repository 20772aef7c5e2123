"""Where a mechanism's parents lay jointly, as a few ellipsoids that hold no training row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from noiseid.model.distinct import codes, positions
from noiseid.model.kind import Array, Columns, Kind, take

SAMPLE, MOST_CELLS, MOST_LEVELS = 2_048, 16, 8
LEVEL_ROWS = 100
BLUR = 0.03
"""The least width of a cell, as a share of each parent's spread."""
TIGHT = 0.07
"""Numbers determine one another if a combination of them has less than this share of their spreads."""
CHUNK = 2**16
"""About this many numbers are worked on at once, so that they stay in the cache."""


@dataclass(frozen=True)
class Support:
    """Reads the summary that `summarise` gives."""

    state: Mapping[str, Any]

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        return _stacked(self.state["centres"], self.state["whiteners"])

    @cached_property
    def _core(self) -> tuple[Array, Array]:
        return _stacked([self.state["core"]["centre"]], [self.state["core"]["whitener"]])

    def strangeness(self, parents: Columns) -> Array:
        """How unlike the training rows each row's parents are: over 1 if they lie in no cell."""
        return np.asarray(_distances(self._cells, _points(self.state["axes"], parents)) / self.state["radius"])

    def unseen(self, parents: Columns) -> Array:
        """Which rows lie in no cell."""
        if "core" not in self.state:
            return self.strangeness(parents) > 1
        found = _distances(self._core, np.array([parents[axis["name"]] for axis in self.state["axes"]], float)) > 1
        if len(rows := np.flatnonzero(found)):
            found[rows] = self.strangeness(take(parents, rows)) > 1
        return found

    def broken(self, parents: Columns) -> dict[tuple[str, ...], Array]:
        """For each set of parents that determined one another, the rows in which they do not."""
        found: dict[tuple[str, ...], Array] = {}
        for bond in self.state.get("bonds", ()):
            total = sum(weight * parents[name] for name, weight in bond["weights"])
            names = tuple(bond["names"])
            found[names] = found.get(names, False) | (abs(total - bond["centre"]) > bond["width"])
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
    width = len(points)
    cells, least = [points.T], max(20, 5 * width)
    while len(cells) < MOST_CELLS:
        spreads = [cell.var(axis=0).sum() * len(cell) * (len(cell) >= 2 * least) for cell in cells]
        if max(spreads) < 1e-9:
            break
        cells += _halves(cells.pop(int(np.argmax(spreads))), least)
    centres = [cell.mean(axis=0).tolist() for cell in cells]
    roots = [np.linalg.cholesky(np.cov(cell.T) + BLUR**2 * np.eye(width)) for cell in cells]
    whiteners = np.linalg.inv(roots).tolist()
    # New rows lie further from a cell than the rows that shaped it.
    radius = max(1.5 * np.quantile(_distances(_stacked(centres, whiteners), points), 0.995), chdtri(width, 1e-3))
    state = {"axes": axes, "centres": centres, "whiteners": whiteners, "radius": float(radius)}
    numbers = [axis for axis in axes if "spread" in axis]
    if len(numbers) == len(axes):
        state["core"] = _core(Support(state), sample, rng)
    return state | {"bonds": _bonds(numbers, sample)}


def _chosen(parents: Columns, kinds: Mapping[str, Kind], rng: np.random.Generator) -> Array:
    """A sample of the rows, in which even a rare level that is told apart has enough of them for a cell."""
    rows = len(next(iter(parents.values())))
    pool = rng.choice(rows, min(rows, 32 * SAMPLE), replace=False)
    kept = np.arange(len(pool)) < SAMPLE
    for name, values in parents.items():
        if _nominal(kinds[name]):
            level = codes(values[pool])
            for common in np.argsort(-np.bincount(level))[:MOST_LEVELS]:
                kept[np.flatnonzero(level == common)[:LEVEL_ROWS]] = True
    return pool[kept]


def _nominal(kind: Kind) -> bool:
    return kind.labelled or kind.type == "categorical"


def _core(support: Support, sample: Columns, rng: np.random.Generator) -> dict[str, Any]:
    """One ellipsoid in the parents' own units that lies within the cells. It clears most rows at little cost."""
    spreads = np.array([axis["spread"] for axis in support.state["axes"]])
    rows = np.array(list(sample.values()), float).T
    strengths, axes = np.linalg.eigh(np.atleast_2d(np.cov((rows / spreads).T)))
    root = spreads[:, None] * axes * np.sqrt(np.maximum(strengths, 1e-12))
    directions = rng.normal(size=(len(spreads), SAMPLE // 2))
    radii = np.linspace(1e-3, np.sqrt(len(spreads)) + 2.5, SAMPLE // 2)
    probes = rows.mean(axis=0)[:, None] + root @ (directions / np.linalg.norm(directions, axis=0) * radii)
    strange = support.strangeness(dict(zip(sample, probes, strict=True))) > 1
    radius = 0.9 * radii[strange.argmax() if strange.any() else -1]
    return {"centre": rows.mean(axis=0).tolist(), "whitener": (np.linalg.inv(root) / radius).tolist()}


def _bonds(axes: list[dict[str, Any]], sample: Columns) -> list[dict[str, Any]]:
    """The combinations of numbers that hardly vary, each with the band in which it stays."""
    if len(axes) < 2 or len(sample[axes[0]["name"]]) < 5 * len(axes):
        return []
    names, spreads = [axis["name"] for axis in axes], np.array([axis["spread"] for axis in axes])
    scaled = np.array([sample[name] for name in names], float) / spreads[:, None]
    strengths, directions = np.linalg.eigh(np.cov(scaled))
    bonds = []
    for direction in directions.T[strengths < TIGHT**2]:
        total = direction @ scaled
        members = [name for name, weight in zip(names, direction, strict=True) if abs(weight) > TIGHT]
        width = 1.5 * abs(total - total.mean()).max() + 1e-9 * (1 + abs(scaled).max())
        weights = [list(pair) for pair in zip(names, (direction / spreads).tolist(), strict=True)]
        if len(members) > 1:
            bonds.append({"names": members, "weights": weights, "centre": float(total.mean()), "width": float(width)})
    return bonds


def _axis(name: str, values: Array, kind: Kind) -> dict[str, Any]:
    if _nominal(kind):
        return {"name": name, "levels": [level for level, _ in Counter(values.tolist()).most_common(MOST_LEVELS)]}
    low, high = np.quantile(values, [0.05, 0.95])
    return {"name": name, "centre": float(low + high) / 2, "spread": float((high - low) / 3.3 or values.std() or 1)}


def _points(axes: list[dict[str, Any]], parents: Columns) -> Array:
    """Of shape (features, rows)."""
    features = []
    for axis in axes:
        values = parents[axis["name"]]
        if "levels" not in axis:  # straight in the bulk, and logarithmic in a long tail
            features.append(3 * np.arcsinh((values.astype(float) - axis["centre"]) / axis["spread"] / 3))
        else:
            level = positions(axis["levels"], values)
            features += [2.0 * (level == at) for at in range(len(axis["levels"]))]
    return np.array(features)


def _halves(cell: Array, least: int) -> list[Array]:
    """Cut across the longest axis, where that leaves the least spread along it."""
    centred = cell - cell.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    order, sizes = np.argsort(along), np.arange(least, len(cell) - least + 1)
    gains = np.cumsum(along[order])[sizes - 1] ** 2 / (sizes * (len(cell) - sizes))
    return np.split(cell[order], [sizes[gains.argmax()]])


def _stacked(centres: Any, whiteners: Any) -> tuple[Array, Array]:
    """One matrix and one offset that whiten a point for all the ellipsoids at once."""
    matrices = np.array(whiteners)
    return np.concatenate(matrices), np.concatenate(matrices @ np.array(centres)[:, :, None])


def _distances(ellipsoids: tuple[Array, Array], points: Array) -> Array:
    """The squared Mahalanobis distance to the nearest ellipsoid."""
    matrix, offset = ellipsoids
    found, step = np.empty(points.shape[1]), max(CHUNK // len(matrix), 256)
    for start in range(0, len(found), step):
        white = matrix @ points[:, start : start + step]
        white -= offset
        white *= white
        found[start : start + step] = white.reshape(len(matrix) // len(points), len(points), -1).sum(axis=1).min(axis=0)
    return found
