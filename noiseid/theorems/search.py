"""Try the statements on random problems, and shrink whatever breaks one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from random import Random
from tempfile import TemporaryDirectory

import hypothesis
import numpy as np
from hypothesis import configuration
from hypothesis.errors import NoSuchExample

from noiseid.checking.verdicts import FAILED, HOLDS, VACUOUS, Judgement, Report, Violation, ensure
from noiseid.model.query import Function
from noiseid.theorems.oracle import Answer, Oracle, fitting
from noiseid.theorems.problem import Problem
from noiseid.theorems.statements import ENGINE, STATEMENTS, Case, Needs, noises_suffice
from noiseid.theorems.strategies import pairs, problems

PHASES = (hypothesis.Phase.generate, hypothesis.Phase.shrink)

Planner = Callable[[Problem], Sequence[Needs]]
"""Gives the plans for the graph, the equations and the unit."""
Engine = Callable[[Problem, tuple[str, ...]], Answer]


def smallest(
    strategy: hypothesis.strategies.SearchStrategy[Problem], breaks: Callable[[Problem], bool], tries: int, seed: int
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


@dataclass(frozen=True)
class Trial:
    problem: Problem
    planner: Planner
    engine: Engine

    @cached_property
    def plans(self) -> Sequence[Needs]:
        return self.planner(self.problem)

    @cached_property
    def case(self) -> Case:
        problem, (units, weights) = self.problem, self.problem.population
        order = np.random.default_rng(0).permutation(len(weights))
        others = {noise: values[order] for noise, values in units.items()}
        plans = self.plans[:1] if self.plans[0] == self.plans[1] else self.plans[:2]
        ask = partial(self.engine, problem)
        return Case(problem.oracle, problem.targets, problem.evidence, units, others, plans, ask)

    def unit_plan_suffices(self) -> bool:
        """For the units that give the evidence."""
        case, fits = self.case, fitting(self.case.factual, self.case.evidence)
        units = {noise: np.resize(values[fits], len(fits)) for noise, values in case.units.items()}
        return self.plans[-1] != self.plans[1] and noises_suffice(replace(case, units=units, plans=self.plans[-1:]))

    def parts_suffice(self) -> bool:
        """The law is the same with the other columns unobserved, and the other mechanisms made constant."""
        problem, plan = self.problem, self.plans[0]
        stubs = {n: Function((), {}, partial(lambda x, _: x, problem.factual[n])) for n in problem.oracle.mechanisms}
        stubbed = Oracle(stubs | {n: problem.oracle.mechanisms[n] for n in plan.mechanisms}, problem.oracle.actions)
        full = problem.oracle.enumerate(*problem.population, problem.evidence, problem.targets)
        for oracle, columns in (stubbed, plan.columns), (problem.oracle, self.plans[-1].columns):
            evidence = {name: problem.evidence[name] for name in columns}
            planned = oracle.enumerate(*problem.population, evidence, problem.targets)
            ensure(full.matches(planned), f"They give {planned}, and the whole model gives {full}.")
        return True

    def engine_agrees(self) -> bool:
        right, found = self.problem.answer, self.engine(self.problem, self.problem.targets)
        # Two uniform noises can meet in one piece of evidence, and the engine then samples.
        sampled = self.problem.family == "threshold" and np.isfinite(found.draws)
        ensure(
            right.fits(found) if sampled else right.matches(found), f"The engine gives {found}, and the oracle {right}."
        )
        return True


def _on_case(statement: Callable[[Case], bool], trial: Trial) -> bool:
    return statement(trial.case)


CLAIMS: dict[str, Callable[[Trial], bool]] = {
    **{claim: partial(_on_case, statement) for claim, statement in STATEMENTS.items()},
    "A plan shrunk for one unit is sufficient": Trial.unit_plan_suffices,
    "The mechanisms and columns are sufficient": Trial.parts_suffice,
    ENGINE: Trial.engine_agrees,
}


def search(
    planner: Planner,
    engine: Engine,
    models: int,
    seed: int = 0,
    claims: Sequence[str] = tuple(CLAIMS),
    progress: Callable[[float], None] = lambda share: None,
) -> Report:
    """Each claim's verdict. A failure is shrunk, and the search starts again with the claims that survive it."""
    tried, drawn, broken = Counter[str](), set[str](), list[str]()

    def complaint(claim: str, trial: Trial) -> str:
        try:
            tried[claim] += CLAIMS[claim](trial)
        except Exception as error:  # a crash or a refusal breaks the claim too
            return str(error) if isinstance(error, Violation) else f"{type(error).__name__}: {error}"
        return ""

    def breaks(problem: Problem) -> bool:
        trial = Trial(problem, planner, engine)
        if broken:
            return bool(complaint(broken[0], trial))
        hypothesis.assume(repr(problem) not in drawn)  # a repeat would count twice
        drawn.add(repr(problem))
        progress(len(drawn) / models)
        broken.extend(claim for claim in claims if complaint(claim, trial))
        return bool(broken)

    if not claims or (problem := smallest(problems(), breaks, models, seed)) is None:
        return Report(tuple(Judgement(c, f"{tried[c]:,} models", HOLDS if tried[c] else VACUOUS) for c in claims))
    trial = Trial(problem, planner, engine)
    found = {
        c: Judgement(c, "a shrunk model", FAILED, f"{problem}\n{why}") for c in claims if (why := complaint(c, trial))
    }
    rest = search(planner, engine, models, seed, [claim for claim in claims if claim not in found], progress)
    found |= {finding.claim: finding for finding in rest.findings}
    return Report(tuple(found[claim] for claim in claims))


def refutes_theorem_2(problem: Problem) -> bool:
    """Whether X changes and Y depends on it, and yet Y is affected neither for the unit nor in distribution."""
    oracle, idle, evidence = problem.oracle, Oracle(problem.oracle.mechanisms, {}), problem.evidence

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
    if (problem := smallest(pairs(), refutes_theorem_2, 2_000, seed=0)) is None:
        return Judgement(claim, "every pair", FAILED, "No counterexample was found, though one exists.")
    why = "Y depends on X, yet keeps both its value for this unit and its law in the population."
    return Judgement(claim, "a shrunk model", "false, as expected", f"{problem}\n{why}")
