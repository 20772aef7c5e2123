"""A predictor's output in both worlds, for an audit of its counterfactual fairness."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from noiseid.data.rows import AbsentColumn, Arrays, Names
from noiseid.inference.distribution import Distribution
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns
from noiseid.model.query import Function, Quantity
from noiseid.planning.network import key

ROW = "(row number)"
"""An extra variable, through which a feature outside the model is looked up just as the data have it."""


def predictions(rows: Arrays, predictor: Any, features: Names, fixed: Names) -> dict[str, Quantity]:
    import pandas as pd  # slow to import

    features = getattr(predictor, "feature_names_in_", rows.keys) if features is None else features
    names, held = _names(features), _names(fixed or ())
    inside = [name for name in names if name in rows.model.parents]
    for name in {*names, *held}.difference(inside, rows.keys):
        raise AbsentColumn.among(name, rows.keys)
    if modelled := [name for name in held if name in rows.model.parents]:
        raise NoiseIdError(f"{listing(modelled)} cannot be fixed: the model says how it responds. Leave it out.")
    if unknown := [name for name in names if name not in inside and name not in held]:
        raise NoiseIdError(
            f"The predictor is given {listing(unknown)}, which the model lacks, so the audit cannot tell how the "
            "action would change that. Derive such a feature inside the predictor, add it to the model, or leave "
            f"it out of features=. If the action cannot change it, say so with fixed={unknown[:12]}."
        )
    rows.prefetch(names)
    others = {name: pd.Series(rows.raw(name)).array for name in names if name not in inside}
    rows.keys[ROW], rows.cache[ROW] = ROW, np.arange(rows.rows, dtype=float)

    def output(inputs: Columns, world: int) -> Array:
        at = inputs[ROW].astype(int)
        columns = (others[n][at] if n in others else rows.restored(n, inputs[key(n, world)]) for n in names)
        return _score(predictor, pd.DataFrame({rows.keys.get(n, n): x for n, x in zip(names, columns, strict=True)}))

    def change(inputs: Columns) -> Array:
        before, after = output(inputs, 0), output(inputs, 1)
        return np.asarray(after != before if after.dtype == object else after - before, float)

    def reading(function: Callable[[Columns], Array], *worlds: int) -> Quantity:
        inputs = {ROW: (ROW, 0)} | {key(name, world): (name, world) for name in inside for world in worlds}
        return Quantity(Function(tuple(inputs), function=function), inputs)

    return {
        "factual": reading(lambda inputs: output(inputs, 0), 0),
        "counterfactual": reading(lambda inputs: output(inputs, 1), 1),
        "change": reading(change, 0, 1),
    }


def _names(given: Names) -> list[str]:
    return [str(name) for name in ([given] if isinstance(given, str) else given)]


def _score(predictor: Any, frame: Any) -> Array:
    """A binary classifier's probability of its second class, and any other predictor's output."""
    if len(getattr(predictor, "classes_", ())) == 2 and hasattr(predictor, "predict_proba"):
        return np.asarray(predictor.predict_proba(frame)[:, 1], float)
    function: Callable[[Any], Any] = getattr(predictor, "predict", predictor)
    result = np.asarray(function(frame))
    if result.size != len(frame):
        raise NoiseIdError(f"The predictor must give one value per row, and gave the shape {result.shape}.")
    if result.dtype.kind == "f" and not np.isfinite(result).all():
        raise NoiseIdError(f"The predictor gave {result[~np.isfinite(result)][0]} for a row. It must give a number.")
    return result.ravel().astype(float if result.dtype.kind in "biuf" else object)


@dataclass(frozen=True)
class Audit:
    distribution: Distribution
    """Of each row's `factual` and `counterfactual` prediction and their `change`; for labels, 1 if they differ."""

    @property
    def change(self) -> Any:
        """Each row's expected change."""
        return self.distribution.mean("change")

    @property
    def affected(self) -> float:
        """The expected share of rows whose prediction changes."""
        return float(np.nanmean(self.distribution.probability("Abs(change) > 1e-12")))

    @property
    def fair(self) -> bool:
        """Whether every row was answered, and no prediction changes."""
        return self.affected == 0 and not self.distribution.caveats.refusals

    def __repr__(self) -> str:
        outcome = self.distribution.outcome
        size = (abs(outcome.values["change"]) * outcome.weight).sum() / max(len(outcome.starts), 1)
        amount = f", by {size:.4g} on average ({np.nanmean(self.change):+.4g} net)"
        blank = int(self.distribution.caveats.blank.sum())
        untested = [f"It was not tested on {blank:,} more, which the model cannot answer."] if blank else []
        verdict = (
            f"The predictor is {'not ' * (self.affected > 0)}counterfactually fair on these {len(outcome.starts):,} "
            f"rows: it changes for {self.affected:.1%}{'' if outcome.values['factual'].dtype == object else amount}."
        )
        return "\n".join([verdict, *untested, *(f"Assumes that {each}." for each in self.distribution.assumptions)])
