"""How parents of any kind and shape reach a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from noiseid.fitting.encoding import MAIN, Design, Parent, encode, load_parents
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import State, Training
from noiseid_flows.arrays.networks import CONTEXT, Context, Conv, Encoder, Resolutions, pixel
from noiseid_flows.arrays.scaling import Scaling


@dataclass(frozen=True)
class Parents:
    """A variable's scalar parents as they are encoded, and the scaling of each vector or image."""

    scalars: tuple[Parent, ...]
    shaped: Mapping[str, Scaling]

    @classmethod
    def of(cls, training: Training) -> Parents:
        scalars = {name: values for name, values in training.parents.items() if values.ndim == 1}
        shaped = {name: Scaling.of(values) for name, values in training.parents.items() if values.ndim > 1}
        return cls(encode(scalars, training.kinds), shaped)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted([*self.shaped, *(parent.name for parent in self.scalars)]))

    @property
    def grids(self) -> list[tuple[int, ...]]:
        """Of the parents that are images."""
        return [scaling.layout.grid for scaling in self.shaped.values() if scaling.layout.image]

    @property
    def width(self) -> int:
        vectors = sum(scaling.layout.size for scaling in self.shaped.values() if not scaling.layout.image)
        return 1 + sum(parent.width for parent in self.scalars) + vectors

    def flat(self, columns: Columns, rows: int) -> Array:
        """A constant, the scalars and the vectors, side by side."""
        vectors = [grids[..., 0, 0] for grids in self._shrunk(columns, image=False)]
        return np.hstack([Design.of(self.scalars, columns, rows)[MAIN].T, *vectors])

    def read(self, columns: Columns, rows: int) -> list[Array]:
        """What a `ParentEncoder` takes: the flat features, then each image."""
        return [self.flat(columns, rows), *self._shrunk(columns, image=True)]

    def _shrunk(self, columns: Columns, image: bool) -> list[Array]:
        return [each.shrink(columns[name]) for name, each in self.shaped.items() if each.layout.image == image]

    def state(self) -> State:
        shaped = [[name, scaling.state()] for name, scaling in self.shaped.items()]
        return {"scalars": [parent.state() for parent in self.scalars], "arrays": shaped}

    @classmethod
    def load(cls, state: State) -> Parents:
        scalars = load_parents(state["scalars"])
        return cls(scalars, {name: Scaling.load(each) for name, each in state["arrays"]})


class ParentEncoder(nn.Module):
    """From the parents to a context. An image with the variable's own sides also passes on its maps."""

    def __init__(self, parents: Parents, own: Resolutions | None = None) -> None:
        super().__init__()
        self.flat = Conv(parents.width, CONTEXT)
        self.mix = Conv(CONTEXT, CONTEXT)
        self.encoders = nn.ModuleList()
        self.aligned: list[bool] = []
        for grid in parents.grids:
            sizes = Resolutions(grid)
            aligned = own is not None and (own.height, own.width) == (sizes.height, sizes.width)
            if own and aligned:  # its maps must be as wide as those that they are added to
                sizes.widths = own.widths
                sizes.finest = own.finest
                sizes.coarsest = own.coarsest
            self.encoders.append(Encoder(sizes, CONTEXT))
            self.aligned.append(aligned)

    def forward(self, inputs: Sequence[Tensor]) -> Context:
        flat = self.flat(pixel(inputs[0]))
        vector = flat
        aligned_maps = []
        for encoder, image, aligned in zip(self.encoders, inputs[1:], self.aligned, strict=True):
            seen = encoder(image, Context(F.silu(flat)))
            vector = vector + seen.vector
            if aligned:
                aligned_maps.append(seen.maps)
        maps = [torch.stack(at_depth).sum(dim=0) for at_depth in zip(*aligned_maps, strict=True)]
        return Context(vector + self.mix(F.silu(vector)), maps)
