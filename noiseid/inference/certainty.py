"""Refusing to give a single value where the evidence leaves several."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noiseid.inference.batch import Outcome
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Kind
from noiseid.planning.plan import Plan
from noiseid.symbolic.equation import Equation


def require_certain(outcome: Outcome, groups: list[tuple[Plan, Array]], where: Callable[[int], str]) -> None:
    for label, values in outcome.values.items():
        for atom in outcome.doubtful(label)[:1]:
            row = outcome.row[atom]
            listed = np.isinf(outcome.draws[atom]) and label not in outcome.variances and values.ndim == 1
            options = f" (it may be {values[atom - 1]} or {values[atom]})" if listed else ""
            why = _cause(next(plan for plan, ids in groups if row in ids))
            raise NoiseIdError(f"{label} is uncertain{where(row)}{options}: {why}. Use distribution() to get its law.")


def _cause(plan: Plan) -> str:
    if hidden := plan.network.hidden:
        return f"{listing(hidden, 5)} {'are' if hidden[1:] else 'is'} unobserved"
    if plan.prior:
        return f"the evidence says nothing about {listing(sorted(plan.prior), 5)}"
    fixed = set[str]()
    for name in plan.mechanisms:
        rule = plan.model.mechanisms[name]
        plain = rule.additive if isinstance(rule, Equation) else plan.model.kind(name) == Kind()
        fixed.update(rule.noises if plain and len(rule.noises) == 1 else ())
    return f"more than one value of {listing(sorted(plan.noises - fixed or plan.noises), 5, 'or')} fits the evidence"
