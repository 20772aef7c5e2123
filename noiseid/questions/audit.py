"""A predictor's output in both worlds, for an audit of its counterfactual fairness."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from noiseid.data.rows import Arrays
from noiseid.model.confounding import Projection
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns
from noiseid.model.model import Names
from noiseid.model.numbers import ROUNDING, close
from noiseid.model.query import FACTUAL, Function, Quantity, Query, Ref, World
from noiseid.questions.distribution import Distribution, Figure, distribution
from noiseid.questions.question import Question
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.actions import Interventions, world

if TYPE_CHECKING:
    import pandas as pd

ROW = ex.private("row", 0)
"""Through each row's position, a feature outside the model is looked up just as the data have it."""


class Estimator(Protocol):
    def predict(self, features: pd.DataFrame, /) -> Any: ...


Predictor: TypeAlias = "Estimator | Callable[[pd.DataFrame], Any]"


@dataclass(frozen=True)
class Audit:
    """The result of `SCM.audit`. Print it for the verdict."""

    distribution: Distribution
    """Of each row's `factual` and `counterfactual` prediction and their `change`; for labels, 1 if they differ."""

    @property
    def change(self) -> Figure:
        """Each row's expected change."""
        return self.distribution.mean("change")

    @property
    def affected(self) -> float:
        """The expected share of rows whose prediction changes."""
        changes = self.distribution.probability("change != 0")
        return float(np.nanmean(np.asarray(changes)))

    @property
    def fair(self) -> bool:
        """Whether every row was answered, and no prediction changes."""
        return self.affected == 0 and not self.distribution.caveats.refusals

    def __repr__(self) -> str:
        outcome = self.distribution.outcome
        rows = len(outcome.starts)
        verdict = "not counterfactually fair" if self.affected > 0 else "counterfactually fair"
        amount = ""
        if outcome.values["factual"].dtype != object:
            size = (abs(outcome.values["change"]) * outcome.weight).sum() / max(rows, 1)
            amount = f", by {size:.4g} on average ({np.nanmean(np.asarray(self.change)):+.4g} net)"
        lines = [f"The predictor is {verdict} on these {rows:,} rows: it changes for {self.affected:.1%}{amount}."]
        if blank := int(self.distribution.caveats.blank.sum()):
            lines.append(f"It was not tested on {blank:,} more, which the model cannot answer.")
        lines += [f"Assumes that {assumption}." for assumption in self.distribution.assumptions]
        return "\n".join(lines)


def audit(
    projection: Projection,
    rows: Arrays,
    predictor: Predictor,
    do: Interventions,
    features: Names,
    fixed: Names,
    hidden: Names,
    draws: int | None,
    seed: int,
) -> Audit:
    names = _names(getattr(predictor, "feature_names_in_", rows.keys) if features is None else features)
    held = _names(fixed)
    if not callable(getattr(predictor, "predict", predictor)):
        raise NoiseIdError(f"The predictor must be callable or have a method `predict`, and is {predictor!r}.")
    if not names:
        raise NoiseIdError("Name at least one feature for the predictor to read.")
    _check_features(rows, names, held)
    after = world(projection.model, do, rows.setting)
    predictions = _predictions(rows, predictor, names)
    outputs = {"factual": predictions(FACTUAL), "counterfactual": predictions(after)}
    outputs["change"] = Quantity(Function(tuple(outputs), function=_change), dict(outputs))
    law = distribution(Question.of(projection, Query(after, outputs), rows, hidden), draws, seed)
    if held:
        law = replace(law, assumptions=(*law.assumptions, f"the action leaves {listing(held)} unchanged"))
    return Audit(law)


def _names(given: Names) -> list[str]:
    if given is None:
        return []
    return [str(name) for name in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])]


def _check_features(rows: Arrays, names: list[str], held: list[str]) -> None:
    variables = rows.model.parents
    for name in *names, *held:
        if name not in variables and name not in rows.keys:
            raise rows.absent(name)
    if modelled := [name for name in held if name in variables]:
        raise NoiseIdError(f"{listing(modelled)} cannot be fixed: the model says how it responds. Leave it out.")
    if unknown := [name for name in names if name not in variables and name not in held]:
        raise NoiseIdError(
            f"The predictor is given {listing(unknown)}, which the model lacks, so the audit cannot tell how the "
            "action would change that. Derive such a feature inside the predictor, add it to the model, or leave "
            f"it out of features=. If the action cannot change it, say so with fixed={unknown[:12]}."
        )


def _predictions(rows: Arrays, predictor: Predictor, names: list[str]) -> Callable[[World], Quantity]:
    """Gives the predictor's output in a world."""
    import pandas as pd  # slow to import

    rows.load(names)
    if not rows.count:
        raise NoiseIdError("An audit needs at least one row.")
    variables = [name for name in names if name in rows.model.parents]
    fixed = {name: pd.Series(rows.raw(name)).array for name in names if name not in variables}

    def predict(inputs: Columns) -> Array:
        positions = inputs[ROW].astype(int)
        features = {}
        for name in names:
            values = fixed[name][positions] if name in fixed else rows.restored(name, inputs[name])
            features[rows.keys.get(name, name)] = values
        return _score(predictor, pd.DataFrame(features))

    rule = Function((*variables, ROW), function=predict)
    positions = {ROW: np.arange(rows.count, dtype=float)}
    return lambda where: Quantity(rule, {name: Ref(name, where) for name in variables}, positions)


def _score(predictor: Any, frame: pd.DataFrame) -> Array:
    """A binary classifier's probability of its second class, and any other predictor's output."""
    if len(getattr(predictor, "classes_", ())) == 2 and hasattr(predictor, "predict_proba"):
        return np.asarray(predictor.predict_proba(frame)[:, 1], float)
    result = np.asarray(getattr(predictor, "predict", predictor)(frame))
    if result.size != len(frame):
        raise NoiseIdError(f"The predictor must give one value per row, and gave the shape {result.shape}.")
    if result.dtype.kind == "f" and not np.isfinite(result).all():
        raise NoiseIdError(f"The predictor gave {result[~np.isfinite(result)][0]} for a row. It must give a number.")
    return result.ravel().astype(float if result.dtype.kind in "biuf" else object)


def _change(inputs: Columns) -> Array:
    before = inputs["factual"]
    after = inputs["counterfactual"]
    if after.dtype == object:
        return np.asarray(after != before, float)
    # A prediction near zero may be the difference of large terms, so rounding goes by the largest one.
    rounded = close(before, after, abs(before).max(initial=1), ROUNDING)
    return np.where(rounded, 0.0, after - before)
