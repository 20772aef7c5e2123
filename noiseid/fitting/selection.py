"""Grow a conditioner term by term, for as long as the evidence rises."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from noiseid.fitting.conditioner import LOCATION, NETWORK, Conditioner, Term
from noiseid.fitting.encoding import CHUNK, ONE, Block, Design
from noiseid.fitting.optimiser import (
    Derivatives,
    Estimate,
    Problem,
    differentiate,
    jacobian,
    measure,
    optimise,
)
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array

SAMPLE = CHUNK
"""The rows on which a structure is chosen."""
RECHECK = 8 * CHUNK
"""The rows on which that choice is amended."""
BENDS = ("curve", "product", "network")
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


@dataclass(frozen=True)
class Search:
    """The structures that the slots allow, and the way through them."""

    problem: Problem
    slots: Mapping[str, Slot]

    def fixed(self, term: Term) -> bool:
        return term == LOCATION or term[1] == ONE

    def cost(self, term: Term) -> float:
        """Minus the log of the term's prior odds: the more rivals it has, the more it must show."""
        slot, (kind, i, j) = term
        if slot == "hidden" or (self.fixed(term) and not self.slots[slot].optional):
            return 0.0
        return 2.5 + math.log(len(self.problem.design.parents) or 1) * ((i >= 0) + (j >= 0 and i != j))

    def worth(self, estimate: Estimate | None) -> float:
        return estimate.evidence - sum(map(self.cost, estimate.spans)) if estimate else -math.inf

    def fit(
        self, conditioner: Conditioner, penalties: Mapping[Term, float], steps: int = 15
    ) -> Estimate | None:
        """Optimise from these weights. A term with no penalty given has its slot's."""
        penalties = {t: penalties.get(t) or self.slots[t[0]].penalty for t in conditioner.weights}
        start = measure(self.problem, conditioner, penalties)
        return start and optimise(self.problem, start, self.fixed, steps)

    def start(self, conditioner: Conditioner) -> Estimate:
        if not (estimate := self.fit(conditioner, {})):
            raise NoiseIdError(
                "The data overflow floating point. Look for wrong values that are far too large."
            )
        return estimate

    def explore(self, estimate: Estimate, seed: int) -> Estimate:
        """Grow a structure, and see whether a network does better."""
        return self.challenge(self.grow(estimate), seed)

    def challenge(self, estimate: Estimate, seed: int) -> Estimate:
        rival = self.network(estimate, np.random.default_rng(seed))
        if rival and self.worth(rival) > self.worth(estimate) - 10:
            return self.best(estimate, self.grow(rival))
        return estimate

    def change(
        self, estimate: Estimate, add: Mapping[Term, float], drop: Callable[[Term], bool], steps: int = 15
    ) -> Estimate | None:
        """Refit with some terms added, at zero and with these penalties, and others dropped."""
        old = estimate.conditioner
        weights = {term: each for term, each in old.weights.items() if not drop(term)}
        _, design = next(iter(self.problem.chunks()))
        old(design)
        for slot, block in add:
            size = UNITS if slot == "hidden" else self.slots[slot].size
            weights.setdefault((slot, ONE if slot != "location" else LOCATION[1]), np.zeros((size, 1)))
            weights[slot, block] = np.zeros((size, len(design[block])))
        if not any(block == NETWORK for _, block in weights):
            weights = {term: each for term, each in weights.items() if term[0] != "hidden"}
        return self.fit(replace(old, weights=weights), {**estimate.penalties, **add}, steps)

    def grow(self, estimate: Estimate, rounds: int = 14, steps: int = 15) -> Estimate:
        """Make the most promising change, keep it if it pays, and repeat."""
        failed: set[Term] = set()
        gains = self._gains(estimate)
        for _ in range(rounds):
            hopeful = {term: gain for term, gain in gains.items() if gain[0] > 0 and term not in failed}
            if not hopeful or self.problem.late:
                break
            # A wrong location makes all else look wrong too, so it goes first.
            best, *rest = sorted(hopeful, key=lambda t: -hopeful[t][0] * (4 if t[0] == "location" else 1))
            if best in estimate.spans:
                trial = self.change(estimate, {}, best.__eq__, steps)
            else:
                batch, used = {best: hopeful[best][1]}, {*best[1][1:]} - {-1}
                for term in rest:
                    own = {*term[1][1:]} - {-1}
                    apart = used and own and not own & used and term not in estimate.spans
                    if apart and term[0] == best[0] and hopeful[term][0] > max(10, hopeful[best][0] / 3):
                        batch[term] = hopeful[term][1]
                        used |= own
                trial = self.change(estimate, batch, lambda _: False, steps)
            if trial and self.worth(trial) > self.worth(estimate):
                estimate, gains = trial, self._gains(trial)
            else:
                failed.add(best)
        return estimate

    @np.errstate(all="ignore")
    def _gains(self, estimate: Estimate) -> dict[Term, tuple[float, float]]:
        """What adding or dropping each term would gain if the loss were quadratic, and at what penalty."""
        conditioner, candidates = estimate.conditioner, None
        sums: dict[Term, list[Array]] = {}
        for rows, design in self.problem.chunks():
            outputs = conditioner(design)
            for name, slot in self.slots.items():
                if name not in outputs and slot.optional and "one" in slot.reach:
                    outputs[name] = np.zeros((slot.size, design.rows))
            _, derive = self.problem.likelihood(outputs, self.problem.values[rows])
            derivatives = differentiate(conditioner, outputs, derive)
            _, present = jacobian(conditioner.weights, derivatives, design)
            if candidates is None:
                candidates = [t for t in self._candidates(derivatives, design) if t not in estimate.spans]
            for term in candidates:
                slope, matrix = jacobian([term], derivatives, design)
                parts = [slope, matrix @ matrix.T, present @ matrix.T]
                sums[term] = (
                    [a + b for a, b in zip(sums[term], parts, strict=True)] if term in sums else parts
                )
        gains = {}
        unspent = estimate.root @ (estimate.gradient + estimate.ridge * estimate.flat)
        for term, (slope, curvature, overlap) in sums.items():
            shared = estimate.root @ overlap
            if np.isfinite(fresh := curvature - shared.T @ shared).all():
                penalties = np.array([self.slots[term[0]].penalty]) if self.fixed(term) else PENALTIES
                gain, penalty = promise(slope - unspent @ shared, fresh, penalties)
                gains[term] = gain - self.cost(term), penalty
        for term, span in estimate.spans.items():
            needed = term[1] == ONE and conditioner.varies(term[0])
            if self.cost(term) and not needed:
                # Savage and Dickey: the evidence without a term follows from its posterior density at zero.
                variances, axes = np.linalg.eigh(estimate.root[:, span].T @ estimate.root[:, span])
                variances = np.maximum(variances, 1e-300)
                held = (estimate.flat[span] @ axes) ** 2 / variances + np.log(
                    variances * estimate.ridge[span]
                )
                gains[term] = self.cost(term) - held.sum() / 2, 0.0
        return gains

    def _candidates(self, derivatives: Derivatives, design: Design) -> Iterator[Term]:
        for name, slot in self.slots.items():
            if name in derivatives:
                for block in blocks(design, slot.reach, derivatives[name][0, 0]):
                    if slot.size * len(design[block]) <= MOST_WEIGHTS:
                        yield name, block

    def network(self, estimate: Estimate, rng: np.random.Generator) -> Estimate | None:
        """A rival in which a hidden layer takes the place of the curves and products."""
        old = estimate.conditioner
        bent = [(slot, block) for slot, block in old.weights if block[0] in ("curve", "product")]
        if not bent:
            return None
        inputs = {i for _, block in bent for i in block[1:] if i >= 0}
        if len(old.parents) <= 3:
            inputs = set(range(len(old.parents)))
        inputs = {i for i in inputs if old.parents[i].width * UNITS <= MOST_WEIGHTS}
        if not inputs:
            return None
        hidden = {("hidden", ONE): rng.normal(size=(UNITS, 1))}
        for i in sorted(inputs):
            size = UNITS, old.parents[i].width
            hidden["hidden", ("line", i, -1)] = rng.normal(0, 1.5 / math.sqrt(len(inputs)), size)
        weights = {term: each for term, each in old.weights.items() if term not in bent}
        penalties = {**estimate.penalties, **dict.fromkeys(hidden, 0.3)}
        _, design = next(iter(self.problem.chunks()))
        wanted = old(design)
        Conditioner(old.parents, hidden)(design)
        for slot in dict.fromkeys(slot for slot, _ in bent):
            # Start from the network that best mimics what it replaces.
            terms = [term for term in weights if term[0] == slot] + [(slot, NETWORK)]
            features = np.concatenate([design[block] for _, block in terms])
            gram = features @ features.T
            solved = np.linalg.solve(gram + np.diag(1e-4 * gram.diagonal() + 1e-6), features @ wanted[slot].T)
            ends = np.cumsum([len(design[block]) for _, block in terms])
            weights.update(zip(terms, np.split(solved.T, ends[:-1], axis=1), strict=True))
            penalties[slot, NETWORK] = 1 / (np.mean(weights[slot, NETWORK] ** 2) + 1e-4)
        return self.fit(replace(old, weights=weights | hidden), penalties, steps=40)

    def best(self, *estimates: Estimate | None) -> Estimate:
        return max(filter(None, estimates), key=self.worth)

    def finish(self, estimate: Estimate, whole: Problem) -> Conditioner:
        """Carry a structure that was chosen on a sample over to all rows."""
        if whole.design.rows > SAMPLE:
            wider = replace(self, problem=whole.head(RECHECK))
            estimate = wider.fit(estimate.conditioner, estimate.penalties, steps=6) or estimate
            estimate = wider.grow(estimate, rounds=3, steps=4)
        if whole.design.rows > RECHECK and not whole.late:
            estimate = (
                replace(self, problem=whole).fit(estimate.conditioner, estimate.penalties, 2) or estimate
            )
        # Only the location may extrapolate: a scale that did would soon overflow.
        conditioner = estimate.conditioner
        outputs = [conditioner(design) for _, design in whole.head(RECHECK).chunks()]
        limits = {}
        for slot in self.slots:
            if slot not in ("location", "hidden") and conditioner.varies(slot):
                seen = np.concatenate([each[slot] for each in outputs], axis=1)
                low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
                limits[slot] = np.stack([low - (high - low) / 4, high + (high - low) / 4])
        return replace(conditioner, limits=limits)


def promise(slope: Array, curvature: Array, penalties: Array = PENALTIES) -> tuple[float, float]:
    """The most that new weights can add to the evidence of a quadratic loss, and the penalty that gets it."""
    strengths, axes = np.linalg.eigh(curvature)
    total = np.maximum(strengths.ravel(), 0) + penalties[:, None]
    gains = ((slope[..., None, :] @ axes).ravel() ** 2 / total - np.log(total / penalties[:, None])).sum(
        axis=1
    ) / 2
    return float(gains.max()), float(penalties[gains.argmax()])


def blocks(design: Design, kinds: tuple[str, ...], residuals: Array, most: int = 6) -> Iterator[Block]:
    """The blocks of these types that deserve a trial: of the many products, those most like the residuals."""
    parents = design.parents
    yield from [ONE] * ("one" in kinds) + [NETWORK] * ("network" in kinds and NETWORK in design)
    for i, parent in enumerate(parents):
        yield from [("line", i, -1)] * ("line" in kinds)
        yield from [("curve", i, -1)] * ("curve" in kinds and bool(parent.knots))
    narrow = [i for i, parent in enumerate(parents) if parent.width <= MOST_WEIGHTS // 4]
    if "product" in kinds and narrow:
        lines = np.concatenate([design["line", i, -1] for i in narrow])
        squares = lines**2
        scores = ((lines * residuals) @ lines.T) ** 2 / ((squares * residuals**2) @ squares.T + 1e-12) - 1
        starts = np.cumsum([0] + [parents[i].width for i in narrow[:-1]])
        scores = np.add.reduceat(np.add.reduceat(scores, starts, axis=0), starts, axis=1)
        pairs = [
            (scores[a, b], i, j)
            for a, i in enumerate(narrow)
            for b, j in enumerate(narrow)
            if i < j or (i == j and parents[i].knots)
        ]
        yield from (("product", i, j) for _, i, j in sorted(pairs, reverse=True)[:most])
