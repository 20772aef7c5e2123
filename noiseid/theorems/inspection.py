"""The claims on one given model: by symbols where they decide, and otherwise on all its units or a sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from noiseid.checking.verdicts import FAILED, UNDECIDED, VACUOUS, Judgement, Violation, ensure
from noiseid.data.forms import wrap
from noiseid.inference.formulas import derive
from noiseid.inference.outcome import Outcome
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns, blank
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.model import Model
from noiseid.model.numbers import floats
from noiseid.model.query import Function, Query, World
from noiseid.planning.requisites import Requisites
from noiseid.questions.question import Question
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.laws import support
from noiseid.theorems import minimality, theorems
from noiseid.theorems.answer import Answer
from noiseid.theorems.calibration import ensure_calibrated
from noiseid.theorems.case import Case, same
from noiseid.theorems.claims import ENGINE, STATEMENTS
from noiseid.theorems.oracle import Actions, Oracle, count, every_unit
from noiseid.theorems.product import Needs, engine, needs
from noiseid.theorems.terms import written
from noiseid.theorems.witness import Witness, shape

MAX_SYMBOLIC = 40
"""Variables."""
MAX_UNITS = 2_000
"""That are enumerated."""
MAX_EVIDENCE = 30
"""The rows of evidence, of all that a finite model can give, about which the engine is asked."""
SAMPLE = 500
WITNESS_UNITS = 50


@dataclass(frozen=True)
class Inspection:
    """`plan` holds the model and the question. A hard intervention with no value stands for any."""

    plan: Requisites
    seed: int = 0

    @property
    def model(self) -> Model:
        return self.plan.model

    @property
    def targets(self) -> tuple[str, ...]:
        return self.plan.query.targets

    @cached_property
    def oracle(self) -> Oracle:
        """An unknown mechanism says only what it reads."""
        mechanisms = {**shape(self.plan).mechanisms, **self.model.mechanisms}
        return Oracle(mechanisms, self.plan.query.world.actions)

    @cached_property
    def observed(self) -> list[str]:
        return list(filter(self.plan.observed, self.model.parents))

    @cached_property
    def rules(self) -> list[Any]:
        return [*self.oracle.mechanisms.values(), *(a.rule for a in self.oracle.actions.values() if a.rule)]

    @cached_property
    def graph_only(self) -> bool:
        return any(isinstance(rule, Function) and rule.function is None for rule in self.rules)

    @cached_property
    def exact(self) -> bool:
        values = (action.value for action in self.oracle.actions.values())
        return all(isinstance(rule, Equation) for rule in self.rules) and not any(map(np.ndim, values))

    def _set(self, value: Callable[[str], Any]) -> Actions:
        return {
            name: replace(action, value=value(name)) if action.kind == "hard" and action.value is None else action
            for name, action in self.oracle.actions.items()
        }

    def _plan(self, actions: Actions, targets: tuple[str, ...]) -> Requisites:
        return Requisites(self.model, Query.of(World(actions), targets), self.plan.observed)

    @cached_property
    def symbolic_plan(self) -> Requisites:
        return self._plan(self._set(lambda name: ex.symbol(f"{name}'")), self.targets)

    def _run_on(self, units: Columns, others: Columns, actions: Actions | None = None) -> Case:
        """The model itself on these units. By default an intervention with no value takes the last unit's."""
        mechanisms: Any = self.oracle.mechanisms
        exact = self.exact and all(values.dtype == object for values in units.values())
        if exact:
            mechanisms = {name: rule.exactly for name, rule in mechanisms.items()}
        factual = Oracle(mechanisms, {}).factual(units)
        _require_defined(factual)
        stated = actions or self._set(lambda name: factual[name][-1])
        run = stated
        if exact:
            run = {name: replace(action, rule=getattr(action.rule, "exactly", None)) for name, action in stated.items()}
        evidence = {name: factual[name][0] for name in self.observed}
        case = self._case(Oracle(mechanisms, run), evidence, units, others, self._plan(stated, self.targets))
        _require_defined(case.after)
        return case

    def _case(
        self, oracle: Oracle, evidence: Mapping[str, Any], units: Columns, others: Columns, plan: Requisites
    ) -> Case:
        def ask(actions: Actions, targets: tuple[str, ...]) -> Answer | None:
            if any(self.model.kind(name).shape for name in targets):
                return None
            with suppress(NoiseIdError):  # which the claim about the engine reports
                return Answer.of(self._outcome(actions, evidence, targets))
            return None

        def graphs_plan(actions: Actions, targets: tuple[str, ...]) -> Needs:
            return needs(self._plan(actions, targets))[0]

        return Case(oracle, self.targets, evidence, units, others, needs(plan)[:2], graphs_plan, ask, engine)

    def _outcome(self, actions: Actions, evidence: Mapping[str, Any], targets: tuple[str, ...]) -> Outcome:
        seen = {name: values for name, values in evidence.items() if name not in self.model.latent}
        rows = wrap(self.model, seen)
        question = Question(project(self.model), Query.of(World(actions), targets), rows, self.plan.observed)
        return question.answer(seed=self.seed, watching=False).outcome

    @cached_property
    def symbols(self) -> Case | None:
        if not self.exact or len(self.model.parents) > MAX_SYMBOLIC:
            return None
        units = {noise: np.array([ex.symbol(noise)]) for noise in self.oracle.noises}
        others = {noise: np.array([ex.symbol(ex.private(noise, 0))]) for noise in self.oracle.noises}
        with suppress(NoiseIdError, RecursionError):
            return self._run_on(units, others, self.symbolic_plan.query.world.actions)
        return None

    @cached_property
    def population(self) -> tuple[Columns, Array] | None:
        laws = self.oracle.noises
        if not self.exact or not all(law and law.finite for law in laws.values()):
            return None
        if math.prod(len(law.atoms) for law in laws.values()) > MAX_UNITS:
            return None
        return every_unit({noise: dict(zip(*support(law, True), strict=True)) for noise, law in laws.items()})

    @cached_property
    def numbers(self) -> tuple[str, Case]:
        """The units to run, and what to call them."""
        rng = np.random.default_rng(self.seed)
        if self.graph_only:
            return f"{WITNESS_UNITS} units of a model on this graph", self._on_a_witness(rng)
        if self.population:
            units, weights = self.population
            order = rng.permutation(len(weights))
            others = {noise: values[order] for noise, values in units.items()}
            return f"enumeration: all {len(order):,} units", self._run_on(units, others)
        sample = {}
        for noise, law in self.oracle.noises.items():
            drawn = (law or STANDARD_NORMAL).quantile(rng.random((SAMPLE, *(law.shape if law else ()))))
            sample[noise] = drawn if drawn.dtype == object else drawn.astype(float)
        method = f"sampling: {SAMPLE} units"
        if not all(self.oracle.noises.values()):
            method += ", normal where no law is given"
        return method, self._run_on(sample, {noise: values[::-1] for noise, values in sample.items()})

    def _on_a_witness(self, rng: np.random.Generator) -> Case:
        oracle = Witness(self.oracle, set(self.observed), self.targets).oracle
        units = {noise: rng.integers(1, 4, WITNESS_UNITS).astype(object) for noise in self.oracle.noises}
        others = {noise: rng.integers(1, 4, WITNESS_UNITS).astype(object) for noise in self.oracle.noises}
        factual = oracle.factual(units)
        case = self._case(oracle, {name: factual[name][0] for name in self.observed}, units, others, self.plan)
        return replace(case, plans=case.plans[:1])

    @cached_property
    def formulas(self) -> Mapping[str, ex.Expr]:
        with suppress(NoiseIdError):
            return derive(self.symbolic_plan.network).outputs if self.exact else {}
        return {}

    def formula_agrees(self, case: Case) -> bool:
        """The planned formula, with the observed variables written out in the noises, is the full answer."""
        for name, formula in self.formulas.items():
            if case is self.symbols:
                values = np.array([ex.substitute(formula, {n: ex.lift(x[0]) for n, x in case.factual.items()})])
            else:
                settings = {f"{n}'": case.after[n] for n in case.oracle.actions}
                values = evaluate(formula, {**case.factual, **settings}, bool(self.population))
            ensure(same(np.resize(values, count(case.units)), case.after[name]), f"{name}'s formula is wrong.")
        return bool(self.formulas)

    def engine_agrees(self, case: Case) -> bool:
        """In a finite model, exactly: for the evidence given, and for some others that can occur."""
        if self.graph_only:
            return False
        if not self.population:
            actions = {
                name: replace(action, value=case.after[name]) if np.ndim(action.value) else action
                for name, action in case.oracle.actions.items()
            }
            ensure_calibrated(self._outcome(actions, case.factual, self.targets), case)
            return True
        units = range(count(case.units))
        rows = list(dict.fromkeys(tuple(case.factual[name][unit] for name in self.observed) for unit in units))
        given = tuple(map(self.plan.unit.get, self.observed))
        for row in [row for row in rows if row == given] + rows[:: math.ceil(len(rows) / MAX_EVIDENCE)]:
            evidence = dict(zip(self.observed, row, strict=True))
            right = case.oracle.enumerate(*self.population, evidence, self.targets)
            found = Answer.of(self._outcome(case.oracle.actions, evidence, self.targets))
            ensure(right.matches(found), f"Given {written(evidence)}, the engine gives {found}, and not {right}.")
        return True

    def findings(self) -> Iterator[Judgement]:
        planned = len(self.plan.stages[0].depends_on)
        most = minimality.most_witnesses(self.oracle)
        own_models = {
            theorems.theorem_2_if: "the witness model",
            minimality.noises_minimal: f"witnesses: {most} of {planned:,} noises" if planned > most else "witnesses",
            minimality.parts_exact: "a generic model on this graph",
        }
        bare = self._case(shape(self.plan), dict.fromkeys(self.observed), {}, {}, self.plan)
        for claim, statement in {**STATEMENTS, "The formula is the full answer": self.formula_agrees}.items():
            if statement in own_models:
                yield _judge(claim, statement, lambda method=own_models[statement]: (method, bare))
            else:
                yield self._by_symbols(claim, statement) or _judge(claim, statement, lambda: self.numbers)
        yield _judge(ENGINE, self.engine_agrees, lambda: self.numbers)

    def _by_symbols(self, claim: str, statement: Callable[[Case], bool]) -> Judgement | None:
        """None where symbols do not decide: a difference that does not simplify may still be 0."""
        with suppress(Violation, NoiseIdError, RecursionError):
            if self.symbols:
                return _finding(claim, "symbols: the difference is 0", statement(self.symbols))
        return None


def _judge(claim: str, statement: Callable[[Case], bool], source: Callable[..., tuple[str, Case]]) -> Judgement:
    method = "nothing"
    try:
        method, case = source()
        return _finding(claim, method, statement(case))
    except Violation as error:
        return Judgement(claim, method, FAILED, str(error))
    except NoiseIdError as error:
        return Judgement(claim, method, UNDECIDED, str(error))


def _finding(claim: str, method: str, applies: bool) -> Judgement:
    return Judgement(claim, method) if applies else Judgement(claim, "nothing", VACUOUS)


def _require_defined(columns: Columns) -> None:
    if any(blank(values).any() or np.isinf(floats(values)).any() for values in columns.values()):
        raise NoiseIdError("For some units an equation leaves its domain or overflows, as log(-1) and 1/0 do.")
