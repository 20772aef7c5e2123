"""The two halves of a U-Net, from which every network here is put together.

On a vector's grid of one pixel the kernels are 1x1, and each half is a residual perceptron.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CONTEXT = 64
"""The length of the vector that tells a network of the parents."""

SMALL_SIDE = 48
"""An image with sides up to this is read in patches of 2 by 2 pixels, and a larger one in patches of 4 by 4."""
COARSEST_SIDE = 8
"""The sides are halved until they have at most this many cells."""
WIDTH_STEP = 32
MOST_WIDTH = 128
"""Each coarser resolution has that many more features, up to this many."""
VECTOR_WIDTH = 96
RICH_PATCH_WIDTH = 48
"""The fewest features for a vector, and for patches that hold more than WIDTH_STEP values."""

RESIDUAL_GAIN = 0.1
STEERING_GAIN = 0.3
"""These shrink first weights, so that a block starts near the identity."""


class Context(NamedTuple):
    """What a network is told: a vector, and for each resolution the features of images aligned with its own."""

    vector: Tensor
    maps: Sequence[Tensor] = ()


class Resolutions:
    """The sizes of a U-Net over a grid: it reads square patches, then halves the sides to 8 or less.

    >>> sizes = Resolutions((1, 112, 100))
    >>> sizes.patch, sizes.widths, sizes.coarsest
    (4, [32, 64, 96], (96, 7, 7))
    """

    def __init__(self, grid: Sequence[int]) -> None:
        self.channels, self.height, self.width = grid
        side = math.sqrt(self.height * self.width)
        if side == 1:
            self.kernel = 1
            self.patch = 1
            least_width = VECTOR_WIDTH
        else:
            self.kernel = 3
            self.patch = 2 if side <= SMALL_SIDE else 4
            least_width = WIDTH_STEP if self.channels * self.patch**2 <= WIDTH_STEP else RICH_PATCH_WIDTH
        halvings = max(0, math.ceil(math.log2(side / self.patch / COARSEST_SIDE)))
        self.widths = [min(max(WIDTH_STEP * (depth + 1), least_width), MOST_WIDTH) for depth in range(halvings + 1)]

        # The image is padded to a whole number of the coarsest cells.
        cell = self.patch * 2**halvings
        self.padding = (0, -self.width % cell, 0, -self.height % cell)
        cells_down = math.ceil(self.height / cell)
        cells_across = math.ceil(self.width / cell)
        self.coarsest = (self.widths[-1], cells_down, cells_across)
        self.finest = (self.widths[0], cells_down * 2**halvings, cells_across * 2**halvings)


class Conv(nn.Conv2d):
    """A convolution that starts at zero, drawing nothing from torch's global generator.

    `initialise` then gives it random weights, times `gain`.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, gain: float = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, (kernel - stride) // 2, dtype=torch.float32)
        self.gain = gain

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[2:] == self.kernel_size == (1, 1):  # the same sum, several times faster
            return F.linear(input.flatten(1), self.weight.flatten(1), self.bias)[..., None, None]
        return super().forward(input)


def initialise(network: nn.Module, generator: torch.Generator) -> None:
    for layer in network.modules():
        if isinstance(layer, Conv):
            fan_in = layer.weight[0].numel()
            nn.init.normal_(layer.weight, 0, layer.gain / fan_in**0.5, generator)


def pixel(rows: Tensor) -> Tensor:
    """Each row as the channels of one pixel."""
    return rows.flatten(1)[..., None, None]


class ResidualBlock(nn.Module):
    """Two convolutions around a scale and shift that follow from the context, added to their input."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.first = Conv(width, width, kernel)
        self.second = Conv(width, width, kernel, gain=RESIDUAL_GAIN)
        self.steer = Conv(CONTEXT, 2 * width, gain=STEERING_GAIN)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.steer(context).chunk(2, dim=1)
        hidden = torch.addcmul(shift, self.first(F.silu(features)), 1 + scale)
        return features.add(self.second(F.silu(hidden)))


class Down(nn.Module):
    """From a grid to the features at each resolution, finest first."""

    def __init__(self, sizes: Resolutions) -> None:
        super().__init__()
        self.sizes = sizes
        stem = Conv(sizes.channels * sizes.patch**2, sizes.widths[0], sizes.kernel)
        halvings = [Conv(finer, coarser, kernel=2, stride=2) for finer, coarser in pairwise(sizes.widths)]
        self.entries = nn.ModuleList([stem, *halvings])
        self.blocks = nn.ModuleList(ResidualBlock(width, sizes.kernel) for width in sizes.widths)
        self.place = nn.Parameter(torch.zeros(1, *sizes.finest, dtype=torch.float32))

    def forward(self, grid: Tensor, context: Context) -> list[Tensor]:
        features = F.pixel_unshuffle(F.pad(grid, self.sizes.padding), self.sizes.patch)
        features = features.contiguous(memory_format=torch.channels_last)
        maps = []
        for depth, (entry, block) in enumerate(zip(self.entries, self.blocks, strict=True)):
            features = entry(features)
            if depth == 0:
                features = features + self.place.to(features.dtype)
            if context.maps:
                features = features + context.maps[depth]
            features = block(features, context.vector)
            maps.append(features)
        return maps


class Up(nn.Module):
    """From the coarsest features to `copies` grids, adding the context's maps on the way."""

    def __init__(self, sizes: Resolutions, copies: int = 1) -> None:
        super().__init__()
        self.sizes = sizes
        head = Conv(sizes.widths[0], copies * sizes.channels * sizes.patch**2, sizes.kernel, gain=0)
        narrowings = [Conv(coarser, finer) for finer, coarser in pairwise(sizes.widths)]
        self.exits = nn.ModuleList([head, *narrowings])
        self.blocks = nn.ModuleList(ResidualBlock(width, sizes.kernel) for width in sizes.widths)

    def forward(self, features: Tensor | float, context: Context) -> Tensor:
        for depth in reversed(range(len(self.blocks))):
            if context.maps:
                features = features + context.maps[depth]
            hidden = self.exits[depth](self.blocks[depth](features, context.vector))
            if depth > 0:
                features = F.interpolate(hidden, scale_factor=2)
        grids = F.pixel_shuffle(hidden, self.sizes.patch)
        return grids[..., : self.sizes.height, : self.sizes.width].float()


class Encoder(nn.Module):
    """From a grid to a vector, and to the features at each resolution."""

    def __init__(self, sizes: Resolutions, outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.down = Down(sizes)
        self.head = Conv(math.prod(sizes.coarsest), outputs, gain=gain)

    def forward(self, grid: Tensor, context: Context) -> Context:
        maps = self.down(grid, context)
        return Context(self.head(pixel(F.silu(maps[-1]))), maps)
