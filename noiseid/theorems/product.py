"""The planner and the engine as the claims see them. A problem reaches them only as text, as a user's does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from noiseid.data.forms import wrap
from noiseid.model.confounding import Projection, project
from noiseid.model.model import Model
from noiseid.model.query import Output, Query, Ref, World
from noiseid.planning.requisites import Requisites
from noiseid.questions.distribution import solved
from noiseid.questions.needs import requisites
from noiseid.questions.question import Question, Wording
from noiseid.symbolic import actions, language
from noiseid.symbolic.queries import combined
from noiseid.theorems.answer import Answer
from noiseid.theorems.oracle import ManyWorlds
from noiseid.theorems.problem import Problem


class Needs(NamedTuple):
    """What a plan says."""

    noises: Set[str]
    prior: Set[str]
    mechanisms: Set[str]
    columns: Set[str]


Planner = Callable[[Problem], Sequence[Needs]]
"""Gives the plans for the graph, the equations and the unit."""
Engine = Callable[[Problem], Answer]


def needs(plan: Requisites) -> list[Needs]:
    """For the graph, the equations and the unit. A basis that drops nothing repeats the one before."""
    stages = {stage.basis: stage for stage in plan.stages}
    stage = stages["graph"]
    found = []
    for basis in "graph", "equations", "unit":
        stage = stages.get(basis, stage)
        found.append(Needs(stage.noises, stage.prior, stage.mechanisms, stage.columns))
    return found


def planner(problem: Problem) -> list[Needs]:
    return needs(requisites(_parsed(problem.text), Wording(problem.do, problem.targets), problem.evidence))


def engine(problem: Problem) -> Answer:
    projection = _parsed(problem.text)
    if isinstance(problem.oracle, ManyWorlds):
        model = projection.model
        worlds = [_reread(model, world) for world in problem.oracle.worlds]
        query = Query(worlds[0], {target: _output(target, worlds) for target in problem.targets})
        question = Question.of(projection, query, wrap(model, problem.evidence))
    else:
        question = Wording(problem.do, problem.targets).put(projection, problem.evidence)
    return Answer.of(solved(question).outcome)


@lru_cache(maxsize=2)
def _parsed(text: str) -> Projection:
    return project(language.parse(text))


def _reread(model: Model, world: World) -> World:
    """The same world, with its interventions parsed from their text."""
    parsed = actions.world(model, [action.text for action in world.actions.values()])
    edges = {edge: _reread(model, source) for edge, source in world.edges.items()}
    return World(parsed.actions, edges, world.redrawn)


def _output(target: str, worlds: Sequence[World]) -> Output:
    """A target as `ManyWorlds` names it."""
    name, _, indices = target.partition("@")
    refs = [Ref(name, worlds[int(index)]) for index in indices.split("-")]
    return refs[0] if len(refs) == 1 else combined(operator.sub, *refs)
