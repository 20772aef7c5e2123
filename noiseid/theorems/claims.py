"""Every claim by the name under which it is reported, and those that only a random problem can try."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from noiseid.checking.verdicts import Violation, ensure
from noiseid.model.errors import NoiseIdError, NotIdentified
from noiseid.model.query import Function
from noiseid.theorems import minimality, theorems
from noiseid.theorems.answer import Answer
from noiseid.theorems.case import Case
from noiseid.theorems.oracle import Oracle, fitting
from noiseid.theorems.problem import LAWS, Problem
from noiseid.theorems.product import Engine, Needs, Planner

STATEMENTS: dict[str, Callable[[Case], bool]] = {
    "Theorem 1: what is not reached stays": theorems.theorem_1,
    "Theorem 2, only if": theorems.theorem_2_only_if,
    "Theorem 2, if, for some model": theorems.theorem_2_if,
    "Theorem 3: a hard value is taken": theorems.theorem_3,
    "Theorem 4: clamping changes nothing": theorems.theorem_4,
    "The plan is sufficient": minimality.noises_suffice,
    "No noise can be dropped": minimality.noises_minimal,
    "No mechanism or column can be dropped": minimality.parts_exact,
}
"""These can be tried on any model."""
ENGINE = "The engine's answer is the full one"

CUT_UNIFORM = ("threshold", "varying")
"""The families in which two uniform noises can meet in one piece of evidence, so that the engine may sample."""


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
        problem = self.problem
        units, weights = problem.population
        order = np.random.default_rng(0).permutation(len(weights))
        by_graph, by_equations, _ = self.plans
        return Case(
            problem.oracle,
            problem.targets,
            problem.evidence,
            units,
            others={noise: values[order] for noise, values in units.items()},
            plans=[by_graph] if by_graph == by_equations else [by_graph, by_equations],
            plan=lambda actions, targets: self.planner(problem.asking(actions, targets))[0],
            ask=lambda actions, targets: self.engine(problem.asking(actions, targets)),
            engine=self.engine,
        )

    def unit_plan_suffices(self) -> bool:
        """For the units that give the evidence."""
        _, by_equations, by_unit = self.plans
        if by_unit == by_equations:
            return False
        fits = fitting(self.case.factual, self.case.evidence)
        units = {noise: np.resize(values[fits], len(fits)) for noise, values in self.case.units.items()}
        return minimality.noises_suffice(replace(self.case, units=units, plans=[by_unit]))

    def parts_suffice(self) -> bool:
        """The law is the same with the other columns unobserved, and the other mechanisms made constant."""
        problem = self.problem
        by_graph, _, by_unit = self.plans
        mechanisms = dict(problem.oracle.mechanisms)
        for name in mechanisms.keys() - by_graph.mechanisms:
            mechanisms[name] = Function((), {}, partial(lambda value, inputs: value, problem.factual[name]))
        stubbed = Oracle(mechanisms, problem.oracle.actions)
        full = problem.oracle.enumerate(*problem.population, problem.evidence, problem.targets)
        for oracle, columns in (stubbed, by_graph.columns), (problem.oracle, by_unit.columns):
            evidence = {name: problem.evidence[name] for name in columns}
            planned = oracle.enumerate(*problem.population, evidence, problem.targets)
            ensure(full.matches(planned), f"They give {planned}, and the whole model gives {full}.")
        return True

    def engine_agrees(self) -> bool:
        self._ensure_right(self.engine(self.problem), self.problem.answer)
        return True

    def bounds_hold(self) -> bool:
        """The question is refused if its target can leave the bounds, and otherwise they change nothing."""
        problem = self.problem
        try:
            found = self.engine(problem)
        except NoiseIdError as error:
            ensure(problem.breaches is not False, f"It keeps within its bounds, and the engine says: {error}")
            return True
        ensure(problem.breaches is not True, f"It can leave its bounds, and the engine gives {found}.")
        self._ensure_right(found, problem.answer)
        return True

    def confounder_heeded(self) -> bool:
        """Unless it is refused, the answer holds both where the two noises are independent and where they are not."""
        problem = self.problem
        try:
            found = self.engine(problem)
        except NotIdentified:
            return False
        units, weights = problem.population
        # Tilting by a product of contrasts that each have mean 0 leaves both noises their own laws.
        tilt = Fraction(1, 36)
        for name in problem.confounded:
            law = LAWS[problem.laws[f"e_{name}"]]
            first, second, *_ = law
            contrast = {first: 1 / law[first], second: -1 / law[second]}
            tilt *= np.array([contrast.get(value, 0) for value in units[f"e_{name}"]], object)
        for weighted in weights, weights * (1 + tilt / 2):
            self._ensure_right(found, problem.oracle.enumerate(units, weighted, problem.evidence, problem.targets))
        return True

    def _ensure_right(self, found: Answer, right: Answer) -> None:
        may_sample = self.problem.family in CUT_UNIFORM
        if not (right.fits(found) if found.sampled and may_sample else right.matches(found)):
            raise Violation(f"The engine gives {found}, and the oracle {right}.")
