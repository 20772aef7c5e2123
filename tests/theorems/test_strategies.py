from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings

import noiseid as ni
from noiseid.inference.batch import Batch, Effort
from noiseid.inference.caveats import Caveats
from noiseid.inference.sampling import sample
from noiseid.model.query import World
from noiseid.theorems import variants
from noiseid.theorems.answer import Answer
from noiseid.theorems.claims import Trial
from noiseid.theorems.oracle import Oracle
from noiseid.theorems.product import engine, planner
from noiseid.theorems.search import smallest


def drawn(strategy, count):
    found = []
    smallest(strategy, found.append, count, seed=0)
    return found


def shapes(problem):
    oracle, graph, (by_graph, by_equations, by_unit) = problem.oracle, problem.scm.graph, planner(problem)
    soft = {name: action.rule for name, action in oracle.actions.items() if action.kind == "soft"}
    added = [(parent, name) for name in soft for parent in oracle.rewired[name] if not graph.has_edge(parent, name)]
    return {
        problem.family: True,
        **{action.kind: True for action in oracle.actions.values()},
        "three kinds at once": len({action.kind for action in oracle.actions.values()}) == 3,
        "an added parent": added,
        "a reversed path": any(nx.has_path(graph, name, parent) for parent, name in added),
        "a shift below a change": any(n in r.parents and oracle.reached & {*graph.pred[n]} for n, r in soft.items()),
        "own noise": any(f"e_{name}" in rule.noises for name, rule in soft.items()),
        "fresh noise": any(noise.endswith("_new") for noise in by_graph.prior),
        "a shared noise to abduct": problem.scm.model.shared.keys() & by_graph.noises,
        "a hidden variable's mechanism": by_graph.mechanisms - {*problem.observed},
        "a mechanism that is not reached": by_graph.mechanisms - oracle.reached,
        "no noise of its own": any(not rule.noises for rule in oracle.mechanisms.values()),
        "shrunk by the equations": by_equations.noises < by_graph.noises,
        "shrunk for the unit": by_unit.noises < by_equations.noises,
        "two noises fit": problem.family == "non-linear" and len(problem.answer.atoms) > 1,
        "a labelled target": {*problem.labelled} & {*problem.targets},
        "a labelled parent": any(graph.succ[name] for name in problem.labelled),
        "a normal answer": any(variance > 0.01 for variance in problem.answer.variances),
    }


def test_the_hard_shapes_turn_up():
    found = Counter()
    for problem in drawn(ni.strategies.problems(labels=True), 500):
        found.update({shape: int(bool(present)) for shape, present in shapes(problem).items()})
    assert {*ni.strategies.FAMILIES, "hard", "semi-soft", "soft"} < found.keys()
    assert not [shape for shape, count in found.items() if not count]


def test_the_variants_have_both_outcomes():
    assert {problem.breaches for problem in drawn(variants.bounded(), 100)} >= {True, False}
    answered = {Trial(problem, planner, engine).confounder_heeded() for problem in drawn(variants.confounded(), 60)}
    assert answered == {True, False}


def test_the_calls_that_compare_worlds_agree_with_the_oracle():
    finite = [problem for problem in drawn(variants.many_worlds(), 200) if problem.family in ("finite", "gated")]
    numeric = [problem for problem in finite if len(problem.targets) == 5]
    assert len(numeric) > 30
    for problem in numeric:
        scm, target = ni.SCM.parse(problem.text), problem.targets[0][0]
        first, second, _ = problem.oracle.worlds
        question = {"do": problem.do, "versus": [action.text for action in second.actions.values()]}
        atoms = problem.answer.atoms.items()
        assert scm.effect(problem.evidence, targets=target, **question).mean() == sum(p * x[3] for x, p in atoms)
        assert scm.harm(problem.evidence, utility=target, **question) == sum(p * max(0, -x[3]) for x, p in atoms)
        both = scm.necessity_and_sufficiency(problem.evidence, event=f"{target} > 0", **question)
        assert both == sum(p for x, p in atoms if x[0] > 0 >= x[1])

        rewired = Oracle(problem.oracle.mechanisms, first.actions).rewired
        for mediator in sorted(scm.graph.nodes - {target, *first.actions, *second.actions})[:1]:
            edges = {(mediator, child): second for child in rewired if mediator in rewired[child]}
            oracle = replace(problem.oracle, worlds=(World(first.actions, edges), second))
            direct = replace(problem, oracle=oracle, targets=(f"{target}@0-1",)).answer
            law = scm.mediation(problem.evidence, mediators=mediator, target=target, **question)
            assert law.probabilities("direct") == {value: p for (value,), p in direct.atoms.items()}, problem


def test_graphs_are_acyclic_and_not_in_the_order_of_their_names():
    graphs = drawn(ni.strategies.graphs(4), 40)
    assert all(map(nx.is_directed_acyclic_graph, graphs)) and {len(graph) for graph in graphs} == {2, 3, 4}
    assert any(a > b for graph in graphs for a, b in graph.edges)


@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(ni.strategies.scms(families="linear"))
def test_models_can_be_sampled(scm):
    assert scm.sample(3, seed=0).notna().all(axis=None)


def test_interventions_suit_a_users_model():
    scm = ni.SCM.parse(
        's := Categorical({"m": 1/2, "f": 1/2}); `a b` := (s == "m") + Normal(0, 1); Y := `a b`*Normal(1, 1)'
    )
    dos = drawn(ni.strategies.interventions(scm), 40)
    assert all(len(scm.sample(2, do=do, seed=0)) == 2 for do in dos)
    assert {text.split()[-2] for do in dos for text in do if "s" in text} == {"="}
    assert any("`e_a b`" in text for do in dos for text in do)


def test_an_unknown_family_is_refused():
    with pytest.raises(ni.NoiseIdError, match="finite"):
        drawn(ni.strategies.problems(families="finte"), 1)


def test_a_table_in_floats_gets_the_oracles_answer():
    for problem in drawn(ni.strategies.problems(families=["finite", "linear", "threshold"]), 100):
        row = {name: np.array([problem.evidence.get(name, np.nan)], float) for name in problem.scm.graph}
        found = Answer.of(problem.scm.distribution(row, do=problem.do, targets=problem.targets).outcome)
        inexact = Answer({atom: float(p) for atom, p in problem.answer.atoms.items()}, problem.answer.variances)
        assert inexact.matches(found), problem


def test_the_sampler_comes_within_five_standard_errors_of_the_oracle():
    for problem in drawn(ni.strategies.problems(families=["finite", "threshold"]), 60):
        plan = ni.plan(problem.scm, do=problem.do, targets=problem.targets, evidence=problem.evidence)._needs
        if not plan.network.nodes:
            continue
        rows = Batch.of_unit(plan.model, plan.network, plan.unit, Caveats())
        (outcome,) = (each for each in sample(rows, Effort(0, 4_000)).outcomes if len(each.row))
        assert problem.answer.fits(Answer.of(outcome)), problem
    assert not Answer({(0,): 0.5, (1,): 0.5}).fits(Answer({(0,): 0.55, (1,): 0.45}, draws=4_000))


def test_a_graph_alone_gets_the_plan_of_its_equations_graph():
    for problem in drawn(ni.strategies.problems(families="linear", kinds=["hard", "semi-soft"], shared=False), 60):
        if len(problem.laws) == len(problem.scm.graph):
            plan = ni.plan(problem.scm.graph, do=problem.do, targets=problem.targets, evidence=problem.observed)
            assert (plan.noises, plan.prior, plan.mechanisms, plan.columns) == planner(problem)[0], problem
