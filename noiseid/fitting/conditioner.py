"""Map a row's parents to the parameters of its law."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from noiseid.fitting.encoding import (
    CHUNK_ROWS,
    INDEX,
    LINES,
    MAIN,
    NO_PARENT,
    ONE,
    Basis,
    Design,
    IndexedDesign,
    Parent,
    load_parents,
)
from noiseid.fitting.forest import Forest
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns
from noiseid.model.law import STANDARD_NORMAL, Law
from noiseid.model.mechanism import Mechanism, State


class SlotTerm(NamedTuple):
    """A slot, which is a named group of outputs, and a basis that feeds it."""

    slot: str
    basis: Basis


NETWORK = Basis("network")
"""The activations of the slot "hidden", which is a layer of SiLU units."""
LOCATION = SlotTerm("location", MAIN)
SCALE = SlotTerm("scale", ONE)
INNER_SLOTS = ("hidden", "index")
"""These feed the other slots, and are no outputs."""


class ForwardPass(NamedTuple):
    """All that a conditioner works out for some rows, as fitting needs it."""

    design: Design
    """With the index, if there is one."""
    outputs: dict[str, Array]
    """For each slot but the inner ones, of shape (outputs, rows)."""
    activations: Array | None
    activation_slopes: Array | None
    """Of the hidden units, if there are any."""

    def features(self, basis: Basis) -> Array:
        if basis == NETWORK and self.activations is not None:
            return self.activations
        return self.design[basis]


@dataclass(frozen=True)
class Conditioner:
    """Each slot is a sum of terms: weights, of shape (outputs, features), times the features of a basis."""

    parents: tuple[Parent, ...]
    weights: Mapping[SlotTerm, Array]
    limits: Mapping[str, Array] = field(default_factory=dict)
    """For some slots, the least and greatest of each output."""
    forest: Forest | None = None
    """Trees that are added to the location."""

    @cached_property
    def slots(self) -> dict[str, list[tuple[Basis, Array]]]:
        """Each slot's bases, with their weights."""
        slots: dict[str, list[tuple[Basis, Array]]] = {}
        for (slot, basis), weights in self.weights.items():
            slots.setdefault(slot, []).append((basis, weights))
        return slots

    def design(self, columns: Columns, rows: int) -> Design:
        return Design.of(self.parents, columns, rows)

    def __call__(self, design: Design) -> dict[str, Array]:
        """Each slot's outputs, of shape (outputs, rows)."""
        return self.forward(design).outputs

    def forward(self, design: Design) -> ForwardPass:
        read = design.read
        activations = slopes = None
        if "hidden" in self.slots:
            activations, slopes = _silu(self._sum("hidden", design, None))
        if "index" in self.slots:
            design = IndexedDesign(design, self._sum("index", design, None)[0])
        outputs = {slot: self._sum(slot, design, activations) for slot in self.slots if slot not in INNER_SLOTS}
        for slot, limits in self.limits.items():
            outputs[slot] = np.minimum(np.maximum(outputs[slot], limits[0]), limits[1])
        if self.forest:
            outputs["location"] = outputs["location"] + self.forest(read)
        return ForwardPass(design, outputs, activations, slopes)

    def _sum(self, slot: str, design: Design, activations: Array | None) -> Array:
        parts: list[Array] = []
        for basis, weights in self.slots[slot]:
            features = activations if activations is not None and basis == NETWORK else design[basis]
            # With one feature, broadcasting gives the same product sooner.
            parts.append(weights * features if len(features) == 1 else weights.dot(features))
        return sum(parts[1:], parts[0])

    def at(self, columns: Columns, rows: int, slot: str = "location") -> Array:
        """One slot's outputs for any number of rows."""
        design = self.design(columns, rows)
        if rows <= CHUNK_ROWS or not self.parents:
            return self._in_chunks(design, slot)
        # A row that is sampled comes once for each draw, so runs of equal rows are worked out once.
        changes = np.any([read[1:] != read[:-1] for read in design.read], axis=0)
        starts = np.flatnonzero(np.r_[True, changes])
        if len(starts) >= rows / 2:
            return self._in_chunks(design, slot)
        distinct = Design(self.parents, [read[starts] for read in design.read], len(starts))
        return self._in_chunks(distinct, slot).repeat(np.diff(starts, append=rows), axis=1)

    def _in_chunks(self, design: Design, slot: str) -> Array:
        if design.rows <= CHUNK_ROWS:
            return self(design)[slot]
        return np.concatenate([self(chunk)[slot] for _, chunk in design.chunks()], axis=1)

    def describe(self, slot: str) -> str:
        """What the slot depends on, and how."""
        straight = self._names(slot, "line", "product")
        indexed = slot == "location" and "index" in self.slots
        if indexed or SlotTerm(slot, MAIN) in self.weights or SlotTerm(slot, LINES) in self.weights:
            straight = list(dict.fromkeys([*map(str, self.parents), *straight]))
        curved = dict.fromkeys(self._names(slot, "curve", "ripple", "varying", "exponential"))
        parts = []
        if straight:
            parts.append(f"linear in {listing(straight)}")
        if moderators := self._names(slot, "moderated"):
            parts.append(f"every slope varying with {listing(moderators)}")
        if curved:
            parts.append(f"curved in {listing(curved)}")
        if SlotTerm(slot, NETWORK) in self.weights:
            parts.append(f"a network of {listing(self._names('hidden', 'line'))}")
        if self.forest and slot == "location":
            parts.append("with boosted trees")
        return ", ".join(parts) or "constant"

    def _names(self, slot: str, *forms: str) -> list[str]:
        """The parents of each of the slot's bases with these forms, as in "x" or "x*z"."""
        names = []
        for form in forms:
            for basis, _ in self.slots.get(slot, ()):
                if basis.form == form:
                    factors = [(*self.parents, INDEX)[at] for at in (basis.first, basis.second) if at != NO_PARENT]
                    names.append("*".join(map(str, factors)))
        return names

    def varies(self, slot: str) -> bool:
        return any(basis != ONE for basis, _ in self.slots.get(slot, ()))

    def state(self) -> State:
        return {
            "parents": [parent.state() for parent in self.parents],
            "terms": [[slot, list(basis), weights] for (slot, basis), weights in self.weights.items()],
            "limits": dict(self.limits),
            "forest": self.forest.state() if self.forest else None,
        }

    @classmethod
    def load(cls, state: State) -> Conditioner:
        weights = {SlotTerm(slot, Basis(*basis)): weights for slot, basis, weights in state["terms"]}
        forest = Forest.load(state["forest"]) if state.get("forest") else None
        return cls(load_parents(state["parents"]), weights, state["limits"], forest)


def _silu(inputs: Array) -> tuple[Array, Array]:
    """x * sigmoid(x), and its slope."""
    sigmoid = 0.5 + 0.5 * np.tanh(0.5 * inputs)
    activations = sigmoid * inputs
    return activations, sigmoid + activations * (1 - sigmoid)


@dataclass(frozen=True)
class Fitted(Mechanism):
    """A mechanism with one noise, whose parents act through a conditioner."""

    TAG: ClassVar[str] = ""
    """Names the mechanism in a saved file, for a backend that has several. Once released, it never changes."""

    noise: str
    conditioner: Conditioner

    @cached_property
    def parents(self) -> tuple[str, ...]:
        return tuple(parent.name for parent in self.conditioner.parents)

    @cached_property
    def noises(self) -> Mapping[str, Law]:
        return {self.noise: STANDARD_NORMAL}

    @property
    def overfits(self) -> bool:
        return self.conditioner.forest is not None

    def state(self) -> State:
        return {
            "mechanism": self.TAG,
            "noise": self.noise,
            "conditioner": self.conditioner.state(),
        }

    @staticmethod
    def common(state: State) -> tuple[str, Conditioner]:
        """The fields of this class, from a subclass's state."""
        return state["noise"], Conditioner.load(state["conditioner"])
