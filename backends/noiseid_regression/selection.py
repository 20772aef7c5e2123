"""Grow a conditioner term by term, for as long as the structure's posterior probability rises."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.conditioner import Conditioner, SlotTerm
from noiseid.fitting.encoding import CHUNK_ROWS, MAIN, ONE, Basis
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array
from noiseid_regression.optimiser import Estimate, FitProblem, estimate_at, optimise
from noiseid_regression.proposals import (
    HIDDEN,
    HIDDEN_UNITS,
    MOST_WEIGHTS,
    NETWORK_LOCATION,
    Proposal,
    Slot,
    additions,
    contribution,
    network_inputs,
    with_network,
)

SEARCH_ROWS = CHUNK_ROWS
"""The rows on which a structure is chosen."""
RECHECK_ROWS = 8 * CHUNK_ROWS
"""The rows on which that choice is amended."""

# The effort. A round tries one change of structure, and a step is one of the optimiser's.
SEARCH_ROUNDS = 14
SEARCH_STEPS = 15
NETWORK_STEPS = 40
"""For a new network, which starts further from its optimum."""
CARRY_STEPS = 6
"""To carry the weights over to RECHECK_ROWS."""
RECHECK_ROUNDS = 3
RECHECK_STEPS = 4
FINAL_STEPS = 2
"""On all the rows."""

# The prior over structures, as minus the log of a term's prior odds.
TERM_COST = 2.5
"""Of any optional term. Each parent that it names adds the log of the number of parents."""
VARYING_COST = 4
"""The further cost of a varying coefficient."""
NETWORK_COST = -18.0
"""It is a bonus, since Laplace's method sees one mode of the many that reordering the hidden units gives."""

# The order of the search. Gains are in log posterior probability.
URGENT_GAIN = 20
"""A change to the location that should gain this much comes before any other."""
GAIN_DISCOUNTS = {"line": 1, "product": 1, "varying": 0.5}
OTHER_GAIN_DISCOUNT = 0.9
"""Where much is left to explain, a flexible basis outscores a simple one that would do as well. These offset that."""
BATCH_GAIN = 10
BATCH_RATIO = 3
"""A term is added along with the best one if it should gain that much, and the best under this many times as much."""
SIMPLER_TERM_PENALTY = 10
"""The first penalty of a term that is added only because a more flexible one refines it."""
NETWORK_DEFICIT = 10
"""A new network that is further than this behind the location that it replaced is not grown."""
LEAST_NETWORK_VARIANCE = 1e-2
"""Added to the mean square of its first output weights, which sets their prior."""

LIMIT_MARGIN = 0.25
"""A slot other than the location may pass the range of its outputs by this share of that."""


@dataclass(frozen=True)
class Search:
    """The structures that the slots allow, and the way through them."""

    problem: FitProblem
    slots: Mapping[str, Slot]

    def _slot(self, name: str) -> Slot:
        return self.slots.get(name, HIDDEN)

    def prior_cost(self, term: SlotTerm) -> float:
        """Minus the log of the term's prior odds: the more rivals it has, the more it must show."""
        if term.basis in (ONE, MAIN) and not self._slot(term.slot).optional:
            return 0.0
        if term == NETWORK_LOCATION:
            return NETWORK_COST
        rivals = max(len(self.problem.design.parents), 1)
        cost = TERM_COST + math.log(rivals) * len(term.basis.parents)
        if term.basis.form == "varying":
            cost += VARYING_COST
        return cost

    def log_posterior(self, estimate: Estimate) -> float:
        """Of the estimate's structure, up to a constant."""
        return estimate.log_marginal_likelihood - sum(map(self.prior_cost, estimate.terms))

    def best(self, *estimates: Estimate) -> Estimate:
        return max(estimates, key=self.log_posterior)

    def fit(
        self, conditioner: Conditioner, penalties: Mapping[SlotTerm, float], steps: int = SEARCH_STEPS
    ) -> Estimate | None:
        """Optimise from these weights, unless their loss is not finite. A term with no penalty given has its slot's."""
        penalties = {term: penalties.get(term, self._slot(term.slot).penalty) for term in conditioner.weights}
        start = estimate_at(self.problem, conditioner, penalties)
        if start is None:
            return None
        return optimise(self.problem, start, steps)

    def locate(self, conditioner: Conditioner) -> Estimate:
        """Fit these terms, and grow the location alone: while that is wrong, all else looks wrong too."""
        estimate = self.fit(conditioner, {})
        if estimate is None:
            raise NoiseIdError("The data overflow floating point. Look for wrong values that are far too large.")
        return self.only("location").grow(estimate)

    def only(self, growing: str) -> Search:
        """The search that adds terms to this slot alone."""
        closed = {name: replace(slot, forms=()) for name, slot in self.slots.items() if name != growing}
        return replace(self, slots={**self.slots, **closed})

    def grow(self, estimate: Estimate, rounds: int = SEARCH_ROUNDS, steps: int = SEARCH_STEPS) -> Estimate:
        """Stepwise selection: make the change that should gain most, keep it if it does gain, and repeat."""
        failed: set[SlotTerm] = set()
        proposals = None
        for _ in range(rounds):
            if self.problem.late:
                break
            if proposals is None:
                proposals = self._proposals(estimate)
            untried = {term: proposal for term, proposal in proposals.items() if term not in failed}
            if not untried:
                break
            first = next(iter(untried))
            if first in estimate.terms:
                trial = self._drop(estimate, first, steps)
            else:
                trial = self._add(estimate, _batch(untried), steps)
            if trial and self.log_posterior(trial) > self.log_posterior(estimate):
                estimate = trial
                proposals = None
            else:
                failed.add(first)
        return estimate

    def _proposals(self, estimate: Estimate) -> dict[SlotTerm, Proposal]:
        """The terms that it would seem to pay to add or to drop, in the order to try them."""
        proposals = {}
        for term, (gain, penalty) in additions(self.problem, estimate, {**self.slots, "hidden": HIDDEN}).items():
            proposals[term] = Proposal(gain - self.prior_cost(term), penalty)
        for term in estimate.terms:
            needed = term.slot == "hidden" or (term.basis == ONE and estimate.conditioner.varies(term.slot))
            if self.prior_cost(term) > 0 and not needed:
                proposals[term] = Proposal(self.prior_cost(term) - contribution(estimate, term), penalty=0)

        def order(term: SlotTerm) -> tuple[bool, float]:
            gain = proposals[term].gain
            can_wait = term.slot != "location" or gain < URGENT_GAIN
            return can_wait, -GAIN_DISCOUNTS.get(term.basis.form, OTHER_GAIN_DISCOUNT) * gain

        return {term: proposals[term] for term in sorted(proposals, key=order) if proposals[term].gain > 0}

    def _drop(self, estimate: Estimate, term: SlotTerm, steps: int) -> Estimate | None:
        weights = dict(estimate.conditioner.weights)
        del weights[term]
        return self.fit(replace(estimate.conditioner, weights=weights), estimate.penalties, steps)

    def _add(self, estimate: Estimate, terms: Mapping[SlotTerm, float], steps: int) -> Estimate | None:
        """Refit with these terms, each with its penalty and with the simpler terms that it refines."""
        old = estimate.conditioner
        penalties = dict(terms)
        for slot, basis in terms:
            has_main_effects = SlotTerm(slot, MAIN) in old.weights
            if basis.form == "varying":
                penalties.setdefault(SlotTerm(slot, Basis("product", *sorted(basis.parents))), SIMPLER_TERM_PENALTY)
            elif basis.form == "curve" and not has_main_effects:
                penalties.setdefault(SlotTerm(slot, Basis("line", basis.first)), SIMPLER_TERM_PENALTY)
            if not has_main_effects:
                penalties.setdefault(SlotTerm(slot, ONE), self._slot(slot).penalty)

        one_row = old.forward(self.problem.design.head(1))
        weights = dict(old.weights)
        for term in penalties:
            if term not in weights:
                weights[term] = np.zeros((self._slot(term.slot).size, len(one_row.features(term.basis))))
        return self.fit(replace(old, weights=weights), {**penalties, **estimate.penalties}, steps)

    def try_network(self, located: Estimate, grown: Estimate, seed: int) -> Estimate:
        """A network, started from the location alone, if that does better than all that was grown."""
        inputs = network_inputs(grown.terms)
        too_wide = any(grown.conditioner.parents[at].width * HIDDEN_UNITS > MOST_WEIGHTS for at in inputs)
        if not inputs or too_wide or self.problem.late:
            return grown
        start = with_network(located.conditioner, self.problem.design, inputs, np.random.default_rng(seed))
        variance = np.mean(start.weights[NETWORK_LOCATION] ** 2) + LEAST_NETWORK_VARIANCE
        rival = self.fit(start, {**located.penalties, NETWORK_LOCATION: 1 / variance}, NETWORK_STEPS)
        if rival and self.log_posterior(rival) > self.log_posterior(located) - NETWORK_DEFICIT:
            return self.best(grown, self.grow(rival))
        return grown

    def finish(self, estimate: Estimate, whole: FitProblem) -> Conditioner:
        """Carry a structure that was chosen on a sample over to all rows."""
        wider = replace(self, problem=whole.head(RECHECK_ROWS))
        if whole.design.rows > SEARCH_ROWS and not whole.late:
            estimate = wider._refit(estimate, CARRY_STEPS)
            estimate = wider.grow(estimate, RECHECK_ROUNDS, RECHECK_STEPS)
        if whole.design.rows > RECHECK_ROWS and not whole.late:
            estimate = replace(self, problem=whole)._refit(estimate, FINAL_STEPS)
        return replace(estimate.conditioner, limits=wider._limits(estimate.conditioner))

    def _refit(self, estimate: Estimate, steps: int) -> Estimate:
        """On this search's rows; or as it was, if its loss on them is not finite."""
        return self.fit(estimate.conditioner, estimate.penalties, steps) or estimate

    def _limits(self, conditioner: Conditioner) -> dict[str, Array]:
        """Only the location may extrapolate: a scale that did would soon overflow."""
        limits = {}
        for slot in sorted(self.slots):
            if slot == "location" or not conditioner.varies(slot):
                continue
            seen = np.concatenate([conditioner(design)[slot] for _, design in self.problem.chunks()], axis=1)
            low = seen.min(axis=1, keepdims=True)
            high = seen.max(axis=1, keepdims=True)
            margin = LIMIT_MARGIN * (high - low)
            limits[slot] = np.stack([low - margin, high + margin])
        return limits


def _batch(proposals: Mapping[SlotTerm, Proposal]) -> dict[SlotTerm, float]:
    """The first term, and with it any strong ones that feed the same slot from other parents; with their penalties."""
    first, *rest = proposals
    batch = {first: proposals[first].penalty}
    used = first.basis.parents
    if not used:
        return batch
    least_gain = max(BATCH_GAIN, proposals[first].gain / BATCH_RATIO)
    for term in rest:
        gain, penalty = proposals[term]
        is_addition = penalty != 0
        parents = term.basis.parents
        if is_addition and gain > least_gain and term.slot == first.slot and parents and parents.isdisjoint(used):
            batch[term] = penalty
            used |= parents
    return batch
