"""A conditional flow as a mechanism."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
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
from noiseid_flows.layers import (
    Layer,
    LinearSpline,
    Logit,
    Prepared,
    QuadraticSpline,
    Result,
    Scale,
    Shift,
    SinhArcsinh,
    Tamed,
)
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

PreparedLayer = tuple[Layer, Prepared]


def _context(outputs: Mapping[str, Array]) -> dict[str, Tensor]:
    return {slot: torch.from_numpy(output) for slot, output in outputs.items()}


def _forward(values: Array, layers: list[PreparedLayer]) -> Array:
    noise = torch.from_numpy(values)
    for layer, prepared in layers:
        noise, _ = layer.transform(noise, prepared)
    return noise.numpy()


def _forward_with_slope(values: Array, layers: list[PreparedLayer]) -> Result:
    noise = torch.from_numpy(values)
    total = torch.zeros_like(noise)
    for layer, prepared in layers:
        noise, log_slope = layer.transform(noise, prepared)
        total = total + log_slope()
    return noise, total


def _log_density(values: Array, layers: list[PreparedLayer]) -> Array:
    noise, log_slope = _forward_with_slope(values, layers)
    return np.asarray(log_slope.numpy() + log_normal(noise.numpy()))


def _undo(noise: Array, layers: list[PreparedLayer]) -> Array:
    values = torch.from_numpy(noise)
    for layer, prepared in reversed(layers):
        values = layer.undo(values, prepared)
    return values.numpy()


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

    def prepare(self, context: Mapping[str, Tensor]) -> list[PreparedLayer]:
        """The layers of these slots, in order, each with its parameters prepared."""
        return [(layer, layer.prepare(context[slot])) for slot, layer in self.layers.items() if slot in context]

    def forward(self, values: Array, outputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The noises for these outputs of the slots, and the log of their slope."""
        noise, log_slope = _forward_with_slope(values, self.prepare(_context(outputs)))
        return noise.numpy(), log_slope.numpy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __call__(self, outputs: Mapping[str, Array], values: Array) -> tuple[float, Callable[[], Derivatives]]:
        """The likelihood. A row's loss is z^2/2 - l, for the noise z and the log-slope l.

        By Stein's identity, dz dz' + dl dl' has the Fisher information as its mean.
        """
        context = _context(outputs)
        if not all(self.layers[slot].admits(parameters) for slot, parameters in context.items()):
            return math.inf, dict  # or else the optimiser would gain from errors of rounding
        leaves = [parameters.requires_grad_() for parameters in context.values()]
        traced_noise, traced_log_slope = _forward_with_slope(values, self.prepare(context))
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

    @cached_property
    def _varying(self) -> Conditioner:
        """The conditioner of the slots that depend on the parents."""
        whole = self.conditioner
        return replace(whole, weights={term: each for term, each in whole.weights.items() if whole.varies(term.slot)})

    @cached_property
    def _layers(self) -> list[tuple[str, Layer, Prepared | None]]:
        """Each slot in use with its layer and, if the slot is constant, its prepared parameters."""
        layers: list[tuple[str, Layer, Prepared | None]] = []
        for slot, layer in self.chain.layers.items():
            if self.conditioner.varies(slot):
                layers.append((slot, layer, None))
            elif slot in self.conditioner.slots:
                constants = self.conditioner.weights[SlotTerm(slot, ONE)]
                layers.append((slot, layer, layer.prepare(torch.from_numpy(constants.copy()))))
        return layers

    def _prepared_layers(self, design: Design) -> list[PreparedLayer]:
        outputs = self._varying(design)
        layers = []
        for slot, layer, prepared in self._layers:
            if prepared is None:
                prepared = layer.prepare(torch.from_numpy(outputs[slot]))
            layers.append((layer, prepared))
        return layers

    def _in_chunks(self, step: Callable[[Array, list[PreparedLayer]], Array], given: Array, inputs: Columns) -> Array:
        design = self.conditioner.design(inputs, len(given))
        if design.rows <= CHUNK_ROWS:
            return step(given, self._prepared_layers(design))
        return np.concatenate([step(given[rows], self._prepared_layers(chunk)) for rows, chunk in design.chunks()])

    def predict(self, inputs: Columns) -> Array:
        noise = np.array(inputs[self.noise], float)  # torch takes no array that is read-only
        return self.link.invert(self._in_chunks(_undo, noise, inputs))

    def abduct(self, value: Array, inputs: Columns) -> Array:
        return self._in_chunks(_forward, self.link.apply(value), inputs)

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        logs = self._in_chunks(_log_density, self.link.apply(value), inputs)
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
