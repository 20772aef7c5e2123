"""Hypothesis strategies for testing causal code, reached as `ni.strategies`."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import networkx as nx
from hypothesis.strategies import SearchStrategy

from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.theorems import problem, strategies
from noiseid.theorems.strategies import FAMILIES, KINDS

__all__ = ["FAMILIES", "KINDS", "Problem", "graphs", "interventions", "problems", "scms"]


class Problem(problem.Problem):
    """A question, as `scm`, `evidence`, `do` and `targets`, with the oracle's `answer`."""

    @cached_property
    def scm(self) -> SCM:
        return SCM.parse(self.text)


def graphs(max_variables: int = 6) -> SearchStrategy[nx.DiGraph]:
    """Draw acyclic graphs, whose causal order need not be that of their names.

    Args:
        max_variables: From 2 to 8.

    Returns:
        A strategy.

    >>> from hypothesis import find, settings
    >>> len(find(graphs(), lambda graph: len(graph.edges) == 3, settings=settings(database=None)).edges)
    3
    """
    return strategies.graphs(max_variables)


def problems(
    families: str | Collection[str] = tuple(FAMILIES),
    kinds: str | Collection[str] = KINDS,
    max_variables: int = 6,
    hidden: bool = True,
    shared: bool = True,
    labels: bool = False,
) -> SearchStrategy[Problem]:
    """Draw a model, a unit's evidence and a question, with the right answer.

    Args:
        families: The sorts of mechanism, among `FAMILIES`.
        kinds: The sorts of intervention, among `KINDS`.
        max_variables: From 2 to 8.
        hidden: Whether some variables may be unobserved.
        shared: Whether equations may share a noise.
        labels: Whether some variables may take labels in the place of numbers.

    Returns:
        A strategy, whose failures shrink to small problems.

    >>> from hypothesis import find, settings
    >>> drawn = find(problems("finite"), lambda problem: True, settings=settings(database=None))
    >>> sum(drawn.answer.atoms.values())
    Fraction(1, 1)
    """
    drawn = strategies.problems(families, kinds, max_variables, hidden, shared, labels)
    return drawn.map(lambda each: Problem(**vars(each)))


def scms(
    families: str | Collection[str] = tuple(FAMILIES), max_variables: int = 6, shared: bool = True, labels: bool = False
) -> SearchStrategy[SCM]:
    """Draw models with every equation and law.

    Args:
        families: The sorts of mechanism, among `FAMILIES`.
        max_variables: From 2 to 8.
        shared: Whether equations may share a noise.
        labels: Whether some variables may take labels in the place of numbers.

    Returns:
        A strategy.

    >>> from hypothesis import find, settings
    >>> find(scms("linear"), lambda scm: True, settings=settings(database=None)).sample(5, seed=0).shape
    (5, 2)
    """
    return problems(families, "hard", max_variables, shared=shared, labels=labels).map(lambda drawn: drawn.scm)


def interventions(model: ModelLike, kinds: str | Collection[str] = KINDS) -> SearchStrategy[list[str]]:
    """Draw values for `do=` that are valid in a model.

    Args:
        model: A model or a bare graph.
        kinds: The sorts of intervention, among `KINDS`. A variable with levels is only ever set to one of them.

    Returns:
        A strategy for lists of statements.

    >>> from hypothesis import find, settings
    >>> find(interventions([("X", "Y")]), lambda do: True, settings=settings(database=None))
    ['X = 0']
    """
    drawn = strategies.interventions_in(as_scm(model).model, kinds)
    return drawn.map(lambda actions: [action.text for action in actions.values()])
