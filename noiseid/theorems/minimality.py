"""That a plan holds all that is needed and no more.

Each claim raises a Violation, or returns whether the case gave it anything to check.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from noiseid.checking.verdicts import ensure
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Rule
from noiseid.model.query import Function
from noiseid.theorems.case import Case, ensure_same
from noiseid.theorems.oracle import Oracle

MAX_GENERIC = 15
"""Past this many variables, floating point cannot tell a faint dependence from none."""
FAINTEST = 1e-11
"""The least dependence that counts as one, relative to the answer."""
WITNESS_VARIABLES = 3_000
"""In all of a question's witnesses together."""


def most_witnesses(oracle: Oracle) -> int:
    """Each is as large as the graph, so a large graph gets them for a few noises."""
    return 1 + WITNESS_VARIABLES // len(oracle.order)


def noises_suffice(case: Case) -> bool:
    """With the noises and columns outside the plan taken from other units, each unit's answer stays the same."""
    oracle = case.oracle
    strangers = oracle.factual(case.others)
    clamped = {name for name, rule in oracle.mechanisms.items() if oracle.reached.isdisjoint(rule.parents)}
    for plan in case.plans:
        needed = plan.noises | plan.prior
        units = {noise: (case.units if noise in needed else case.others)[noise] for noise in case.units}
        known = {name: (case.factual if name in plan.columns else strangers)[name] for name in case.evidence}
        planned = oracle.counterfactual(units, oracle.factual(units, known), clamped)
        ensure_same(case.after, planned, case.targets, "{} depends on a noise or a column that the plan leaves out.")
        for noise in sorted(plan.prior)[: most_witnesses(oracle)]:
            ensure(not case.witness(noise).informed, f"{noise} keeps its prior, though evidence can bear on it.")
    return True


def noises_minimal(case: Case) -> bool:
    """Each noise in the graph's plan has a witness."""
    plan = case.plans[0]
    for noise in sorted(plan.noises | plan.prior)[: most_witnesses(case.oracle)]:
        witness = case.witness(noise)
        ensure(witness.matters, f"The plan holds {noise}, which does not change the answer.")
        ensure(witness.informed or noise in plan.prior, f"{noise} is abducted, though no evidence bears on it.")
    return bool(plan.noises | plan.prior)


def parts_exact(case: Case) -> bool:
    """In a generic model on this graph, the answer depends on just the plan's mechanisms and columns."""
    oracle = case.oracle
    if len(oracle.order) > MAX_GENERIC or not _each_has_its_own_noise(oracle):
        return False
    rng = np.random.default_rng(0)
    observed = list(case.evidence)
    mechanisms = {name: _generic(rule, rng) for name, rule in oracle.mechanisms.items()}
    actions = {
        name: replace(action, rule=_generic(action.rule or Function(()), rng, intervention=True))
        for name, action in oracle.actions.items()
    }

    def figures(mechanisms: Mapping[str, Rule]) -> Array:
        """A row for each target: its intercept, its slope in each column, and its variance."""
        return np.column_stack(Oracle(mechanisms, actions).regress(observed, case.targets))

    base = figures(mechanisms)
    faint = FAINTEST * max(abs(base).max(), 1)
    moves = {name: figures(mechanisms | {name: _generic(rule, rng)}) - base for name, rule in mechanisms.items()}
    slopes = dict(zip(observed, base.T[1:-1], strict=True))
    plan = case.plans[0]
    _ensure_planned("mechanism", plan.mechanisms, {name for name in moves if abs(moves[name]).max() > faint})
    _ensure_planned("column", plan.columns, {name for name in slopes if abs(slopes[name]).max() > faint})
    return True


def _each_has_its_own_noise(oracle: Oracle) -> bool:
    """A variable without one would make some evidence redundant."""
    users = Counter(noise for rule in oracle.mechanisms.values() for noise in rule.noises)
    return all(any(users[noise] == 1 for noise in rule.noises) for rule in oracle.mechanisms.values())


def _generic(rule: Rule, rng: np.random.Generator, intervention: bool = False) -> Rule:
    """A linear rule with other coefficients once an input has changed. A value's imaginary part marks that it has."""
    weights = rng.uniform(0.5, 1.5, (2, 1 + len(rule.parents) + len(rule.noises)))

    def function(inputs: Columns) -> Array:
        changed = intervention or any(inputs[parent][0].imag for parent in rule.parents)
        intercept, *slopes = weights[int(changed)]
        parts = (slope * np.asarray(x, complex).real for slope, x in zip(slopes, inputs.values(), strict=True))
        return np.array(sum(parts) + intercept + 1j * changed, object, ndmin=1)

    return Function(rule.parents, rule.noises, function)


def _ensure_planned(part: str, planned: Set[str], needed: Set[str]) -> None:
    ensure(needed <= planned, f"The plan lacks the {part} of {listing(sorted(needed - planned))}.")
    ensure(planned <= needed, f"The plan could do without the {part} of {listing(sorted(planned - needed))}.")
