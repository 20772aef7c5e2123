"""What values a variable takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from noiseid.model.errors import NoiseIdError, listing, suggestion

Array = NDArray[Any]
"""One value per row along the first axis: float64 for numbers (booleans too), `str` objects for labels.

A blank is NaN in either. Variables with a shape may be of any numeric dtype.
"""
Columns = Mapping[str, Array]

TYPES = ("continuous", "count", "ordered", "categorical")


@dataclass(frozen=True)
class Kind:
    """What values a variable takes.

    Args:
        type: "continuous", "count", "ordered" or "categorical".
        levels: The labels or numbers of an ordered or categorical variable. `fit` fills them in if there are none.
        low: The least value of a measurement or count.
        high: The greatest.
        shape: That of one row's vector or image.

    >>> print(Kind("ordered", ("low", "high")), Kind("continuous", low=0))
    ordered("low", "high") continuous(0, inf)
    """

    type: str = "continuous"
    levels: tuple[str | float, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    shape: tuple[int, ...] = ()
    inferred: bool = field(default=False, compare=False, repr=False)
    """Whether it was told from data alone, so that a refit tells it anew."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))
        if self.type not in TYPES:
            raise NoiseIdError(
                f"{self.type!r} is no kind: choose {listing(TYPES, joint='or')}.{suggestion(self.type, TYPES)}"
            )
        if not self.low < self.high:
            raise NoiseIdError(f"A lower bound of {self.low} must lie below the upper one, {self.high}.")
        if len(set(self.levels)) < len(self.levels):
            raise NoiseIdError(f"The levels {listing(self.levels)} hold one twice.")

    @property
    def bounded(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def discrete(self) -> bool:
        return self.type != "continuous"

    @cached_property
    def labelled(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    def typed(self, values: Array) -> Array:
        """A discrete variable's whole values as integers, and any others as they are."""
        whole = self.discrete and values.dtype == float and not (values % 1).any()
        return values.astype(int) if whole else values

    def __str__(self) -> str:
        bounds = (self.low, self.high) if self.bounded else ()
        details = ", ".join(map(literal, self.levels or bounds))
        return f"{self.type}({details})" if details else self.type


def literal(value: object) -> str:
    """A label or number as the model language writes it."""
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
    return str(value).removesuffix(".0")


def take(columns: Columns, rows: Array | slice) -> dict[str, Array]:
    return {name: column[rows] for name, column in columns.items()}


def some(flags: Array) -> bool:
    """Whether any is true. On a few rows it takes a fifth of the time of `flags.any()`."""
    return bool(np.count_nonzero(flags))


def blank(values: Array) -> Array:
    """Which rows are unobserved."""
    return anywhere(values != values)


def anywhere(flags: Array) -> Array:
    """Which rows hold a true entry."""
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim)))) if flags.ndim > 1 else flags
