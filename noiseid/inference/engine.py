"""Abduction, action and prediction: one pass over a network's nodes.

Evidence narrows each noise to the points or intervals that fit, and every other node is predicted. A
noise that stays open is enumerated here, which is exact, and drawn by `Sampling`.
"""

from __future__ import annotations

from collections import defaultdict
from numbers import Rational
from typing import cast

import numpy as np

from noiseid.inference.batch import Outcome
from noiseid.inference.noises import Noises, upper
from noiseid.inference.outside import cut_short, extreme_noise, strange_parents
from noiseid.model import measure
from noiseid.model.errors import NoiseIdError
from noiseid.model.intervals import divide, heights, interior
from noiseid.model.kind import Array, anywhere, blank, take
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.mechanism import Mechanism, Pieces, Rule, flats, held
from noiseid.model.numbers import close, floats, symbolic
from noiseid.planning.network import Node
from noiseid.symbolic import laws as laws_
from noiseid.symbolic.actions import level as known_level
from noiseid.symbolic.equation import Equation


class Enumeration(Noises):
    """Variable elimination in the network's order."""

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
                laws_.declared(noise, None)
        return outcome

    # Abduction

    def _abduct(self, node: Node) -> None:
        table, rule, name = self.table, cast(Mechanism, self.batch.rule(node)), node.name
        kind = self.batch.model.kind(name)
        if kind.levels and not kind.labelled and not self.batch.exact:
            unknown = np.flatnonzero(~np.isin(self.batch.given[name], kind.levels))
            if len(unknown):
                because = f": it is {kind}, which kinds= or the model's text can change"
                self._drop(name, self.batch.impossible(name, unknown[0], because), unknown)
        additive = rule.additive if isinstance(rule, Equation) else ()
        solvable = [n for n in rule.noises if self.is_open(n) and (n in additive or not self.finite(n))]
        shared = self.batch.model.shared
        own = max(solvable, key=lambda n: (not self.finite(n), n not in shared, n in additive), default=None)
        if isinstance(rule, Equation) and own not in additive and self.abduct_jointly(node, rule):
            return
        for noise in rule.noises:
            if noise != own and self.is_open(noise):
                self.resolve(noise, observed=True)
        if not len(table):
            return
        inputs, value, rows = self._inputs(node, without=own), table[name], table.row
        found = None
        if own is None:
            predicted = np.broadcast_to(rule.predict(inputs), value.shape)
            table.select(close(predicted, value) | (symbolic(value) or symbolic(predicted)))
        elif isinstance(found := rule.abduct(value, inputs), Pieces):
            self.narrow(own, found)
        elif isinstance(found, np.ndarray) and own in table:
            self.narrow(own, Pieces(np.arange(len(found)), found, found, lambda: np.ones(len(found))))
        elif isinstance(found, np.ndarray) and self.finite(own):
            self.match(own, found)
        else:
            weighed = not table.alone() and self.law(own) is not None
            logs = rule.log_prob(value, inputs) if weighed else np.zeros(len(table))
            if isinstance(found, np.ndarray):
                table.values[own] = found
                table.densities = table.densities + 1
                logs = np.where(measure.within(self.laws[own], found), logs, -np.inf)
            else:
                self.draw_posterior(own, found)
            if weighed or logs.any():
                table.reweigh(logs)
        if table.row is rows:
            return
        lost = np.setdiff1d(rows, np.r_[table.row, np.flatnonzero(self.left)])
        if len(lost):
            needed = found[rows == lost[0]] if isinstance(found, np.ndarray) else np.zeros(0)
            if own and needed.shape == (1,) and not blank(needed).any():
                self.refuse(node, lost, f": {own} would be {needed[0]}, which {self.laws[own]} never gives")
            else:
                self.refuse(node, lost, "")

    def abduct_jointly(self, node: Node, rule: Equation) -> bool:
        """Handle evidence that no one noise is sure to account for, if that takes more than solving for one."""
        return False

    def refuse(self, node: Node, rows: Array, because: str) -> None:
        """Deal with the rows of which no particle fits the node's evidence."""
        self.batch.refuse(node.name, self.batch.impossible(node.name, rows[0], because), rows)

    def _drop(self, name: str, error: NoiseIdError, rows: Array) -> None:
        self.batch.refuse(name, error, rows)
        self.table.select(~np.isin(self.table.row, rows))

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
        inputs = take(self._inputs(node) | stand_ins, part)
        rows, result = table.row[part], rule.predict(inputs)
        result = np.broadcast_to(result, (len(rows), *result.shape[1:]))
        result = result.astype(object) if self.batch.exact else result
        undefined = anywhere(~np.isfinite(result)) if result.dtype == float else blank(result)
        if undefined.any():
            self._drop(node.name, self._undefined(node, rows[undefined][0]), np.unique(rows[undefined]))
            self._predict(at, node)
            return
        result = self._checked(node, result, rows)
        if at in self.network.rewritten and node.name in table:
            result = np.where(close(result, table[node.name], 0.0, 1e-12), table[node.name], result)
        if part is changed:
            whole = table[node.name].astype(np.result_type(result, table[node.name]))
            whole[changed] = result
            result = whole
        table.values[at] = result
        self._watch(at, node, changed)

    def _watch(self, at: str, node: Node, changed: Array) -> None:
        """Note the rows in which a fitted mechanism was run outside its training data."""
        if not (fit := self.batch.watched(node)):
            return
        table = self.table
        part = self.witnesses(changed & ~self.outside[table.row])
        rows, weights = table.row[part], floats(table.weight[part])
        if not len(rows):
            return
        causes = strange_parents(node.name, fit, {parent: table[key][part] for parent, key in node.inputs.items()})
        if held(node.rule):
            causes |= cut_short(node.name, fit, table[at][part])
        self.outside[self.batch.note(causes, rows, weights)] = True
        if self._twin(at):  # the noise was abducted at the factual parents
            causes = strange_parents(node.name, fit, {parent: table[parent][part] for parent in node.inputs})
            for noise, law in node.rule.noises.items():
                if law == STANDARD_NORMAL and noise in table:
                    causes |= extreme_noise(node.name, fit, *(end[part] for end in self.span(noise)))
            self.outside[self.batch.note(causes, rows, weights)] = True

    def witnesses(self, particles: Array) -> Array | slice:
        """Enough of these particles to tell what is likely in each row."""
        return slice(None) if particles.all() else particles

    def _undefined(self, node: Node, row: int) -> NoiseIdError:
        return NoiseIdError(
            f"{node.name} would be undefined{self.batch.where(self.batch.ids[row])}: its equation leaves its domain "
            "or overflows, as log(-1), 1/0 and a probability of 2 do. Check the intervention."
        )

    def _checked(self, node: Node, result: Array, rows: Array) -> Array:
        kind = self.batch.model.kind(node.name)
        if result.shape[1:] != kind.shape and kind.shape:
            raise NoiseIdError(f"The intervention on {node.name} must give values of the shape {kind.shape}.")
        if (kind.low, kind.high) != (-np.inf, np.inf) and node.name not in self.batch.model.fits:
            beyond = anywhere((floats(result) < kind.low) | (floats(result) > kind.high))
            if beyond.any() and node.name in self.batch.model.mechanisms:
                raise NoiseIdError(
                    f"{node.name} would be {result[beyond][0]}{self.batch.where(self.batch.ids[rows[beyond][0]])}, "
                    f"but it is {kind}. Clip its equation with Min and Max, or widen the bounds."
                )
        if not node.original and (kind.levels or (len(result) and isinstance(result[0], str))):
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
            if self.finite(noise) and self.is_open(noise):
                self.resolve(noise)
        loose = [noise for noise in rule.noises if self.is_open(noise)]
        if not loose or not len(table):
            return {}
        noise, settled = loose[0], np.zeros(len(table), bool)
        if self.opaque.isdisjoint(loose) and not any(law and law.shape for law in map(self.laws.get, loose)):
            cuts = rule.cuts(self._inputs(node, without=noise)) if len(loose) == 1 else None
            if cuts is not None:
                cuts = np.broadcast_to(cuts, (len(table), cuts.shape[1]))
                self.narrow(noise, Pieces(*divide(*self.span(noise), cuts), lambda: np.ones(len(table))))
                inputs = self._inputs(node, without=noise)
                settled = heights(lambda at: rule.predict(inputs | {noise: at}), *self.span(noise))[1]
            elif len(loose) == 1 and self._split_into_flats(at, node, rule, noise):
                settled = np.ones(len(table), bool)
            else:
                settled = np.logical_and.reduce([np.equal(*self.span(each)) for each in loose])
        self.give_up(self._changed(at, node) & ~settled)
        return {} if noise in self.opaque else {each: interior(*self.span(each)) for each in loose}

    def _split_into_flats(self, at: str, node: Node, rule: Rule, noise: str) -> bool:
        """Branch on each value that the node can take, if its rule can list them. Other rows are given up on."""
        table, (low, high) = self.table, self.span(noise)
        wide = np.flatnonzero((low != high) & self._changed(at, node))
        found = flats(rule, take(self._inputs(node, without=noise), wide), low[wide], high[wide]) if len(wide) else None
        if found is None:
            return False
        whole = np.setdiff1d(np.arange(len(table)), wide)
        self.left[table.row[np.setdiff1d(wide, wide[found.rows])]] = True
        rows = np.r_[whole, wide[found.rows]]
        order = np.argsort(rows, kind="stable")
        order = order[~self.left[table.row[rows[order]]]]
        ends = np.r_[low[whole], found.low][order], np.r_[high[whole], found.high][order]
        self.narrow(noise, Pieces(rows[order], *ends, lambda: np.ones(len(order))))
        return True

    def _inputs(self, node: Node, without: str | None = None) -> dict[str, Array]:
        table = self.table
        noises = {noise: table[noise] for noise in node.rule.noises if noise != without and noise in table}
        return {parent: table[source] for parent, source in node.inputs.items()} | noises
