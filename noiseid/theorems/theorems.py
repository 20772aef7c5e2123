"""Theorems 1 to 4, each as it binds the oracle's units, the planner and the engine.

Each raises a Violation, or returns whether the case gave it anything to check.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from noiseid.checking.verdicts import ensure
from noiseid.model.errors import listing
from noiseid.model.kind import literal
from noiseid.model.query import Action
from noiseid.symbolic.printing import quote
from noiseid.theorems.answer import Answer
from noiseid.theorems.case import Case, ensure_same, same
from noiseid.theorems.problem import Problem
from noiseid.theorems.product import Needs
from noiseid.theorems.witness import LAW, Witness

MAX_WITNESS = 40
"""The most variables of a witness that the engine is asked about, since its values grow with every step."""
NOTHING = Needs(frozenset(), frozenset(), frozenset(), frozenset())


def theorem_1(case: Case) -> bool:
    """For every unit, a variable that no intervention reaches keeps its value."""
    ensure_same(case.factual, case.after, case.unreached, "{} changes, though no intervention reaches it.")
    kept = _evidence_on(case, case.unreached)
    if kept:
        plan = case.plan(case.oracle.actions, tuple(kept))
        ensure(plan == NOTHING._replace(columns=kept.keys()), f"The plan for {listing(kept)} is not just to read it.")
        _ensure_certain(case, kept)
    return bool(case.unreached)


def theorem_2_only_if(case: Case) -> bool:
    """A variable that was not intervened on changes only if an ancestor was, in the graph after the interventions."""
    actions = case.oracle.actions
    below = set(actions)
    for name, parents in case.oracle.rewired.items():
        if below.intersection(parents):
            below.add(name)
    spared = tuple(name for name in case.oracle.order if name not in below)
    if not spared:
        return False
    ensure_same(case.factual, case.after, spared, "{} changes, though no ancestor was intervened on.")
    ensure(case.plan(actions, spared) == case.plan({}, spared), f"The plan for {listing(spared)} heeds the actions.")
    _ensure_alike(case.ask(actions, spared), case.ask({}, spared), f"For {listing(spared)}, without the actions")
    return True


def theorem_2_if(case: Case) -> bool:
    """The true form: in some model on this graph, one unit changes in exactly the variables that are reached."""
    oracle = case.oracle
    everything = tuple(oracle.order)
    witness = Witness(oracle, set(everything), everything)
    before, after = witness.worlds
    changed = {name for name in everything if before[name][0] != after[name][0]}
    ensure(changed == oracle.reached, f"The witness model is wrong about {listing(sorted(changed ^ oracle.reached))}.")

    unplanned = changed - oracle.actions.keys() - case.plan(oracle.actions, everything).mechanisms
    ensure(not unplanned, f"{listing(sorted(unplanned))} can change, yet the plan has no mechanism for it.")

    if len(everything) <= MAX_WITNESS:
        unit = witness.units[0]
        found = case.engine(
            Problem("finite", witness.oracle, dict.fromkeys(unit, LAW), {}, unit, everything, everything)
        )
        # The evidence leaves every noise at 1 or 2, and the proof holds for each such unit.
        moved = [{name for name, value in zip(everything, atom, strict=True) if value > 0} for atom in found.atoms]
        ensure(moved and all(each == changed for each in moved), f"On the witness model the engine gives {found}.")
    return True


def theorem_3(case: Case) -> bool:
    """A hard-intervened variable takes its value, whatever else is done."""
    hard = {name: action.value for name, action in case.oracle.actions.items() if action.kind == "hard"}
    if not hard:
        return False
    values = {name: np.full_like(case.after[name], value) for name, value in hard.items()}
    ensure_same(values, case.after, hard, "{} does not take its value.")
    ensure(case.plan(case.oracle.actions, tuple(hard)) == NOTHING, f"The plan for {listing(hard)} is not empty.")
    _ensure_certain(case, _scalars(hard))
    return True


def theorem_4(case: Case) -> bool:
    """Clamping all or some of the variables that are not reached, each to the unit's own value, changes nothing."""
    oracle = case.oracle
    for clamped in case.unreached, case.unreached[::2]:
        again = oracle.counterfactual(case.units, case.factual, set(clamped))
        ensure_same(case.after, again, case.after, "Clamping changes {}.")

    kept = _evidence_on(case, case.unreached)
    if kept:
        rules = [rule for name, rule in oracle.mechanisms.items() if name not in kept]
        rules += [action.rule for action in oracle.actions.values() if action.rule]
        idle = (oracle.noises.keys() & case.plans[0].noises).difference(*(rule.noises for rule in rules))
        ensure(not idle, f"The plan abducts {listing(sorted(idle))}, which clamping makes needless.")

        clamps = {name: Action("hard", f"{quote(name)} = {literal(value)}", value) for name, value in kept.items()}
        free = case.ask(oracle.actions, case.targets)
        _ensure_alike(free, case.ask({**oracle.actions, **clamps}, case.targets), f"With {listing(kept)} clamped")
    return bool(case.unreached)


def _evidence_on(case: Case, names: Iterable[str]) -> dict[str, Any]:
    return _scalars({name: case.evidence[name] for name in names if name in case.evidence})


def _scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays are left out, since an answer's atoms cannot hold them."""
    return {name: value for name, value in values.items() if not np.ndim(value)}


def _ensure_certain(case: Case, values: Mapping[str, Any]) -> None:
    found = case.ask(case.oracle.actions, tuple(values)) if values else None
    if found is not None:
        ensure(_alike(Answer({tuple(values.values()): 1}), found), f"For {listing(values)} the engine gives {found}.")


def _ensure_alike(first: Answer | None, second: Answer | None, how: str) -> None:
    """Two sampled answers would differ by chance, so they are not compared."""
    if first is None or second is None or first.sampled or second.sampled:
        return
    ensure(_alike(first, second), f"{how} the engine gives {second}, and not {first}.")


def _alike(first: Answer, second: Answer) -> bool:
    if first.certain and second.certain:
        return same(np.array(list(first.atoms), object)[0], np.array(list(second.atoms), object)[0])
    return first.matches(second)
