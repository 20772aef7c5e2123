"""Hypothesis strategies that add to a problem: further worlds, declared bounds, or a hidden confounder."""

from __future__ import annotations

from dataclasses import replace

import networkx as nx
from hypothesis import assume
from hypothesis import strategies as st

from noiseid.model.query import FACTUAL, World
from noiseid.theorems.oracle import ManyWorlds, Oracle
from noiseid.theorems.problem import LABELS, NORMAL, Problem
from noiseid.theorems.strategies import FAMILIES, KINDS, interventions, own_noises, pick, problems, some

POLICY_KINDS = (*KINDS, "fresh noise", "fresh noise")
"""With random policies more often, so that two of them meet."""


@st.composite
def many_worlds(draw: st.DrawFn) -> Problem:
    """Two actions, and a third world that may take one, reads edges in them, and may redraw a noise."""
    problem = draw(problems([name for name in FAMILIES if name != "non-linear"], POLICY_KINDS, 4, labels=True))
    mechanisms = problem.oracle.mechanisms
    graph = nx.DiGraph({name: rule.parents for name, rule in mechanisms.items()}).reverse()

    # The engine lets equal policies share a draw. Another law keeps the second action's policies distinct.
    family = FAMILIES[problem.family]
    other_law = "(2*Normal(0, 1/2))" if family.extra == NORMAL else "Bernoulli(1/2)"
    levels = dict.fromkeys(problem.labelled, LABELS)
    names = list(mechanisms)
    versus = interventions(
        graph, names, own_noises(problem.laws), levels, replace(family, extra=other_law), POLICY_KINDS, "other"
    )
    first = World(problem.oracle.actions)
    second = World(draw(versus))

    actions = pick(draw, (first, second, FACTUAL)).actions
    edges = {}
    for child, parents in Oracle(mechanisms, actions).rewired.items():
        for parent in some(draw, parents, 3):
            edges[parent, child] = pick(draw, (FACTUAL, first, second))
    redrawn = some(draw, list(Oracle(mechanisms, {}).noises), 8)[:1]
    third = World(actions, edges, frozenset(redrawn))

    oracle = ManyWorlds(mechanisms, first.actions, (first, second, third))
    laws = dict.fromkeys(oracle.noises, NORMAL if family.extra == NORMAL else other_law)
    laws |= {**problem.laws, **{f"{noise}'": problem.laws[noise] for noise in redrawn}}
    name = problem.targets[0]
    targets = [f"{name}@{index}" for index in range(3)]
    if name not in problem.labelled:
        targets += [f"{name}@0-1", f"{name}@0-2"]
    return replace(problem, oracle=oracle, laws=laws, targets=tuple(targets))


@st.composite
def bounded(draw: st.DrawFn) -> Problem:
    """The one target is observed, and is declared to lie near that value."""
    problem = draw(problems())
    name = problem.targets[0]
    value = problem.factual[name][0]
    # Bounds bind equations: a user may set any value, and a shift's start must keep within them too.
    action = problem.oracle.actions.get(name)
    shifted = action and action.kind == "soft" and action.rule and name in action.rule.parents
    assume(not shifted and (not action or action.rule))
    assume(abs(value) < 1_000)
    # Answers are simple fractions and this margin is none, so rounding never decides.
    margin = pick(draw, (0.1234, 1.1234, 3.1234))
    observed = tuple(dict.fromkeys([*problem.observed, name]))
    return replace(problem, observed=observed, targets=(name,), bounds=(value - margin, value + margin))


@st.composite
def confounded(draw: st.DrawFn) -> Problem:
    """Two variables' own noises depend on one another, in a way that the model does not state."""
    problem = draw(problems(["finite", "gated", "threshold"], labels=True))
    owners = list(own_noises(problem.laws))
    assume(len(owners) > 1)
    return replace(problem, confounded=tuple(draw(st.permutations(owners))[:2]))
