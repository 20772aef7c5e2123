"""Charts, as matplotlib figures that need neither pyplot nor a display."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from noiseid.model.errors import NoiseIdError, require
from noiseid.model.kind import Array
from noiseid.views.page import format_number
from noiseid.views.picture import Picture, folded

matplotlib = require("matplotlib", "plot")

from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.font_manager import get_font_names  # noqa: E402
from matplotlib.text import Text  # noqa: E402

GREY = "#555555"
BLUE = "#1f77b4"
AMBER = "#e69f00"
RED = "#c4400a"
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Nirmala UI", "Arial Unicode MS")
MOST_PANELS = 8
MOST_BARS = 20
BAR_WIDTH = 0.4
MOST_UNTURNED_TICKS = 5
"""With more ticks than this, their labels are turned so as not to overlap."""
FEWEST_CURVE_POINTS = 8
"""A response to fewer values is drawn as points."""
DENSITY_BINS = 240
RANK_BINS = 20
PARENT_BINS = 10
QUARTILES = [0.25, 0.5, 0.75]

Weighted = tuple[Array, Array]
"""Values and their weights."""


class Chart(Picture, Figure):
    """A matplotlib figure that also has `save`, and shows by itself in a notebook."""

    def render(self, form: str) -> bytes:
        installed = get_font_names()
        fonts = [font for font in FONTS if font in installed]
        for text in self.findobj(Text):
            text.set_fontfamily([*fonts, "sans-serif"])
        buffer = io.BytesIO()
        metadata = None
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
            if form == "svg":
                metadata = {"Date": None}  # so that a chart always gives the same bytes
                # Its text stays text, which a browser draws with fonts of its own.
                warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format=form, dpi=130, metadata=metadata)
        return buffer.getvalue()


def panels(rows: int, columns: int, **sharing: Any) -> tuple[Chart, Any]:
    """An empty chart, and its axes as an array of that shape. `sharing` is matplotlib's `sharex` and `sharey`."""
    width = max(4.2 * columns, 6)
    height = 2.6 * rows + 0.5
    chart = Chart(figsize=(width, height), layout="constrained")
    grid = chart.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return chart, grid


def _caption(text: object, width: int = 36) -> str:
    """At most two lines, in which a dollar sign starts no formula."""
    if isinstance(text, float):
        text = f"{text:g}"
    return "\n".join(folded(text, width, lines=2)).replace("$", r"\$")


def _set_ticks(axes: Axes, levels: Sequence[object], angle: int = 90, most_unturned: int = MOST_UNTURNED_TICKS) -> None:
    """Name the places 0, 1, 2, ... on the horizontal axis."""
    rotation = angle if len(levels) > most_unturned else 0
    axes.set_xticks(range(len(levels)), [_caption(level, 12) for level in levels], rotation=rotation)


def _with_legend(chart: Chart) -> Chart:
    entries: dict[str, Any] = {}
    for axes in chart.axes:
        handles, texts = axes.get_legend_handles_labels()
        entries.update(zip(texts, handles, strict=True))
    chart.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=2, frameon=False)
    return chart


def distributions(samples: Mapping[str, Mapping[str, tuple[Weighted, Weighted]]], discrete: set[str]) -> Chart:
    """For each target and group, the factual values against the counterfactual ones."""
    targets = list(samples)[:MOST_PANELS]
    group_count = len(samples[targets[0]])
    chart, grid = panels(len(targets), group_count, sharex="row", sharey="row")
    for name, line in zip(targets, grid, strict=True):
        pooled = np.concatenate([values for pair in samples[name].values() for values, _ in pair])
        commonest_first = pd.Series(pooled).value_counts().index
        most_levels = MOST_BARS if name in discrete else 2
        as_bars = pooled.dtype == object or len(commonest_first) <= most_levels
        for axes, (group, (factual, counterfactual)) in zip(line, samples[name].items(), strict=True):
            if as_bars:
                levels = sorted(commonest_first[:MOST_BARS])
                _draw_bars(axes, factual, levels, -BAR_WIDTH / 2, GREY, "factual")
                _draw_bars(axes, counterfactual, levels, BAR_WIDTH / 2, BLUE, "counterfactual")
                _set_ticks(axes, levels)
            else:
                _draw_density(axes, factual, pooled, GREY, "factual")
                _draw_density(axes, counterfactual, pooled, BLUE, "counterfactual")
            axes.set_xlabel(_caption(name))
            if name == targets[0]:
                axes.set_title(_caption(group))
        line[0].set(ylabel="share" if as_bars else "density (dotted: mean)", ylim=(0, None))
    return _with_legend(chart)


def _draw_bars(axes: Axes, sample: Weighted, levels: list[Any], offset: float, colour: str, label: str) -> None:
    values, weights = sample
    shares = [weights[values == level].sum() / weights.sum() for level in levels]
    axes.bar(np.arange(len(levels)) + offset, shares, BAR_WIDTH, color=colour, label=label)


def _draw_density(axes: Axes, sample: Weighted, pooled: Array, colour: str, label: str) -> None:
    values, weights = sample
    x, y = _density(values, weights, pooled)
    axes.plot(x, y, color=colour, label=label)
    axes.axvline(np.average(values, weights=weights), color=colour, linestyle=":")
    axes.set(yticks=[], xlim=(x[0], x[-1]))
    axes.locator_params("x", nbins=6)


def _density(values: Array, weights: Array, pooled: Array) -> tuple[Array, Array]:
    """A kernel estimate over all but the far tails of the pooled values."""
    low, first, third, high = np.quantile(pooled, [0.002, 0.25, 0.75, 0.998])
    shares, edges = np.histogram(values, DENSITY_BINS, (low, high), weights=weights / weights.sum())
    step = edges[1] - edges[0]
    centres = edges[:-1] + step / 2
    bandwidth = 0.9 * min(values.std(), (third - first) / 1.34) * weights.sum() ** -0.2  # Silverman's rule
    return centres, gaussian_filter1d(shares / step, max(bandwidth / step, 1))


def response(name: str, values: Array, units: pd.DataFrame, outside: Array, actual: Any, level: float) -> Chart:
    """One unit's targets as the action varies. `units` has a row for each value."""
    targets = units.columns.get_level_values(0).unique()[:MOST_PANELS]
    labelled = values.dtype == object
    as_points = labelled or len(values) < FEWEST_CURVE_POINTS
    x = values
    actual_x = actual
    if labelled:
        x = np.arange(len(values))
        actual_x = list(values).index(actual) if actual in values else None

    chart, grid = panels(len(targets), 1, sharex=True)
    for target, (axes,) in zip(targets, grid, strict=True):
        figures = units[target]
        _draw_bands(axes, x, figures, level, as_points)
        axes.plot(x, figures["estimate"], "o" if as_points else "-", color=BLUE, label="counterfactual")
        if outside.any():
            axes.plot(x[outside], figures["estimate"][outside], "x", color=RED, label="outside the training data")
        if actual_x is not None:
            axes.plot(actual_x, figures["factual"].iloc[0], "D", color="black", label="factual")
        axes.set_ylabel(_caption(target, 24))
        axes.margins(x=0.15 if as_points else 0.03)
    bottom = grid[-1, 0]
    if labelled:
        _set_ticks(bottom, list(values))
    bottom.set_xlabel(_caption(name, 60))
    return _with_legend(chart)


class _Band(NamedTuple):
    """One kind of interval, with the columns of its ends."""

    cause: str
    low: str
    high: str
    colour: str
    thickness: int


_BANDS = (
    _Band("uncertain noise", "noise low", "noise high", AMBER, thickness=14),
    _Band("estimation error", "low", "high", BLUE, thickness=6),
)


def _draw_bands(axes: Axes, x: Array, figures: pd.DataFrame, level: float, as_points: bool) -> None:
    for band in _BANDS:
        if band.low not in figures:
            continue
        low = figures[band.low]
        high = figures[band.high]
        if not (low < high).any():
            continue
        label = f"{level:.0%}: {band.cause}"
        if as_points:
            axes.vlines(x, low, high, color=band.colour, alpha=0.3, linewidth=band.thickness, label=label)
        else:
            axes.fill_between(x, low, high, color=band.colour, alpha=0.3, linewidth=0, label=label)


class NoiseRanks(NamedTuple):
    """The ranks of one variable's noise, and the parent to show them against, if it has any."""

    variable: str
    ranks: Array
    parent: pd.Series | None


def diagnostics(noises: Sequence[NoiseRanks]) -> Chart:
    """For each of the first noises, its ranks alone and against the parent."""
    if not noises:
        raise NoiseIdError("No mechanism's noise was tested, so there is nothing to draw.")
    shown = noises[:MOST_PANELS]
    chart, grid = panels(len(shown), 2)
    for noise, (left, right) in zip(shown, grid, strict=True):
        _draw_ranks(left, noise)
        if noise.parent is None:
            right.set_axis_off()
        else:
            _draw_quartiles(right, noise.ranks, noise.parent)
    return _with_legend(chart)


def _draw_ranks(axes: Axes, noise: NoiseRanks) -> None:
    axes.hist(noise.ranks, RANK_BINS, range=(0, 1), density=True, color=BLUE, alpha=0.7)
    standard_error = np.sqrt((RANK_BINS - 1) / len(noise.ranks))  # of a bar's height, for uniform ranks
    margin = 2 * standard_error
    axes.axhspan(1 - margin, 1 + margin, color=GREY, alpha=0.2, linewidth=0, label="flat, within chance")
    axes.set(title=_caption(noise.variable), xlabel="rank of the noise", yticks=[], ylim=(0, None), xlim=(0, 1))


def _draw_quartiles(axes: Axes, ranks: Array, parent: pd.Series) -> None:
    """The quartiles of the ranks at each of the parent's values, or in each of its deciles."""
    by_value = not pd.api.types.is_numeric_dtype(parent) or parent.nunique() <= PARENT_BINS
    bins = parent if by_value else pd.qcut(parent, PARENT_BINS, duplicates="drop")
    grouped = pd.Series(ranks).groupby(bins, observed=True)
    quartiles = grouped.quantile(QUARTILES).unstack()[:MOST_BARS]
    if by_value:
        ticks = list(quartiles.index)
    else:
        medians = parent.groupby(bins, observed=True).median()
        ticks = [format_number(float(f"{median:.3g}")) for median in medians]
    axes.hlines(QUARTILES, 0, len(ticks) - 1, color=GREY, linestyle=":", label="expected quartiles")
    axes.plot(quartiles.to_numpy(), "o-", color=BLUE, markersize=3)
    _set_ticks(axes, ticks, angle=45, most_unturned=4)
    axes.set(xlabel=_caption(parent.name), ylabel="quartiles of the rank", ylim=(0, 1))
