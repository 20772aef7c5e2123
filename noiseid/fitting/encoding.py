"""Turn parents of any kind and scale into features of about unit size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseid.model.distinct import positions
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, literal
from noiseid.model.mechanism import State

CHUNK = 4_096
"""Rows handled at once: enough to hide the cost of a call, few enough to stay in the cache."""
KNOTS = 28

Block = tuple[str, int, int]
"""Some features: a type, and the positions of up to two parents (-1 for none).

A parent has a "line", a smooth "curve" and a finer "ripple". A "product" multiplies two parents' lines,
and a "varying" block the first's curve by the second's line.
"""
ONE: Block = ("one", -1, -1)
MAIN: Block = ("main", -1, -1)
"""A constant and every parent's main effect."""


def thinned(values: Array) -> Array:
    """Enough of the values to take quantiles of."""
    return values[:: 1 + len(values) // 50_000]


def centre_and_spread(values: Array) -> tuple[float, float]:
    """About the mean and the standard deviation, but not thrown by outliers."""
    low, centre, high = np.quantile(thinned(values), [0.05, 0.5, 0.95])
    return float(centre), float((high - low) / 3.3 or values.std() or 1)


def level_values(kind: Kind) -> Array:
    return np.array(kind.levels, object if kind.labelled else float)


@dataclass(frozen=True)
class Number:
    """A parent that counts as a number, or as its logarithm. That continues straight below `least`."""

    name: str
    centre: float
    spread: float
    knots: list[float]
    least: float | None = None
    width = 1

    @classmethod
    def of(cls, name: str, values: Array, logged: bool = False) -> Number:
        least, values = (float(values.min()), np.log(values)) if logged else (None, values)
        centre, spread = centre_and_spread(values)
        ranks = np.quantile(thinned(values), np.linspace(0.01, 0.99, KNOTS))
        knots = (2 * ranks + np.linspace(ranks[0], ranks[-1], KNOTS)) / 3  # mostly where the data are
        varied = len(np.unique(ranks)) > 2
        return cls(name, centre, spread, ((knots - centre) / spread).tolist() if varied else [], least)

    def read(self, values: Array) -> Array:
        if self.least is not None:
            values = np.log(np.maximum(values, self.least)) + np.minimum(values / self.least - 1, 0)
        return (values - self.centre) / self.spread

    def line(self, read: Array) -> Array:
        return read[None]

    def product(self, read: Array) -> Array:
        """The square. Well beyond the data it continues straight, since it may only be mimicking a bend."""
        reach = self.knots[-1] - self.knots[0]
        near = np.clip(read, self.knots[0] - reach, self.knots[-1] + reach)
        return np.asarray(near * (2 * read - near))[None]

    def curve(self, read: Array) -> Array:
        return _hinges(read, np.array(self.knots[::3]), 1.4)

    def ripple(self, read: Array) -> Array:
        return _hinges(read, np.array(self.knots), 0.7)

    def state(self) -> State:
        return {
            "name": self.name,
            "centre": self.centre,
            "spread": self.spread,
            "knots": self.knots,
            "least": self.least,
        }

    def __str__(self) -> str:
        return self.name if self.least is None else f"log({self.name})"


def _hinges(read: Array, knots: Array, rounding: float) -> Array:
    """Equal penalties on the weights of hinges penalise curvature, as in a smoothing spline."""
    places, widths = knots[:, None] / 2, rounding * np.gradient(knots)[:, None] / 2
    hinges = np.square(read / 2 - places)
    hinges += widths**2
    np.sqrt(hinges, out=hinges)
    hinges -= np.hypot(places, widths)
    return np.asarray(hinges)


@dataclass(frozen=True)
class Levels:
    """A parent with one centred indicator for each level. A level never seen counts as the average one."""

    name: str
    levels: list[str | float]
    shares: list[float]
    knots = ()

    @classmethod
    def of(cls, name: str, values: Array, kind: Kind) -> Levels:
        counts = np.bincount(positions(kind.levels, values), minlength=len(kind.levels))
        return cls(name, list(kind.levels), (counts / len(values)).tolist())

    @cached_property
    def table(self) -> Array:
        """Each level's features, as a column."""
        shares = np.array(self.shares)
        table = ((np.eye(len(shares)) - shares[:, None]) * (shares > 0))[shares > 0]
        return np.asarray(2 * table[1:] if len(table) == 2 else table)

    @property
    def width(self) -> int:
        return len(self.table)

    def read(self, values: Array) -> Array:
        found = positions(self.levels, values)
        if (found < 0).any():
            raise NoiseIdError(
                f"{self.name} has no level {literal(values[found < 0][0])}: "
                f"its levels are {listing(map(literal, self.levels))}."
            )
        return found

    def line(self, read: Array) -> Array:
        return self.table.take(read, axis=1)

    def state(self) -> State:
        return {"name": self.name, "levels": self.levels, "shares": self.shares}

    def __str__(self) -> str:
        return self.name


Parent = Number | Levels


def load_parents(states: Sequence[State]) -> tuple[Parent, ...]:
    def load(state: State) -> Parent:
        if "levels" in state:
            return Levels(state["name"], state["levels"], state["shares"])
        return Number(state["name"], state["centre"], state["spread"], state["knots"], state["least"])

    return tuple(map(load, states))


def nominal(kind: Kind) -> bool:
    """Whether each level of such a parent has an effect of its own."""
    return kind.labelled or (kind.type == "categorical" and len(kind.levels) > 2)


def encode(parents: Columns, kinds: Mapping[str, Kind]) -> tuple[Parent, ...]:
    """Numbers stay numbers unless they stand for three or more categories."""
    return tuple(
        Levels.of(name, values, kinds[name]) if nominal(kinds[name]) else Number.of(name, values)
        for name, values in parents.items()
    )


class Design(dict[Block, Array]):
    """The features of some rows, each block of shape (features, rows) and built when first asked for."""

    def __init__(self, parents: Sequence[Parent], read: Sequence[Array], rows: int) -> None:
        self.parents, self.read, self.rows = parents, read, rows

    @classmethod
    def of(cls, parents: Sequence[Parent], columns: Columns, rows: int) -> Design:
        """
        >>> sex = Levels("sex", ["f", "m"], [0.5, 0.5])
        >>> Design.of([sex], {"sex": np.array(["m", "f"], object)}, 2)[MAIN]
        array([[ 1.,  1.],
               [ 1., -1.]])
        """
        return cls(parents, [parent.read(columns[parent.name]) for parent in parents], rows)

    @property
    def width(self) -> int:
        """The number of features in MAIN."""
        return 1 + sum(parent.width for parent in self.parents)

    def head(self, rows: int) -> Design:
        return Design(self.parents, [read[:rows] for read in self.read], min(rows, self.rows))

    def chunks(self) -> Iterator[tuple[slice, Design]]:
        for start in range(0, self.rows or 1, CHUNK):
            rows = slice(start, min(start + CHUNK, self.rows))
            yield rows, Design(self.parents, [read[rows] for read in self.read], rows.stop - start)

    def __missing__(self, block: Block) -> Array:
        kind, i, j = block
        if kind == "one":
            features = np.ones((1, self.rows))
        elif kind == "main":
            features = np.concatenate([self[ONE], *(self["line", i, -1] for i in range(len(self.parents)))])
        elif j not in (-1, i):
            first, second = self["line" if kind == "product" else "curve", i, -1], self["line", j, -1]
            features = (first[:, None] * second).reshape(len(first) * len(second), self.rows)
        else:
            features = getattr(self.parents[i], kind)(self.read[i])
        self[block] = features
        return features
