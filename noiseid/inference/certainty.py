"""Refusing to give a single value where the evidence leaves several."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noiseid.inference.batch import Outcome
from noiseid.inference.solving import Evidence, Solution
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Columns, Kind
from noiseid.planning.plan import Plan
from noiseid.symbolic.equation import Equation


def single_values(solution: Solution, evidence: Evidence) -> Columns:
    """Each output's one value in every row. Where it is uncertain, the call is refused.

    On a fitted model it is left blank instead in a row that has blanks, and the caveats count that row.
    """
    outcome, groups, caveats = solution
    first = slice(None) if len(outcome.row) == len(outcome.starts) else outcome.starts
    columns = {}
    for label, values in outcome.values.items():
        columns[label] = caveats.spread(values[first], outcome.row[first])
        doubtful = outcome.doubtful(label)
        for plan, ids in groups if len(doubtful) else ():
            atoms = doubtful[np.isin(outcome.row[doubtful], ids)]
            if len(atoms):
                error = _uncertain(outcome, label, atoms[0], plan, evidence.where)
                caveats.refuse(error, outcome.row[atoms], forgivable=plan.observed != evidence.observed)
                columns[label][outcome.row[atoms]] = np.nan
    return columns


def _uncertain(outcome: Outcome, label: str, atom: int, plan: Plan, where: Callable[[int], str]) -> NoiseIdError:
    values = outcome.values[label]
    listed = np.isinf(outcome.draws[atom]) and label not in outcome.variances and values.ndim == 1
    options = f" (it may be {values[atom - 1]} or {values[atom]})" if listed else ""
    return NoiseIdError(
        f"{label} is uncertain{where(outcome.row[atom])}{options}: {_cause(plan)}. Use distribution() to get its law."
    )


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
