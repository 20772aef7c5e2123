"""How far an answer could be off because its mechanisms were fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from noiseid.data.forms import Data, Evidence, table
from noiseid.inference.caveats import Caveats
from noiseid.model.confounding import Projection
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, literal
from noiseid.model.mechanism import Backend
from noiseid.model.model import Name
from noiseid.model.numbers import floats
from noiseid.questions.distribution import Distribution, Figure, in_arrays
from noiseid.questions.fitting import Trainer
from noiseid.questions.question import Question, Wording
from noiseid.questions.refitting import Refits
from noiseid.views.page import fragment
from noiseid.views.progress import progress

LEVEL = 0.9
REFITS = 30
FEWEST_REFITS, MOST_REFITS = 5, 10_000
MOST_STRATA = 50

Strata = Mapping[str, Array]
"""The name of each group of rows that is reported by itself, and which rows are in it."""


@dataclass(frozen=True)
class Intervals:
    """The result of `intervals`. A target with labels appears as the probability of each, as in `risk == "bad"`."""

    units: pd.DataFrame
    """For each row and target: `factual`, the `estimate` with `low` and `high` for estimation error, and
    `noise low` and `noise high`, between which the unit's uncertain noise leaves the answer."""
    effects: pd.DataFrame
    """For each target and group: `rows`, the mean `factual` value, and the mean `effect` with `low` and `high`."""
    outside: pd.Series
    """For each row, whether its answer lies outside the training data."""
    level: float
    refitted: tuple[str, ...]
    assumptions: tuple[str, ...]
    caveats: Caveats

    @property
    def caption(self) -> str:
        """What the intervals allow for."""
        if not self.refitted:
            return "No estimation error is included: nothing was refitted."
        return (
            f"{self.level:.0%} intervals for estimation error, from refitting {listing(self.refitted)}. "
            f"They are less reliable for rows outside the training data: {self.outside.sum():,} of {len(self.units):,}."
        )

    def __repr__(self) -> str:
        shown = self.units.iloc[0].unstack(sort=False) if len(self.units) == 1 else self.effects
        return f"{shown.to_string(float_format='{:.4g}'.format)}\n{self.caption}"

    def _repr_html_(self) -> str | None:
        return fragment("answer", self)


def numeric(
    projection: Projection,
    evidence: Evidence,
    wording: Wording,
    data: Data | None = None,
    backend: str | Backend | None = None,
    seed: int = 0,
) -> Question:
    """A question whose answers are numbers, in this world and the other. `data` supply what the model lacks."""
    model = projection.declared
    model.require_numbers()
    if data is None:
        question = wording.put(projection, evidence)
    else:
        trainer = Trainer(table(model, data), backend or "flows", seed)
        question = trainer.put(model, evidence, wording, factual_too=True)
    question.rows.load(question.needs.columns)
    if not question.rows.count:
        raise NoiseIdError("The evidence has no rows.")
    return question


def require_scalars(question: Question) -> None:
    if shaped := [name for name in question.query.targets if question.model.kind(name).shape]:
        raise NoiseIdError(f"{shaped[0]} holds an array in each row, and this needs numbers or labels as targets.")


def strata(question: Question, evidence: Evidence, by: Name) -> Strata:
    """`by` is a column of the evidence, in the model or not."""
    rows, model = question.rows, question.model
    if by is None or rows.unit is not None:
        return {"all": np.ones(rows.count, bool)}
    if str(by) not in model.parents:
        rows = table(replace(model, parents={str(by): (), **model.parents}), evidence)
    values = rows.read(str(by))[0] if model.fits else rows.column(str(by))
    codes, levels = pd.factorize(values, sort=True)
    if not 0 < len(levels) <= MOST_STRATA:
        raise NoiseIdError(f"{by} has {len(levels):,} values. Group by a column with 1 to {MOST_STRATA}.")
    names = (level if isinstance(level, str) else literal(level) for level in levels)
    return {f"{by} = {name}": codes == code for code, name in enumerate(names)}


def outside(question: Question) -> Figure:
    caveats = in_arrays(question, watching=True).caveats
    caveats.announce_blanks()
    return question.rows.present(caveats.outside, "outside")


def intervals(
    projection: Projection,
    evidence: Evidence,
    wording: Wording,
    data: Data,
    by: Name,
    level: float,
    count: int,
    backend: str | Backend | None,
    seed: int,
) -> Intervals:
    if not isinstance(level, Real) or not 0 < level < 1 or not FEWEST_REFITS <= count <= MOST_REFITS:
        raise NoiseIdError(
            f"level lies between 0 and 1, and refits from {FEWEST_REFITS} to {MOST_REFITS:,}; "
            f"these are {level} and {count}."
        )
    if data is None:
        raise NoiseIdError("Intervals need the training rows, as data=. A model holds none.")
    question = numeric(projection, evidence, wording, data, backend, seed)
    require_scalars(question)
    result = estimate(question, strata(question, evidence, by), Refits.of(question, data, backend), seed, level, count)
    result.caveats.announce_blanks()
    return result


def estimate(
    question: Question, groups: Strata, refits: Refits | None, seed: int, level: float = LEVEL, count: int = REFITS
) -> Intervals:
    """With no refits, the answers alone."""
    law = in_arrays(question, seed, watching=True)
    law.caveats.require_answer()
    estimates = _Estimates(means(law), means(in_arrays(question.factual, seed)), groups)
    centre = estimates.figures(estimates.after, estimates.before)
    squares = np.zeros(centre.shape)
    if refits and refits.backends:
        with progress() as show:
            for done, (after, before) in enumerate(refits.laws(question, count, seed), 1):
                squares += (estimates.figures(means(after), means(before)) - centre) ** 2
                show("Refitting", done / count)
    # Deviations are taken from the estimate, not from their own mean, so bias that grows on half the rows counts.
    margins = stdtrit(count, (1 + level) / 2) * np.sqrt(squares / count)

    rows = question.rows.count
    index = getattr(question.rows, "index", pd.RangeIndex(rows))
    return Intervals(
        pd.DataFrame(_units(law, estimates, margins[:, :rows], level), index),
        _effects(estimates, centre[:, rows:], margins[:, rows:]),
        pd.Series(law.caveats.outside, index, name="outside"),
        level,
        tuple(refits.backends) if refits else (),
        law.assumptions,
        law.caveats,
    )


def means(law: Distribution) -> dict[str, Array]:
    """Each target's mean in each row; for one with labels, each label's probability."""
    found: dict[str, Array] = {}
    for name in law.targets:
        if law.model.kind(name).labelled:
            found |= {f"{name} == {literal(level)}": _floats(p) for level, p in law.probabilities(name).items()}
        else:
            found[name] = _floats(law.mean(name))
    return found


def _floats(figure: Figure) -> Array:
    return floats(np.asarray(figure))


class _Estimates:
    """The model's own `means` in the two worlds, and the groups of the rows that have both."""

    def __init__(self, after: Columns, before: Columns, groups: Strata) -> None:
        self.after = after
        self.before = before
        first = next(iter(after))
        self.answered = ~np.isnan(after[first] - before[first])
        self.groups = {name: rows & self.answered for name, rows in groups.items() if (rows & self.answered).any()}
        self.weights = np.array([rows / rows.sum() for rows in self.groups.values()])

    def figures(self, after: Columns, before: Columns) -> Array:
        """A line for each label: the rows' answers, and then the groups' mean effects."""
        lines = []
        for label in self.after:
            # A row that only a refit leaves blank keeps its estimate.
            new = np.where(np.isnan(after[label]), self.after[label], after[label])
            old = np.where(np.isnan(before[label]), self.before[label], before[label])
            lines.append(np.r_[new, self.weights @ np.where(self.answered, new - old, 0)])
        return np.array(lines)


def _units(law: Distribution, estimates: _Estimates, margins: Array, level: float) -> dict[tuple[str, str], Array]:
    columns = {}
    for (label, middle), margin in zip(estimates.after.items(), margins, strict=True):
        is_number = label in law.targets
        kind = law.model.kind(label)
        least, most = (kind.low, kind.high) if is_number else (0, 1)
        columns[label, "factual"] = estimates.before[label]
        columns[label, "estimate"] = middle
        columns[label, "low"] = np.clip(middle - margin, least, most)
        columns[label, "high"] = np.clip(middle + margin, least, most)
        if is_number:
            columns[label, "noise low"] = _floats(law.quantile(label, (1 - level) / 2))
            columns[label, "noise high"] = _floats(law.quantile(label, (1 + level) / 2))
    return columns


def _effects(estimates: _Estimates, effects: Array, margins: Array) -> pd.DataFrame:
    lines = {}
    for label, own_effects, own_margins in zip(estimates.after, effects, margins, strict=True):
        for (group, rows), effect, margin in zip(estimates.groups.items(), own_effects, own_margins, strict=True):
            factual = estimates.before[label][rows].mean()
            lines[label, group] = rows.sum(), factual, effect, effect - margin, effect + margin
    return pd.DataFrame(lines.values(), pd.MultiIndex.from_tuples(lines), ["rows", "factual", "effect", "low", "high"])
