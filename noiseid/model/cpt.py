"""A conditional probability table as a mechanism."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noiseid.model.distinct import positions
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns
from noiseid.model.law import UNIT_UNIFORM, Law
from noiseid.model.mechanism import Mechanism, Pieces, State

Levels = tuple[str | float, ...]


@dataclass(frozen=True, eq=False)
class ProbabilityTable(Mechanism):
    """The levels share the unit interval in their order, and a uniform noise picks one.

    `table` has an axis for each parent in `given`, and a last one for the variable's own levels.

    >>> wet = ProbabilityTable("u", ("no", "yes"), {"rain": (0, 1)}, np.array([[0.75, 0.25], [0.5, 0.5]]))
    >>> wet.predict({"rain": np.array([0, 1]), "u": np.array([0.6, 0.6])}).tolist()
    ['no', 'yes']
    """

    noise: str
    levels: Levels
    given: Mapping[str, Levels]
    table: Array

    @classmethod
    def load(cls, state: State) -> ProbabilityTable:
        given = {parent: tuple(levels) for parent, levels in state["given"].items()}
        return cls(state["noise"], tuple(state["levels"]), given, state["table"])

    def state(self) -> State:
        return {"noise": self.noise, "levels": self.levels, "given": self.given, "table": self.table}

    @property
    def parents(self) -> tuple[str, ...]:
        return tuple(self.given)

    @property
    def noises(self) -> Mapping[str, Law | None]:
        return {self.noise: UNIT_UNIFORM}

    @property
    def assumption(self) -> str:
        return f"its rank among units with the same parents, with levels in the order {listing(self.levels)}"

    @cached_property
    def _bounds(self) -> Array:
        """From 0 to exactly 1, which also takes up a file's rounding."""
        totals = np.insert(np.cumsum(self.table, axis=-1), 0, 0, axis=-1)
        return np.asarray(totals / totals[..., -1:])

    def _rows(self, inputs: Columns) -> Array:
        codes = tuple(positions(levels, inputs[parent]) for parent, levels in self.given.items())
        for parent, code in zip(self.given, codes, strict=True):
            if (code < 0).any():
                raise NoiseIdError(f"{parent} takes only the levels {listing(self.given[parent])}.")
        return np.atleast_2d(self._bounds[codes])

    def predict(self, inputs: Columns) -> Array:
        rank = np.minimum(np.asarray(inputs[self.noise], float), np.nextafter(1, 0))
        codes = (rank[:, None] >= self._rows(inputs)[:, 1:-1]).sum(axis=1)
        return np.asarray(np.array(self.levels, object if isinstance(self.levels[0], str) else float)[codes])

    def cuts(self, inputs: Columns) -> Array:
        cuts = self._rows(inputs)[:, 1:-1]
        return np.broadcast_to(cuts, (max(map(len, inputs.values()), default=1), cuts.shape[1]))

    def abduct(self, value: Array, inputs: Columns) -> Pieces:
        bounds = np.broadcast_to(self._rows(inputs), (len(value), len(self.levels) + 1))
        every, codes = np.arange(len(value)), positions(self.levels, value)
        low, high = bounds[every, codes], bounds[every, codes + 1]
        rows = np.flatnonzero(low < high)  # The code of an unknown level, -1, gives 1 and 0.
        return Pieces(rows, low[rows], high[rows], lambda: np.zeros(len(rows)))

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        pieces, logs = self.abduct(value, inputs), np.full(len(value), -np.inf)
        logs[pieces.rows] = np.log(pieces.high - pieces.low)
        return logs

    def __str__(self) -> str:
        return f"a table of probabilities for {len(self.levels)} levels"
