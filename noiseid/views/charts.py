"""Charts, as matplotlib figures that need neither pyplot nor a display."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from noiseid.model.errors import NoiseIdError, require
from noiseid.model.kind import Array
from noiseid.views.page import number
from noiseid.views.picture import Picture, folded

matplotlib = require("matplotlib", "plot")

from matplotlib.figure import Figure  # noqa: E402
from matplotlib.font_manager import get_font_names  # noqa: E402
from matplotlib.text import Text  # noqa: E402

if TYPE_CHECKING:
    from noiseid.checking.findings import Check

FACTUAL, OTHER = "#555555", "#1f77b4"
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Nirmala UI", "Arial Unicode MS")
MOST_PANELS, MOST_BARS = 8, 20

Weighted = tuple[Array, Array]
"""Values and their weights."""


class Chart(Picture, Figure):
    def render(self, form: str) -> bytes:
        buffer, installed = io.BytesIO(), get_font_names()
        for text in self.findobj(Text):
            text.set_fontfamily([*(font for font in FONTS if font in installed), "sans-serif"])
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
            if form == "svg":  # its text stays text, which a browser draws with fonts of its own
                warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format=form, dpi=130, metadata={"Date": None} if form == "svg" else None)
        return buffer.getvalue()


def panels(rows: int, columns: int, **sharing: Any) -> tuple[Chart, Any]:
    chart = Chart(figsize=(max(4.2 * columns, 6), 2.6 * rows + 0.5), layout="constrained")
    grid = chart.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return chart, grid


def label(text: object, width: int = 36) -> str:
    return "\n".join(folded(f"{text:g}" if isinstance(text, float) else text, width, 2)).replace("$", r"\$")


def distributions(samples: Mapping[str, Mapping[str, tuple[Weighted, Weighted]]], discrete: set[str]) -> Chart:
    """For each target and group, the factual values against the counterfactual ones."""
    targets = list(samples)[:MOST_PANELS]
    chart, grid = panels(len(targets), len(samples[targets[0]]), sharex="row", sharey="row")
    for name, line in zip(targets, grid, strict=True):
        pooled = np.concatenate([values for pair in samples[name].values() for values, _ in pair])
        levels = pd.Series(pooled).value_counts().index
        bars = pooled.dtype == object or len(levels) <= (MOST_BARS if name in discrete else 2)
        shown = sorted(levels[:MOST_BARS]) if bars else []
        for axes, (group, pair) in zip(line, samples[name].items(), strict=True):
            for side, (values, weights), colour in zip((-0.2, 0.2), pair, (FACTUAL, OTHER), strict=True):
                style = {"color": colour, "label": "factual" if side < 0 else "counterfactual"}
                if bars:
                    shares = [weights[values == level].sum() / weights.sum() for level in shown]
                    axes.bar(np.arange(len(shown)) + side, shares, 0.4, **style)
                    axes.set_xticks(range(len(shown)), [label(x, 12) for x in shown], rotation=90 * (len(shown) > 5))
                else:
                    x, y = _density(values, weights, pooled)
                    axes.plot(x, y, **style)
                    axes.axvline(np.average(values, weights=weights), color=colour, linestyle=":")
                    axes.set(yticks=[], xlim=(x[0], x[-1]))
                    axes.locator_params("x", nbins=6)
            axes.set(title=label(group) if name == targets[0] else "", xlabel=label(name))
        line[0].set(ylabel="share" if bars else "density (dotted: mean)", ylim=(0, None))
    return _with_legend(chart)


def _density(values: Array, weights: Array, pooled: Array) -> tuple[Array, Array]:
    """A kernel estimate with Silverman's width, over all but the far tails of the pooled values."""
    low, first, third, high = np.quantile(pooled, [0.002, 0.25, 0.75, 0.998])
    counts, edges = np.histogram(values, 240, (low, high), weights=weights / weights.sum())
    step = edges[1] - edges[0]
    width = 0.9 * min(values.std(), (third - first) / 1.34) * weights.sum() ** -0.2
    return edges[:-1] + step / 2, gaussian_filter1d(counts / step, max(width / step, 1))


def response(name: str, values: Array, units: pd.DataFrame, outside: Array, actual: Any, level: float) -> Chart:
    """One unit's targets as the action varies. `units` has a row for each value."""
    targets = list(dict.fromkeys(units.columns.get_level_values(0)))[:MOST_PANELS]
    chart, grid = panels(len(targets), 1, sharex=True)
    steps = values.dtype == object or len(values) < 8
    x = np.arange(len(values)) if values.dtype == object else values
    for target, (axes,) in zip(targets, grid, strict=True):
        each = units[target]
        for prefix, cause, colour, size in (
            ("noise ", "uncertain noise", "#e69f00", 14),
            ("", "estimation error", OTHER, 6),
        ):
            if f"{prefix}low" in each and ((low := each[f"{prefix}low"]) < (high := each[f"{prefix}high"])).any():
                band = axes.vlines if steps else axes.fill_between
                band(x, low, high, color=colour, alpha=0.3, linewidth=size * steps, label=f"{level:.0%}: {cause}")
        axes.plot(x, each["estimate"], "o" if steps else "-", color=OTHER, label="counterfactual")
        if outside.any():
            axes.plot(x[outside], each["estimate"][outside], "x", color="#c4400a", label="outside the training data")
        if actual is not None and (values.dtype != object or actual in values):
            at = list(values).index(actual) if values.dtype == object else actual
            axes.plot(at, each["factual"].iloc[0], "D", color="black", label="factual")
        axes.set_ylabel(label(target, 24))
        axes.margins(x=0.15 if steps else 0.03)
    if values.dtype == object:
        axes.set_xticks(x, [label(value, 12) for value in values], rotation=90 * (len(values) > 5))
    axes.set_xlabel(label(name, 60))
    return _with_legend(chart)


def diagnostics(check: Check) -> Chart:
    """The faulty mechanisms come first."""
    faulty = {finding.variable for finding in check.findings}
    ranked = {name: each.ranks for name, each in check.diagnoses.items() if each.ranks is not None}
    if not ranked:
        raise NoiseIdError("No mechanism's noise was tested, so there is nothing to draw.")
    names = sorted(ranked, key=lambda name: name not in faulty)[:MOST_PANELS]
    chart, grid = panels(len(names), 2)
    for name, (left, right) in zip(names, grid, strict=True):
        ranks, diagnosis = ranked[name], check.diagnoses[name]
        left.hist(ranks, 20, range=(0, 1), density=True, color=OTHER, alpha=0.7)
        chance = 2 * np.sqrt(19 / len(ranks))
        left.axhspan(1 - chance, 1 + chance, color=FACTUAL, alpha=0.2, linewidth=0, label="flat, within chance")
        left.set(title=label(name), xlabel="rank of the noise", yticks=[], ylim=(0, None), xlim=(0, 1))
        if not diagnosis.parents:
            right.set_axis_off()
            continue
        parent = (diagnosis.independence.culprits or list(diagnosis.parents))[0]
        column = pd.Series(diagnosis.parents[parent])
        few = diagnosis.parents[parent].dtype == object or column.nunique() <= 10
        cells = column if few else pd.qcut(column, 10, duplicates="drop")
        quartiles = pd.Series(ranks).groupby(cells, observed=True).quantile([0.25, 0.5, 0.75]).unstack()[:MOST_BARS]
        ticks = (
            quartiles.index
            if few
            else [number(float(f"{x:.3g}")) for x in column.groupby(cells, observed=True).median()]
        )
        right.hlines([0.25, 0.5, 0.75], 0, len(ticks) - 1, color=FACTUAL, linestyle=":", label="expected quartiles")
        right.plot(quartiles.to_numpy(), "o-", color=OTHER, markersize=3)
        right.set_xticks(range(len(ticks)), [label(x, 12) for x in ticks], rotation=45 * (len(ticks) > 4))
        right.set(xlabel=label(parent), ylabel="quartiles of the rank", ylim=(0, 1))
    return _with_legend(chart)


def _with_legend(chart: Chart) -> Chart:
    entries = {text: art for axes in chart.axes for art, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    chart.legend(entries.values(), entries, loc="outside upper center", ncols=2, frameon=False)
    return chart
