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
    """Draw factual images above their counterfactuals, with the differences below.

    The images share one scale, and so do the differences. A colour image's difference is that of the channel
    that changed most. This needs the extra "plot".

    Args:
        factual: From 1 to 24 images, one in each row of the array. They are grey, or have 1, 3 or 4 channels,
            first or last. A fourth channel is not drawn.
        counterfactual: The same rows under the action, in the same shape.
        titles: A title for each row, or none.

    Returns:
        A matplotlib figure with a column for each row of the arrays. It shows in a notebook, and has `save`.

    Assumes:
        In an array of four axes, the channels are on the shorter of the second and the last.

    >>> figure = compare_images(np.zeros((2, 8, 8)), np.ones((2, 8, 8)), ["one", "two"])
    >>> [axes.get_ylabel() for axes in figure.axes[:6:2]]
    ['factual', 'counterfactual', 'difference']
    """
    from noiseid.views.charts import Chart  # it needs the extra "plot"

    before = _stack(factual)
    after = _stack(counterfactual)
    count = len(before)
    if before.shape != after.shape or len(titles) not in (0, count):
        under_titles = f" under {len(titles)} titles" if len(titles) else ""
        raise NoiseIdError(
            f"Cannot compare images of the shapes {np.shape(factual)} and {np.shape(counterfactual)}"
            f"{under_titles}. Give the same rows of each."
        )
    darkest = np.min([before, after])
    span = np.ptp([before, after]) or 1
    change = _strongest_channel(after - before)
    greatest_change = abs(change).max() or 1

    figure = Chart(figsize=(1.3 * count + 1.2, 4.2), layout="compressed")
    grid = figure.subplots(3, count, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for column, (top, middle, bottom) in enumerate(grid.T):
        top.imshow((before[column] - darkest) / span, cmap="gray", vmin=0, vmax=1)
        middle.imshow((after[column] - darkest) / span, cmap="gray", vmin=0, vmax=1)
        difference = bottom.imshow(change[column], cmap="RdBu_r", vmin=-greatest_change, vmax=greatest_change)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, fontsize="small", parse_math=False)
    for axes, label in zip(grid[:, 0], ("factual", "counterfactual", "difference"), strict=True):
        axes.set_ylabel(label)
    figure.colorbar(difference, ax=grid[2].tolist(), aspect=10, pad=0.01)
    return figure


def _strongest_channel(change: Array) -> Array:
    strongest = abs(change).argmax(axis=3, keepdims=True)
    return np.take_along_axis(change, strongest, axis=3)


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
    if stack.shape[3] != channels:  # they come first
        stack = np.moveaxis(stack, 1, 3)
    return stack[..., :3]
