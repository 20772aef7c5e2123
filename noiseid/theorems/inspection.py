"""The statements on one given model: by symbols where they decide, and otherwise on all its units or a sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from noiseid.checking.verdicts import FAILED, UNDECIDED, VACUOUS, Judgement, Violation, ensure
from noiseid.data.forms import wrap
from noiseid.inference.formulas import derive
from noiseid.inference.outcome import Outcome
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns, blank
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.model import Model
from noiseid.model.numbers import close, floats
from noiseid.model.query import Function, Query, World
from noiseid.planning.requisites import Requisites
from noiseid.questions.question import Question
from noiseid.symbolic import expressions as ex
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.laws import support
from noiseid.theorems import statements
from noiseid.theorems.oracle import Actions, Answer, Oracle, count, every_unit
from noiseid.theorems.statements import ENGINE, STATEMENTS, Case, needs, same
from noiseid.theorems.witness import Witness, shape, written

MAX_SYMBOLIC = 40
"""Variables."""
MAX_UNITS = 2_000
MAX_EVIDENCE = 30
SAMPLE = 500


@dataclass(frozen=True)
class Inspection:
    """`plan` holds the model and the question. A hard intervention with no value stands for any."""

    plan: Requisites
    seed: int = 0

    @property
    def model(self) -> Model:
        return self.plan.model

    @cached_property
    def oracle(self) -> Oracle:
        return shape(self.plan)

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

    def _plan(self, actions: Actions) -> Requisites:
        return Requisites(self.model, Query.of(World(actions), self.plan.query.targets), self.plan.observed)

    @cached_property
    def symbolic_plan(self) -> Requisites:
        return self._plan(self._set(lambda name: ex.symbol(f"{name}'")))

    def _case(self, units: Columns, others: Columns, actions: Actions | None = None) -> Case:
        mechanisms: Any = self.oracle.mechanisms
        if exact := self.exact and all(values.dtype == object for values in units.values()):
            mechanisms = {name: rule.exactly for name, rule in mechanisms.items()}
        factual = Oracle(mechanisms, {}).factual(units)
        defined = ~np.any([blank(values) | _infinite(values) for values in factual.values()], axis=0)
        if not defined.all():
            raise NoiseIdError("For some units an equation leaves its domain or overflows, as log(-1) and 1/0 do.")
        actions = actions or self._set(lambda name: factual[name][-1])
        plan = self._plan(actions)
        if exact:
            actions = {n: replace(a, rule=getattr(a.rule, "exactly", None)) for n, a in actions.items()}
        return self._asking(Oracle(mechanisms, actions), factual, units, others, plan)

    def _asking(self, oracle: Oracle, factual: Columns, units: Columns, others: Columns, plan: Requisites) -> Case:
        evidence = {name: factual[name][0] for name in self.observed}
        ask = partial(self._ask, oracle.actions, evidence)
        return Case(oracle, plan.query.targets, evidence, units, others, needs(plan)[:2], ask)

    def _ask(self, actions: Actions, evidence: Mapping[str, Any], targets: tuple[str, ...]) -> Answer:
        return Answer.of(self._outcome(actions, evidence, targets))

    def _outcome(self, actions: Actions, evidence: Mapping[str, Any], targets: tuple[str, ...]) -> Outcome:
        seen = {name: values for name, values in evidence.items() if name not in self.model.latent}
        rows = wrap(self.model, seen)
        question = Question(project(self.model), Query.of(World(actions), targets), rows, self.plan.observed)
        return question.answer(seed=self.seed, watching=False).outcome

    @cached_property
    def symbols(self) -> Case | None:
        with suppress(NoiseIdError, RecursionError):
            if self.exact and len(self.model.parents) <= MAX_SYMBOLIC:
                units, others = (
                    {noise: np.array([ex.symbol(noise + mark)]) for noise in self.oracle.noises} for mark in ("", "\0")
                )
                return self._case(units, others, self.symbolic_plan.query.world.actions)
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
        rng, laws = np.random.default_rng(self.seed), self.oracle.noises
        if self.graph_only:
            oracle = Witness(self.oracle, set(self.observed), self.plan.query.targets).oracle
            units, others = ({noise: rng.integers(1, 4, 50).astype(object) for noise in laws} for _ in range(2))
            case = self._asking(oracle, oracle.factual(units), units, others, self.plan)
            return "50 units of a model on this graph", replace(case, plans=case.plans[:1])
        if self.population:
            every, order = self.population[0], rng.permutation(len(self.population[1]))
            return f"enumeration: all {len(order):,} units", self._case(every, {n: x[order] for n, x in every.items()})
        units = {}
        for noise, law in laws.items():
            drawn = (law or STANDARD_NORMAL).quantile(rng.random((SAMPLE, *(law.shape if law else ()))))
            units[noise] = drawn if drawn.dtype == object else drawn.astype(float)
        case = self._case(units, {noise: values[::-1] for noise, values in units.items()})
        return f"sampling: {SAMPLE} units" + ", normal where no law is given" * (not all(laws.values())), case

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
            return self._calibrated(case)
        rows = dict.fromkeys(tuple(case.factual[n][row] for n in self.observed) for row in range(count(case.units)))
        given = tuple(map(self.plan.unit.get, self.observed))
        for row in [row for row in rows if row == given] + list(rows)[:: -(-len(rows) // MAX_EVIDENCE)]:
            evidence = dict(zip(self.observed, row, strict=True))
            right = case.oracle.enumerate(*self.population, evidence, case.targets)
            found = self._ask(case.oracle.actions, evidence, case.targets)
            ensure(right.matches(found), f"Given {written(evidence)}, the engine gives {found}, and not {right}.")
        return True

    def _calibrated(self, case: Case) -> bool:
        """A certain answer is the unit's own. An uncertain one's errors are within chance, and follow no column."""
        actions = {
            n: replace(a, value=case.after[n]) if np.ndim(a.value) else a for n, a in case.oracle.actions.items()
        }
        outcome = self._outcome(actions, case.factual, case.targets)
        for name, values in outcome.values.items():
            truth, sure = case.after[name], ~np.isin(np.arange(count(case.units)), outcome.row[outcome.doubtful(name)])
            ensure(same(values[outcome.starts][sure], truth[sure]), f"The engine is certain of a wrong {name}.")
            if truth.ndim > 1 or sure.all():
                continue
            middle, below = _middle(truth), _lower(values, truth)
            if (sd := np.sqrt(outcome.variances.get(name, np.zeros(1)))).any():
                below = np.where(sd > 0, ndtr((middle - values) / np.where(sd > 0, sd, 1)), below)
            chance = np.add.reduceat(below * outcome.weight, outcome.starts)
            error, spread = _lower(truth, truth) - chance, np.sqrt(1 + (chance * (1 - chance)).sum())
            columns = [case.factual[column] for column in self.observed if case.factual[column].ndim == 1]
            for signs in 1, *(2 * _lower(column, column) - 1 for column in columns):
                ensure(abs((error * signs).sum()) < 5 * spread, f"The law of {name} is off by over 5 standard errors.")
        return True

    def findings(self) -> Iterator[Judgement]:
        planned, most = len(self.plan.stages[0].depends_on), statements.most_witnesses(self.oracle)
        own_models = {
            statements.theorem_2_if: "the witness model",
            statements.noises_minimal: "witnesses" + f": {most} of {planned:,} noises" * (planned > most),
            statements.parts_exact: "a generic model on this graph",
        }
        bare = Case(self.oracle, self.plan.query.targets, dict.fromkeys(self.observed), {}, {}, needs(self.plan), None)
        for claim, statement in {**STATEMENTS, "The formula is the full answer": self.formula_agrees}.items():
            if statement in own_models:
                yield from _judge(claim, statement, lambda statement=statement: (own_models[statement], bare))
            else:
                yield from self._by_symbols(claim, statement) or _judge(claim, statement, lambda: self.numbers)
        yield from _judge(ENGINE, self.engine_agrees, lambda: self.numbers)

    def _by_symbols(self, claim: str, statement: Callable[[Case], bool]) -> list[Judgement]:
        """Nothing where symbols do not decide: a difference that does not simplify may still be 0."""
        with suppress(Violation, NoiseIdError, RecursionError):
            if self.symbols:
                return [_finding(claim, "symbols: the difference is 0", statement(self.symbols))]
        return []


def _judge(claim: str, statement: Callable[[Case], bool], source: Callable[..., tuple[str, Case]]) -> list[Judgement]:
    method = "nothing"
    try:
        method, case = source()
        return [_finding(claim, method, statement(case))]
    except (Violation, NoiseIdError) as error:
        return [Judgement(claim, method, FAILED if isinstance(error, Violation) else UNDECIDED, str(error))]


def _finding(claim: str, method: str, applies: bool) -> Judgement:
    return Judgement(claim, method) if applies else Judgement(claim, "nothing", VACUOUS)


def _infinite(values: Array) -> Array:
    return np.asarray(np.isinf(floats(values)).reshape(len(values), -1).any(axis=1))


def _middle(values: Array) -> Any:
    distinct = np.unique(values)
    return distinct[(len(distinct) - 1) // 2]


def _lower(values: Array, among: Array) -> Array:
    """1 for a value in the lower half of those `among`, and otherwise 0."""
    middle = np.array([_middle(among)], among.dtype)
    return np.asarray((values < middle) | close(values, middle), float)
