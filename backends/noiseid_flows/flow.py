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
from noiseid.fitting.normal import log_normal
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import State
from noiseid_flows.layers import Layer, LinearSpline, Logit, QuadraticSpline, Result, Scale, Shift, SinhArcsinh, Tamed
from noiseid_regression.optimiser import Derivatives
from noiseid_regression.outliers import outlier_mixture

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
"""Each slot, as a flow's description calls it."""
NOISE_SLOTS = ("heavy", "tails", "quadratic", "linear")
"""The slots that shape the noise."""


@dataclass(frozen=True)
class Chain:
    """The layers from a linked value to its noise, one for each slot. Those with no parameters are skipped."""

    least: float
    most: float
    tamed: bool = False

    @cached_property
    def layers(self) -> dict[str, Layer]:
        return {
            "bounds": Logit(self.least, self.most),
            "warp": SinhArcsinh(),
            "location": Shift(),
            "scale": Scale(),
            "heavy": SinhArcsinh(),
            "tails": Tamed() if self.tamed else SinhArcsinh(),
            "quadratic": QuadraticSpline(),
            "linear": LinearSpline(),
        }

    def forward(self, values: Array, context: Mapping[str, Tensor]) -> Result:
        noise = torch.from_numpy(values)
        total = torch.zeros(len(values), dtype=torch.float64, device="cpu")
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
        return {slot: torch.from_numpy(output) for slot, output in outputs.items()}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __call__(self, outputs: Mapping[str, Array], values: Array) -> tuple[float, Callable[[], Derivatives]]:
        """The likelihood. A row's loss is z^2/2 - l, for the noise z and the log-slope l.

        By Stein's identity, dz dz' + dl dl' has the Fisher information as its mean.
        """
        context = self.context(outputs)
        if not all(self.layers[slot].admits(parameters) for slot, parameters in context.items()):
            return math.inf, dict  # or else the optimiser would gain from errors of rounding
        leaves = [parameters.requires_grad_() for parameters in context.values()]
        traced_noise, traced_log_slope = self.forward(values, context)
        # Rows are independent, so the gradient of a total holds each row's own.
        totals = [traced_noise.sum(), traced_log_slope.sum()]
        noise = traced_noise.detach().numpy()
        loss, root_responsibility = outlier_mixture(traced_log_slope.detach().numpy() + log_normal(noise), values)

        def weighted(gradient: Tensor | None) -> Array | float:
            return 0.0 if gradient is None else root_responsibility * gradient.numpy()

        def derive() -> Derivatives:
            passes = [torch.autograd.grad(total, leaves, retain_graph=True, allow_unused=True) for total in totals]
            derivatives = {}
            for slot, of_noise, of_log_slope in zip(context, *passes, strict=True):
                parts = np.empty((len(outputs[slot]), 3, len(values)))
                parts[:, 1] = weighted(of_noise)
                parts[:, 2] = weighted(of_log_slope)
                parts[:, 0] = root_responsibility * (noise * parts[:, 1] - parts[:, 2])
                derivatives[slot] = parts
            return derivatives

        return loss, derive


@dataclass(frozen=True)
class Flow(Fitted):
    """The value rises with a standard normal noise, through the chain and then the link."""

    TAG = "Flow"

    link: Link
    chain: Chain

    def _chunks(self, inputs: Columns, given: Array) -> Iterator[tuple[Array, dict[str, Tensor]]]:
        for rows, chunk in self.conditioner.design(inputs, len(given)).chunks():
            outputs = self.conditioner(chunk)
            for slot in outputs:
                if not self.conditioner.varies(slot):
                    outputs[slot] = outputs[slot][:, :1]
            yield given[rows], self.chain.context(outputs)

    def predict(self, inputs: Columns) -> Array:
        chunks = self._chunks(inputs, np.array(inputs[self.noise], float))
        return self.link.invert(np.concatenate([self.chain.undo(noise, context) for noise, context in chunks]))

    def abduct(self, value: Array, inputs: Columns) -> Array:
        chunks = self._chunks(inputs, self.link.apply(value))
        return np.concatenate([self.chain.forward(linked, context)[0] for linked, context in chunks])

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        parts = []
        for linked, context in self._chunks(inputs, self.link.apply(value)):
            noise, log_slope = self.chain.forward(linked, context)
            parts.append(log_slope.numpy() + log_normal(noise.numpy()))
        logs = np.concatenate(parts)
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
