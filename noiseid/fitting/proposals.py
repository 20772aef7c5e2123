"""Foretell which changes to a conditioner would raise its evidence, without fitting any."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from noiseid.fitting.conditioner import LOCATION, NETWORK, Conditioner, Term
from noiseid.fitting.encoding import ONE, Block, Design
from noiseid.fitting.optimiser import Derivatives, Estimate, Problem, differentiate, jacobian
from noiseid.model.kind import Array

BENDS = ("curve", "ripple", "product", "varying")
UNITS = 10
MOST_WEIGHTS = 120
"""In any one optional term."""
PENALTIES = np.logspace(-2, 7, 19)


@dataclass(frozen=True)
class Slot:
    """A group of outputs that the likelihood understands, and takes to be zero when it is left out."""

    size: int
    reach: tuple[str, ...] = ()
    """The types of block that may feed it."""
    penalty: float = 1.0
    """On its constant, or on the location's main effects."""
    optional: bool = False


HIDDEN = Slot(UNITS, ("line",), 0.3)


class Promise(NamedTuple):
    gain: float
    penalty: float


@np.errstate(all="ignore")
def additions(problem: Problem, estimate: Estimate, slots: Mapping[str, Slot]) -> dict[Term, Promise]:
    """A score test for each term that could be added, allowing for what the present weights can mimic."""
    conditioner, candidates = estimate.conditioner, None
    sums: dict[Term, list[Array]] = {}
    for rows, design in problem.chunks():
        outputs = conditioner(design)
        idle = {name: np.zeros((slot.size, design.rows)) for name, slot in slots.items() if "one" in slot.reach}
        loss, derive = problem.likelihood(idle | outputs, problem.values[rows])
        if not math.isfinite(loss):  # a structure that was chosen on a sample can fail on further rows
            return {}
        derivatives = differentiate(conditioner, outputs, derive)
        _, present = jacobian(conditioner.weights, derivatives, design)
        if candidates is None:
            candidates = list(_candidates(slots, derivatives, design, conditioner.weights))
        for term in candidates:
            slope, matrix = jacobian([term], derivatives, design)
            parts = [slope, matrix @ matrix.T, present @ matrix.T]
            sums[term] = [a + b for a, b in zip(sums[term], parts, strict=True)] if term in sums else parts
    found, unspent = {}, estimate.root @ estimate.slope
    for term, (slope, curvature, overlap) in sums.items():
        shared = estimate.root @ overlap
        if np.isfinite(fresh := curvature - shared.T @ shared).all():
            penalties = np.array([slots[term[0]].penalty]) if term[1] == ONE else PENALTIES
            found[term] = promise(slope - unspent @ shared, fresh, penalties)
    return found


def contribution(estimate: Estimate, term: Term) -> float:
    """What a present term adds to the evidence: its prior over its posterior density at zero."""
    span = estimate.spans[term]
    variances, axes = np.linalg.eigh(estimate.root[:, span].T @ estimate.root[:, span])
    variances = np.maximum(variances, 1e-100)
    return float(((estimate.flat[span] @ axes) ** 2 / variances + np.log(variances * estimate.ridge[span])).sum() / 2)


def promise(slope: Array, curvature: Array, penalties: Array = PENALTIES) -> Promise:
    """The most that new weights can add to the evidence of a quadratic loss, and the penalty that gets it."""
    strengths, axes = np.linalg.eigh(curvature)
    total = np.maximum(strengths.ravel(), 0) + penalties[:, None]
    gains = ((slope[..., None, :] @ axes).ravel() ** 2 / total - np.log(total / penalties[:, None])).sum(axis=1) / 2
    return Promise(float(gains.max()), float(penalties[gains.argmax()]))


def _candidates(
    slots: Mapping[str, Slot], derivatives: Derivatives, design: Design, present: Collection[Term]
) -> Iterator[Term]:
    for name in (name for name in slots if name in derivatives):
        for block in blocks(design, slots[name].reach, derivatives[name][0, 0]):
            early = block[0] == "ripple" and (name, ("curve", block[1], -1)) not in present
            if not early and (name, block) not in present and slots[name].size * len(design[block]) <= MOST_WEIGHTS:
                yield name, block


def blocks(design: Design, kinds: Collection[str], residuals: Array, most: int = 4) -> Iterator[Block]:
    """The blocks of these types that deserve a trial: of the many pairs, those most like the residuals."""
    parents = design.parents
    yield from [ONE] * ("one" in kinds) + [NETWORK] * ("network" in kinds and NETWORK in design)
    for i, parent in enumerate(parents):
        own = ("line", "curve", "ripple") if parent.knots else ("line",)
        yield from ((kind, i, -1) for kind in own if kind in kinds)
    narrow = [i for i, parent in enumerate(parents) if parent.width <= MOST_WEIGHTS // 4]
    if "product" not in kinds or not narrow:
        return
    lines = np.concatenate([design["line", i, -1] for i in narrow])
    starts = np.cumsum([0] + [parents[i].width for i in narrow[:-1]])

    def likeness(first: Array) -> Array:
        weighted = first * residuals
        scores = (weighted @ lines.T) ** 2 / (weighted**2 @ (lines**2).T + 1e-12) - 1
        return np.asarray(np.add.reduceat(np.add.reduceat(scores, starts, axis=0), starts, axis=1))

    def best(kind: str, scores: Array, allowed: Callable[[int, int], bool]) -> Iterator[Block]:
        pairs = ((narrow[k // len(narrow)], narrow[k % len(narrow)]) for k in np.argsort(-scores, axis=None))
        return islice(((kind, i, j) for i, j in pairs if allowed(i, j)), most)

    scores = likeness(lines)
    yield from best("product", scores, lambda i, j: i < j or (i == j and bool(parents[i].knots)))
    if "varying" in kinds and len(narrow) > 1:
        # One even and one odd bend stand in for a whole curve.
        odd = np.tanh(2 * lines)
        even = odd**2 - np.mean(odd**2, axis=1, keepdims=True)
        odd -= lines * ((odd * lines).sum(axis=1) / ((lines**2).sum(axis=1) + 1e-12))[:, None]
        scores += likeness(even) + likeness(odd)
        yield from best("varying", scores, lambda i, j: i != j and bool(parents[i].knots))


def entangled(terms: Collection[Term]) -> set[int]:
    """The parents on which a network might do better than these terms."""

    def involved(slot: str, kinds: Collection[str]) -> list[set[int]]:
        return [{i, j} - {-1} for owner, (kind, i, j) in terms if owner == slot and kind in kinds]

    bent, swaying = involved("location", BENDS), set().union(*involved("scale", BENDS))
    if len(bent) > 1 and len(parents := set().union(*bent)) > 1:
        return set().union(*(pair for pair in bent if len(pair) > 1)) or parents
    # A step outruns any fixed curve, and an interaction of three passes for a scale that bends with each.
    return set().union(*involved("location", ["ripple"])) or (swaying if len(swaying) > 1 else set())


def network(old: Conditioner, design: Design, inputs: set[int], rng: np.random.Generator) -> Conditioner:
    """A conditioner in which a hidden layer mimics and replaces the location's bends in these parents."""
    replaced = [
        (slot, (kind, i, j)) for slot, (kind, i, j) in old.weights if slot == "location" and i in inputs and i != j
    ]
    # Each unit bends at a row of the data, in a random direction.
    rows, hidden = rng.integers(design.rows, size=UNITS), {("hidden", ONE): np.zeros((UNITS, 1))}
    for line in [("line", i, -1) for i in sorted(inputs)]:
        hidden["hidden", line] = rng.normal(0, 2.5 / math.sqrt(len(inputs)), (UNITS, len(design[line])))
        hidden["hidden", ONE][:, 0] -= (hidden["hidden", line] * design[line][:, rows].T).sum(axis=1)
    wanted = sum((old.weights[term] @ design[term[1]] for term in replaced), np.zeros((1, design.rows)))
    Conditioner(old.parents, hidden)(design)
    features = np.concatenate([design[NETWORK], design[LOCATION[1]]])
    gram = features @ features.T
    solved = np.linalg.solve(gram + np.diag(1e-4 * gram.diagonal() + 1e-6), features @ wanted.T).T
    weights = {term: each for term, each in old.weights.items() if term not in replaced}
    weights |= {LOCATION: weights[LOCATION] + solved[:, UNITS:], ("location", NETWORK): solved[:, :UNITS]}
    return replace(old, weights=weights | hidden)
