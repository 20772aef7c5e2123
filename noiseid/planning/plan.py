"""Pre-abduction: what a query needs, from the graph, then the equations, then the unit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from noiseid.model.errors import NoiseIdError, suggestion
from noiseid.model.model import Model
from noiseid.model.query import Query
from noiseid.planning import bayes_ball, network
from noiseid.planning.bayes_ball import Marks, Observed
from noiseid.planning.network import Network
from noiseid.planning.shrinking import shrink


@dataclass(frozen=True)
class Stage:
    """What is needed at one level of knowledge."""

    model: Model
    level: str
    rerun: Set[str]
    """The variables whose own mechanism runs again, with all its noises."""
    original: Set[str]
    """Those, and the ones whose mechanism runs again in a simpler form."""
    used: Set[str]
    """The other noises that the copies use."""
    read: Set[str]
    marks: Marks

    @cached_property
    def depends_on(self) -> frozenset[str]:
        """The noises reached by walking up from the targets and stopping at observed variables."""
        hidden = bayes_ball.hidden_ancestors(self.model, self.marks, self.read - self.marks.columns)
        return frozenset(chain(self.noises_of(chain(self.rerun, hidden)), self.used))

    @cached_property
    def noises(self) -> frozenset[str]:
        """Those of them that the evidence bears on."""
        if not self.used and not self.marks.hidden and self.rerun <= self.marks.top:
            return self.depends_on
        evidence = self.marks.top - self.marks.hidden
        return self.depends_on.intersection(
            self.noises_of(bayes_ball.hidden_ancestors(self.model, self.marks, evidence))
        )

    def noises_of(self, names: Iterable[str]) -> Iterable[str]:
        model = self.model
        if not model.mechanisms and not model.users and not model.prefixed:
            return map("e_".__add__, names)
        return (noise for name in names for noise in model.noises(name))


@dataclass(frozen=True, eq=False)
class Plan:
    """The noises, mechanisms and columns that a query needs; print it for the reasons."""

    model: Model
    query: Query
    observed: Observed
    unit: Mapping[str, Any] = field(default_factory=dict)
    """Observed values that hold for every row."""

    @property
    def noises(self) -> frozenset[str]:
        """The noises to abduct."""
        return self.stages[-1].noises

    @property
    def prior(self) -> frozenset[str]:
        """The noises that the answer depends on and the evidence says nothing about."""
        return self.stages[-1].depends_on - self.noises

    @cached_property
    def mechanisms(self) -> frozenset[str]:
        """The variables whose original mechanism is needed."""
        return frozenset(self.stages[-1].marks.top | self.stages[-1].original)

    @cached_property
    def columns(self) -> frozenset[str]:
        """The observed variables that are read."""
        return frozenset(self.stages[-1].marks.columns)

    def sufficient(self, noises: Collection[str]) -> bool:
        """Whether abducting these noises, and leaving the others their priors, is shown to give the answer."""
        return self.noises <= self._known(noises)

    def minimal(self, noises: Collection[str]) -> bool:
        """Whether they are sufficient, and none is shown to be dispensable."""
        return self.noises == self._known(noises)

    def _known(self, noises: Collection[str]) -> set[str]:
        names = {noises} if isinstance(noises, str) else set(noises)
        for noise in sorted(names):
            if not bayes_ball.users(self.model, noise):
                known = list(self.stages[0].noises_of(self.model.parents))
                raise NoiseIdError(f"The model has no noise {noise!r}.{suggestion(noise, known)}")
        return names

    @cached_property
    def copies(self) -> bayes_ball.Copies:
        return bayes_ball.copies(self.model, self.query)

    @cached_property
    def stages(self) -> list[Stage]:
        """The graph's stage, then one for each level at which less is needed."""
        model, copies = self.model, self.copies
        marks = bayes_ball.marks(model, self.observed, copies.read, copies.original, copies.noises)
        stages = [Stage(model, "graph", copies.original, copies.original, copies.noises, copies.read, marks)]
        for level, shrunk in self._shrunk.items():
            original = {node.name for node in shrunk.nodes.values() if node.original}
            used, read = set(shrunk.laws), shrunk.columns
            marks = bayes_ball.marks(model, self.observed, read, set(), used)
            stages.append(Stage(model, level, set(), original, used, read, marks))
        return stages

    @cached_property
    def _unshrunk(self) -> Network:
        return network.counterfactual(self.model, self.query, self.copies)

    @cached_property
    def _shrunk(self) -> dict[str, Network]:
        actions = (action for world in self.query.worlds for action in world.values())
        if len(self.model.mechanisms) == len(self.model.fits) and not any(action.rule for action in actions):
            return {}
        found, current = {}, self._unshrunk
        unit = {name: value for name, value in self.unit.items() if name in current.columns}
        for level, values in [("equations", {})] + [("unit", unit)] * bool(unit):
            if (smaller := shrink(self.model, current, values)) is not current:
                found[level] = current = smaller
        return found

    @cached_property
    def network(self) -> Network:
        smallest = [self._unshrunk, *self._shrunk.values()][-1]
        return network.complete(self.model, smallest, self.stages[-1].marks)
