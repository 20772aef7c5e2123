"""The terms that a search may add to a conditioner."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from noiseid.fitting.conditioner import ForwardPass, SlotTerm
from noiseid.fitting.encoding import INDEX, LINES, ONE, Basis, Design
from noiseid.model.kind import Array
from noiseid_regression.derivatives import Derivatives

BENDS = ("curve", "ripple", "product", "varying", "moderated")
"""The forms of basis that are not straight."""
LOCATION_ROOM = 150
"""The most weights in a location's optional terms."""
MOST_WEIGHTS = 60
"""In any one of them."""
MOST_PAIRED_WIDTH = 30
"""A parent with more features than this enters no pair."""
MOST_PAIRS = 5
"""The varying coefficients that get a score test. Twice as many products do, since they are cheap."""
FEWEST_MODERATED = 3
"""With fewer other parents, products serve as well as a block of them."""
LEAST_NORM = 1e-12
"""Keeps a division defined."""


@dataclass(frozen=True)
class Slot:
    """A group of outputs that the likelihood understands, and takes to be zero when it is left out."""

    size: int
    forms: tuple[str, ...] = ()
    """Of the bases that may be added to it."""
    penalty: float = 1.0
    """On its constant, or on the location's main effects."""
    optional: bool = False
    room: int = 40
    """The most weights that a search gives it, beside any main effects. A step's time grows as their square."""

    @property
    def opens(self) -> bool:
        """Whether a search may bring it in."""
        return self.optional and bool(self.forms)


def candidates(
    slots: Mapping[str, Slot], derivatives: Derivatives, forward: ForwardPass, present: Collection[SlotTerm]
) -> Iterator[SlotTerm]:
    design = forward.design
    for name, slot in slots.items():
        if name not in derivatives or not slot.forms:
            continue
        bases = candidate_bases(design, slot.forms, derivatives[name][0, 0])
        if "one" in slot.forms:
            bases.append(ONE)
        if "lines" in slot.forms and len(design.parents) > 1:
            bases.append(LINES)
        for basis in bases:
            if SlotTerm(name, basis) in present:
                continue
            if basis.form == "ripple" and SlotTerm(name, Basis("curve", basis.first)) not in present:
                continue  # the coarse spline comes first
            if name == "hidden" and design.parents[basis.first] is INDEX:
                continue
            if len(derivatives[name]) * len(design[basis]) <= MOST_WEIGHTS:
                yield SlotTerm(name, basis)


def candidate_bases(design: Design, forms: Collection[str], residuals: Array, most: int = MOST_PAIRS) -> list[Basis]:
    """The bases of these forms that deserve a trial: each parent's own, and the pairs most like the residuals."""
    bases = []
    for position, parent in enumerate(design.parents):
        own_forms = ("line", "curve", "ripple") if parent.knots else ("line",)
        bases += [Basis(form, position) for form in own_forms if form in forms]
    if "product" in forms:
        bases += _pairs(design, residuals, most, forms)
    return bases


def _pairs(design: Design, residuals: Array, most: int, forms: Collection[str]) -> list[Basis]:
    """Screen all pairs of parents at once, by a score test of each product of two features."""
    narrow = [position for position, parent in enumerate(design.parents) if parent.width <= MOST_PAIRED_WIDTH]
    if not narrow:
        return []
    lines = np.concatenate([design[Basis("line", position)] for position in narrow])
    squares = lines**2
    starts = np.cumsum([0] + [design.parents[position].width for position in narrow[:-1]])

    def screen(factors: Array) -> Array:
        """For each pair, its products' chi-squared statistics less their means under chance."""
        weighted = factors * residuals
        statistics = (weighted @ lines.T) ** 2 / (weighted**2 @ squares.T + LEAST_NORM) - 1
        by_first = np.add.reduceat(statistics, starts, axis=0)
        return np.asarray(np.add.reduceat(by_first, starts, axis=1))

    def ranked(form: str, scores: Array) -> Iterator[Basis]:
        for place in np.argsort(-scores, axis=None):
            row, column = divmod(int(place), len(narrow))
            basis = Basis(form, narrow[row], narrow[column])
            if _distinct_pair(basis, design):
                yield basis

    scores = screen(lines)
    pairs = list(islice(ranked("product", scores), 2 * most))
    if "moderated" in forms and len(narrow) > FEWEST_MODERATED:
        moderators = (narrow[row] for row in np.argsort(scores.diagonal() - scores.sum(axis=1)))
        own = (position for position in moderators if design.parents[position] is not INDEX)
        pairs += [Basis("moderated", position) for position in islice(own, 1)]
    if "varying" in forms and len(narrow) > 1:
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
