"""How far an answer could be off because its mechanisms were fitted, and where it leaves the training data."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from noiseid.api.checks import require_numbers
from noiseid.api.data import Arrays, Names, Unit, table, variables, wrap
from noiseid.api.fitting import add, with_absent_latent
from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.fitting import support
from noiseid.fitting.backends import find
from noiseid.fitting.refits import family, halves
from noiseid.inference.batch import Impossible
from noiseid.inference.distribution import Distribution
from noiseid.inference.solving import plans
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, literal
from noiseid.model.mechanism import Backend, Fit, Mechanism
from noiseid.model.model import Model
from noiseid.model.query import Function, Quantity, Query
from noiseid.planning.bayes_ball import copies
from noiseid.symbolic.actions import Interventions
from noiseid.symbolic.evaluation import floats
from noiseid.views.progress import progress

LEVEL, REFITS, RETRIES = 0.9, 30, 30
FEWEST_ROWS, MOST_GROUPS = 30, 50


@dataclass(frozen=True)
class Intervals:
    """A target with labels appears as the probability of each, named like `risk == "bad"`."""

    units: pd.DataFrame
    """For each row and target: `factual`, the `estimate` with `low` and `high` for estimation error, and
    `noise low` and `noise high`, between which the unit's uncertain noise leaves the answer."""
    effects: pd.DataFrame
    """For each target and group: `rows`, the mean `factual` value, and the mean `effect` with `low` and `high`."""
    outside: pd.Series
    """For each row, whether its counterfactual parents lie outside the training data."""
    level: float
    refitted: tuple[str, ...]
    assumptions: tuple[str, ...]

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


class Question:
    """A question about some rows, which several fits of one model can answer."""

    def __init__(self, model: ModelLike, evidence: Any, do: Interventions, targets: Names, hidden: Names) -> None:
        self.scm, self.evidence, self.do, self.targets, self.hidden = as_scm(model), evidence, do, targets, hidden
        self._read()

    def _read(self) -> None:
        require_numbers(self.scm.model)
        self.rows = wrap(self.scm.model, self.evidence)
        self.asked = self.scm._query(self.rows, self.do, self.targets)
        if not self.rows.rows:
            raise NoiseIdError("The evidence has no rows.")

    @property
    def index(self) -> Any:
        return getattr(self.rows, "index", pd.RangeIndex(self.rows.rows))

    def needed(self) -> list[str]:
        """The mechanisms behind the targets, in this world and the other."""
        model, seen = self.scm.projection.model, self.rows.evidence(variables(self.scm.model, self.hidden, "hide"))
        queries = self.asked, replace(self.asked, worlds=({}, {}))
        used = (plan.mechanisms for each in queries for plan, _ in plans(model, each, seen, {}))
        return model.ordered(set().union(*used))

    def complete(self, data: Any, backend: str | Backend | None, seed: int) -> None:
        """Fit what the model lacks."""
        self.scm = SCM(with_absent_latent(self.scm.model, table(self.scm.model, data), self.hidden))
        self._read()
        if missing := [name for name in self.needed() if name not in self.scm.mechanisms]:
            self.scm = SCM(add(self.scm.model, table(self.scm.model, data), missing, backend or "flows", seed))
            self._read()

    def scalar_targets(self) -> tuple[str, ...]:
        if shaped := [name for name in self.asked.targets if self.scm.model.kind(name).shape]:
            raise NoiseIdError(f"{shaped[0]} holds an array in each row, and this needs numbers or labels as targets.")
        return self.asked.targets

    def law(
        self, factual: bool = False, refitted: Mapping[str, Mechanism] | None = None, seed: int = 0
    ) -> Distribution:
        return self._solve(replace(self.asked, worlds=({}, {})) if factual else self.asked, refitted or {}, seed)

    def relaws(self, fits: Iterator[Mapping[str, Mechanism]], count: int, seed: int) -> Iterator[list[Distribution]]:
        """The counterfactual and factual laws under that many fits. One whose bounds rule out a row is passed over."""
        for _ in range(count):
            for left in reversed(range(RETRIES)):
                try:
                    refitted = next(fits)
                    yield [self.law(factual, refitted, seed) for factual in (False, True)]
                    break
                except Impossible as error:
                    if not left:
                        raise NoiseIdError(f"Refits on half the rows fail. {error}") from None

    def _solve(self, asked: Query, refitted: Mapping[str, Mechanism], seed: int) -> Distribution:
        """In plain arrays, and with no warning of extrapolation, since `outside` reports that row by row."""
        model = self.scm.model
        fits = {name: replace(fit, ranges={}) for name, fit in model.fits.items()}
        scm = SCM(replace(model, mechanisms={**model.mechanisms, **refitted}, fits=fits))
        return replace(scm._law(self.rows, asked, {}, self.hidden, seed=seed), present=lambda values, _: values)

    def outside(self) -> Array:
        model = self.scm.projection.model
        tests = {
            name: Quantity(
                Function(model.parents[name], function=partial(_outside, model.fits[name])),
                {parent: (parent, 1) for parent in model.parents[name]},
            )
            for name in sorted(copies(model, self.asked).original & model.fits.keys())
            if model.parents[name]
        }
        if not tests:
            return np.zeros(self.rows.rows, bool)
        law = self._solve(Query(self.asked.worlds, (), tests), {}, 0)
        return np.asarray(np.any([law.mean(name) > 0.5 for name in tests], axis=0))

    def groups(self, by: Names) -> dict[str, Array]:
        """Which rows are in each group. `by` is a column, in the model or not."""
        if by is None or isinstance(self.rows, Unit):
            return {"all": np.ones(self.rows.rows, bool)}
        source = self.rows if str(by) in self.scm.model.parents else self._with_column(str(by))
        codes, levels = pd.factorize(source.column(str(by)), sort=True)
        if not 0 < len(levels) <= MOST_GROUPS:
            raise NoiseIdError(f"{by} has {len(levels):,} values. Group by a column with 1 to {MOST_GROUPS}.")
        return {f"{by} = {x if isinstance(x, str) else literal(x)}": codes == at for at, x in enumerate(levels)}

    def _with_column(self, name: str) -> Arrays:
        return table(replace(self.scm.model, parents={name: (), **self.scm.model.parents}), self.evidence)


def outside(model: ModelLike, evidence: Any, *, do: Interventions, targets: Names = None, hidden: Names = None) -> Any:
    """For each row, whether a fitted mechanism would be run on parents unlike any that trained it.

    The parents are judged jointly, so each may lie within its own range. Uncertain ones count if they are
    more likely outside than not.
    """
    question = Question(model, evidence, do, targets, hidden)
    question.law()  # refuses a question that the model cannot answer
    found = question.outside()
    return bool(found[0]) if isinstance(question.rows, Unit) else question.rows.present(found, "outside")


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
    return estimate(question, data, by, level, refits, backend, seed)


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
    answer, factual = means(law), means(question.law(factual=True, seed=seed))
    labels, weights = list(answer), np.array([rows / rows.sum() for rows in groups.values()])

    def figures(answer: Columns, factual: Columns) -> Array:
        """For each label, the rows' answers and then the groups' mean effects."""
        return np.array([np.r_[answer[x], weights @ (answer[x] - factual[x])] for x in labels])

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
        pd.Series(question.outside(), question.index, name="outside"),
        level,
        tuple(names),
        law.assumptions,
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


def training_columns(model: Model, names: Collection[str], data: Any) -> Columns:
    """Refuses rows that cannot be the ones that trained these mechanisms."""
    rows, used = table(model, data), {each for name in names for each in (name, *model.parents[name])}
    rows.prefetch(used)
    columns = {name: rows.column(name) for name in used}
    for name in names:
        fit, (training, _) = model.fits[name], family(model, name, model.parents[name], columns, 0)
        spans = {parent: (training.parents[parent].min(), training.parents[parent].max()) for parent in fit.ranges}
        if len(training.values) != fit.rows or not all(np.allclose(spans[p], fit.ranges[p]) for p in spans):
            raise NoiseIdError(
                f"These are not the {fit.rows:,} rows that trained {name}, and others would misstate its error. "
                "Give the training rows, or refit the model on these."
            )
        if fit.rows < FEWEST_ROWS or any(kind.shape for kind in training.kinds.values()):
            raise NoiseIdError(f"{name} cannot be refitted: that takes {FEWEST_ROWS} rows, and no arrays among them.")
    return columns


def _outside(fit: Fit, parents: Columns) -> Array:
    return support.outside(fit, parents).astype(float)
