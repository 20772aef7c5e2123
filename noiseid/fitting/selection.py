"""Grow a conditioner term by term, for as long as the evidence rises."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.conditioner import NETWORK, Conditioner, Term
from noiseid.fitting.encoding import CHUNK, MAIN, ONE
from noiseid.fitting.optimiser import Estimate, Problem, measure, optimise
from noiseid.fitting.proposals import (
    HIDDEN,
    MOST_WEIGHTS,
    UNITS,
    Promise,
    Slot,
    additions,
    contribution,
    entangled,
    network,
)
from noiseid.model.errors import NoiseIdError

SAMPLE = CHUNK
"""The rows on which a structure is chosen."""
RECHECK = 8 * CHUNK
"""The rows on which that choice is amended."""


@dataclass(frozen=True)
class Search:
    """The structures that the slots allow, and the way through them."""

    problem: Problem
    slots: Mapping[str, Slot]

    def _slot(self, term: Term) -> Slot:
        return self.slots.get(term[0], HIDDEN)

    def cost(self, term: Term) -> float:
        """Minus the log of the term's prior odds: the more rivals it has, the more it must show."""
        kind, i, j = term[1]
        if term[1] in (ONE, MAIN) and not self._slot(term).optional:
            return 0.0
        if term == ("location", NETWORK):
            return -18.0  # Laplace's method sees one mode of the many that reordering the units gives
        rivals = math.log(len(self.problem.design.parents) or 1) * len({i, j} - {-1})
        return 2.5 + rivals + 4 * (kind == "varying")

    def worth(self, estimate: Estimate | None) -> float:
        return estimate.evidence - sum(map(self.cost, estimate.spans)) if estimate else -math.inf

    def best(self, *estimates: Estimate | None) -> Estimate:
        return max(filter(None, estimates), key=self.worth)

    def fit(self, conditioner: Conditioner, penalties: Mapping[Term, float], steps: int = 15) -> Estimate | None:
        """Optimise from these weights. A term with no penalty given has its slot's."""
        penalties = {term: penalties.get(term, self._slot(term).penalty) for term in conditioner.weights}
        start = measure(self.problem, conditioner, penalties)
        return start and optimise(self.problem, start, steps)

    def locate(self, conditioner: Conditioner) -> Estimate:
        """Fit these terms, and grow the location alone: while that is wrong, all else looks wrong too."""
        if not (estimate := self.fit(conditioner, {})):
            raise NoiseIdError("The data overflow floating point. Look for wrong values that are far too large.")
        return self.only("location").grow(estimate)

    def only(self, growing: str) -> Search:
        """The search that adds terms to this slot alone."""
        closed = {name: replace(slot, reach=()) for name, slot in self.slots.items() if name != growing}
        return replace(self, slots={**self.slots, **closed})

    def grow(self, estimate: Estimate, rounds: int = 14, steps: int = 15) -> Estimate:
        """Make the most promising change, keep it if it pays, and repeat."""
        failed: set[Term] = set()
        moves = None
        for _ in range(rounds):
            if self.problem.late:
                break
            moves = self._moves(estimate) if moves is None else moves
            if not (hopeful := {term: move for term, move in moves.items() if term not in failed}):
                break
            first = next(iter(hopeful))
            if first in estimate.spans:
                weights = {term: each for term, each in estimate.conditioner.weights.items() if term != first}
                trial = self.fit(replace(estimate.conditioner, weights=weights), estimate.penalties, steps)
            else:
                trial = self._add(estimate, _batch(hopeful), steps)
            if trial and self.worth(trial) > self.worth(estimate):
                estimate, moves = trial, None
            else:
                failed.add(first)
        return estimate

    def _moves(self, estimate: Estimate) -> dict[Term, Promise]:
        """The terms that it would seem to pay to add or to drop, in the order to try them."""
        found = additions(self.problem, estimate, {**self.slots, "hidden": HIDDEN})
        moves = {term: Promise(gain - self.cost(term), penalty) for term, (gain, penalty) in found.items()}
        for term in estimate.spans:
            needed = term[0] == "hidden" or (term[1] == ONE and estimate.conditioner.varies(term[0]))
            if self.cost(term) > 0 and not needed:
                moves[term] = Promise(self.cost(term) - contribution(estimate, term), 0)

        def order(term: Term) -> tuple[bool, float]:
            # Where much is left to explain, a flexible block outscores a simple one that would do as well.
            discount = {"varying": 0.5, "line": 1, "product": 1}.get(term[1][0], 0.9)
            return term[0] != "location" or moves[term].gain < 20, -discount * moves[term].gain

        return {term: moves[term] for term in sorted(moves, key=order) if moves[term].gain > 0}

    def _add(self, estimate: Estimate, terms: dict[Term, float], steps: int) -> Estimate | None:
        """Refit with these terms, each with its penalty and with the simpler term that it refines."""
        old, (_, design) = estimate.conditioner, next(iter(self.problem.chunks()))
        for slot, (kind, i, j) in list(terms):
            if kind == "varying":
                terms.setdefault((slot, ("product", min(i, j), max(i, j))), 10)
            elif kind == "curve" and (slot, MAIN) not in old.weights:
                terms.setdefault((slot, ("line", i, -1)), 10)
            if (slot, MAIN) not in old.weights:
                terms.setdefault((slot, ONE), self._slot((slot, ONE)).penalty)
        old(design)
        zeros = {t: np.zeros((self._slot(t).size, len(design[t[1]]))) for t in terms if t not in old.weights}
        return self.fit(replace(old, weights={**old.weights, **zeros}), {**terms, **estimate.penalties}, steps)

    def challenge(self, located: Estimate, grown: Estimate, seed: int) -> Estimate:
        """See whether a network, started from the location alone, does better than all that was grown."""
        inputs, parents = entangled(grown.spans), grown.conditioner.parents
        if not inputs or self.problem.late or any(parents[i].width * UNITS > MOST_WEIGHTS for i in inputs):
            return grown
        start = network(located.conditioner, self.problem.design, inputs, np.random.default_rng(seed))
        penalty = 1 / (np.mean(start.weights["location", NETWORK] ** 2) + 1e-2)
        rival = self.fit(start, {**located.penalties, ("location", NETWORK): penalty}, steps=40)
        if rival and self.worth(rival) > self.worth(located) - 10:
            return self.best(grown, self.grow(rival))
        return grown

    def finish(self, estimate: Estimate, whole: Problem) -> Conditioner:
        """Carry a structure that was chosen on a sample over to all rows."""
        wider = replace(self, problem=whole.head(RECHECK))
        if whole.design.rows > SAMPLE and not whole.late:
            estimate = wider.fit(estimate.conditioner, estimate.penalties, steps=6) or estimate
            estimate = wider.grow(estimate, rounds=3, steps=4)
        if whole.design.rows > RECHECK and not whole.late:
            estimate = replace(self, problem=whole).fit(estimate.conditioner, estimate.penalties, 2) or estimate
        # Only the location may extrapolate: a scale that did would soon overflow.
        conditioner, limits = estimate.conditioner, {}
        for slot in filter(conditioner.varies, self.slots.keys() - {"location"}):
            seen = np.concatenate([conditioner(design)[slot] for _, design in wider.problem.chunks()], axis=1)
            low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
            limits[slot] = np.stack([low - (high - low) / 4, high + (high - low) / 4])
        return replace(conditioner, limits=dict(sorted(limits.items())))


def _batch(hopeful: Mapping[Term, Promise]) -> dict[Term, float]:
    """The first term, and with it any strong ones that feed the same slot from other parents."""
    first, *rest = hopeful
    batch, used = {first: hopeful[first].penalty}, {*first[1][1:]} - {-1}
    for term in rest:
        own = {*term[1][1:]} - {-1}
        strong = hopeful[term].penalty and hopeful[term].gain > max(10, hopeful[first].gain / 3)
        if strong and term[0] == first[0] and used and own and not own & used:
            batch[term], used = hopeful[term].penalty, used | own
    return batch
