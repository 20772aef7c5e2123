"""A hidden layer as a rival to a location that bends in several parents."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from noiseid.fitting.conditioner import LOCATION, NETWORK, Conditioner, SlotTerm
from noiseid.fitting.encoding import MAIN, ONE, Basis, Design
from noiseid.model.kind import Array
from noiseid_regression.candidates import BENDS
from noiseid_regression.mimicry import first_penalty, mimic
from noiseid_regression.optimiser import Estimate
from noiseid_regression.selection import HIDDEN, Search

NETWORK_LOCATION = SlotTerm("location", NETWORK)
NETWORK_STEPS = 20
MOST_SPELLS = 3
LEAST_SPELL_GAIN = 15
"""A network is trained for up to that many spells of those steps, while each gains this much log-probability."""
NETWORK_DEFICIT = 10
"""One that ends further than this behind the location that it replaces is not grown."""
NETWORK_ROUNDS = 2
UNIT_STEEPNESS = 2.0
"""The standard deviation of a new hidden unit's input."""
SCALE_SAY = 0.01
"""In choosing the inputs, a bend of the scale counts a little, since an interaction of three passes for one."""
FULL_NETWORK = 0.7
WIDER_UNITS = 12
"""If the data determine over that share of the hidden weights, this many more units are tried."""


def try_network(search: Search, located: Estimate, grown: Estimate, seed: int) -> Estimate:
    """A network, started from the location alone, if that does better than all that was grown."""
    design = search.problem.design
    inputs = _inputs(design, located.conditioner, grown.conditioner)
    if not inputs or search.problem.late:
        return grown
    rng = np.random.default_rng(seed)
    start = _with_network(located.conditioner, design, inputs, rng)
    penalties = {**located.penalties, NETWORK_LOCATION: first_penalty(start.weights[NETWORK_LOCATION])}
    rival = search.fit(start, penalties, NETWORK_STEPS)
    if rival is None:
        return grown

    goal = search.log_posterior(located) - NETWORK_DEFICIT
    for spell in range(1, MOST_SPELLS):
        conditioner = rival.conditioner
        if spell == 1 and _full(rival):
            conditioner = _widened(conditioner, design, inputs, rng)
        before = search.log_posterior(rival)
        rival = search.best(rival, search.fit(conditioner, rival.penalties, NETWORK_STEPS))
        after = search.log_posterior(rival)
        if after - before < max(LEAST_SPELL_GAIN, (goal - after) / 2):
            break
    if search.log_posterior(rival) < goal:
        return grown
    return search.best(grown, search.grow(rival, NETWORK_ROUNDS))


def _inputs(design: Design, located: Conditioner, grown: Conditioner) -> set[int]:
    """The parents that bend most, as many as there is room for; or none if fixed curves do as well as a network."""
    spreads = np.zeros(len(design.parents))
    stepped = False
    for conditioner in located, grown:
        for (slot, basis), weights in conditioner.weights.items():
            if basis.form in BENDS and len(design.parents) not in basis.parents:
                say = 1 if slot == "location" else SCALE_SAY
                spreads[list(basis.parents)] += say * (weights[0] @ design[basis]).std()
                stepped |= basis.form == "ripple"  # a step outruns any fixed curve
    inputs: set[int] = set()
    room = HIDDEN.room // HIDDEN.size
    for parent in np.argsort(-spreads)[: np.count_nonzero(spreads)].tolist():
        if design.parents[parent].width <= room:
            inputs.add(parent)
            room -= design.parents[parent].width
    worthwhile = stepped or (len(inputs) > 1 and any(design.parents[parent].knots for parent in inputs))
    return inputs if worthwhile else set()


def _full(estimate: Estimate) -> bool:
    hidden = [estimate.determined[place] for term, place in estimate.terms.items() if term.slot == "hidden"]
    return bool(np.concatenate(hidden).mean() > FULL_NETWORK)


def _with_network(old: Conditioner, design: Design, inputs: set[int], rng: np.random.Generator) -> Conditioner:
    """A conditioner in which a hidden layer mimics and replaces the location's bends in the parents that interact.

    The other inputs keep their curves, and start with no weight.
    """
    bases = [basis for basis, _ in old.slots["location"]]
    interacting = {parent for basis in bases if len(basis.parents) > 1 for parent in basis.parents} & inputs
    replaced = inputs if not interacting or any(basis.form == "moderated" for basis in bases) else interacting
    kept = {}
    bends = np.zeros(design.rows)
    for (slot, basis), own in old.weights.items():
        if slot == "location" and basis.form in BENDS and basis.parents <= replaced:
            bends += own[0] @ design[basis]
        else:
            kept[SlotTerm(slot, basis)] = own
    hidden = _hidden_layer(design, replaced, HIDDEN.size, rng)
    for parent in sorted(inputs - replaced):
        hidden[SlotTerm("hidden", Basis("line", parent))] = np.zeros((HIDDEN.size, design.parents[parent].width))
    activations = Conditioner(old.parents, hidden).forward(design).features(NETWORK)
    weights, _ = mimic({NETWORK: activations, MAIN: design[MAIN]}, bends)
    weights[LOCATION] += kept[LOCATION]
    return replace(old, weights=kept | weights | hidden)


def _widened(old: Conditioner, design: Design, inputs: set[int], rng: np.random.Generator) -> Conditioner:
    """The same function, with more hidden units that have no say yet."""
    weights = dict(old.weights)
    for term, new in _hidden_layer(design, inputs, WIDER_UNITS, rng).items():
        weights[term] = np.concatenate([weights[term], new])
    weights[NETWORK_LOCATION] = np.pad(weights[NETWORK_LOCATION], ((0, 0), (0, WIDER_UNITS)))
    return replace(old, weights=weights)


def _hidden_layer(design: Design, inputs: set[int], units: int, rng: np.random.Generator) -> dict[SlotTerm, Array]:
    """Each unit bends at a row of the data, in a random direction."""
    rows = rng.integers(design.rows, size=units)
    biases = np.zeros((units, 1))
    layer = {SlotTerm("hidden", ONE): biases}
    for position in sorted(inputs):
        line = Basis("line", position)
        weights = rng.normal(0, UNIT_STEEPNESS / math.sqrt(len(inputs)), (units, len(design[line])))
        biases[:, 0] -= (weights * design[line][:, rows].T).sum(axis=1)
        layer[SlotTerm("hidden", line)] = weights
    return layer
