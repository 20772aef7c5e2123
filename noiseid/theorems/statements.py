"""The theorems as functions. Each raises a Violation, or returns whether the case gave it anything to check."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noiseid.checking.verdicts import ensure
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Rule
from noiseid.model.numbers import close, symbolic
from noiseid.model.query import Function
from noiseid.planning.requisites import Requisites
from noiseid.symbolic.expressions import lift
from noiseid.symbolic.simplification import simplified
from noiseid.theorems.oracle import Answer, Oracle
from noiseid.theorems.witness import Witness

MAX_GENERIC = 15
"""Past this many variables, floating point cannot tell a faint dependence from none."""


class Needs(NamedTuple):
    """What a plan says."""

    noises: Set[str]
    prior: Set[str]
    mechanisms: Set[str]
    columns: Set[str]


def needs(plan: Requisites) -> list[Needs]:
    """For the graph, the equations and the unit. A level that drops nothing repeats the one before."""
    stages, found = {stage.basis: stage for stage in plan.stages}, []
    stage = stages["graph"]
    for level in "graph", "equations", "unit":
        stage = stages.get(level, stage)
        found.append(Needs(stage.noises, stage.prior, stage.mechanisms, stage.columns))
    return found


@dataclass(frozen=True)
class Case:
    """Units of one model, which may be symbols; and what the planner and the engine make of a question."""

    oracle: Oracle
    targets: tuple[str, ...]
    evidence: Mapping[str, Any]
    """Of one unit. Its keys are the observed variables."""
    units: Columns
    others: Columns
    """As many unrelated units."""
    plans: Sequence[Needs]
    """The graph's first."""
    ask: Callable[[tuple[str, ...]], Answer] | None
    """The engine's answer about these targets, for the evidence."""

    @cached_property
    def factual(self) -> Columns:
        return self.oracle.factual(self.units)

    @cached_property
    def after(self) -> Columns:
        return self.oracle.counterfactual(self.units, self.factual)

    def witness(self, noise: str) -> Witness:
        return Witness(self.oracle, self.evidence.keys(), self.targets, noise)


def same(a: Array, b: Array) -> bool:
    """Whether they are equal wherever both are defined; for symbols, whether the difference simplifies to 0."""
    if np.array_equal(a, b):
        return True
    if symbolic(a) or symbolic(b):
        return all(simplified(lift(x) - lift(y)) == 0 for x, y in zip(a, b, strict=True))
    return bool((close(a, b, 1.0, 1e-7) | (a != a) | (b != b)).all())


def _agree(a: Columns, b: Columns, names: Iterable[str], complaint: str) -> None:
    for name in names:
        ensure(same(a[name], b[name]), complaint.format(name))


def _engine_gives(case: Case, values: Mapping[str, Any]) -> None:
    """Arrays are left out, since an answer's atoms cannot hold them."""
    if case.ask and (values := {name: value for name, value in values.items() if not np.ndim(value)}):
        found = case.ask(tuple(values))
        right = all(same(np.array(atom, object), np.array([*values.values()], object)) for atom in found.atoms)
        ensure(right and not any(found.variances), f"For {listing(values)} the engine gives {found}.")


def theorem_1(case: Case) -> bool:
    """For every unit, a variable that no intervention reaches keeps its value."""
    outside = [name for name in case.oracle.order if name not in case.oracle.reached]
    _agree(case.factual, case.after, outside, "{} changes, though no intervention reaches it.")
    _engine_gives(case, {name: case.evidence[name] for name in outside if name in case.evidence})
    return bool(outside)


def theorem_2_only_if(case: Case) -> bool:
    """A variable that was not intervened on changes only if an ancestor was, in the graph after the interventions."""
    below = set(case.oracle.actions)
    for name, parents in case.oracle.rewired.items():
        below |= {name} if below.intersection(parents) else set()
    spared = [name for name in case.oracle.order if name not in below]
    _agree(case.factual, case.after, spared, "{} changes, though no ancestor was intervened on.")
    return bool(spared)


def theorem_2_if(case: Case) -> bool:
    """The true form: in some model on this graph, one unit changes in exactly the variables that are reached."""
    before, after = Witness(case.oracle, set(case.oracle.order), case.targets).worlds
    wrong = {name for name in before if before[name][0] != after[name][0]} ^ case.oracle.reached
    ensure(not wrong, f"The witness model is wrong about {listing(sorted(wrong))}.")
    return True


def theorem_3(case: Case) -> bool:
    """A hard-intervened variable takes its value, whatever else is done."""
    hard = {name: action.value for name, action in case.oracle.actions.items() if action.kind == "hard"}
    values = {name: np.full_like(case.after[name], value) for name, value in hard.items()}
    _agree(values, case.after, hard, "{} does not take its value.")
    _engine_gives(case, hard)
    return bool(hard)


def theorem_4(case: Case) -> bool:
    """Clamping all or some of the variables that are not reached, each to the unit's own value, changes nothing."""
    outside = [name for name in case.oracle.order if name not in case.oracle.reached]
    for clamped in outside, outside[::2]:
        again = case.oracle.counterfactual(case.units, case.factual, set(clamped))
        _agree(case.after, again, case.after, "Clamping changes {}.")
    return bool(outside)


def noises_suffice(case: Case) -> bool:
    """With the noises and columns outside the plan taken from other units, each unit's answer stays the same."""
    oracle, strangers = case.oracle, case.oracle.factual(case.others)
    clamped = {name for name, rule in oracle.mechanisms.items() if oracle.reached.isdisjoint(rule.parents)}
    for plan in case.plans:
        units = {n: (case.units if n in plan.noises | plan.prior else case.others)[n] for n in case.units}
        known = {name: (case.factual if name in plan.columns else strangers)[name] for name in case.evidence}
        planned = oracle.counterfactual(units, oracle.factual(units, known), clamped)
        _agree(case.after, planned, case.targets, "{} depends on a noise or a column that the plan leaves out.")
        for noise in sorted(plan.prior)[: most_witnesses(oracle)]:
            ensure(not case.witness(noise).informed, f"{noise} keeps its prior, though evidence can bear on it.")
    return True


def most_witnesses(oracle: Oracle) -> int:
    """Each is as large as the graph, so a large graph gets them for a few noises."""
    return 1 + 3_000 // len(oracle.order)


def noises_minimal(case: Case) -> bool:
    """Each noise in the graph's plan has a witness."""
    plan = case.plans[0]
    for noise in sorted(plan.noises | plan.prior)[: most_witnesses(case.oracle)]:
        witness = case.witness(noise)
        ensure(witness.matters, f"The plan holds {noise}, which does not change the answer.")
        ensure(witness.informed or noise in plan.prior, f"{noise} is abducted, though no evidence bears on it.")
    return bool(plan.noises | plan.prior)


def parts_exact(case: Case) -> bool:
    """In a generic model on this graph, the answer depends on just the plan's mechanisms and columns.

    That model is linear and normal, with other coefficients once an input has changed; the imaginary part
    of a value marks that. A variable with no noise of its own would make some evidence redundant.
    """
    oracle, observed, plan = case.oracle, list(case.evidence), case.plans[0]
    used = [noise for rule in oracle.mechanisms.values() for noise in rule.noises]
    if len(oracle.order) > MAX_GENERIC or any(1 not in map(used.count, r.noises) for r in oracle.mechanisms.values()):
        return False
    rng = np.random.default_rng(0)

    def generic(rule: Rule, mark: bool = False) -> Rule:
        weights = rng.uniform(0.5, 1.5, (2, 1 + len(rule.parents) + len(rule.noises)))

        def function(inputs: Columns) -> Array:
            changed = mark or any(inputs[parent][0].imag for parent in rule.parents)
            intercept, *slopes = weights[int(changed)]
            parts = (slope * np.asarray(x, complex).real for slope, x in zip(slopes, inputs.values(), strict=True))
            return np.array(sum(parts) + intercept + 1j * changed, object, ndmin=1)

        return Function(rule.parents, rule.noises, function)

    mechanisms = {name: generic(rule) for name, rule in oracle.mechanisms.items()}
    actions = {n: replace(a, rule=generic(a.rule or Function(()), True)) for n, a in oracle.actions.items()}

    def figures(mechanisms: Mapping[str, Rule]) -> Array:
        return np.column_stack(Oracle(mechanisms, actions).regress(observed, case.targets))

    base = figures(mechanisms)
    sizes = {name: figures(mechanisms | {name: generic(rule)}) - base for name, rule in mechanisms.items()}
    slopes = dict(zip(observed, base.T[1:], strict=False))
    for what, planned, effects in ("mechanism", plan.mechanisms, sizes), ("column", plan.columns, slopes):
        needed = {name for name, effect in effects.items() if abs(effect).max() > 1e-11 * max(abs(base).max(), 1)}
        _none(needed - planned, f"The plan lacks the {what} of")
        _none(planned - needed, f"The plan could do without the {what} of")
    return True


def _none(names: Collection[str], complaint: str) -> None:
    ensure(not names, f"{complaint} {listing(sorted(names))}.")


STATEMENTS: dict[str, Callable[[Case], bool]] = {
    "Theorem 1: what is not reached stays": theorem_1,
    "Theorem 2, only if": theorem_2_only_if,
    "Theorem 2, if, for some model": theorem_2_if,
    "Theorem 3: a hard value is taken": theorem_3,
    "Theorem 4: clamping changes nothing": theorem_4,
    "The plan is sufficient": noises_suffice,
    "No noise can be dropped": noises_minimal,
    "No mechanism or column can be dropped": parts_exact,
}
ENGINE = "The engine's answer is the full one"
