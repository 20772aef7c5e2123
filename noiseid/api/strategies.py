"""Hypothesis strategies for testing causal code, reached as `ni.strategies`."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

from hypothesis.strategies import SearchStrategy

from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.theorems import problem, strategies
from noiseid.theorems.strategies import FAMILIES, KINDS, graphs

__all__ = ["FAMILIES", "KINDS", "Problem", "graphs", "interventions", "problems", "scms"]


class Problem(problem.Problem):
    """A question, as `scm`, `evidence`, `do` and `targets`, with the oracle's `answer`."""

    @cached_property
    def scm(self) -> SCM:
        return SCM.parse(self.text)


def problems(**options: Any) -> SearchStrategy[Problem]:
    """Whole problems. The options are `families`, `kinds`, `max_variables`, `hidden` and `shared`."""
    return strategies.problems(**options).map(lambda drawn: Problem(**vars(drawn)))


def scms(**options: Any) -> SearchStrategy[SCM]:
    """Models with every equation and law. The options are `families`, `max_variables` and `shared`."""
    return problems(kinds="hard", **options).map(lambda drawn: drawn.scm)


def interventions(model: ModelLike, kinds: str | Collection[str] = KINDS) -> SearchStrategy[list[str]]:
    """Values for `do=` that are valid in this model."""
    inner = as_scm(model).model
    scalars = [name for name in inner.parents if not inner.kind(name).shape]
    own = {name: inner.own_noise(name) for name in scalars if inner.own_noise(name) in inner.noises(name)}
    levels = {name: kind.levels for name, kind in inner.kinds.items() if kind.levels}
    drawn = strategies.interventions(inner.graph, scalars, own, levels, kinds=kinds)
    return drawn.map(lambda actions: [action.text for action in actions.values()])
