"""What is known of each noise in each particle: nothing, an interval, or its value."""

from __future__ import annotations

from typing import cast

import numpy as np

from noiseid.inference.batch import Batch
from noiseid.inference.particles import Particles
from noiseid.model import measure
from noiseid.model.kind import Array
from noiseid.model.law import Law
from noiseid.model.mechanism import Pieces, Sampler
from noiseid.model.numbers import close, divided, floats, symbolic
from noiseid.symbolic import laws as laws_

MAX_PARTICLES = 2_000_000


class TooMany(Exception):
    """The batch has to be split."""


def upper(noise: str) -> str:
    """The column for the upper end of a noise's interval; the noise's own holds the lower."""
    return f"{noise}\0upper"


class Noises:
    """An open noise is enumerated, which is exact. A row that needs more than `limit` states is given up on."""

    def __init__(self, batch: Batch, limit: int, copies: int = 1) -> None:
        self.batch, self.network, self.limit = batch, batch.network, limit
        self.laws = batch.network.laws
        self.table = Particles(batch, copies)
        self.left = np.zeros(len(batch), bool)
        """The rows given up on."""
        self.outside = np.zeros(len(batch), bool)
        """The rows found to be outside the training data, which need no further test."""
        self.crowded = False
        """Whether a row was given up on for its number of states."""
        self.lawless: dict[str, None] = {}
        """The noises whose law would have been used, had they had one."""
        self.opaque: set[str] = set()
        """The noises whose posterior can only be drawn from."""

    def match(self, noise: str, found: Array) -> None:
        """Give a finite noise the one value that fits."""
        table, (atoms, chances) = self.table, laws_.support(cast(Law, self.laws[noise]), self.batch.exact)
        if symbolic(found):
            table.values[noise] = found
            return
        order = np.argsort(floats(atoms))
        middles = (floats(atoms[order][1:]) + floats(atoms[order][:-1])) / 2
        nearest = order[np.searchsorted(middles, floats(found))]
        table.values[noise], table.weight = atoms[nearest], table.weight * chances[nearest]
        table.select(close(found, atoms[nearest], 1.0))

    def narrow(self, noise: str, pieces: Pieces) -> None:
        """Intersect what is known of a noise with the pieces, and weigh each by its conditional probability."""
        table, law = self.table, self.laws[noise]
        narrowed = noise in table
        floor, ceiling = (end[pieces.rows] for end in self.span(noise))
        table.select(pieces.rows)
        point, fixed = np.asarray(pieces.low == pieces.high), np.asarray(floor == ceiling)
        low = np.where(fixed | (~point & (floats(pieces.low) < floats(floor))), floor, pieces.low)
        high = np.where(fixed | (~point & (floats(pieces.high) > floats(ceiling))), ceiling, pieces.high)
        touches = _meets(low, floor, ceiling) & _meets(low, pieces.low, pieces.high)
        fits = np.where(point | fixed, touches, (floats(low) < floats(high)) & ~close(low, high, 0.0, 1e-14))
        table.values[noise] = low
        if narrowed or not point.all():
            table.values[upper(noise)] = high
        table.densities = table.densities + (point & ~fixed)
        logs = np.where(fits, 0.0, -np.inf)
        weigh = fits & ~fixed
        if not table.alone() and (law := self.law(noise)):
            share = Pieces(pieces.rows[weigh], low[weigh], high[weigh], lambda: pieces.slope()[weigh])
            if self.batch.exact and law.family == "Uniform" and not point[weigh].any():
                table.weight[weigh] *= divided(share.high - share.low, (ceiling - floor)[weigh])
            else:
                logs[weigh] = measure.log_weights(law, share)[0]
                logs[weigh] -= measure.log_mass(law, floor[weigh], ceiling[weigh]) if narrowed else 0
        table.reweigh(logs)
        self._limit(1)

    def resolve(self, noise: str, observed: bool = False) -> None:
        """Give every particle a value for the noise."""
        table, law = self.table, self.laws[noise]
        if not (law and law.finite):
            self.give_up(np.not_equal(*self.span(noise)) if noise in table else np.ones(len(table), bool))
            return
        atoms, chances = laws_.support(law, self.batch.exact)
        self._limit(len(atoms))
        before = len(table)
        table.select(np.repeat(np.arange(before), len(atoms)))
        table.values[noise], table.weight = np.tile(atoms, before), table.weight * np.tile(chances, before)

    def draw_posterior(self, noise: str, sampler: Sampler) -> None:
        self.opaque.add(noise)

    def give_up(self, particles: Array) -> None:
        if particles.any():
            self.left[self.table.row[particles]] = True
            self.table.select(~self.left[self.table.row])

    def span(self, noise: str) -> tuple[Array, Array]:
        """The interval in which each particle's noise lies."""
        table = self.table
        if noise in table:
            return table[noise], table.values.get(upper(noise), table[noise])
        low, high = (laws_.exact_bounds if self.batch.exact else measure.bounds)(self.laws[noise])
        return np.full(len(table), low, table.weight.dtype), np.full(len(table), high, table.weight.dtype)

    def _limit(self, factor: int) -> None:
        table = self.table
        if len(table) * factor > self.limit:
            self.crowded = True
            self.give_up(np.bincount(table.row)[table.row] * factor > self.limit)
        if len(table) * factor > MAX_PARTICLES and len(self.batch) > 1:
            raise TooMany

    def is_open(self, noise: str) -> bool:
        return noise not in self.table or upper(noise) in self.table

    def finite(self, noise: str) -> bool:
        law = self.laws[noise]
        return law is not None and law.finite

    def law(self, noise: str) -> Law | None:
        if self.laws[noise] is None:
            self.lawless[noise] = None
        return self.laws[noise]


def _meets(point: Array, low: Array, high: Array) -> Array:
    at = floats(point)
    return np.asarray(((floats(low) <= at) & (at <= floats(high))) | close(point, low) | close(point, high))
