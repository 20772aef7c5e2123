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


class Context(NamedTuple):
    """What a network is told: a vector, and for each level the features of images aligned with its own."""

    vector: Tensor
    maps: Sequence[Tensor] = ()


class Levels:
    """The sizes of a U-Net over a grid: it reads square patches, then halves the sides to 8 or less.

    >>> levels = Levels((1, 112, 100))
    >>> levels.patch, levels.widths, levels.coarsest
    (4, [32, 64, 96], (96, 7, 7))
    """

    def __init__(self, grid: Sequence[int]) -> None:
        self.channels, self.height, self.width = grid
        side = math.sqrt(self.height * self.width)
        self.kernel = 1 if side == 1 else 3
        self.patch = 1 if side == 1 else 2 if side <= 48 else 4
        halvings = max(0, math.ceil(math.log2(side / self.patch / 8)))
        least = 96 if side == 1 else 32 if self.channels * self.patch**2 <= 32 else 48
        self.widths = [min(max(32 * (level + 1), least), 128) for level in range(halvings + 1)]
        cell = self.patch * 2**halvings
        self.padding = (0, -self.width % cell, 0, -self.height % cell)
        self.coarsest = (self.widths[-1], math.ceil(self.height / cell), math.ceil(self.width / cell))
        self.finest = (self.widths[0], *(length * 2**halvings for length in self.coarsest[1:]))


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
            nn.init.normal_(layer.weight, 0, layer.gain / layer.weight[0].numel() ** 0.5, generator)


def pixel(rows: Tensor) -> Tensor:
    """Each row as the channels of one pixel."""
    return rows.flatten(1)[..., None, None]


class Block(nn.Module):
    """Two convolutions around a scale and shift that follow from the context, added to their input."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width, kernel), Conv(width, width, kernel, gain=0.1)
        self.steer = Conv(CONTEXT, 2 * width, gain=0.3)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.steer(context).chunk(2, dim=1)
        hidden = torch.addcmul(shift, self.first(F.silu(features)), 1 + scale)
        return features.add(self.second(F.silu(hidden)))


class Down(nn.Module):
    """From a grid to the features of each level, finest first."""

    def __init__(self, levels: Levels) -> None:
        super().__init__()
        self.levels = levels
        stem = Conv(levels.channels * levels.patch**2, levels.widths[0], levels.kernel)
        self.entries = nn.ModuleList([stem, *(Conv(a, b, 2, 2) for a, b in pairwise(levels.widths))])
        self.blocks = nn.ModuleList(Block(width, levels.kernel) for width in levels.widths)
        self.place = nn.Parameter(torch.zeros(1, *levels.finest, dtype=torch.float32))

    def forward(self, grid: Tensor, context: Context) -> list[Tensor]:
        features = F.pixel_unshuffle(F.pad(grid, self.levels.padding), self.levels.patch)
        features = features.contiguous(memory_format=torch.channels_last)
        maps = []
        for level, (entry, block) in enumerate(zip(self.entries, self.blocks, strict=True)):
            features = entry(features)
            if level == 0:
                features = features + self.place.to(features.dtype)
            if context.maps:
                features = features + context.maps[level]
            features = block(features, context.vector)
            maps.append(features)
        return maps


class Up(nn.Module):
    """From the coarsest features to `copies` grids, adding the context's maps on the way."""

    def __init__(self, levels: Levels, copies: int = 1) -> None:
        super().__init__()
        self.levels = levels
        head = Conv(levels.widths[0], copies * levels.channels * levels.patch**2, levels.kernel, gain=0)
        self.exits = nn.ModuleList([head, *(Conv(b, a) for a, b in pairwise(levels.widths))])
        self.blocks = nn.ModuleList(Block(width, levels.kernel) for width in levels.widths)

    def forward(self, features: Tensor | float, context: Context) -> Tensor:
        for level in reversed(range(len(self.blocks))):
            if context.maps:
                features = features + context.maps[level]
            hidden = self.exits[level](self.blocks[level](features, context.vector))
            features = F.interpolate(hidden, scale_factor=2) if level else hidden
        grids = F.pixel_shuffle(hidden, self.levels.patch)
        return grids[..., : self.levels.height, : self.levels.width].float()


class Encoder(nn.Module):
    """From a grid to a vector, and to the features of each level."""

    def __init__(self, levels: Levels, outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.down, self.head = Down(levels), Conv(math.prod(levels.coarsest), outputs, gain=gain)

    def forward(self, grid: Tensor, context: Context) -> Context:
        maps = self.down(grid, context)
        return Context(self.head(pixel(F.silu(maps[-1]))), maps)
