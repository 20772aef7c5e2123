"""Pre-abduction: the noises, mechanisms and columns that a query needs, by the graph, the equations and the unit."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal

from noiseid.model.model import Model
from noiseid.model.query import Query
from noiseid.planning import bayes_ball, factual, twin
from noiseid.planning.bayes_ball import Marks, Observed
from noiseid.planning.network import Network
from noiseid.planning.shrinking import shrink
from noiseid.planning.twin import Copies, Uses

Basis = Literal["graph", "equations", "unit"]


def noises_of(model: Model, names: Iterable[str]) -> Iterable[str]:
    if not model.users and not model.mechanisms and not model.prefixed:  # a bare graph, which may be huge
        return map("e_".__add__, names)
    return (noise for name in names for noise in model.noises(name))


@dataclass(frozen=True)
class Stage:
    """What is needed, going by one basis."""

    model: Model
    basis: Basis
    uses: Uses
    marks: Marks

    @classmethod
    def of(cls, model: Model, basis: Basis, uses: Uses, observed: Observed) -> Stage:
        return cls(model, basis, uses, bayes_ball.marks(model, observed, uses.read, uses.rerun, uses.noises))

    @cached_property
    def depends_on(self) -> frozenset[str]:
        """The noises reached by walking up from the outputs and stopping at observed variables."""
        uses = self.uses
        hidden = self.marks.hidden_ancestors(self.model, uses.read - self.marks.columns)
        return frozenset(chain(noises_of(self.model, chain(uses.rerun, hidden)), uses.noises, uses.draws))

    @cached_property
    def noises(self) -> frozenset[str]:
        """Those of them that the evidence bears on."""
        uses, marks = self.uses, self.marks
        if not (uses.noises or uses.draws or marks.hidden) and uses.rerun <= marks.top:
            return self.depends_on
        informed = marks.hidden_ancestors(self.model, marks.top - marks.hidden)
        return self.depends_on.intersection(noises_of(self.model, informed))

    @cached_property
    def prior(self) -> frozenset[str]:
        """The others."""
        return self.depends_on - self.noises

    @cached_property
    def mechanisms(self) -> frozenset[str]:
        return frozenset(self.marks.top | self.uses.original)

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(self.marks.columns)


@dataclass(frozen=True, eq=False)
class Requisites:
    """The work behind a plan, each part of which is done when it is first asked for."""

    model: Model
    query: Query
    observed: Observed
    unit: Mapping[str, Any] = field(default_factory=dict)
    """Observed values that hold for every row."""

    @cached_property
    def copies(self) -> Copies:
        return twin.copies(self.model, self.query)

    @cached_property
    def stages(self) -> list[Stage]:
        """The graph's stage, then one for each basis by which less is needed."""
        stages = [Stage.of(self.model, "graph", self.copies.uses, self.observed)]
        for basis, network in self._shrunk.items():
            uses = Uses(read=network.columns)
            for ref, node in network.nodes.items():
                uses.add(self.model, ref.name, node)
            stages.append(Stage.of(self.model, basis, uses, self.observed))
        return stages

    @property
    def noises(self) -> frozenset[str]:
        return self.stages[-1].noises

    @property
    def prior(self) -> frozenset[str]:
        return self.stages[-1].prior

    @property
    def mechanisms(self) -> frozenset[str]:
        return self.stages[-1].mechanisms

    @property
    def columns(self) -> frozenset[str]:
        return self.stages[-1].columns

    @cached_property
    def missing(self) -> list[str]:
        """The mechanisms that are needed and that the model lacks, in causal order."""
        return self.model.ordered(self.mechanisms - self.model.mechanisms.keys())

    @cached_property
    def width(self) -> int:
        """The most entries that one value has, of any variable that is needed."""
        return max((math.prod(self.model.kind(name).shape) for name in self.mechanisms | self.columns), default=1)

    @cached_property
    def network(self) -> Network:
        smallest = [self._unshrunk, *self._shrunk.values()][-1]
        return factual.complete(self.model, smallest, self.stages[-1].marks)

    @cached_property
    def _unshrunk(self) -> Network:
        return twin.counterfactual(self.model, self.query, self.copies)

    @cached_property
    def _shrunk(self) -> dict[Basis, Network]:
        new_equations = any(action.rule for world in self.query.worlds for action in world.actions.values())
        if not self.model.stated and not new_equations:
            return {}
        current = self._unshrunk
        fixed: dict[Basis, Mapping[str, Any]] = {"equations": {}}
        if unit := {name: value for name, value in self.unit.items() if name in current.columns}:
            fixed["unit"] = unit
        shrunk = {}
        for basis, values in fixed.items():
            smaller = shrink(self.model, current, values)
            if smaller is not current:
                shrunk[basis] = current = smaller
        return shrunk
