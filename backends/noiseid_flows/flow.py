"""A conditional flow as a mechanism."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from noiseid.fitting.conditioner import Fitted
from noiseid.fitting.link import Link
from noiseid.fitting.normal import forgive, log_normal
from noiseid.fitting.optimiser import Derivatives
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import State
from noiseid_flows.layers import (
    Layer,
    LinearSpline,
    Logit,
    QuadraticSpline,
    Result,
    Scale,
    Shift,
    SinhArcsinh,
    Tamed,
)

LABELS = {
    "bounds": "learnt bounds",
    "warp": "warp",
    "location": "location",
    "scale": "scale",
    "heavy": "very heavy tails",
    "tails": "skew and tails",
    "quadratic": "rational quadratic spline",
    "linear": "rational linear spline",
}


@dataclass(frozen=True)
class Chain:
    """The layers from a linked value to its noise, one for each slot. Those with no parameters are skipped."""

    least: float
    most: float
    tamed: bool = False

    @cached_property
    def layers(self) -> dict[str, Layer]:
        tails = Tamed() if self.tamed else SinhArcsinh()
        shaping = [SinhArcsinh(), Shift(), Scale(), SinhArcsinh(), tails, QuadraticSpline(), LinearSpline()]
        return dict(zip(LABELS, [Logit(self.least, self.most), *shaping], strict=True))

    def forward(self, values: Array, context: Mapping[str, Tensor]) -> Result:
        noise, total = torch.from_numpy(values), torch.zeros(len(values), dtype=torch.float64, device="cpu")
        for slot, layer in self.layers.items():
            if slot in context:
                noise, log_slope = layer.forward(noise, context[slot])
                total = total + log_slope
        return noise, total

    def undo(self, noise: Array, context: Mapping[str, Tensor]) -> Array:
        values = torch.from_numpy(noise)
        for slot, layer in reversed(self.layers.items()):
            if slot in context:
                values = layer.undo(values, context[slot])
        return values.numpy()

    def context(self, outputs: Mapping[str, Array]) -> dict[str, Tensor]:
        return {slot: torch.from_numpy(each) for slot, each in outputs.items() if slot in LABELS}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __call__(self, outputs: Mapping[str, Array], values: Array) -> tuple[float, Callable[[], Derivatives]]:
        """The likelihood. A row's loss is z^2/2 - l, for the noise z and the log-slope l.

        By Stein's identity, dz dz' + dl dl' has the Fisher information as its mean.
        """
        context = {slot: each.requires_grad_() for slot, each in self.context(outputs).items()}
        if not all(self.layers[slot].admits(each) for slot, each in context.items()):
            return math.inf, dict  # or else the optimiser would gain from errors of rounding
        ends = self.forward(values, context)
        noise, totals = ends[0].detach().numpy(), [end.sum() for end in ends]
        loss, say = forgive(ends[1].detach().numpy() + log_normal(noise), values)

        def derive() -> Derivatives:
            leaves = list(context.values())
            passes = [torch.autograd.grad(total, leaves, retain_graph=True, allow_unused=True) for total in totals]
            derivatives = {}
            for slot, *parts in zip(context, *passes, strict=True):
                both = derivatives[slot] = np.empty((len(outputs[slot]), 3, len(values)))
                both[:, 1], both[:, 2] = (0 if part is None else say * part.numpy() for part in parts)
                both[:, 0] = say * (noise * both[:, 1] - both[:, 2])
            return derivatives

        return loss, derive


@dataclass(frozen=True)
class Flow(Fitted):
    """The value rises with a standard normal noise, through the chain and then the link."""

    TAG = "Flow"

    link: Link
    chain: Chain

    @cached_property
    def _constant(self) -> list[str]:
        return [slot for slot, _ in self.conditioner.weights if not self.conditioner.varies(slot)]

    def _each(self, inputs: Columns, given: Array) -> Iterator[tuple[Array, dict[str, Tensor]]]:
        for rows, chunk in self.conditioner.design(inputs, len(given)).chunks():
            outputs = self.conditioner(chunk)
            outputs |= {slot: outputs[slot][:, :1] for slot in self._constant}
            yield given[rows], self.chain.context(outputs)

    def predict(self, inputs: Columns) -> Array:
        parts = [self.chain.undo(*each) for each in self._each(inputs, np.array(inputs[self.noise], float))]
        return self.link.invert(np.concatenate(parts))

    def abduct(self, value: Array, inputs: Columns) -> Array:
        return np.concatenate([self.chain.forward(*each)[0] for each in self._each(inputs, self.link.apply(value))])

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        ends = (self.chain.forward(*each) for each in self._each(inputs, self.link.apply(value)))
        logs = np.concatenate([log_slope.numpy() + log_normal(noise.numpy()) for noise, log_slope in ends])
        return np.where(np.isnan(logs), -np.inf, logs + self.link.log_slope(value))

    def state(self) -> State:
        link, chain = self.link, self.chain
        return {
            **super().state(),
            "link": np.array([link.low, link.high, link.curved, *link.margins, link.centre, link.spread], float),
            "range": [chain.least, chain.most, chain.tamed],
        }

    @classmethod
    def load(cls, state: State) -> Flow:
        low, high, curved, below, above, *size = state["link"].tolist()
        return cls(*cls.common(state), Link(low, high, bool(curved), (below, above), *size), Chain(*state["range"]))

    def __str__(self) -> str:
        used = {slot for slot, _ in self.conditioner.weights}
        parts = [
            f"{label} {self.conditioner.describe(slot)}" if self.conditioner.varies(slot) else label
            for slot, label in LABELS.items()
            if slot in used and (slot != "scale" or self.conditioner.varies(slot))
        ]
        curve = "logit" if math.isfinite(self.link.high - self.link.low) else "logarithm"
        noise = ["normal noise"] * used.isdisjoint(["heavy", "tails", "quadratic", "linear"])
        return f"flow{f' on the {curve}' * self.link.curved}: {'; '.join(parts + noise)}"
