"""Abduction, action and prediction: one pass over a network's nodes.

Evidence narrows each noise to the points or intervals that fit, and every other node is predicted. A
noise that stays open is enumerated here, which is exact, and drawn by `Sampling`.
"""

from __future__ import annotations

from collections import defaultdict
from numbers import Rational
from typing import cast

import numpy as np

from noiseid.inference.batch import Batch, Outcome
from noiseid.inference.particles import Particles, divided
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, anywhere, blank
from noiseid.model.law import Law
from noiseid.model.mechanism import Mechanism, Pieces, Sampler
from noiseid.planning.network import Node
from noiseid.symbolic import measure
from noiseid.symbolic.actions import level as known_level
from noiseid.symbolic.cells import divide, interior, level
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.evaluation import close, floats, symbolic

MAX_PARTICLES = 2_000_000


class TooMany(Exception):
    """The batch has to be split."""


def upper(noise: str) -> str:
    """The column for the upper end of a noise's interval; the noise's own holds the lower."""
    return f"{noise}\0upper"


class Enumeration:
    """Variable elimination in the network's order. It gives up on a row that needs more than `limit` states."""

    def __init__(self, batch: Batch, limit: int, copies: int = 1) -> None:
        self.batch, self.network, self.limit = batch, batch.network, limit
        self.laws = batch.network.laws
        self.table = Particles(batch, copies)
        self.left = np.zeros(len(batch), bool)
        """The rows given up on."""
        self.lawless: dict[str, None] = {}
        """The noises whose law would have been used, had they had one."""
        self.opaque: set[str] = set()
        """The noises whose posterior can only be drawn from."""

    def run(self) -> Outcome | None:
        table, network = self.table, self.network
        last = {
            used: at
            for at, node in network.nodes.items()
            for used in (
                at,
                *node.inputs.values(),
                *node.rule.noises,
                *map(upper, node.rule.noises),
                *self._twin(at),
            )
        }
        dying = defaultdict(list)
        for used in last.keys() - set(network.outputs.values()):
            dying[last[used]].append(used)
        for at, node in network.nodes.items():
            if at in network.columns:
                self._abduct(node)
            else:
                self._predict(at, node)
            if not len(table):
                return None
            self.tidy(at, node, dying[at])
        table.values = {label: table[at] for label, at in network.outputs.items()}
        return self.finish()

    def tidy(self, at: str, node: Node, unused: list[str]) -> None:
        if self.table.forget(unused):
            self.table.merge()

    def finish(self) -> Outcome:
        table = self.table
        if self.lawless:
            table.densities[:] = 0
        if self.batch.exact and not all(isinstance(weight, Rational) for weight in table.weight):
            table.weight = floats(table.weight).astype(object)
        table.normalise()
        outcome = Outcome(self.batch.ids[table.row], table.weight, table.values, np.full(len(table), np.inf))
        for noise in self.lawless:
            if any(len(outcome.doubtful(label)) for label in outcome.values):
                measure.declared(noise, None)
        return outcome

    # Abduction

    def _abduct(self, node: Node) -> None:
        table, rule, name = self.table, cast(Mechanism, self.batch.rule(node)), node.name
        kind = self.batch.model.kind(name)
        if kind.levels and not kind.labelled and not self.batch.exact:
            for row in np.flatnonzero(~np.isin(self.batch.given[name], kind.levels))[:1]:
                raise self.batch.impossible(name, row, f": it is {kind}")
        additive = rule.additive if isinstance(rule, Equation) else ()
        solvable = [n for n in rule.noises if self._open(n) and (n in additive or not self._finite(n))]
        shared = self.batch.model.shared
        own = max(solvable, key=lambda n: (not self._finite(n), n not in shared, n in additive), default=None)
        for noise in rule.noises:
            if noise != own and self._open(noise):
                self.resolve(noise, observed=True)
        if not len(table):
            return
        inputs, value, rows = self._inputs(node, without=own), table[name], table.row
        found = None
        if own is None:
            predicted = np.broadcast_to(rule.predict(inputs), value.shape)
            table.select(close(predicted, value) | (symbolic(value) or symbolic(predicted)))
        elif isinstance(found := rule.abduct(value, inputs), Pieces):
            self._narrow(own, found)
        elif isinstance(found, np.ndarray) and own in table:
            self._narrow(own, Pieces(np.arange(len(found)), found, found, lambda: np.ones(len(found))))
        elif isinstance(found, np.ndarray) and self._finite(own):
            self._match(own, found)
        else:
            weighed = not table.alone() and self._law(own) is not None
            logs = rule.log_prob(value, inputs) if weighed else np.zeros(len(table))
            if isinstance(found, np.ndarray):
                table.values[own] = found
                table.densities = table.densities + 1
                logs = np.where(measure.within(self.laws[own], found), logs, -np.inf)
            else:
                self.draw_posterior(own, found)
            if weighed or logs.any():
                table.reweigh(logs)
        if table.row is not rows:
            would = found if isinstance(found, np.ndarray) and found.ndim == 1 else None
            for row in np.setdiff1d(rows, np.r_[table.row, np.flatnonzero(self.left)])[:1]:
                needed = None if would is None or (rows == row).sum() > 1 else would[rows == row][0]
                because = (
                    f": {own} would be {needed}, which {self.laws[own or '']} never gives"
                    if own and needed == needed is not None
                    else ""
                )
                self.refuse(node, int(row), because)

    def refuse(self, node: Node, row: int, because: str) -> None:
        raise self.batch.impossible(node.name, row, because)

    def _match(self, noise: str, found: Array) -> None:
        """Give a finite noise the one value that fits."""
        table, (atoms, chances) = self.table, measure.support(cast(Law, self.laws[noise]), self.batch.exact)
        if symbolic(found):
            table.values[noise] = found
            return
        order = np.argsort(floats(atoms))
        middles = (floats(atoms[order][1:]) + floats(atoms[order][:-1])) / 2
        nearest = order[np.searchsorted(middles, floats(found))]
        table.values[noise], table.weight = atoms[nearest], table.weight * chances[nearest]
        table.select(close(found, atoms[nearest], 1.0))

    def _narrow(self, noise: str, pieces: Pieces) -> None:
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
        if not table.alone() and (law := self._law(noise)):
            share = Pieces(pieces.rows[weigh], low[weigh], high[weigh], lambda: pieces.slope()[weigh])
            if self.batch.exact and law.family == "Uniform" and not point[weigh].any():
                table.weight[weigh] *= divided(share.high - share.low, (ceiling - floor)[weigh])
            else:
                logs[weigh] = measure.log_weights(law, share)[0]
                logs[weigh] -= measure.log_mass(law, floor[weigh], ceiling[weigh]) if narrowed else 0
        table.reweigh(logs)
        self._limit(1)

    # Action and prediction

    def _twin(self, at: str) -> list[str]:
        """The factual keys that show whether a copy can change: its own, then its parents'."""
        node = self.network.nodes[at]
        twin = self.network.nodes.get(node.name)
        if at == node.name or not node.original or twin is None or at in self.network.rewritten:
            return []
        return [node.name, *node.inputs] if twin.original else []

    def _changed(self, at: str, node: Node) -> Array:
        table = self.table
        if not self._twin(at):
            return np.ones(len(table), bool)
        changed = np.zeros(len(table), bool)
        for parent, source in node.inputs.items():
            if source != parent:
                changed |= anywhere(table[source] != table[parent])
        return changed

    def _predict(self, at: str, node: Node) -> None:
        table, rule = self.table, self.batch.rule(node)
        stand_ins = self.settle(at, node)
        if not len(table):
            return
        changed = self._changed(at, node)
        if not changed.any():
            table.values[at] = table[node.name]
            return
        part = slice(None) if changed.all() else changed
        inputs = {name: column[part] for name, column in (self._inputs(node) | stand_ins).items()}
        rows, result = table.row[part], rule.predict(inputs)
        result = np.broadcast_to(result, (len(rows), *result.shape[1:]))
        result = self._checked(node, result.astype(object) if self.batch.exact else result, rows)
        self.batch.note_range(node, inputs, rows)
        if at in self.network.rewritten and node.name in table:
            result = np.where(close(result, table[node.name], 0.0, 1e-12), table[node.name], result)
        if part is changed:
            whole = table[node.name].astype(np.result_type(result, table[node.name]))
            whole[changed] = result
            result = whole
        table.values[at] = result

    def _checked(self, node: Node, result: Array, rows: Array) -> Array:
        undefined = anywhere(~np.isfinite(result)) if result.dtype == float else blank(result)
        if undefined.any():
            where = self.batch.where(self.batch.ids[rows[undefined.argmax()]])
            raise NoiseIdError(
                f"{node.name} would be undefined{where}: its equation leaves its domain or overflows, as "
                "log(-1) and 1/0 do. Check the intervention."
            )
        kind = self.batch.model.kind(node.name)
        if not node.original and kind.levels:
            spelling = {value: known_level(self.batch.model, node.name, value) for value in set(result.tolist())}
            if any(old != new for old, new in spelling.items()):
                return np.array([spelling[value] for value in result.tolist()], object)
        if result.dtype == object and not self.batch.exact and not isinstance(result[0], str):
            return result.astype(float)
        return result

    def settle(self, at: str, node: Node) -> dict[str, Array]:
        """Pin the node's noises down far enough to predict it. Gives stand-ins for those left open."""
        table, rule = self.table, self.batch.rule(node)
        for noise in rule.noises:
            if self._finite(noise) and self._open(noise):
                self.resolve(noise)
        loose = [noise for noise in rule.noises if self._open(noise)]
        if not loose or not len(table):
            return {}
        noise, settled = loose[0], np.zeros(len(table), bool)
        if self.opaque.isdisjoint(loose) and not any(law and law.shape for law in map(self.laws.get, loose)):
            cuts = rule.cuts(self._inputs(node, without=noise)) if len(loose) == 1 else None
            if cuts is not None:
                cuts = np.broadcast_to(cuts, (len(table), cuts.shape[1]))
                self._narrow(noise, Pieces(*divide(*self.span(noise), cuts), lambda: np.ones(len(table))))
                inputs = self._inputs(node, without=noise)
                settled = level(lambda at: rule.predict(inputs | {noise: at}), *self.span(noise))[1]
            else:
                settled = np.logical_and.reduce([np.equal(*self.span(each)) for each in loose])
        self.give_up(self._changed(at, node) & ~settled)
        return {} if noise in self.opaque else {each: interior(*self.span(each)) for each in loose}

    # Open noises

    def resolve(self, noise: str, observed: bool = False) -> None:
        """Give every particle a value for the noise."""
        table, law = self.table, self.laws[noise]
        if not (law and law.finite):
            self.give_up(np.not_equal(*self.span(noise)) if noise in table else np.ones(len(table), bool))
            return
        atoms, chances = measure.support(law, self.batch.exact)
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
        low, high = measure.bounds(self.laws[noise], self.batch.exact)
        return np.full(len(table), low, table.weight.dtype), np.full(len(table), high, table.weight.dtype)

    def _limit(self, factor: int) -> None:
        table = self.table
        if len(table) * factor > self.limit:
            self.give_up(np.bincount(table.row)[table.row] * factor > self.limit)
        if len(table) * factor > MAX_PARTICLES and len(self.batch) > 1:
            raise TooMany

    def _open(self, noise: str) -> bool:
        return noise not in self.table or upper(noise) in self.table

    def _finite(self, noise: str) -> bool:
        law = self.laws[noise]
        return law is not None and law.finite

    def _law(self, noise: str) -> Law | None:
        if self.laws[noise] is None:
            self.lawless[noise] = None
        return self.laws[noise]

    def _inputs(self, node: Node, without: str | None = None) -> dict[str, Array]:
        table = self.table
        noises = {noise: table[noise] for noise in node.rule.noises if noise != without and noise in table}
        return {parent: table[source] for parent, source in node.inputs.items()} | noises


def _meets(point: Array, low: Array, high: Array) -> Array:
    at = floats(point)
    return np.asarray(((floats(low) <= at) & (at <= floats(high))) | close(point, low) | close(point, high))
