"""The Muon optimiser. torch's own takes no convolutions, and computes in bfloat16, which many processors lack."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from noiseid_flows.arrays.networks import Conv

LEAST_HIDDEN_WIDTH = 32
"""A layer with fewer inputs or outputs is left to Adam."""
ADAM_BETAS = (0.9, 0.99)
MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
ADAM_STEP = 0.2
"""The root mean square of a typical step of Adam's, which Muon's are scaled to match."""
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
"""Each step takes a singular value s to a s + b s^3 + c s^5."""
LEAST_NORM = 1e-12


class Muon:
    """Adam, but a hidden layer moves along its momentum with all singular values set near 1."""

    def __init__(self, network: nn.Module) -> None:
        self.momenta = {}
        for layer in network.modules():
            if isinstance(layer, Conv) and layer.gain and min(layer.weight.shape[:2]) >= LEAST_HIDDEN_WIDTH:
                self.momenta[layer.weight] = torch.zeros_like(layer.weight)
        others = [parameter for parameter in network.parameters() if parameter not in self.momenta]
        self.adam = torch.optim.Adam(others, betas=ADAM_BETAS, fused=True)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        for weight, momentum in self.momenta.items():
            if weight.grad is None:
                continue
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            direction = weight.grad.lerp(momentum, MOMENTUM).flatten(1)  # Nesterov's look-ahead
            size = ADAM_STEP * max(direction.shape) ** 0.5
            weight.mul_(1 - rate * WEIGHT_DECAY)
            weight.sub_(_orthogonal(direction).reshape(weight.shape), alpha=rate * size)


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1, by the Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.square().sum().sqrt() + LEAST_NORM)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        higher = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(higher, matrix, beta=linear)
    return matrix
