"""Turn parents of any kind and scale into features of about unit size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noiseid.model.distinct import positions
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, Kind, literal
from noiseid.model.mechanism import State
from noiseid.model.support import CENTRAL_WIDTH

CHUNK_ROWS = 4_096
"""Rows handled at once: enough to hide the cost of a call, few enough to stay in the cache."""
QUANTILE_ROWS = 50_000
"""Enough values to take quantiles of."""
KNOTS = 28
KNOT_RANKS = np.linspace(0.01, 0.99, KNOTS)
CURVE_STRIDE = 3
"""The coarse spline basis uses one knot in this many."""
CURVE_ROUNDING = 1.4
RIPPLE_ROUNDING = 0.7
"""The width over which a hinge of each spline basis bends, in units of the gap between its knots."""
MOST_EXPONENT = 5
"""Beyond this, an exponential continues straight."""
NO_PARENT = -1


class Basis(NamedTuple):
    """A group of features, made from up to two parents. They are given by their positions.

    The forms are named in saved files:

    - "line": a parent itself, or the indicators of its levels;
    - "curve" and "ripple": a coarse and a fine spline basis in one parent;
    - "product": an interaction, which multiplies two parents' lines;
    - "varying": a varying coefficient, which multiplies the first's curve by the second's line;
    - "exponential": that of the first, alone and times the second's line;
    - "lines": every parent's line;
    - "moderated": one parent's line times that of each other.
    """

    form: str
    first: int = NO_PARENT
    second: int = NO_PARENT

    @property
    def parents(self) -> set[int]:
        return {self.first, self.second} - {NO_PARENT}


ONE = Basis("one")
"""The constant."""
MAIN = Basis("main")
"""The constant and every parent's main effect."""
LINES = Basis("lines")


def _thinned(values: Array) -> Array:
    return values[:: 1 + len(values) // QUANTILE_ROWS]


def centre_and_spread(values: Array) -> tuple[float, float]:
    """About the mean and the standard deviation, but not thrown by outliers."""
    low, centre, high = np.quantile(_thinned(values), [0.05, 0.5, 0.95])
    spread = (high - low) / CENTRAL_WIDTH or values.std() or 1
    return float(centre), float(spread)


def level_values(kind: Kind) -> Array:
    return np.array(kind.levels, object if kind.labelled else float)


class _Hinges:
    """A spline basis: for each knot, half the distance to it, rounded off there and shifted to be zero at zero.

    Equal penalties on the weights of hinges penalise curvature, as in a smoothing spline.
    """

    def __init__(self, knots: Array, rounding: float) -> None:
        widths = rounding * np.gradient(knots)[:, None] / 2
        self.places = knots[:, None] / 2
        self.squared_widths = widths**2
        self.at_zero = np.hypot(self.places, widths)

    def __call__(self, read: Array) -> Array:
        hinges: Array = read / 2 - self.places
        hinges *= hinges
        hinges += self.squared_widths
        np.sqrt(hinges, out=hinges)
        hinges -= self.at_zero
        return hinges


@dataclass(frozen=True)
class NumericParent:
    """A parent that counts as a number, or as its logarithm. That continues straight below `least`."""

    name: str
    centre: float
    spread: float
    knots: list[float]
    """Of its spline bases, in standard units. It has none if it takes too few values to bend."""
    least: float | None = None
    width = 1

    @classmethod
    def of(cls, name: str, values: Array, logged: bool = False) -> NumericParent:
        least = None
        if logged:
            least = float(values.min())
            values = np.log(values)
        centre, spread = centre_and_spread(values)
        quantiles = np.quantile(_thinned(values), KNOT_RANKS)
        if len(np.unique(quantiles)) <= 2:
            return cls(name, centre, spread, [], least)
        evenly = np.linspace(quantiles[0], quantiles[-1], KNOTS)
        knots = (2 * quantiles + evenly) / 3  # mostly where the data are
        return cls(name, centre, spread, ((knots - centre) / spread).tolist(), least)

    def read(self, values: Array) -> Array:
        """The values in standard units."""
        if self.least is not None:
            values = np.log(np.maximum(values, self.least)) + np.minimum(values / self.least - 1, 0)
        return (values - self.centre) / self.spread

    def line(self, read: Array) -> Array:
        return read[None]

    def product(self, read: Array) -> Array:
        """The square. Well beyond the data it continues straight, since it may only be mimicking a bend."""
        reach = self.knots[-1] - self.knots[0]
        near = np.minimum(np.maximum(read, self.knots[0] - reach), self.knots[-1] + reach)
        return np.asarray(near * (2 * read - near))[None]

    @cached_property
    def curve(self) -> _Hinges:
        return _Hinges(np.array(self.knots[::CURVE_STRIDE]), CURVE_ROUNDING)

    @cached_property
    def ripple(self) -> _Hinges:
        return _Hinges(np.array(self.knots), RIPPLE_ROUNDING)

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


@dataclass(frozen=True)
class NominalParent:
    """A parent with one centred indicator for each level. A level never seen counts as the average one."""

    name: str
    levels: list[str | float]
    shares: list[float]
    knots = ()

    @classmethod
    def of(cls, name: str, values: Array, kind: Kind) -> NominalParent:
        counts = np.bincount(positions(kind.levels, values), minlength=len(kind.levels))
        return cls(name, list(kind.levels), (counts / len(values)).tolist())

    @cached_property
    def table(self) -> Array:
        """Each level's features, as a column."""
        shares = np.array(self.shares)
        seen = shares > 0
        centred = np.eye(len(shares)) - shares[:, None]
        table: Array = (centred * seen)[seen]
        if len(table) == 2:  # one feature tells two levels apart
            return 2 * table[1:]
        return table

    @property
    def width(self) -> int:
        return len(self.table)

    def read(self, values: Array) -> Array:
        """Each value's position among the levels."""
        found = positions(self.levels, values)
        if np.count_nonzero(found < 0):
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


Parent = NumericParent | NominalParent


def load_parents(states: Sequence[State]) -> tuple[Parent, ...]:
    def load(state: State) -> Parent:
        if "levels" in state:
            return NominalParent(state["name"], state["levels"], state["shares"])
        return NumericParent(state["name"], state["centre"], state["spread"], state["knots"], state["least"])

    return tuple(map(load, states))


def nominal(kind: Kind) -> bool:
    """Whether each level of such a parent has an effect of its own."""
    return kind.labelled or (kind.type == "categorical" and len(kind.levels) > 2)


def encode(parents: Columns, kinds: Mapping[str, Kind]) -> tuple[Parent, ...]:
    """Numbers stay numbers unless they stand for three or more categories."""
    encoded: list[Parent] = []
    for name, values in parents.items():
        if nominal(kinds[name]):
            encoded.append(NominalParent.of(name, values, kinds[name]))
        else:
            encoded.append(NumericParent.of(name, values))
    return tuple(encoded)


class Design(dict[Basis, Array]):
    """The design matrix of some rows. Each basis has the shape (features, rows), and is built when first asked for."""

    def __init__(self, parents: Sequence[Parent], read: Sequence[Array], rows: int) -> None:
        self.parents = parents
        self.read = read
        self.rows = rows

    @classmethod
    def of(cls, parents: Sequence[Parent], columns: Columns, rows: int) -> Design:
        """
        >>> sex = NominalParent("sex", ["f", "m"], [0.5, 0.5])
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
        """The rows, some at a time. Even with no rows there is one chunk."""
        for start in range(0, self.rows or 1, CHUNK_ROWS):
            rows = slice(start, min(start + CHUNK_ROWS, self.rows))
            yield rows, Design(self.parents, [read[rows] for read in self.read], rows.stop - start)

    def __missing__(self, basis: Basis) -> Array:
        form, first, second = basis
        if form == "one":
            features = np.empty((1, self.rows))
            features.fill(1)  # quicker than np.ones, which counts for one row
        elif form == "main":
            lines = [parent.line(read) for parent, read in zip(self.parents, self.read, strict=True)]
            features = np.concatenate([self[ONE], *lines])
        elif form == "lines":
            features = self[MAIN][1:]
        elif form == "moderated":
            own = self[Basis("line", first)]
            start = sum(parent.width for parent in self.parents[:first])
            features = _products(own, np.delete(self[LINES], np.s_[start : start + len(own)], axis=0))
        elif form == "exponential":
            near = np.minimum(self.read[first], MOST_EXPONENT)
            growth = np.exp(near) * (1 + self.read[first] - near)
            features = growth * np.concatenate([self[ONE], self[Basis("line", second)]])
        elif second in (NO_PARENT, first):
            features = getattr(self.parents[first], form)(self.read[first])
        else:
            left = self[Basis("line" if form == "product" else "curve", first)]
            features = _products(left, self[Basis("line", second)])
        self[basis] = features
        return features


def _products(left: Array, right: Array) -> Array:
    return np.asarray(left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


INDEX = NumericParent("their index", 0, 1, np.linspace(-2.7, 2.7, KNOTS).tolist())
"""A weighted sum of the parents, which a conditioner may learn and then treat as one more parent."""


class IndexedDesign(Design):
    """A design with the index as its last parent. Bases that do not name it are those of the `plain` design."""

    def __init__(self, plain: Design, index: Array) -> None:
        super().__init__([*plain.parents, INDEX], [*plain.read, index], plain.rows)
        self.plain = plain

    def __missing__(self, basis: Basis) -> Array:
        if len(self.plain.parents) in basis.parents:
            return super().__missing__(basis)
        return self.plain[basis]
