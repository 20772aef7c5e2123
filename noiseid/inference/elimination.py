"""Variable elimination in the network's order: an open noise is enumerated, and summed out once it has served."""

from __future__ import annotations

from numbers import Rational

import numpy as np

from noiseid.inference.batch import Batch, Effort
from noiseid.inference.belief import Part
from noiseid.inference.outcome import Attempt, Outcome
from noiseid.inference.predict import predict
from noiseid.inference.weighted import Weighted, flat_pieces
from noiseid.model.intervals import heights, interior
from noiseid.model.kind import Array, take
from noiseid.model.mechanism import Pieces, Sampler, flats
from noiseid.model.numbers import floats
from noiseid.model.query import Ref
from noiseid.symbolic.laws import declared, support

MAX_PARTICLES = 2_000_000
FEW_STATES = 2_000
"""Fractions are slow, so beyond this many states floats first show whether the work will end."""


class _TooMany(Exception):
    """The batch has to be split."""


def eliminate(batch: Batch, effort: Effort) -> Attempt:
    """Answers the rows that take no more than the effort's states."""
    belief = Elimination(batch, min(effort.states, FEW_STATES) if batch.exact else effort.states)
    try:
        attempt = predict(belief)
    except _TooMany:
        middle = len(batch) // 2
        first = eliminate(batch[:middle], effort)
        second = eliminate(batch[middle:], effort)
        return Attempt(first.outcomes + second.outcomes, np.r_[first.left, second.left])
    if batch.exact and belief.crowded and eliminate(batch.in_floats(), effort).outcomes:
        return predict(Elimination(batch, effort.states))
    return attempt


class Elimination(Weighted):
    """A row that needs more than `limit` states is given up on, as is one that needs a continuum of them."""

    def __init__(self, batch: Batch, limit: int) -> None:
        super().__init__(batch)
        self.limit = limit
        self.crowded = False
        """Whether a row was given up on for its number of states."""
        self.opaque: set[Ref] = set()
        """The noises whose posterior can only be drawn from."""

    def resolve(self, noise: Ref, for_evidence: bool = False) -> None:
        law = self.laws[noise]
        if law and law.finite:
            self._make_room(len(support(law, self.batch.exact)[0]))
            self.enumerate(noise, law)
        else:
            self.give_up(np.not_equal(*self.span(noise)))

    def take_sampler(self, noise: Ref, sampler: Sampler) -> None:
        self.opaque.add(noise)

    def narrow(self, noise: Ref, pieces: Pieces) -> None:
        super().narrow(noise, pieces)
        self._make_room(1)

    def _make_room(self, branches: int) -> None:
        """Before each particle is replaced by that many."""
        table = self.table
        if len(table) * branches > self.limit:
            self.crowded = True
            self.give_up(np.bincount(table.row)[table.row] * branches > self.limit)
        if len(table) * branches > MAX_PARTICLES and len(self.batch) > 1:
            raise _TooMany

    def _open(self, ref: Ref) -> dict[str, Ref]:
        return {name: noise for name, noise in self.network.nodes[ref].noises.items() if self.is_open(noise)}

    def prepare(self, ref: Ref) -> bool:
        """A continuous noise may stay open, within intervals on each of which the node is constant."""
        open_noises = self._open(ref)
        for name, noise in list(open_noises.items()):
            if self.finite(noise):
                self.resolve(noise)
                del open_noises[name]
        if open_noises and len(self.table):
            constant = self._make_constant(ref, open_noises)
            self.give_up(self.changed(ref) & ~constant)
        return True

    def _make_constant(self, ref: Ref, open_noises: dict[str, Ref]) -> Array:
        """Branch as far as that helps. Returns the particles in which the open noises no longer matter."""
        laws = [self.laws[noise] for noise in open_noises.values()]
        if not self.opaque.isdisjoint(open_noises.values()) or any(law and law.shape for law in laws):
            return np.zeros(len(self.table), bool)
        if len(open_noises) == 1:
            ((name, noise),) = open_noises.items()
            rule = self.batch.rule(self.network.nodes[ref])
            cuts = rule.cuts(self.inputs(ref, without=name))
            if cuts is not None:
                self.split(noise, cuts)
                inputs = self.inputs(ref, without=name)
                return heights(lambda at: rule.predict(inputs | {name: at}), *self.span(noise))[1]
            if self._split_into_flats(ref, name, noise):
                return np.ones(len(self.table), bool)
        return np.asarray(np.logical_and.reduce([np.equal(*self.span(noise)) for noise in open_noises.values()]))

    def _split_into_flats(self, ref: Ref, name: str, noise: Ref) -> bool:
        """Branch on each value that the node can take, if its rule can list them. Other rows are given up on."""
        table = self.table
        low, high = self.span(noise)
        wide = np.flatnonzero((low != high) & self.changed(ref))
        if not len(wide):
            return False
        rule = self.batch.rule(self.network.nodes[ref])
        found = flats(rule, take(self.inputs(ref, without=name), wide), low[wide], high[wide])
        if found is None:
            return False
        split = wide[found.rows]
        self.left[table.row[np.setdiff1d(wide, split)]] = True
        whole = np.setdiff1d(np.arange(len(table)), wide)
        particles = np.r_[whole, split]
        order = np.argsort(particles, kind="stable")
        order = order[~self.left[table.row[particles[order]]]]
        lows = np.r_[low[whole], found.low]
        highs = np.r_[high[whole], found.high]
        self.narrow(noise, flat_pieces(particles[order], lows[order], highs[order]))
        return True

    def evaluate(self, ref: Ref, part: Part) -> Array:
        """Any point of an open noise's interval stands in for all of it."""
        node = self.network.nodes[ref]
        inputs = {name: self.table[source][part] for name, source in node.parents.items()}
        for name, noise in node.noises.items():
            values = interior(*self.span(noise)) if self.is_open(noise) else self.table[noise]
            inputs[name] = values[part]
        return self.batch.rule(node).predict(inputs)

    def passed(self, ref: Ref) -> None:
        if self.table.forget(self.network.expiring[ref]):
            self.table.merge()

    def outcome(self) -> Outcome:
        table = self.table
        if self.lawless:  # with no law, an interval cannot be said to outweigh a point
            table.densities[:] = 0
        if self.batch.exact and not all(isinstance(weight, Rational) for weight in table.weight):
            table.weight = floats(table.weight).astype(object)
        outcome = super().outcome()
        if self.lawless and outcome.uncertain:
            declared(self.lawless[0].name, None)
        return outcome
