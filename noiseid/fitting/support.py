"""Where a mechanism's parents lay jointly, as a few ellipsoids that hold no training row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
from scipy.special import chdtri

from noiseid.model.kind import Array, Columns, Kind, anywhere
from noiseid.model.mechanism import Fit, State

SAMPLE, MOST_CELLS, MOST_LEVELS = 2_048, 16, 8
BLUR = 0.03
"""The least width of a cell, as a share of each parent's spread."""


def summarise(parents: Columns, kinds: Mapping[str, Kind]) -> State:
    """Cut the rows into cells, and keep each cell's mean and covariance."""
    scalars = {name: values for name, values in parents.items() if values.ndim == 1}
    if not scalars:
        return {}
    rows = len(next(iter(scalars.values())))
    chosen = np.random.default_rng(0).choice(rows, min(rows, SAMPLE), replace=False)
    sample = {name: values[chosen] for name, values in scalars.items()}
    axes = [_axis(name, values, kinds[name]) for name, values in sample.items()]
    points = _points(axes, sample)
    width = points.shape[1]
    cells, least = [points], max(20, 5 * width)
    while len(cells) < MOST_CELLS:
        spreads = [cell.var(axis=0).sum() * len(cell) * (len(cell) >= 2 * least) for cell in cells]
        if max(spreads) < 1e-9:
            break
        cells += _halves(cells.pop(int(np.argmax(spreads))), least)
    roots = [np.linalg.cholesky(np.cov(cell.T) + BLUR**2 * np.eye(width)) for cell in cells]
    shapes = {"centres": [cell.mean(axis=0).tolist() for cell in cells], "whiteners": np.linalg.inv(roots).tolist()}
    # New rows lie further from a cell than the rows that shaped it.
    radius = max(1.5 * np.quantile(_distances(shapes, points), 0.995), chdtri(width, 1e-3))
    return {"axes": axes, **shapes, "radius": float(radius)}


def outside(fit: Fit, parents: Columns) -> Array:
    """Which rows lie beyond a parent's range, or in no cell."""
    beyond = [anywhere((parents[name] < low) | (parents[name] > high)) for name, (low, high) in fit.ranges.items()]
    if fit.support:
        beyond.append(_distances(fit.support, _points(fit.support["axes"], parents)) > fit.support["radius"])
    return np.asarray(np.any(beyond or np.zeros((1, len(next(iter(parents.values())))), bool), axis=0))


def _axis(name: str, values: Array, kind: Kind) -> State:
    if kind.labelled or kind.type == "categorical":
        return {"name": name, "levels": [level for level, _ in Counter(values.tolist()).most_common(MOST_LEVELS)]}
    low, high = np.quantile(values, [0.05, 0.95])
    return {"name": name, "centre": float(low + high) / 2, "spread": float((high - low) / 3.3 or values.std() or 1)}


def _points(axes: list[State], parents: Columns) -> Array:
    features = []
    for axis in axes:
        values = parents[axis["name"]]
        if "levels" in axis:
            features += [2.0 * (values == level) for level in axis["levels"]]
        else:  # straight in the bulk, and logarithmic in a long tail
            features.append(3 * np.arcsinh((values.astype(float) - axis["centre"]) / axis["spread"] / 3))
    return np.column_stack(features)


def _halves(cell: Array, least: int) -> list[Array]:
    """Cut across the longest axis, where that leaves the least spread along it."""
    centred = cell - cell.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    order, sizes = np.argsort(along), np.arange(least, len(cell) - least + 1)
    gains = np.cumsum(along[order])[sizes - 1] ** 2 / (sizes * (len(cell) - sizes))
    return np.split(cell[order], [sizes[gains.argmax()]])


def _distances(support: State, points: Array) -> Array:
    """The squared Mahalanobis distance to the nearest cell."""
    cells = zip(support["centres"], support["whiteners"], strict=True)
    return np.asarray(np.min([np.square((points - at) @ np.transpose(by)).sum(axis=1) for at, by in cells], axis=0))
