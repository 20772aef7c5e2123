"""Interventions as users give them, and the worlds and the query that they become once matched to a model."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Columns
from noiseid.model.law import Law
from noiseid.model.mechanism import Rule
from noiseid.model.model import Model


@dataclass(frozen=True)
class Hard:
    """A hard intervention, which sets a variable whatever its causes are. A plain value in `do` means the same.

    Args:
        value: A number, a label, a sympy symbol, or one value for each row. For a plan it can be left out.

    >>> import noiseid as ni
    >>> ni.SCM.parse("X := e_X; Y := X + e_Y").counterfactual({"X": 1, "Y": 3}, do={"X": ni.Hard(2)})
    {'Y': 4}
    """

    value: Any = None


@dataclass(frozen=True)
class SemiSoft:
    """A semi-soft intervention, which sets a variable to a function of factual values, whatever happens upstream.

    Args:
        rule: An expression, or a callable or mapping that takes the variable's own factual value. For a plan it
            can be left out.

    >>> import noiseid as ni
    >>> ni.SCM.parse("X := e_X; Y := X + e_Y").counterfactual({"X": 1, "Y": 3}, do={"X": ni.SemiSoft("X + 2")})
    {'Y': 5}
    """

    rule: Any = None


@dataclass(frozen=True)
class Soft:
    """A soft intervention, which gives a variable a new equation.

    Args:
        rule: An expression, in which the variable's own name stands for what its old mechanism gives; or a
            callable that takes that value. For a plan it can be left out.

    >>> import noiseid as ni
    >>> ni.SCM.parse("X := e_X; Y := X + e_Y").counterfactual({"X": 1, "Y": 3}, do={"Y": ni.Soft("5*X + e_Y")})
    {'Y': 7}
    """

    rule: Any = None


@dataclass(frozen=True)
class Function(Rule):
    """A rule given as code, or, for planning alone, only by what it reads."""

    parents: tuple[str, ...]
    noises: Mapping[str, Law | None] = field(default_factory=dict)
    function: Callable[[Columns], Array] | None = None

    def predict(self, inputs: Columns) -> Array:
        if self.function is None:
            raise NoiseIdError("Only an intervention's kind was given. An answer needs its equation too.")
        return self.function(inputs)

    def __getstate__(self) -> bytes:
        """Results hold their query, so a user's lambda must not keep them from being pickled."""
        import cloudpickle

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))


@dataclass(frozen=True, eq=False)
class Action:
    """An intervention, checked against the model. Two are equal if they do the same, however they are written."""

    kind: Literal["hard", "semi-soft", "soft"]
    text: str
    value: Any = None
    """A hard intervention's constant, or its array of one value per row."""
    rule: Rule | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Action) or self.kind != other.kind or self.rule != other.rule:
            return False
        if np.ndim(self.value) or np.ndim(other.value):
            return self.value is other.value
        return bool(self.value == other.value)


@dataclass(frozen=True)
class World:
    """How things might have gone for a unit. Whatever a world does not mention works as it really did."""

    actions: Mapping[str, Action] = field(default_factory=dict)
    edges: Mapping[tuple[str, str], World] = field(default_factory=dict)
    """For some pairs of a parent and its child, the other world in which the child reads that parent."""
    redrawn: frozenset[str] = frozenset()
    """The noises that are drawn afresh. Every other noise is the unit's own."""

    @property
    def factual(self) -> bool:
        return not (self.actions or self.edges or self.redrawn)

    @cached_property
    def nesting(self) -> int:
        """It is greater than that of every world that this one reads."""
        if self.factual:
            return 0
        return 1 + max((source.nesting for source in self.edges.values()), default=0)

    def parents(self, model: Model, name: str) -> tuple[str, ...]:
        """A variable's parents in the graph after the interventions."""
        action = self.actions.get(name)
        if action is None:
            return model.parents[name]
        if action.kind != "soft" or action.rule is None:
            return ()
        parents: list[str] = []
        for parent in action.rule.parents:
            parents += model.parents[name] if parent == name else [parent]
        return tuple(parents)

    def parent(self, parent: str, child: str) -> Ref:
        """What a child reads for its parent."""
        return Ref(parent, self.edges.get((parent, child), self))

    def noise(self, model: Model, noise: str, user: str) -> Ref:
        """What a variable reads for a noise.

        A fresh draw belongs to the least world that makes it. So all worlds with one random policy share its draw,
        two policies never do, and all worlds that redraw a noise get the same new value.
        """
        if noise in self.redrawn:
            return Ref(f"{noise}'", World(redrawn=frozenset([noise])))
        if model.users_of(noise):
            return Ref(noise, FACTUAL)
        return Ref(noise, World({user: self.actions[user]}))

    def without(self, name: str) -> World:
        """The same, but with no intervention on this variable."""
        return replace(self, actions={other: action for other, action in self.actions.items() if other != name})

    def borrowing(self, model: Model, names: Iterable[str], source: World) -> World:
        """The same, but every child of these variables reads them in another world."""
        edges = dict(self.edges)
        for name in names:
            for child in [*model.children[name], *self.actions]:
                if name in self.parents(model, child):
                    edges[name, child] = source
        return replace(self, edges=edges)

    def __hash__(self) -> int:
        return self._checksum

    @cached_property
    def _checksum(self) -> int:
        """Unlike the hash of a text it is the same in every process, so it can be pickled."""
        return zlib.crc32("".join(sorted(chain(self.actions, self.redrawn, *self.edges))).encode(errors="replace"))


FACTUAL = World()


class Ref(NamedTuple):
    """A variable in a world, or a noise with the world that owns it. The unit's own noises are FACTUAL."""

    name: str
    world: World | None = FACTUAL
    """None for a quantity, which spans worlds."""

    @property
    def factual(self) -> bool:
        return self.world is not None and self.world.factual


@dataclass(frozen=True, eq=False)
class Quantity:
    """A function of variables in any worlds, of other quantities, and of the unit's own noises."""

    rule: Rule
    inputs: Mapping[str, Ref | Quantity]
    """What each of the rule's parents stands for."""
    constants: Columns = field(default_factory=dict)
    """The rule's other parents, each with a value for every row."""


Output = Ref | Quantity


@dataclass(frozen=True)
class Query:
    """What to report of a unit."""

    world: World
    """The world that the question is chiefly about, in which a plain name is read."""
    outputs: Mapping[str, Output]

    @classmethod
    def of(cls, world: World, targets: Iterable[str]) -> Query:
        """These variables in one world."""
        return cls(world, {name: Ref(name, world) for name in targets})

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    def _parts(self) -> list[Output]:
        parts = list(self.outputs.values())
        for part in parts:
            if isinstance(part, Quantity):
                parts += part.inputs.values()
        return parts

    @property
    def variables(self) -> list[Ref]:
        """Those that the outputs read."""
        return [part for part in self._parts() if isinstance(part, Ref)]

    @property
    def noises(self) -> set[str]:
        """Those that the outputs read."""
        return {noise for part in self._parts() if isinstance(part, Quantity) for noise in part.rule.noises}

    @cached_property
    def worlds(self) -> list[World]:
        """All but the factual one, each before those that it reads."""
        found = {self.world: None}
        for ref in self.variables:
            if ref.world is not self.world and ref.world is not None:
                found[ref.world] = None
        queue = list(found)
        for world in queue:
            for source in world.edges.values():
                if source not in found:
                    found[source] = None
                    queue.append(source)
        worlds = [world for world in queue if not world.factual]
        if len(worlds) > 1:
            worlds.sort(key=lambda world: -world.nesting)
        return worlds
