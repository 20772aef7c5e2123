"""Foretell which changes to a conditioner would raise its marginal likelihood, without fitting any.

Near an estimate the loss is about quadratic in all weights, present or not. So many terms can be chosen, each
allowing for those before it, from one pass over the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noiseid.fitting.conditioner import Conditioner, ForwardPass, SlotTerm
from noiseid.fitting.encoding import MAIN, ONE
from noiseid.model.kind import Array
from noiseid_regression.candidates import Slot, candidates
from noiseid_regression.derivatives import Derivatives, Moments, backpropagate, moments
from noiseid_regression.optimiser import Estimate, FitProblem

TRIED_PENALTIES = np.logspace(-2, 7, 19)
"""A score test takes the best of these for the new weights."""
SHORTLIST_WEIGHTS = 220
"""Candidates with more weights than this in all are first screened one by one."""
BLOCKS = ("lines", "moderated")
"""The forms that hold a weak effect of every parent."""
MOST_ADDITIONS = 10
"""In one round."""
GAIN_RATIO = 30
"""A term is added along with the best one unless that should gain over this many times as much."""
GAIN_DISCOUNTS = {"curve": 0.9, "ripple": 0.9, "varying": 0.5}
"""Where much is left to explain, a flexible basis outscores a simple one that would do as well. These offset that."""
LEAST_POSTERIOR_VARIANCE = 1e-100
"""Keeps a division defined."""

PriorCost = Callable[[SlotTerm], float]


class Proposal(NamedTuple):
    """What new weights are expected to gain in log-probability, and the penalty that gets that."""

    gain: float
    penalty: float


def score_test(slope: Array, curvature: Array, penalties: Array = TRIED_PENALTIES) -> Proposal:
    """The most that new weights can add to the log marginal likelihood, if the loss is quadratic in them."""
    eigenvalues, axes = np.linalg.eigh(curvature)
    prior = penalties[:, None]
    posterior = np.maximum(eigenvalues.ravel(), 0) + prior
    along_axes = (slope[..., None, :] @ axes).ravel()
    gains = (along_axes**2 / posterior - np.log(posterior / prior)).sum(axis=1) / 2
    return Proposal(float(gains.max()), float(penalties[gains.argmax()]))


@np.errstate(all="ignore")
def additions(
    problem: FitProblem,
    estimate: Estimate,
    slots: Mapping[str, Slot],
    cost: PriorCost,
    failed: Collection[SlotTerm],
) -> dict[SlotTerm, float]:
    """The terms that it should pay to add, best first, each with its penalty."""
    conditioner = estimate.conditioner
    present = len(estimate.flat)
    room = {name: slot.room for name, slot in slots.items()}
    for (name, basis), weights in conditioner.weights.items():
        if basis not in (ONE, MAIN):
            room[name] -= weights.size
    sizes: dict[SlotTerm, int] = {}
    slope = curvature = np.zeros(())
    for rows, design in problem.chunks():
        forward = conditioner.forward(design)
        # A slot that could be opened is handed over as zeros, to get its derivatives.
        idle = {name: np.zeros((slot.size, design.rows)) for name, slot in slots.items() if slot.opens}
        loss, derive = problem.loss(idle | forward.outputs, rows)
        if not math.isfinite(loss):  # a structure that was chosen on a sample can fail on further rows
            return {}
        derivatives = backpropagate(conditioner, forward, derive())
        if not rows.start:
            sizes = _shortlist(slots, derivatives, forward, {*conditioner.weights, *failed}, cost, room)
        chunk = moments([*conditioner.weights, *sizes], derivatives, forward)
        slope = slope + chunk.gradient[present:]
        curvature = curvature + chunk.curvature[:, present:]
    if not sizes or not np.isfinite(curvature).all():
        return {}
    # The present weights are profiled out, which leaves the Schur complement.
    shared = estimate.root @ curvature[:present]
    profiled = Moments(slope - estimate.root @ estimate.slope @ shared, curvature[present:] - shared.T @ shared)
    ends = np.cumsum(list(sizes.values()))
    places = {term: slice(end - sizes[term], end) for term, end in zip(sizes, ends, strict=True)}
    # A block of weak effects outscores any one strong term, so it must beat all of those together.
    few = {term: place for term, place in places.items() if term.basis.form not in BLOCKS}
    choices = [_forward_selection(profiled, few, slots, cost, room)]
    if len(few) < len(places):
        choices.append(_forward_selection(profiled, places, slots, cost, room))
    chosen = max(choices, key=lambda choice: sum(proposal.gain for proposal in choice.values()))
    return {term: proposal.penalty for term, proposal in chosen.items()}


def _shortlist(
    slots: Mapping[str, Slot],
    derivatives: Derivatives,
    forward: ForwardPass,
    excluded: Collection[SlotTerm],
    cost: PriorCost,
    room: Mapping[str, int],
) -> dict[SlotTerm, int]:
    """The likeliest candidates, with their numbers of weights."""
    terms = candidates(slots, derivatives, forward, excluded)
    sizes = {term: len(derivatives[term.slot]) * len(forward.features(term.basis)) for term in terms}
    sizes = {term: size for term, size in sizes.items() if size <= room[term.slot] or term.basis == ONE}
    if sum(sizes.values()) <= SHORTLIST_WEIGHTS:
        return sizes
    gains = {}
    for term in sizes:
        alone = moments([term], derivatives, forward)
        if term.basis == ONE:  # the other slots mimic most of a shape, so it scores little alone
            gains[term] = math.inf
        elif np.isfinite(alone.curvature).all():
            gains[term] = score_test(*alone).gain - cost(term) / 2
    shortlist: dict[SlotTerm, int] = {}
    for term in sorted(gains, key=gains.__getitem__, reverse=True):
        if sum(shortlist.values()) + sizes[term] <= SHORTLIST_WEIGHTS:
            shortlist[term] = sizes[term]
    return shortlist


def _forward_selection(
    quadratic: Moments,
    places: Mapping[SlotTerm, slice],
    slots: Mapping[str, Slot],
    cost: PriorCost,
    room: Mapping[str, int],
) -> dict[SlotTerm, Proposal]:
    slope, curvature = quadratic
    chosen: dict[SlotTerm, Proposal] = {}
    least_gain = 0.0
    left = dict(room)
    while len(chosen) < MOST_ADDITIONS:
        proposals = {}
        for term, place in places.items():
            penalties = np.array([slots[term.slot].penalty]) if term.basis == ONE else TRIED_PENALTIES
            gain, penalty = score_test(slope[place], curvature[place, place], penalties)
            if gain - cost(term) > least_gain:
                proposals[term] = Proposal(gain - cost(term), penalty)
        if not proposals:
            break
        best, proposal = max(
            proposals.items(), key=lambda item: GAIN_DISCOUNTS.get(item[0].basis.form, 1) * item[1].gain
        )
        chosen[best] = proposal
        least_gain = max(least_gain, proposal.gain / GAIN_RATIO)

        place = places[best]
        own = curvature[place, place] + proposal.penalty * np.eye(place.stop - place.start)
        mimicry = np.linalg.solve(own, curvature[place])
        slope = slope - slope[place] @ mimicry
        curvature = curvature - curvature[:, place] @ mimicry
        left[best.slot] -= len(own)
        places = {term: places[term] for term in proposals if term != best and left[term.slot] > 0}
    return chosen


def pruned(estimate: Estimate, costs: Mapping[SlotTerm, float]) -> Conditioner:
    """Less any of these terms that add less than their cost, with the other weights moved to make up for them."""
    mean = estimate.flat
    covariance = estimate.root.T @ estimate.root
    dropped: set[SlotTerm] = set()
    while True:
        losses = {}
        for term in costs.keys() - dropped:
            place = estimate.terms[term]
            losses[term] = costs[term] - _contribution(mean[place], covariance[place, place], estimate.penalties[term])
        costs = {term: costs[term] for term in costs if losses.get(term, 0) > 0}
        if not costs:
            break
        worst = max(costs, key=losses.__getitem__)
        dropped.add(worst)
        place = estimate.terms[worst]
        regression, *_ = np.linalg.lstsq(covariance[place, place], covariance[place])
        mean = mean - mean[place] @ regression
        covariance = covariance - covariance[:, place] @ regression
    moved = estimate.at(mean)
    return replace(moved, weights={term: each for term, each in moved.weights.items() if term not in dropped})


def _contribution(mean: Array, covariance: Array, penalty: float) -> float:
    """What some weights add to the log marginal likelihood.

    This is the Savage-Dickey ratio: their prior over their posterior density at zero.
    """
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, LEAST_POSTERIOR_VARIANCE)
    return float(((mean @ axes) ** 2 / variances + np.log(variances * penalty)).sum() / 2)
