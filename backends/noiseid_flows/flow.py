"""A conditional flow as a mechanism."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from noiseid.fitting.conditioner import Conditioner, Fitted, SlotTerm
from noiseid.fitting.encoding import CHUNK_ROWS, ONE, Design
from noiseid.fitting.link import Link
from noiseid.fitting.normal import log_normal
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import State
from noiseid_flows.chain import Chain, Composed
from noiseid_flows.layers import Context, Prepared

LABELS = {
    "bounds": "learnt bounds",
    "warp": "warp",
    "location": "location",
    "scale": "scale",
    "heavy": "very heavy tails",
    "tails": "skew and tails",
    "quadratic": "rational quadratic spline",
    "linear": "rational linear spline",
    "mixing": "weights of the modes",
}
"""Each slot, as a flow's description calls it."""
NOISE_SLOTS = ("heavy", "tails", "quadratic", "linear")
"""The slots that shape the noise."""


@dataclass(frozen=True)
class Flow(Fitted):
    """The value rises with a standard normal noise, through the chain and then the link."""

    TAG = "Flow"

    link: Link
    chain: Chain

    @cached_property
    def _varying(self) -> Conditioner:
        """The conditioner of the slots that depend on the parents."""
        whole = self.conditioner
        return replace(whole, weights={term: each for term, each in whole.weights.items() if whole.varies(term.slot)})

    @cached_property
    def _composed(self) -> Composed:
        return self.chain.composed(self.conditioner.slots)

    @cached_property
    def _constant(self) -> dict[str, Prepared]:
        """The prepared parameters of the other slots."""
        conditioner = self.conditioner
        slots = [slot for slot in self.chain.layers if slot in conditioner.slots and not conditioner.varies(slot)]
        return self.chain.prepare({slot: torch.tensor(conditioner.weights[SlotTerm(slot, ONE)]) for slot in slots})

    def _parameters(self, design: Design) -> dict[str, Prepared]:
        outputs = {slot: torch.from_numpy(output) for slot, output in self._varying(design).items()}
        return self._constant | self.chain.prepare(outputs)

    def _in_chunks(self, step: Callable[[Tensor, Design], Array], given: Array, inputs: Columns) -> Array:
        design = self.conditioner.design(inputs, len(given))
        if design.rows <= CHUNK_ROWS:
            return step(torch.from_numpy(given), design)
        return np.concatenate([step(torch.from_numpy(given[rows]), chunk) for rows, chunk in design.chunks()])

    def _values(self, noise: Tensor, design: Design) -> Array:
        values, _ = self._composed.to_value.forward(noise, Context(self._parameters(design), slopes=False))
        return np.asarray(values.numpy())

    def _noises(self, values: Tensor, design: Design) -> Array:
        noise, _ = self._composed.to_noise.forward(values, Context(self._parameters(design), slopes=False))
        return np.asarray(noise.numpy())

    def _log_densities(self, values: Tensor, design: Design) -> Array:
        noise, log_slope = self._composed.to_noise.forward(values, Context(self._parameters(design)))
        return np.asarray(log_slope.numpy() + log_normal(noise.numpy()))

    def predict(self, inputs: Columns) -> Array:
        noise = np.array(inputs[self.noise], float)  # torch takes no array that is read-only
        return self.link.invert(self._in_chunks(self._values, noise, inputs))

    def abduct(self, value: Array, inputs: Columns) -> Array:
        return self._in_chunks(self._noises, self.link.apply(value), inputs)

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        logs = self._in_chunks(self._log_densities, self.link.apply(value), inputs)
        return np.where(np.isnan(logs), -np.inf, logs + self.link.log_slope(value))

    def state(self) -> State:
        link = self.link
        return {
            **super().state(),
            "link": np.array([link.low, link.high, link.curved, *link.margins, link.centre, link.spread], float),
            "range": [self.chain.least, self.chain.most, self.chain.tamed],
        }

    @classmethod
    def load(cls, state: State) -> Flow:
        low, high, curved, below, above, centre, spread = state["link"].tolist()
        link = Link(low, high, bool(curved), (below, above), centre, spread)
        return cls(*cls.common(state), link, Chain(*state["range"]))

    def __str__(self) -> str:
        parts = []
        for slot, label in LABELS.items():
            if self.conditioner.varies(slot):
                parts.append(f"{label} {self.conditioner.describe(slot)}")
            elif slot in self.conditioner.slots and slot != "scale":  # a constant scale goes without saying
                parts.append(label)
        if self.conditioner.slots.keys().isdisjoint(NOISE_SLOTS):
            parts.append("normal noise")
        title = "flow"
        if self.link.curved:
            title += " on the logit" if math.isfinite(self.link.high - self.link.low) else " on the logarithm"
        return f"{title}: {'; '.join(parts)}"
