"""A single-index model as a rival to a location that bends in several parents: bends in one weighted sum of them.

It costs one weight for each parent, however strongly they all interact.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from noiseid.fitting.conditioner import LOCATION, Conditioner, SlotTerm
from noiseid.fitting.encoding import LINES, MAIN, ONE, Basis, Design, IndexedDesign
from noiseid.model.kind import Array
from noiseid_regression.candidates import BENDS
from noiseid_regression.mimicry import first_penalty, mimic
from noiseid_regression.optimiser import Estimate
from noiseid_regression.selection import Search

INDEX_WEIGHTS = SlotTerm("index", MAIN)
INDEX_STEPS = 12
RANDOM_DIRECTIONS = 12
"""Among which, and those of the main effects, an index starts."""
LEAST_MIMICKED = 0.2
"""An index is fitted only if its start gains this share of what the location's bends do."""
INDEX_DEFICIT = 30
"""One that is further than this behind the location that it replaces is given up."""


def try_index(search: Search, located: Estimate, seed: int) -> Estimate:
    """An index in the place of the location, if that does better.

    It has a curve, or else an exponential as in a log-linear model. Its slope varies with the parent that interacts
    most, such as a treatment. What the index leaves of the main effects is shrunk as one block.
    """
    design = search.problem.design
    old = located.conditioner
    index = len(old.parents)
    if not _might_be_simpler(old) or search.problem.late:
        return located
    moderator = max(range(index), key=lambda parent: _interaction(old, design, parent))
    directions = _directions(old, moderator, np.random.default_rng(seed))
    straight = [ONE, LINES, Basis("line", moderator), Basis("line", index), Basis("product", moderator, index)]
    rivals = []
    for bend in Basis("curve", index), Basis("exponential", index, moderator):
        rival = _fit(search, located, [*straight, bend], directions)
        if rival is None or search.log_posterior(rival) < search.log_posterior(located) - INDEX_DEFICIT:
            break
        rivals.append(rival)
    if not rivals:
        return located
    return search.best(located, search.only("location").grow(search.best(*rivals)))


def _might_be_simpler(old: Conditioner) -> bool:
    """Whether the location bends in several parents, with more weights than one product has."""
    bends = {basis: weights for basis, weights in old.slots["location"] if basis.form in BENDS}
    bent = {parent for basis in bends for parent in basis.parents}
    several = len(bent) > 1 or any(basis.form == "moderated" for basis in bends)
    return several and sum(weights.size for weights in bends.values()) > 1


def _fit(search: Search, located: Estimate, bases: list[Basis], directions: list[Array]) -> Estimate | None:
    """With these bases for the location, from the direction in which they mimic it best."""
    design = search.problem.design
    old = located.conditioner
    # The working response of Fisher scoring holds what the present terms miss, too.
    outputs = old(design)
    _, derive = search.problem.loss(outputs, slice(None))
    ((slope, *factors),) = derive()["location"]
    residuals = -slope / np.square(factors).sum(axis=0).mean()
    wanted = outputs["location"][0] + residuals
    weights, error = min((_start(design, each, bases, wanted) for each in directions), key=lambda start: start[1])
    _, straight_error = mimic({MAIN: design[MAIN]}, wanted)
    if not straight_error - error > LEAST_MIMICKED * (straight_error - residuals @ residuals):
        return None
    penalties = {term: first_penalty(each) for term, each in weights.items()}
    penalties[INDEX_WEIGHTS] = design.width - 1  # which gives the index about unit variance
    del penalties[SlotTerm("location", ONE)]  # the constant has its slot's
    kept = {term: each for term, each in old.weights.items() if term.slot != "location"}
    return search.fit(replace(old, weights=kept | weights), {**located.penalties, **penalties}, INDEX_STEPS)


def _interaction(old: Conditioner, design: Design, parent: int) -> float:
    """The spread of the location's interactions with a parent."""
    total = np.zeros(design.rows)
    for basis, weights in old.slots["location"]:
        if parent in basis.parents and (basis.form == "moderated" or len(basis.parents) > 1):
            total += weights[0] @ design[basis]
    return float(total.std())


def _directions(old: Conditioner, moderator: int, rng: np.random.Generator) -> list[Array]:
    """The main effects, the same without the moderator's, and some at random."""
    main = old.weights[LOCATION][0, 1:]
    owners = np.repeat(range(len(old.parents)), [parent.width for parent in old.parents])
    return [main, main * (owners != moderator), *rng.normal(size=(RANDOM_DIRECTIONS, len(main)))]


def _start(design: Design, direction: Array, bases: list[Basis], wanted: Array) -> tuple[dict[SlotTerm, Array], float]:
    """The index in this direction, with the weights of these bases; and how far they miss."""
    sums = direction @ design[LINES]
    spread = sums.std() or 1
    indexed = IndexedDesign(design, (sums - sums.mean()) / spread)
    weights, error = mimic({basis: indexed[basis] for basis in bases}, wanted)
    weights[INDEX_WEIGHTS] = np.r_[-sums.mean(), direction][None] / spread
    return weights, error
