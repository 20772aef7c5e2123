"""Pictures of an answer. The charts come with the extra "plot", so they are imported when one is drawn."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from noiseid.data.forms import Data, Evidence
from noiseid.inference.outcome import Outcome
from noiseid.model.confounding import Projection
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array
from noiseid.model.model import Model, Name, Names
from noiseid.model.numbers import floats
from noiseid.questions.distribution import in_arrays
from noiseid.questions.intervals import estimate, numeric, require_scalars, strata
from noiseid.questions.question import Question, Wording
from noiseid.questions.refitting import Refits

if TYPE_CHECKING:
    from noiseid.views.charts import Chart

FEW_LEVELS = 4
"""An intervened variable with no more than this gives the groups by default."""
MOST_PANELS = 8
NORMAL_DRAWS = 20_000
"""About this many stand for the normal laws of all rows."""
GRID = 41
"""The values that a response tries by default."""


def default_grouping(question: Question) -> str | None:
    actions = question.query.world.actions
    if len(actions) != 1:
        return None
    (name,) = actions
    seen = name in question.rows.keys and question.observed(name)
    return name if seen and 0 < len(question.model.kind(name).levels) <= FEW_LEVELS else None


def distributions(question: Question, evidence: Evidence, by: Name) -> Chart:
    from noiseid.views import charts

    groups = strata(question, evidence, default_grouping(question) if by is None else by)
    require_scalars(question)
    if len(groups) > MOST_PANELS:
        raise NoiseIdError(f"{by} has {len(groups)} values, and a picture has room for {MOST_PANELS}. Merge some.")
    before = in_arrays(question.factual).outcome
    after = in_arrays(question).outcome
    samples = {
        name: {group: (_sample(before, name, rows), _sample(after, name, rows)) for group, rows in groups.items()}
        for name in question.query.targets
    }
    return charts.distributions(samples, samples.keys() - before.variances.keys())


def _sample(outcome: Outcome, name: str, rows: Array) -> tuple[Array, Array]:
    """A target's values in these rows, with their weights."""
    atoms = rows[outcome.row]
    values = outcome.values[name][atoms]
    weights = floats(outcome.weight[atoms])
    if isinstance(values[0], str):
        return values, weights
    if name not in outcome.variances:
        return floats(values), weights
    draws = np.random.default_rng(0).normal(size=(1 + NORMAL_DRAWS // len(values), len(values)))
    spread = floats(values) + draws * np.sqrt(floats(outcome.variances[name][atoms]))
    return spread.ravel(), np.tile(weights / len(draws), len(draws))


def response(
    projection: Projection,
    unit: Evidence,
    vary: Name,
    values: Iterable[Any] | None,
    targets: Names,
    data: Data | None,
    seed: int,
) -> Chart:
    from noiseid.views import charts

    name = projection.model.variable(vary, "vary")
    wording = Wording([name], targets)
    if numeric(projection, unit, wording).rows.unit is None:
        raise NoiseIdError("A response is that of one unit: give a dict, or one row as table.iloc[0].")
    seen = numeric(projection, unit, wording, data, None, seed)
    grid = _grid(seen.model, name, values)
    copies = {each: np.repeat(seen.rows.column(each), len(grid), axis=0) for each in seen.model.parents}
    question = Wording({name: grid}, targets).put(seen.projection, copies)
    require_scalars(question)
    refits = None if data is None else Refits.of(question, data, None)
    result = estimate(question, strata(question, copies, None), refits, seed)
    actual = copies[name][0] if seen.observed(name) else None
    return charts.response(name, grid, result.units, result.outside.to_numpy(), actual, result.level)


def _grid(model: Model, name: str, values: Iterable[Any] | None) -> Array:
    """By default the variable's levels, or its training range."""
    if values is None:
        spans = [fit.ranges[name] for fit in model.fits.values() if name in fit.ranges]
        values = model.kind(name).levels or (np.linspace(*spans[0], GRID) if spans else ())
    listed = list(values)
    if not listed:
        raise NoiseIdError(f"Give the values of {name} to try, as in values=range(10).")
    return np.array(listed, object) if isinstance(listed[0], str) else np.sort(np.array(listed, float))
