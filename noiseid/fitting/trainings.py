"""What one mechanism learns from. Nothing in it depends on the other mechanisms or on any order."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

import numpy as np

from noiseid.model.kind import Array, Columns, Kind, blank
from noiseid.model.mechanism import Training
from noiseid.model.model import Model


def variable_seed(seed: int, name: str) -> int:
    """The seed of one variable's fit, which is the same whatever else is fitted.

    >>> variable_seed(0, "Y")
    1545204080
    """
    return zlib.crc32(f"{seed} {name}".encode())


def complete_training(
    model: Model, name: str, parents: tuple[str, ...], columns: Columns, kinds: Mapping[str, Kind], seed: int
) -> tuple[Training, Array]:
    """A variable with its parents, in the rows that are complete for them; and a mask of those rows."""
    parent_columns = {parent: columns[parent] for parent in sorted(parents)}
    own_kinds = {member: kinds[member] for member in (name, *parent_columns)}
    training = Training(name, model.own_noise(name), columns[name], parent_columns, own_kinds, seed)
    complete = ~np.any([blank(columns[member]) for member in own_kinds], axis=0)
    if not complete.all():
        training = training.part(complete)
    return training, complete
