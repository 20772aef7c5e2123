"""Try the claims on random problems, and shrink whatever breaks one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import hypothesis
from hypothesis import configuration
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from noiseid.checking.verdicts import FAILED, HOLDS, VACUOUS, Judgement, Report, Violation
from noiseid.theorems import variants
from noiseid.theorems.answer import Answer
from noiseid.theorems.case import Case
from noiseid.theorems.claims import ENGINE, STATEMENTS, Trial
from noiseid.theorems.oracle import Oracle
from noiseid.theorems.problem import Problem
from noiseid.theorems.product import Engine, Planner
from noiseid.theorems.strategies import pairs, problems

PHASES = (hypothesis.Phase.generate, hypothesis.Phase.shrink)


class Claim(NamedTuple):
    check: Callable[[Trial], bool]
    strategy: SearchStrategy[Problem] = problems(labels=True)


def _on_case(statement: Callable[[Case], bool], trial: Trial) -> bool:
    return statement(trial.case)


CLAIMS = {
    **{name: Claim(partial(_on_case, statement)) for name, statement in STATEMENTS.items()},
    "A plan shrunk for one unit is sufficient": Claim(Trial.unit_plan_suffices),
    "The mechanisms and columns are sufficient": Claim(Trial.parts_suffice),
    ENGINE: Claim(Trial.engine_agrees),
    "So is its answer across several worlds": Claim(Trial.engine_agrees, variants.many_worlds()),
    "Only what leaves its bounds is refused": Claim(Trial.bounds_hold, variants.bounded()),
    "An answer holds whatever <-> stands for": Claim(Trial.confounder_heeded, variants.confounded()),
}


def smallest(
    strategy: SearchStrategy[Problem], breaks: Callable[[Problem], bool], tries: int, seed: int
) -> Problem | None:
    """A shrunk problem that breaks something. Hypothesis keeps its caches in a folder that goes afterwards."""
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=tries,
        database=None,
        deadline=None,
        phases=PHASES,
        verbosity=hypothesis.Verbosity.quiet,
    )
    home = configuration.storage_directory(intent_to_write=False).home_directory
    with TemporaryDirectory() as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            return hypothesis.find(strategy, breaks, settings=settings, random=Random(seed))
        except NoSuchExample:
            return None
        finally:
            configuration.set_hypothesis_home_dir(home)


def search(
    planner: Planner,
    engine: Engine,
    models: int,
    seed: int = 0,
    claims: Sequence[str] = tuple(CLAIMS),
    progress: Callable[[float], None] = lambda share: None,
) -> Report:
    """Each claim's verdict. Claims that take the same kind of problem are tried on the same ones."""
    strategies = list(dict.fromkeys(CLAIMS[claim].strategy for claim in claims))
    drawn = 0

    def trial(problem: Problem) -> Trial:
        nonlocal drawn
        drawn += 1
        progress(min(drawn / (models * len(strategies)), 1))
        return Trial(problem, planner, engine)

    verdicts: dict[str, Judgement] = {}
    for strategy in strategies:
        # A failure ends the search, so it starts again with the claims that survive it.
        while left := [claim for claim in claims if CLAIMS[claim].strategy is strategy and claim not in verdicts]:
            verdicts |= _judge(left, strategy, trial, models, seed)
    return Report(tuple(verdicts[claim] for claim in claims))


def _judge(
    claims: Sequence[str], strategy: SearchStrategy[Problem], trial: Callable[[Problem], Trial], models: int, seed: int
) -> dict[str, Judgement]:
    """The verdicts of all the claims if they hold, and otherwise of those that one shrunk problem breaks."""
    tried: Counter[str] = Counter()
    drawn: set[str] = set()
    broken: list[str] = []

    def complaints(claims: Sequence[str], problem: Problem) -> dict[str, str]:
        shared = trial(problem)
        found = {}
        for claim in claims:
            try:
                tried[claim] += CLAIMS[claim].check(shared)
            except Violation as error:
                found[claim] = str(error)
            except Exception as error:  # a crash or a refusal breaks the claim too
                found[claim] = f"{type(error).__name__}: {error}"
        return found

    def breaks(problem: Problem) -> bool:
        if broken:  # it is being shrunk
            return bool(complaints(broken[:1], problem))
        hypothesis.assume(repr(problem) not in drawn)  # a repeat would count twice
        drawn.add(repr(problem))
        broken.extend(complaints(claims, problem))
        return bool(broken)

    problem = smallest(strategy, breaks, models, seed)
    if problem is None:
        return {c: Judgement(c, f"{tried[c]:,} models", HOLDS if tried[c] else VACUOUS) for c in claims}
    failures = complaints(claims, problem)
    return {claim: Judgement(claim, "a shrunk model", FAILED, f"{problem}\n{why}") for claim, why in failures.items()}


def refutes_theorem_2(problem: Problem) -> bool:
    """Whether X changes and Y depends on it, and yet Y is affected neither for the unit nor in distribution."""
    oracle = problem.oracle
    idle = Oracle(oracle.mechanisms, {})
    evidence = problem.evidence

    def law(world: Oracle, given: Mapping[str, object]) -> Answer:
        return world.enumerate(*problem.population, given, ["Y"])

    return (
        evidence["X"] != oracle.actions["X"].value
        and law(oracle, evidence) == law(idle, evidence)
        and law(oracle, {}) == law(idle, {}) != law(idle, {"X": evidence["X"]})
    )


def printed_theorem_2() -> Judgement:
    """The paper says that a variable is affected if an ancestor is intervened on. It passes by being refuted."""
    claim = "Theorem 2, if, as printed"
    problem = smallest(pairs(), refutes_theorem_2, 2_000, seed=0)
    if problem is None:
        return Judgement(claim, "every pair", FAILED, "No counterexample was found, though one exists.")
    why = "Y depends on X, yet keeps both its value for this unit and its law in the population."
    return Judgement(claim, "a shrunk model", "false, as expected", f"{problem}\n{why}")
