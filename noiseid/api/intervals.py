"""How far an answer could be off because its mechanisms were fitted, and where it leaves the training data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from noiseid.api.refitting import Question, training_columns
from noiseid.api.scm import ModelLike
from noiseid.data.rows import Names
from noiseid.fitting.backends import find
from noiseid.fitting.refits import halves
from noiseid.inference.caveats import Caveats
from noiseid.inference.distribution import Distribution
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, literal
from noiseid.model.mechanism import Backend
from noiseid.model.numbers import floats
from noiseid.symbolic.actions import Interventions
from noiseid.views.progress import progress

LEVEL, REFITS = 0.9, 30


@dataclass(frozen=True)
class Intervals:
    """A target with labels appears as the probability of each, named like `risk == "bad"`."""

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
        from noiseid.views.page import fragment

        return fragment("answer", self)


def outside(model: ModelLike, evidence: Any, *, do: Interventions, targets: Names = None, hidden: Names = None) -> Any:
    """For each row, whether its answer leaves the training data. These are the rows that the warning counts.

    It does if a fitted mechanism is run on parents, factual or counterfactual, unlike any that trained it, or on
    an extreme noise. The parents are judged jointly, so each may lie within its own range. Uncertain ones count
    if they are more likely outside than not.
    """
    question = Question(model, evidence, do, targets, hidden)
    caveats = question.law().caveats
    caveats.announce_blanks()
    return question.rows.present(caveats.outside, "outside")


def intervals(
    model: ModelLike,
    evidence: Any,
    *,
    data: Any,
    do: Interventions,
    targets: Names = None,
    by: Names = None,
    hidden: Names = None,
    level: float = LEVEL,
    refits: int = REFITS,
    backend: str | Backend | None = None,
    seed: int = 0,
) -> Intervals:
    """Intervals for estimation error, for each row of the evidence and for the mean effect in each group.

    `data` are the rows that trained the model: only the planned mechanisms are refitted, on halves of them.
    `backend` fits what the model lacks. The intervals take the graph and the model's assumptions as true.
    """
    if not 0 < level < 1 or not 5 <= refits <= 10_000:
        raise NoiseIdError(f"level lies between 0 and 1, and refits from 5 to 10,000; these are {level} and {refits}.")
    question = Question(model, evidence, do, targets, hidden)
    if data is None:
        raise NoiseIdError("Intervals need the training rows, as data=. A model holds none.")
    question.complete(data, backend, seed)
    result = estimate(question, data, by, level, refits, backend, seed)
    result.caveats.announce_blanks()
    return result


def estimate(
    question: Question,
    data: Any,
    by: Names = None,
    level: float = LEVEL,
    refits: int = REFITS,
    backend: str | Backend | None = None,
    seed: int = 0,
) -> Intervals:
    """With no data, the answers alone."""
    model, groups = question.scm.projection.model, question.groups(by)
    question.scalar_targets()
    law, names = (
        question.law(seed=seed),
        [name for name in question.needed() if name in model.fits and data is not None],
    )
    law.caveats.require_answer()
    answer, factual = means(law), means(question.law(factual=True, seed=seed))
    labels = list(answer)
    answered = ~np.isnan(answer[labels[0]] - factual[labels[0]])
    groups = {group: rows & answered for group, rows in groups.items() if (rows & answered).any()}
    weights = np.array([rows / rows.sum() for rows in groups.values()])

    def figures(after: Columns, before: Columns) -> Array:
        """For each label, the rows' answers and then the groups' mean effects."""
        found = []
        for label in labels:
            # A row that only a refit leaves blank keeps its estimate.
            new = np.where(np.isnan(after[label]), answer[label], after[label])
            old = np.where(np.isnan(before[label]), factual[label], before[label])
            found.append(np.r_[new, weights @ np.where(answered, new - old, 0)])
        return np.array(found)

    centre, squares = figures(answer, factual), np.zeros(())
    if names:
        columns = training_columns(model, names, data)
        given = {} if backend is None or isinstance(backend, str) else dict.fromkeys(names, backend)
        backends = given or {name: find(model.fits[name].backend) for name in names}
        with progress() as show:
            for done, pair in enumerate(question.relaws(halves(model, columns, backends, seed), refits, seed), 1):
                squares = squares + (figures(*map(means, pair)) - centre) ** 2
                show("Refitting", done / refits)
    # Deviations are taken from the estimate, not from their own mean, so bias that grows on half the rows counts.
    margins = np.broadcast_to(stdtrit(refits, (1 + level) / 2) * np.sqrt(squares / refits), centre.shape)
    units, effects, count = dict[tuple[str, str], Array](), {}, question.rows.rows
    for label, middle, margin in zip(labels, centre, margins, strict=True):
        number, kind = label in law.targets, model.kind(label)
        ends = np.clip([middle - margin, middle + margin], *((kind.low, kind.high) if number else (0, 1)))[:, :count]
        each = {"factual": factual[label], "estimate": answer[label], "low": ends[0], "high": ends[1]}
        for side, share in [("noise low", (1 - level) / 2), ("noise high", (1 + level) / 2)] * number:
            each[side] = floats(law.quantile(label, share))
        units |= {(label, name): values for name, values in each.items()}
        for (group, rows), effect, error in zip(groups.items(), middle[count:], margin[count:], strict=True):
            effects[label, group] = rows.sum(), factual[label][rows].mean(), effect, effect - error, effect + error
    return Intervals(
        pd.DataFrame(units, question.index),
        pd.DataFrame(
            effects.values(), pd.MultiIndex.from_tuples(effects), ["rows", "factual", "effect", "low", "high"]
        ),
        pd.Series(law.caveats.outside, question.index, name="outside"),
        level,
        tuple(names),
        law.assumptions,
        law.caveats,
    )


def means(law: Distribution) -> dict[str, Array]:
    """Each target's mean in each row; for one with labels, each label's probability."""
    found: dict[str, Array] = {}
    for name in law.targets:
        if law.model.kind(name).labelled:
            found |= {f"{name} == {literal(level)}": floats(p) for level, p in law.probabilities(name).items()}
        else:
            found[name] = floats(law.mean(name))
    return found
