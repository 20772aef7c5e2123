"""Factual and counterfactual images side by side, with their difference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array

if TYPE_CHECKING:
    from noiseid.views.charts import Chart

MOST_IMAGES = 24


def compare_images(factual: ArrayLike, counterfactual: ArrayLike, titles: Sequence[str] = ()) -> Chart:
    """A column for each row of the arrays. The images share one scale, and so do the differences.

    Images are grey, or have 1, 3 or 4 channels, first or last. A colour image's difference is that of
    the channel that changed most.

    >>> figure = compare_images(np.zeros((2, 8, 8)), np.ones((2, 8, 8)), ["one", "two"])
    >>> [axes.get_ylabel() for axes in figure.axes[:6:2]]
    ['factual', 'counterfactual', 'difference']
    """
    from noiseid.views.charts import Chart  # it needs the extra "plot"

    before, after = _stack(factual), _stack(counterfactual)
    if before.shape != after.shape or len(titles) not in (0, len(before)):
        raise NoiseIdError(
            f"Cannot compare images of the shapes {np.shape(factual)} and {np.shape(counterfactual)}"
            f"{f' under {len(titles)} titles' if len(titles) else ''}. Give the same rows of each."
        )
    change = after - before
    change = np.take_along_axis(change, abs(change).argmax(axis=3)[..., None], axis=3)
    low, span, reach = np.min([before, after]), np.ptp([before, after]) or 1, abs(change).max() or 1
    figure = Chart(figsize=(1.3 * len(before) + 1.2, 4.2), layout="compressed")
    grid = figure.subplots(3, len(before), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, (top, middle, bottom) in enumerate(grid.T):
        top.imshow((before[column] - low) / span, cmap="gray", vmin=0, vmax=1)
        middle.imshow((after[column] - low) / span, cmap="gray", vmin=0, vmax=1)
        shown = bottom.imshow(change[column], cmap="RdBu_r", vmin=-reach, vmax=reach)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, fontsize="small", parse_math=False)
    for axes, label in zip(grid[:, 0], ("factual", "counterfactual", "difference"), strict=True):
        axes.set_ylabel(label)
    figure.colorbar(shown, ax=grid[2].tolist(), aspect=10, pad=0.01)
    return figure


def _stack(images: ArrayLike) -> Array:
    """Rows, height, width, and 1 or 3 channels."""
    shape = np.shape(images)
    channels = min(shape[1], shape[3]) if len(shape) == 4 else 1
    if len(shape) not in (3, 4) or channels not in (1, 3, 4) or not 0 < shape[0] <= MOST_IMAGES:
        raise NoiseIdError(
            f"Cannot draw an array of the shape {shape}. Give 1 to {MOST_IMAGES} rows of grey images, or of "
            "images with 1, 3 or 4 channels, as in images[:8]."
        )
    stack = np.asarray(images, float).reshape(*shape[:3], -1)
    if not np.isfinite(stack).all():
        raise NoiseIdError("Cannot draw images with blank or infinite values. Leave those rows out.")
    return (stack if stack.shape[3] == channels else np.moveaxis(stack, 1, 3))[..., :3]
