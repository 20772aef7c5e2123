"""Map a row's parents to the parameters of its law."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from noiseid.fitting.encoding import CHUNK, MAIN, ONE, Block, Design, Parent, load_parents
from noiseid.model.errors import listing
from noiseid.model.kind import Array, Columns
from noiseid.model.law import STANDARD_NORMAL, Law
from noiseid.model.mechanism import Mechanism, State

Term = tuple[str, Block]
"""A slot, which is a named group of outputs, and a block of features that feeds it."""
LOCATION: Term = ("location", MAIN)
NETWORK: Block = ("network", -1, -1)
"""The activations of the slot "hidden"."""


@dataclass(frozen=True)
class Conditioner:
    """Each slot is a sum of terms: weights, of shape (outputs, features), times a block of features."""

    parents: tuple[Parent, ...]
    weights: Mapping[Term, Array]
    limits: Mapping[str, Array] = field(default_factory=dict)
    """For some slots, the least and greatest of each output."""

    def design(self, columns: Columns, rows: int) -> Design:
        return Design.of(self.parents, columns, rows)

    def __call__(self, design: Design) -> dict[str, Array]:
        """Each slot's outputs, of shape (outputs, rows). With a network, "hidden" holds its units' slopes."""
        outputs: dict[str, Array] = {}
        design.pop(NETWORK, None)
        for hidden in True, False:
            for (slot, block), weights in self.weights.items():
                if (slot == "hidden") == hidden:
                    features = design[block]
                    part = weights * features if len(features) == 1 else weights @ features
                    outputs[slot] = outputs[slot] + part if slot in outputs else part
            if hidden and outputs:  # SiLU units
                gate = 0.5 + 0.5 * np.tanh(0.5 * outputs["hidden"])
                design[NETWORK] = gate * outputs["hidden"]
                outputs["hidden"] = gate + design[NETWORK] * (1 - gate)
        for slot, (low, high) in self.limits.items():
            outputs[slot] = np.minimum(np.maximum(outputs[slot], low), high)
        return outputs

    def at(self, columns: Columns, rows: int, slot: str = "location") -> Array:
        """One slot's outputs for any number of rows."""
        design, repeats = self.design(columns, rows), None
        if rows > CHUNK and self.parents:  # a row that is sampled comes once for each draw
            fresh = np.flatnonzero(np.r_[True, np.any([read[1:] != read[:-1] for read in design.read], axis=0)])
            if len(fresh) < rows / 2:
                design = Design(self.parents, [read[fresh] for read in design.read], len(fresh))
                repeats = np.diff(fresh, append=rows)
        outputs = np.concatenate([self(chunk)[slot] for _, chunk in design.chunks()], axis=1)
        return outputs if repeats is None else outputs.repeat(repeats, axis=1)

    def describe(self, slot: str) -> str:
        """What the slot depends on, and how."""

        def named(slot: str, kind: str) -> list[str]:
            blocks = [block for owner, block in self.weights if owner == slot and block[0] == kind]
            return ["*".join(str(self.parents[i]) for i in block[1:] if i >= 0) for block in blocks]

        lines = [str(parent) for parent in self.parents] if (slot, MAIN) in self.weights else []
        parts = {
            "linear in": lines + named(slot, "line") + named(slot, "product"),
            "curved in": dict.fromkeys(named(slot, "curve") + named(slot, "ripple") + named(slot, "varying")),
            "a network of": named("hidden", "line") if (slot, NETWORK) in self.weights else [],
        }
        return ", ".join(f"{how} {listing(what)}" for how, what in parts.items() if what) or "constant"

    def varies(self, slot: str) -> bool:
        return any(owner == slot and block != ONE for owner, block in self.weights)

    def state(self) -> State:
        return {
            "parents": [parent.state() for parent in self.parents],
            "terms": [[slot, list(block), weights] for (slot, block), weights in self.weights.items()],
            "limits": dict(self.limits),
        }

    @classmethod
    def load(cls, state: State) -> Conditioner:
        parents = load_parents(state["parents"])
        weights = {(slot, tuple(block)): weights for slot, block, weights in state["terms"]}
        return cls(parents, weights, state["limits"])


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
