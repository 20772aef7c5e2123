"""The amortised kind: a conditional variational autoencoder with a Gaussian decoder."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from noiseid_flows.arrays.generative import Generative, log_normal
from noiseid_flows.arrays.layout import Layout
from noiseid_flows.arrays.networks import CONTEXT, Context, Conv, Encoder, Up, pixel
from noiseid_flows.arrays.parents import Parents
from noiseid_flows.arrays.training import normal

CODE = 32
BOUND_DRAWS = 16
COARSE = 0.5
"""An image's networks train as if the residual had this spread. With a much smaller one the code comes to
hold what the parents say, and the decoder then ignores them."""


class Autoencoder(Generative):
    title, certain = "a variational autoencoder", False

    def __init__(self, layout: Layout, parents: Parents) -> None:
        super().__init__(layout, parents)
        self.code_size = min(CODE, layout.size)
        self.encoder = Encoder(self.levels, 2 * self.code_size, gain=0.1)
        self.spread, self.up = Conv(self.code_size + CONTEXT, math.prod(self.levels.coarsest)), Up(self.levels)
        self.log_blur = nn.Parameter(torch.zeros(layout.grid[0], 1, 1, dtype=torch.float32))

    def blur(self) -> Tensor:
        return (5 * self.log_blur).clamp(min=-4).exp()  # the factor lets it keep up with the decoder

    def _context(self, inputs: Sequence[Tensor]) -> Context:
        vector, maps = self.reader(inputs)
        return Context(F.silu(vector), maps)

    def _posterior(self, grid: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """The code's mean and log standard deviation."""
        mean, raw = self.encoder(grid, context).vector.flatten(1).float().chunk(2, dim=1)
        return mean, 6 * torch.tanh(raw / 6)

    def _mean(self, code: Tensor, context: Context) -> Tensor:
        features = self.spread(torch.cat([pixel(code), context.vector], dim=1)).reshape(-1, *self.levels.coarsest)
        mean: Tensor = self.up(features.contiguous(memory_format=torch.channels_last), context)
        return mean

    def _log_likelihood(self, residual: Tensor) -> Tensor:
        blur = self.blur().expand(self.layout.grid)
        return log_normal(residual / blur) - blur.log().sum()

    def loss(self, target: Tensor, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor:
        """Minus the evidence lower bound, for each value."""
        context = self._context(inputs)
        mean, log_sd = self._posterior(target, context)
        residual = target - self._mean(mean + log_sd.exp() * normal(mean, generator), context)
        if self.layout.image:  # the second term trains nothing but the blur
            fit = log_normal(residual / COARSE) + self._log_likelihood(residual.detach())
        else:
            fit = self._log_likelihood(residual)
        divergence = ((mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd).sum(dim=1)
        return (divergence - fit).mean() / self.layout.size

    def encode(self, grid: Tensor, inputs: Sequence[Tensor], draw: Tensor) -> Tensor:
        mean, log_sd = self._posterior(grid, self._context(inputs))
        return mean + log_sd.exp() * draw

    def decode(self, code: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        return self._mean(code, self._context(inputs))

    def log_prob(self, grid: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """The importance-weighted estimate, with the same draws for every row. On average it is a lower bound."""
        context, generator = self._context(inputs), torch.Generator().manual_seed(0)
        mean, log_sd = self._posterior(grid, context)
        weights = []
        for draw in normal(mean[:1].expand(BOUND_DRAWS, -1), generator)[:, None]:
            code = mean + log_sd.exp() * draw
            posterior = log_normal(draw) - log_sd.sum(dim=1)
            weights.append(self._log_likelihood(grid - self._mean(code, context)) + log_normal(code) - posterior)
        return torch.stack(weights).logsumexp(dim=0) - math.log(BOUND_DRAWS)
