"""What the flow and the VAE have in common, as the mechanism sees them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from noiseid_flows.arrays.layout import Layout
from noiseid_flows.arrays.networks import Resolutions
from noiseid_flows.arrays.parents import ParentEncoder, Parents
from noiseid_flows.arrays.training import Trainable


class Generative(Trainable):
    """A value is `decode(code) + blur * residual`, where the code and the residual are standard normal."""

    title: str
    certain: bool
    """Whether a value has one code."""
    code_size: int

    def __init__(self, layout: Layout, parents: Parents) -> None:
        super().__init__([layout.grid, *parents.grids])
        self.layout = layout
        self.sizes = Resolutions(layout.grid)
        self.reader = ParentEncoder(parents, self.sizes)

    @abstractmethod
    def blur(self) -> Tensor: ...

    @abstractmethod
    def encode(self, grid: Tensor, inputs: Sequence[Tensor], draw: Tensor) -> Tensor:
        """A code from the posterior, for a standard normal `draw`."""

    @abstractmethod
    def decode(self, code: Tensor, inputs: Sequence[Tensor]) -> Tensor: ...

    @abstractmethod
    def log_prob(self, grid: Tensor, inputs: Sequence[Tensor]) -> Tensor: ...


def row_log_density(values: Tensor) -> Tensor:
    """Each row's standard normal log-density."""
    return -(values.square() + math.log(2 * math.pi)).flatten(1).sum(dim=1) / 2
