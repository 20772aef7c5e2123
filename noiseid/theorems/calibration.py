"""Whether the engine's answers about a sample of units agree with what really becomes of those units."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import ndtr

from noiseid.checking.verdicts import ensure
from noiseid.inference.outcome import Outcome
from noiseid.model.kind import Array
from noiseid.model.numbers import close
from noiseid.theorems.answer import STANDARD_ERRORS
from noiseid.theorems.case import Case, same


def ensure_calibrated(outcome: Outcome, case: Case) -> None:
    """A certain answer is the unit's own. An uncertain one's errors are within chance, and follow no column."""
    columns = [case.factual[name] for name in case.evidence if case.factual[name].ndim == 1]
    for name, values in outcome.values.items():
        truth = case.after[name]
        sure = np.ones(len(truth), bool)
        sure[outcome.row[outcome.doubtful(name)]] = False
        ensure(same(values[outcome.starts][sure], truth[sure]), f"The engine is certain of a wrong {name}.")
        if truth.ndim > 1 or sure.all():
            continue
        chance = _chance_of_lower(outcome, name, truth)
        errors = _lower(truth, truth) - chance
        standard_error = np.sqrt(1 + (chance * (1 - chance)).sum())
        for signs in 1, *(2 * _lower(column, column) - 1 for column in columns):
            ensure(
                abs((errors * signs).sum()) < STANDARD_ERRORS * standard_error,
                f"The law of {name} is off by over {STANDARD_ERRORS} standard errors.",
            )


def _chance_of_lower(outcome: Outcome, name: str, truth: Array) -> Array:
    """For each unit, the engine's probability of a value in the lower half of the true ones."""
    values = outcome.values[name]
    lower = _lower(values, truth)
    if name in outcome.variances:
        normal = outcome.variances[name] > 0
        lower[normal] = ndtr((_middle(truth) - values[normal]) / np.sqrt(outcome.variances[name][normal]))
    return np.asarray(np.add.reduceat(lower * outcome.weight, outcome.starts))


def _middle(values: Array) -> Any:
    distinct = np.unique(values)
    return distinct[(len(distinct) - 1) // 2]


def _lower(values: Array, among: Array) -> Array:
    """1 for a value in the lower half of those `among`, and otherwise 0."""
    middle = np.array([_middle(among)], among.dtype)
    return np.asarray((values < middle) | close(values, middle), float)
