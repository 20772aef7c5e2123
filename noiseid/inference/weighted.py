"""Abduction on weighted particles, which variable elimination and sampling share.

In each particle a noise is unknown, or lies in an interval, or has a value. Each observed node is solved for one of
its noises. What becomes of a noise that has to be known and is not, is for the two solvers to say.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import cast

import numpy as np

from noiseid.inference.batch import Batch
from noiseid.inference.belief import Belief
from noiseid.model import measure
from noiseid.model.distinct import positions
from noiseid.model.intervals import divide
from noiseid.model.kind import Array, blank, some
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, Pieces, Sampler
from noiseid.model.numbers import close, divided, floats, symbolic
from noiseid.model.posterior import Posterior
from noiseid.model.query import Ref
from noiseid.symbolic.laws import exact_bounds, support

NO_WIDTH = 1e-14
"""An interval narrower than this share of its ends' size is only rounding."""


class Weighted(Belief):
    def __init__(self, batch: Batch, copies: int = 1) -> None:
        super().__init__(batch, copies)
        self.laws = batch.network.laws
        self.lawless: list[Ref] = []
        """The noises whose law would have been used, had they had one."""

    @abstractmethod
    def resolve(self, noise: Ref, for_evidence: bool = False) -> None:
        """Give every particle a value for the noise."""

    @abstractmethod
    def take_sampler(self, noise: Ref, sampler: Sampler) -> None:
        """Deal with a noise whose posterior can only be drawn from."""

    def unexplained(self, ref: Ref, rows: Array, because: str) -> None:
        """Deal with the rows of which no particle gives the observed value."""
        self.refuse(ref, self.batch.impossible(ref, rows[0], because), rows)

    # What is known of a noise

    def is_open(self, noise: Ref) -> bool:
        return noise not in self.table.values or noise in self.table.uppers

    def finite(self, noise: Ref) -> bool:
        law = self.laws[noise]
        return law is not None and law.finite

    def span(self, ref: Ref) -> tuple[Array, Array]:
        table = self.table
        if ref in table:
            return super().span(ref)
        low, high = exact_bounds(self.laws[ref]) if self.batch.exact else measure.bounds(self.laws[ref])
        return np.full(len(table), low, table.weight.dtype), np.full(len(table), high, table.weight.dtype)

    def _weighing_law(self, noise: Ref) -> Law | None:
        """The law by which to weigh the particles; None if weights do not matter, or it has none."""
        if self.table.alone():
            return None
        if self.laws[noise] is None:
            self.lawless.append(noise)
        return self.laws[noise]

    # Evidence

    def observe(self, ref: Ref) -> None:
        table = self.table
        node = self.network.nodes[ref]
        solved = self.noise_to_solve(ref)
        for name, noise in node.noises.items():
            if name != solved and self.is_open(noise):
                self.resolve(noise, for_evidence=True)
        if not len(table):
            return
        rows = table.row
        points = None
        if solved is None:
            self._compare(ref)
        else:
            points = self._solve(ref, solved)
        if table.row is rows:
            return
        lost = np.setdiff1d(rows, np.r_[table.row, np.flatnonzero(self.left)])
        if not len(lost):
            return
        because = ""
        if solved and points is not None:
            needed = points[rows == lost[0]]
            if needed.shape == (1,) and not blank(needed).any():
                because = f": {solved} would be {needed[0]}, which {node.rule.noises[solved]} never gives"
        self.unexplained(ref, lost, because)

    def noise_to_solve(self, ref: Ref) -> str | None:
        """By preference a continuous one, then the variable's own, then one that is only added."""
        node = self.network.nodes[ref]
        additive = node.equation.additive if node.equation else frozenset()
        options = [
            name
            for name, noise in node.noises.items()
            if self.is_open(noise) and (name in additive or not self.finite(noise))
        ]
        if len(options) < 2:
            return options[0] if options else None
        shared = self.batch.model.shared
        return max(options, key=lambda name: (not self.finite(node.noises[name]), name not in shared, name in additive))

    def _compare(self, ref: Ref) -> None:
        """Keep the particles whose noises, all known, give the observed value. Symbols get the benefit of the doubt."""
        value = self.table[ref]
        predicted = np.broadcast_to(self.evaluate(ref, slice(None)), value.shape)
        if not symbolic(value) and not symbolic(predicted):
            self.table.select(close(predicted, value))

    def _solve(self, ref: Ref, name: str) -> Array | None:
        """Abduct one of the node's noises. Returns the value that each particle needed, if one did."""
        table = self.table
        node = self.network.nodes[ref]
        noise = node.noises[name]
        mechanism = cast(Mechanism, self.batch.rule(node))
        value = table[ref]
        inputs = self.inputs(ref, without=name)
        posterior = Posterior.of(mechanism, value, inputs)
        points = posterior.points
        if posterior.pieces is not None:
            self.narrow(noise, posterior.pieces)
        elif points is not None and noise in table.values:
            self.narrow(noise, flat_pieces(np.arange(len(points)), points, points))
        elif points is not None and self.finite(noise):
            self._match(noise, points)
        else:
            logs = mechanism.log_prob(value, inputs) if self._weighing_law(noise) else None
            if posterior.sampler is not None:
                self.take_sampler(noise, posterior.sampler)
            else:
                logs = self._pin(noise, posterior.point(), logs)
            if logs is not None:
                table.reweigh(logs)
        return points

    def _pin(self, noise: Ref, points: Array, logs: Array | None) -> Array | None:
        """Give a continuous noise the one value that fits. Returns the log-weights, if any are to change."""
        table = self.table
        table.values[noise] = points
        table.densities += 1
        allowed = measure.within(self.laws[noise], points)
        if not some(~allowed):
            return logs
        return np.where(allowed, 0.0 if logs is None else logs, -np.inf)

    def _match(self, noise: Ref, points: Array) -> None:
        """Give a finite noise the one value that fits."""
        table = self.table
        if symbolic(points):
            table.values[noise] = points
            return
        atoms, probabilities = support(cast(Law, self.laws[noise]), self.batch.exact)
        if any(isinstance(atom, str) for atom in atoms):
            nearest = positions(atoms.tolist(), points)
        else:
            order = np.argsort(floats(atoms))
            ascending = floats(atoms)[order]
            nearest = order[np.searchsorted((ascending[1:] + ascending[:-1]) / 2, floats(points))]
        table.values[noise] = atoms[nearest]
        table.weight = table.weight * probabilities[nearest]
        table.select(close(points, atoms[nearest], 1.0))

    # Branching

    def enumerate(self, noise: Ref, law: Law) -> None:
        """Branch on each value of a finite noise."""
        table = self.table
        atoms, probabilities = support(law, self.batch.exact)
        before = len(table)
        table.select(np.repeat(np.arange(before), len(atoms)))
        table.values[noise] = np.tile(atoms, before)
        table.weight = table.weight * np.tile(probabilities, before)

    def split(self, noise: Ref, cuts: Array) -> None:
        """Branch on the intervals between each particle's cuts."""
        cuts = np.broadcast_to(cuts, (len(self.table), cuts.shape[1]))
        self.narrow(noise, flat_pieces(*divide(*self.span(noise), cuts)))

    def narrow(self, noise: Ref, pieces: Pieces) -> None:
        """Intersect what is known of a noise with the pieces, and weigh each by its conditional probability."""
        table = self.table
        narrowed_before = noise in table.values
        floor, ceiling = (end[pieces.rows] for end in self.span(noise))
        point = np.asarray(pieces.low == pieces.high)
        pinned = np.asarray(floor == ceiling)
        low = np.where(pinned | (~point & (floats(pieces.low) < floats(floor))), floor, pieces.low)
        high = np.where(pinned | (~point & (floats(pieces.high) > floats(ceiling))), ceiling, pieces.high)
        touching = _meets(low, floor, ceiling) & _meets(low, pieces.low, pieces.high)
        overlapping = (floats(low) < floats(high)) & ~close(low, high, 0.0, NO_WIDTH)
        fits = np.where(point | pinned, touching, overlapping)

        table.select(pieces.rows)
        table.values[noise] = low
        if narrowed_before or not point.all():
            table.uppers[noise] = high
        table.densities = table.densities + (point & ~pinned)

        logs = np.where(fits, 0.0, -np.inf)
        weighed = fits & ~pinned
        if law := self._weighing_law(noise):
            kept = Pieces(pieces.rows[weighed], low[weighed], high[weighed], lambda: pieces.slope()[weighed])
            if self.batch.exact and law.family == "Uniform" and not point[weighed].any():  # stay in fractions
                table.weight[weighed] *= divided(kept.high - kept.low, (ceiling - floor)[weighed])
            else:
                logs[weighed] = measure.log_weights(law, kept)[0]
                if narrowed_before:
                    logs[weighed] -= measure.log_mass(law, floor[weighed], ceiling[weighed])
        table.reweigh(logs)


def flat_pieces(rows: Array, low: Array, high: Array) -> Pieces:
    """Pieces whose slope is the same throughout, and so weighs nothing."""
    return Pieces(rows, low, high, lambda: np.ones(len(rows)))


def _meets(point: Array, low: Array, high: Array) -> Array:
    at = floats(point)
    return np.asarray(((floats(low) <= at) & (at <= floats(high))) | close(point, low) | close(point, high))
