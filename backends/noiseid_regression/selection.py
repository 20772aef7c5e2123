"""Grow a conditioner by some terms at a time, for as long as the structure's posterior probability rises."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.conditioner import NETWORK, Conditioner, SlotTerm
from noiseid.fitting.encoding import CHUNK_ROWS, MAIN, ONE, Basis
from noiseid.fitting.forest import Forest
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array
from noiseid_regression.boosting import Objective, boost, least_gain
from noiseid_regression.candidates import Slot
from noiseid_regression.optimiser import Estimate, FitProblem, estimate_at, optimise
from noiseid_regression.proposals import additions, pruned

SEARCH_ROWS = CHUNK_ROWS
"""The rows on which a structure is chosen."""
RECHECK_ROWS = 8 * CHUNK_ROWS
"""The rows on which that choice is amended, and trees are boosted."""

# The effort. A round tries one change of structure, and a step is one of the optimiser's.
SEARCH_ROUNDS = 4
SEARCH_STEPS = 8
RECHECK_ROUNDS = 2
RECHECK_STEPS = 3
TREE_STEPS = 4
"""To allow for trees."""
FINAL_STEPS = 2
"""On all the rows."""

# The prior over structures, as minus the log of a term's prior odds.
TERM_COST = 1.5
"""Of any optional term. Each parent that it names adds the log of the number of parents."""
FORM_COSTS = {"varying": 4, "lines": 2, "moderated": 2, "exponential": 8}
"""The further cost of some forms. An exponential fixes its index's scale, so it gives some of the bonus back."""
SYMMETRY_BONUS = 12.0
"""For a network or an index. Laplace's method sees one mode, and reordered or rescaled weights give many more."""

SIMPLER_TERM_PENALTY = 10
"""The first penalty of a term that is added only because a more flexible one refines it."""
LIMIT_MARGIN = 0.25
"""A slot other than the location may pass the range of its outputs by this share of that."""

HIDDEN = Slot(10, ("line",), penalty=0.3, room=130)
"""A network's hidden units."""


@dataclass(frozen=True)
class Search:
    """The structures that the slots allow, and the way through them."""

    problem: FitProblem
    slots: Mapping[str, Slot]
    forest: Forest | None = None
    """Its predictions out of fold are the problem's offsets."""

    def _slot(self, name: str) -> Slot:
        return self.slots.get(name, HIDDEN)

    def prior_cost(self, term: SlotTerm) -> float:
        """Minus the log of the term's prior odds: the more rivals it has, the more it must show."""
        if term.slot == "index":
            # It stands in for the main effects, whose far wider prior must not decide between the two.
            features = self.problem.design.width - 1
            return features / 2 * math.log(max(features / self.slots["location"].penalty, 1)) - SYMMETRY_BONUS
        if term.basis in (ONE, MAIN) and not self._slot(term.slot).optional:
            return 0.0
        if term.basis == NETWORK:
            return -SYMMETRY_BONUS
        rivals = max(len(self.problem.design.parents), 1)
        return TERM_COST + math.log(rivals) * len(term.basis.parents) + FORM_COSTS.get(term.basis.form, 0)

    def log_posterior(self, estimate: Estimate | None) -> float:
        """Of the estimate's structure, up to a constant."""
        if estimate is None:
            return -math.inf
        return estimate.log_marginal_likelihood - sum(map(self.prior_cost, estimate.terms))

    def best(self, first: Estimate, *others: Estimate | None) -> Estimate:
        return max([first, *filter(None, others)], key=self.log_posterior)

    def fit(
        self, conditioner: Conditioner, penalties: Mapping[SlotTerm, float], steps: int = SEARCH_STEPS
    ) -> Estimate | None:
        """Optimise from these weights, unless their loss is not finite. A term with no penalty given has its slot's."""
        penalties = {term: penalties.get(term, self._slot(term.slot).penalty) for term in conditioner.weights}
        start = estimate_at(self.problem, conditioner, penalties)
        if start is None:
            return None
        return optimise(self.problem, start, steps)

    def refit(self, estimate: Estimate, steps: int = RECHECK_STEPS) -> Estimate:
        """On this search's rows; or as it was, if its loss on them is not finite."""
        return self.fit(estimate.conditioner, estimate.penalties, steps) or estimate

    def locate(self, conditioner: Conditioner, penalties: Mapping[SlotTerm, float]) -> Estimate:
        """Fit these terms, and grow the location alone: while that is wrong, all else looks wrong too."""
        estimate = self.fit(conditioner, penalties)
        if estimate is None:
            raise NoiseIdError("The data overflow floating point. Look for wrong values that are far too large.")
        return self.only("location").grow(estimate)

    def only(self, growing: str) -> Search:
        """The search that adds terms to this slot alone."""
        closed = {name: replace(slot, forms=()) for name, slot in self.slots.items() if name != growing}
        return replace(self, slots={**self.slots, **closed})

    def grow(self, estimate: Estimate, rounds: int = SEARCH_ROUNDS, steps: int = SEARCH_STEPS) -> Estimate:
        """Stepwise selection: drop and add the terms that should gain by it, keep that if it does gain, and repeat."""
        failed: set[SlotTerm] = set()
        for _ in range(rounds):
            if self.problem.late:
                break
            kept = pruned(estimate, self._droppable(estimate, failed))
            dropped = estimate.terms.keys() - kept.weights.keys()
            terms = additions(self.problem, estimate, {**self.slots, "hidden": HIDDEN}, self.prior_cost, failed)
            if not terms and not dropped:
                break
            better = self.best(estimate, self._refit_with(kept, terms, estimate, steps))
            if better is estimate:
                failed |= dropped
                first = dict(list(terms.items())[:1])
                if first and (dropped or first != terms):  # the best addition may gain alone
                    better = self.best(estimate, self._refit_with(estimate.conditioner, first, estimate, steps))
                if better is estimate:
                    failed.update(first)
            estimate = better
        return estimate

    def _droppable(self, estimate: Estimate, failed: set[SlotTerm]) -> dict[SlotTerm, float]:
        """The terms that the others can do without, with their costs."""
        conditioner = estimate.conditioner
        inputs = [term for term in estimate.terms if term.slot == "hidden" and term.basis != ONE]
        needed = {*failed, *sorted(inputs, key=estimate.penalties.__getitem__)[:2]}  # a network keeps its main inputs
        for term in estimate.terms:
            constant = term.basis == ONE and conditioner.varies(term.slot)
            # The loss is far from quadratic in an index and its bends together.
            bends_index = term.slot == "location" and len(conditioner.parents) in term.basis.parents
            if constant or bends_index or term.slot == "index":
                needed.add(term)
            needed.update(_simpler(term))
        costs = {term: self.prior_cost(term) for term in estimate.terms if term not in needed}
        return {term: cost for term, cost in costs.items() if cost > 0}

    def _refit_with(
        self, kept: Conditioner, terms: Mapping[SlotTerm, float], estimate: Estimate, steps: int
    ) -> Estimate | None:
        """With these terms, each with its penalty and with the simpler terms that it refines."""
        penalties = dict(terms)
        for term in terms:
            for simpler in _simpler(term):
                penalties.setdefault(simpler, SIMPLER_TERM_PENALTY)
            if term.slot != "location":
                penalties.setdefault(SlotTerm(term.slot, ONE), self._slot(term.slot).penalty)

        one_row = kept.forward(self.problem.design.head(1))
        weights = dict(kept.weights)
        for term in penalties:
            if term not in weights:
                outputs = len(weights.get(SlotTerm(term.slot, ONE), ())) or self._slot(term.slot).size
                weights[term] = np.zeros((outputs, len(one_row.features(term.basis))))
        return self.fit(replace(kept, weights=weights), {**penalties, **estimate.penalties}, steps)

    def carry(self, estimate: Estimate, whole: FitProblem) -> tuple[Search, Estimate]:
        """Amend a structure that was chosen on a sample, on up to RECHECK_ROWS."""
        if whole.design.rows <= SEARCH_ROWS or whole.late:
            return self, estimate
        wider = replace(self, problem=whole.head(RECHECK_ROWS))
        estimate = wider.refit(estimate)
        if whole.design.rows > 2 * SEARCH_ROWS:
            estimate = wider.grow(estimate, RECHECK_ROUNDS, RECHECK_STEPS)
        return wider, estimate

    def outputs(self, estimate: Estimate) -> dict[str, Array]:
        """For every row."""
        chunks = [estimate.conditioner(design) for _, design in self.problem.chunks()]
        return {slot: np.hstack([chunk[slot] for chunk in chunks]) for slot in chunks[0]}

    def try_trees(self, estimate: Estimate, objective: Objective, seed: int) -> tuple[Search, Estimate]:
        """Add boosted trees to the location, if the fit gains once it allows for what they predict out of fold."""
        problem = self.problem
        boosted = boost(problem.design, self.outputs(estimate)["location"], objective, seed, problem.deadline)
        if boosted is None:
            return self, estimate
        search = Search(replace(problem, offsets=boosted.held_out), self.slots, boosted.forest)
        rival = search.fit(estimate.conditioner, estimate.penalties, TREE_STEPS)
        if rival and self.log_posterior(rival) > self.log_posterior(estimate) + least_gain(problem.design.rows):
            return search, rival
        return self, estimate

    def finish(self, estimate: Estimate, whole: FitProblem) -> Conditioner:
        """With the trees; or if there are none, with the weights that all the rows give."""
        if whole.design.rows > self.problem.design.rows and self.forest is None and not whole.late:
            estimate = replace(self, problem=whole).refit(estimate, FINAL_STEPS)
        return replace(estimate.conditioner, limits=self._limits(estimate.conditioner), forest=self.forest)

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


def _simpler(term: SlotTerm) -> list[SlotTerm]:
    """The straight term that this one bends, if the location's main effects are not that. It comes and stays too."""
    slot, basis = term
    if basis.form == "varying":
        return [SlotTerm(slot, Basis("product", *sorted(basis.parents)))]
    if basis.form == "curve" and slot != "location":
        return [SlotTerm(slot, Basis("line", basis.first))]
    return []
