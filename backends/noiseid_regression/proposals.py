"""Foretell which changes to a conditioner would raise its marginal likelihood, without fitting any."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from noiseid.fitting.conditioner import LOCATION, NETWORK, Conditioner, ForwardPass, SlotTerm
from noiseid.fitting.encoding import MAIN, ONE, Basis, Design
from noiseid.model.kind import Array
from noiseid_regression.optimiser import Derivatives, Estimate, FitProblem, backpropagate, jacobian

BENDS = ("curve", "ripple", "product", "varying")
"""The forms of basis that are not straight."""
MOST_WEIGHTS = 120
"""In any one optional term."""
MOST_PAIRED_WIDTH = 30
"""A parent with more features than this enters no pair."""
MOST_PAIRS = 4
"""Of each form, the pairs of parents that get a full score test."""
TRIED_PENALTIES = np.logspace(-2, 7, 19)
"""A score test takes the best of these for the new weights."""
LEAST_POSTERIOR_VARIANCE = 1e-100
LEAST_NORM = 1e-12
"""These keep a division defined."""

HIDDEN_UNITS = 10
UNIT_STEEPNESS = 2.5
"""The standard deviation of a new hidden unit's input."""
MIMIC_RIDGE_SHARE = 1e-4
MIMIC_RIDGE = 1e-6
"""A new network is fitted to the bends that it replaces with a ridge: that share of the Gram diagonal, plus this."""


@dataclass(frozen=True)
class Slot:
    """A group of outputs that the likelihood understands, and takes to be zero when it is left out."""

    size: int
    forms: tuple[str, ...] = ()
    """Of the bases that may be added to it."""
    penalty: float = 1.0
    """On its constant, or on the location's main effects."""
    optional: bool = False


HIDDEN = Slot(HIDDEN_UNITS, ("line",), penalty=0.3)
NETWORK_LOCATION = SlotTerm("location", NETWORK)


class Proposal(NamedTuple):
    """What a change is expected to gain in log-probability, and for new weights the penalty that gets that."""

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


@dataclass
class _Moments:
    """Of a candidate's weights, summed over the rows: the gradient, the curvature, and that with the present ones."""

    slope: Array
    curvature: Array
    overlap: Array

    def __add__(self, other: _Moments) -> _Moments:
        return _Moments(self.slope + other.slope, self.curvature + other.curvature, self.overlap + other.overlap)


@np.errstate(all="ignore")
def additions(problem: FitProblem, estimate: Estimate, slots: Mapping[str, Slot]) -> dict[SlotTerm, Proposal]:
    """A score test for each term that could be added, allowing for what the present weights can mimic."""
    proposals = {}
    present_slope = estimate.root @ estimate.slope
    for term, moments in _candidate_moments(problem, estimate.conditioner, slots).items():
        # The present weights are profiled out, which leaves the Schur complement.
        shared = estimate.root @ moments.overlap
        curvature = moments.curvature - shared.T @ shared
        if not np.isfinite(curvature).all():
            continue
        penalties = np.array([slots[term.slot].penalty]) if term.basis == ONE else TRIED_PENALTIES
        proposals[term] = score_test(moments.slope - present_slope @ shared, curvature, penalties)
    return proposals


def _candidate_moments(
    problem: FitProblem, conditioner: Conditioner, slots: Mapping[str, Slot]
) -> dict[SlotTerm, _Moments]:
    candidates = None
    totals: dict[SlotTerm, _Moments] = {}
    for rows, design in problem.chunks():
        forward = conditioner.forward(design)
        # A slot that could be opened is handed over as zeros, to get its derivatives.
        idle = {name: np.zeros((slot.size, design.rows)) for name, slot in slots.items() if "one" in slot.forms}
        loss, derive = problem.likelihood(idle | forward.outputs, problem.values[rows])
        if not math.isfinite(loss):  # a structure that was chosen on a sample can fail on further rows
            return {}
        derivatives = backpropagate(conditioner, forward, derive())
        _, present = jacobian(conditioner.weights, derivatives, forward)
        if candidates is None:
            candidates = list(_candidates(slots, derivatives, forward, conditioner.weights))
        for term in candidates:
            slope, matrix = jacobian([term], derivatives, forward)
            moments = _Moments(slope, matrix @ matrix.T, present @ matrix.T)
            totals[term] = totals[term] + moments if term in totals else moments
    return totals


def contribution(estimate: Estimate, term: SlotTerm) -> float:
    """What a present term adds to the log marginal likelihood.

    This is the Savage-Dickey ratio: the prior over the posterior density of its weights at zero.
    """
    place = estimate.terms[term]
    root = estimate.root[:, place]
    variances, axes = np.linalg.eigh(root.T @ root)
    variances = np.maximum(variances, LEAST_POSTERIOR_VARIANCE)
    squared_distances = (estimate.flat[place] @ axes) ** 2 / variances
    return float((squared_distances + np.log(variances * estimate.ridge[place])).sum() / 2)


def _candidates(
    slots: Mapping[str, Slot], derivatives: Derivatives, forward: ForwardPass, present: Collection[SlotTerm]
) -> Iterator[SlotTerm]:
    for name, slot in slots.items():
        if name not in derivatives:
            continue
        bases = []
        if "one" in slot.forms:
            bases.append(ONE)
        if "network" in slot.forms and forward.activations is not None:
            bases.append(NETWORK)
        residuals = derivatives[name][0, 0]
        bases += candidate_bases(forward.design, slot.forms, residuals)
        for basis in bases:
            if SlotTerm(name, basis) in present:
                continue
            if basis.form == "ripple" and SlotTerm(name, Basis("curve", basis.first)) not in present:
                continue  # the coarse spline comes first
            if slot.size * len(forward.features(basis)) <= MOST_WEIGHTS:
                yield SlotTerm(name, basis)


def candidate_bases(design: Design, forms: Collection[str], residuals: Array, most: int = MOST_PAIRS) -> list[Basis]:
    """The bases of these forms that deserve a trial: each parent's own, and the pairs most like the residuals."""
    bases = []
    for position, parent in enumerate(design.parents):
        own_forms = ("line", "curve", "ripple") if parent.knots else ("line",)
        bases += [Basis(form, position) for form in own_forms if form in forms]
    if "product" in forms:
        bases += _pairs(design, residuals, most, varying="varying" in forms)
    return bases


def _pairs(design: Design, residuals: Array, most: int, varying: bool) -> list[Basis]:
    """Screen all pairs of parents at once, by a score test of each product of two features."""
    narrow = [position for position, parent in enumerate(design.parents) if parent.width <= MOST_PAIRED_WIDTH]
    if not narrow:
        return []
    lines = np.concatenate([design[Basis("line", position)] for position in narrow])
    starts = np.cumsum([0] + [design.parents[position].width for position in narrow[:-1]])

    def screen(factors: Array) -> Array:
        """For each pair, its products' chi-squared statistics less their means under chance."""
        weighted = factors * residuals
        statistics = (weighted @ lines.T) ** 2 / (weighted**2 @ (lines**2).T + LEAST_NORM) - 1
        by_first = np.add.reduceat(statistics, starts, axis=0)
        return np.asarray(np.add.reduceat(by_first, starts, axis=1))

    def ranked(form: str, scores: Array) -> Iterator[Basis]:
        for place in np.argsort(-scores, axis=None):
            row, column = divmod(place, len(narrow))
            basis = Basis(form, narrow[row], narrow[column])
            if _distinct_pair(basis, design):
                yield basis

    scores = screen(lines)
    pairs = list(islice(ranked("product", scores), most))
    if varying and len(narrow) > 1:
        even, odd = _simple_bends(lines)
        scores += screen(even) + screen(odd)
        pairs += islice(ranked("varying", scores), most)
    return pairs


def _distinct_pair(basis: Basis, design: Design) -> bool:
    """Whether the basis is more than a line, and no other's mirror image."""
    can_bend = bool(design.parents[basis.first].knots)
    if basis.form == "varying":
        return can_bend and basis.first != basis.second
    if basis.first == basis.second:
        return can_bend
    return basis.first < basis.second


def _simple_bends(lines: Array) -> tuple[Array, Array]:
    """One even and one odd bend of each line, which stand in for a whole curve. Neither has a straight part."""
    odd = np.tanh(2 * lines)
    even = odd**2 - np.mean(odd**2, axis=1, keepdims=True)
    slopes = (odd * lines).sum(axis=1) / ((lines**2).sum(axis=1) + LEAST_NORM)
    return even, odd - lines * slopes[:, None]


def network_inputs(terms: Collection[SlotTerm]) -> set[int]:
    """The parents on which a network might do better than these terms."""
    bends = [basis for slot, basis in terms if slot == "location" and basis.form in BENDS]
    bent = _parents_of(bends)
    if len(bends) > 1 and len(bent) > 1:
        interacting = _parents_of([basis for basis in bends if len(basis.parents) > 1])
        return interacting or bent
    # A step outruns any fixed curve.
    stepped = _parents_of([basis for basis in bends if basis.form == "ripple"])
    if stepped:
        return stepped
    # An interaction of three passes for a scale that bends with each.
    in_scale = _parents_of([basis for slot, basis in terms if slot == "scale" and basis.form in BENDS])
    return in_scale if len(in_scale) > 1 else set()


def _parents_of(bases: list[Basis]) -> set[int]:
    return {parent for basis in bases for parent in basis.parents}


def with_network(old: Conditioner, design: Design, inputs: set[int], rng: np.random.Generator) -> Conditioner:
    """A conditioner in which a hidden layer mimics and replaces the location's bends in these parents."""
    kept = {}
    wanted = np.zeros((1, design.rows))
    for term, weights in old.weights.items():
        slot, basis = term
        if slot == "location" and basis.first in inputs and basis.first != basis.second:
            wanted += weights @ design[basis]
        else:
            kept[term] = weights

    hidden = _hidden_layer(design, inputs, rng)
    activations = Conditioner(old.parents, hidden).forward(design).features(NETWORK)
    features = np.concatenate([activations, design[MAIN]])
    gram = features @ features.T
    ridge = np.diag(MIMIC_RIDGE_SHARE * gram.diagonal() + MIMIC_RIDGE)
    solved = np.linalg.solve(gram + ridge, features @ wanted.T).T
    kept[LOCATION] = kept[LOCATION] + solved[:, HIDDEN_UNITS:]
    kept[NETWORK_LOCATION] = solved[:, :HIDDEN_UNITS]
    return replace(old, weights=kept | hidden)


def _hidden_layer(design: Design, inputs: set[int], rng: np.random.Generator) -> dict[SlotTerm, Array]:
    """Each unit bends at a row of the data, in a random direction."""
    rows = rng.integers(design.rows, size=HIDDEN_UNITS)
    biases = np.zeros((HIDDEN_UNITS, 1))
    layer = {SlotTerm("hidden", ONE): biases}
    for position in sorted(inputs):
        line = Basis("line", position)
        weights = rng.normal(0, UNIT_STEEPNESS / math.sqrt(len(inputs)), (HIDDEN_UNITS, len(design[line])))
        biases[:, 0] -= (weights * design[line][:, rows].T).sum(axis=1)
        layer[SlotTerm("hidden", line)] = weights
    return layer
