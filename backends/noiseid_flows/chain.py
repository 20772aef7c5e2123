"""A flow's layers composed by nflows, and their likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from nflows.transforms import CompositeTransform, InverseTransform
from torch import Tensor

from noiseid.fitting.normal import log_normal
from noiseid.model.kind import Array
from noiseid_flows.layers import (
    Context,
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
from noiseid_regression.derivatives import Derivatives
from noiseid_regression.outliers import outlier_mixture


class Composed(NamedTuple):
    to_noise: CompositeTransform
    to_value: CompositeTransform
    """Its inverse, built once. nflows' `inverse` would build the reversed list of layers at every call."""


@dataclass(frozen=True)
class Chain:
    """The layers from a linked value to its noise, one for each slot. Those with no parameters are left out."""

    least: float
    most: float
    tamed: bool = False
    _built: dict[frozenset[str], Composed] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def layers(self) -> dict[str, Layer]:
        layers = [
            Logit("bounds", self.least, self.most),
            SinhArcsinh("warp"),
            Shift("location"),
            Scale("scale"),
            SinhArcsinh("heavy"),
            Tamed("tails") if self.tamed else SinhArcsinh("tails"),
            QuadraticSpline("quadratic"),
            LinearSpline("linear"),
            Shift("mixing"),
        ]
        return {layer.slot: layer for layer in layers}

    def composed(self, slots: Collection[str]) -> Composed:
        key = frozenset(slots)
        if key not in self._built:
            layers = [layer for slot, layer in self.layers.items() if slot in key]
            inverses = [InverseTransform(layer) for layer in reversed(layers)]
            self._built[key] = Composed(CompositeTransform(layers), CompositeTransform(inverses))
        return self._built[key]

    def prepare(self, outputs: Mapping[str, Tensor]) -> dict[str, Prepared]:
        return {slot: self.layers[slot].prepare(output) for slot, output in outputs.items()}

    def _to_noise(self, values: Array, outputs: Mapping[str, Tensor]) -> Result:
        noise, log_slope = self.composed(outputs).to_noise(torch.from_numpy(values), Context(self.prepare(outputs)))
        return noise, log_slope

    def forward(self, values: Array, outputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The noises for these outputs of the slots, and the log of their slope."""
        noise, log_slope = self._to_noise(values, _tensors(outputs))
        return noise.numpy(), log_slope.numpy()

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __call__(self, outputs: Mapping[str, Array], values: Array) -> tuple[float, Callable[[], Derivatives]]:
        """The likelihood. A row's loss is z^2/2 - l, for the noise z and the log-slope l.

        By Stein's identity, dz dz' + dl dl' has the Fisher information as its mean.
        """
        if not all(self.layers[slot].admits(parameters) for slot, parameters in outputs.items()):
            return math.inf, dict  # or else the optimiser would gain from errors of rounding
        tensors = _tensors(outputs)
        leaves = [parameters.requires_grad_() for parameters in tensors.values()]
        traced_noise, traced_log_slope = self._to_noise(values, tensors)
        # Rows are independent, so the gradient of a total holds each row's own.
        totals = [traced_noise.sum(), traced_log_slope.sum()]
        noise = traced_noise.detach().numpy()
        loss, root_responsibility = outlier_mixture(traced_log_slope.detach().numpy() + log_normal(noise), values)

        def weighted(gradient: Tensor | None) -> Array | float:
            return 0.0 if gradient is None else root_responsibility * gradient.numpy()

        def derive() -> Derivatives:
            passes = [torch.autograd.grad(total, leaves, retain_graph=True, allow_unused=True) for total in totals]
            derivatives = {}
            for slot, of_noise, of_log_slope in zip(tensors, *passes, strict=True):
                parts = np.empty((len(outputs[slot]), 3, len(values)))
                parts[:, 1] = weighted(of_noise)
                parts[:, 2] = weighted(of_log_slope)
                parts[:, 0] = root_responsibility * (noise * parts[:, 1] - parts[:, 2])
                derivatives[slot] = parts
            return derivatives

        return loss, derive


def _tensors(outputs: Mapping[str, Array]) -> dict[str, Tensor]:
    return {slot: torch.from_numpy(output) for slot, output in outputs.items()}
