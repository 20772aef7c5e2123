"""The amortised kind: a conditional variational autoencoder with a Gaussian decoder."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from noiseid_flows.arrays.generative import Generative, row_log_density
from noiseid_flows.arrays.layout import Layout
from noiseid_flows.arrays.networks import CONTEXT, Context, Conv, Encoder, Up, pixel
from noiseid_flows.arrays.parents import Parents
from noiseid_flows.arrays.training import normal_like

MOST_CODE = 32
"""The length of the code, unless the array is shorter."""
IMPORTANCE_DRAWS = 16
"""For the estimate of a density."""
ENCODER_GAIN = 0.1
"""Shrinks the encoder's first weights, so that the posterior starts near the prior."""
MOST_LOG_SD = 6
"""The log of the posterior's standard deviation is squashed to within this of zero."""
BLUR_PACE = 5
"""The blur's logarithm is this multiple of its parameter, which lets it keep up with the decoder."""
LEAST_LOG_BLUR = -4
COARSE = 0.5
"""An image's networks train as if the residual had this spread. With a much smaller one the code comes to
hold what the parents say, and the decoder then ignores them."""


class Autoencoder(Generative):
    title = "a variational autoencoder"
    certain = False

    def __init__(self, layout: Layout, parents: Parents) -> None:
        super().__init__(layout, parents)
        self.code_size = min(MOST_CODE, layout.size)
        self.encoder = Encoder(self.sizes, 2 * self.code_size, gain=ENCODER_GAIN)
        self.spread = Conv(self.code_size + CONTEXT, math.prod(self.sizes.coarsest))
        self.up = Up(self.sizes)
        self.log_blur = nn.Parameter(torch.zeros(layout.grid[0], 1, 1, dtype=torch.float32))

    def blur(self) -> Tensor:
        return (BLUR_PACE * self.log_blur).clamp(min=LEAST_LOG_BLUR).exp()

    def _context(self, inputs: Sequence[Tensor]) -> Context:
        vector, maps = self.reader(inputs)
        return Context(F.silu(vector), maps)

    def _posterior(self, grid: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """The code's mean and log standard deviation."""
        mean, raw = self.encoder(grid, context).vector.flatten(1).float().chunk(2, dim=1)
        return mean, MOST_LOG_SD * torch.tanh(raw / MOST_LOG_SD)

    def _mean(self, code: Tensor, context: Context) -> Tensor:
        features = self.spread(torch.cat([pixel(code), context.vector], dim=1)).reshape(-1, *self.sizes.coarsest)
        mean: Tensor = self.up(features.contiguous(memory_format=torch.channels_last), context)
        return mean

    def _log_likelihood(self, residual: Tensor) -> Tensor:
        blur = self.blur().expand(self.layout.grid)
        return row_log_density(residual / blur) - blur.log().sum()

    def loss(self, target: Tensor, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor:
        """Minus the evidence lower bound, for each value."""
        context = self._context(inputs)
        mean, log_sd = self._posterior(target, context)
        code = mean + log_sd.exp() * normal_like(mean, generator)
        residual = target - self._mean(code, context)
        if self.layout.image:  # the second term trains nothing but the blur
            fit = row_log_density(residual / COARSE) + self._log_likelihood(residual.detach())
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
        context = self._context(inputs)
        generator = torch.Generator().manual_seed(0)
        mean, log_sd = self._posterior(grid, context)
        log_weights = []
        for draw in normal_like(mean[:1].expand(IMPORTANCE_DRAWS, -1), generator)[:, None]:
            code = mean + log_sd.exp() * draw
            posterior = row_log_density(draw) - log_sd.sum(dim=1)
            likelihood = self._log_likelihood(grid - self._mean(code, context))
            log_weights.append(likelihood + row_log_density(code) - posterior)
        return torch.stack(log_weights).logsumexp(dim=0) - math.log(IMPORTANCE_DRAWS)
