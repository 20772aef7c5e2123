"""Choose a flow's structure and fit it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noiseid.fitting.conditioner import INNER_SLOTS, LOCATION, SCALE, Conditioner, SlotTerm
from noiseid.fitting.encoding import ONE, Design, NumericParent, Parent, centre_and_spread, encode
from noiseid.fitting.link import Link, links
from noiseid.fitting.safeguards.ties import spread_ties
from noiseid.model.kind import Array, Columns, Kind, take
from noiseid.model.mechanism import Training
from noiseid_flows.chain import Chain
from noiseid_flows.flow import Flow
from noiseid_flows.shaping import best_shape, fixed_spline, simplest
from noiseid_flows.starts import Start, starts
from noiseid_regression.boosting import Losses, Objective
from noiseid_regression.candidates import BENDS, LOCATION_ROOM, Slot
from noiseid_regression.network import try_network
from noiseid_regression.optimiser import Estimate, FitProblem, deadline_of, shuffled
from noiseid_regression.regression import LOGARITHM_COST, regress
from noiseid_regression.selection import SEARCH_ROWS, Search
from noiseid_regression.single_index import try_index

AFFINE_SLOTS = {
    "location": Slot(1, BENDS, penalty=1e-6, room=LOCATION_ROOM),
    "scale": Slot(1, ("line", "lines", "curve", "product"), penalty=1e-2),
}
"""Every flow has these. Their penalties are only there to keep the weights finite."""
SHAPING_SLOTS = {
    "bounds": Slot(2, (), penalty=0.05, optional=True),
    "warp": Slot(3, ("one",), penalty=0.5, optional=True),
    "tails": Slot(3, ("one",), penalty=0.7, optional=True),
}
"""A flow of no fixed family may have these. Their penalties draw the warp and the tails towards the identity."""
SKEW_AND_TAILS = SlotTerm("tails", ONE)

NARROW = 6
"""A design with more features than this is wide."""
RACE_ROWS = 2_048
WIDE_RACE_ROWS = 1_024
RACE_ROUNDS = 2
"""The starts are compared on so many rows, after this many rounds of search beyond the location's."""

CURVED_HANDICAP = 0.04
"""For each row of a wide table. So early, a logarithm or logit also gains by mimicking interactions yet to be found."""

HEAVY_TAILS = (0.0, -1.0, 0.0)
"""The parameters from which the tails start if the regression found them heavy."""
VERY_HEAVY_RESIDUAL = 100
VERY_HEAVY_TAILS = (0.0, -1.0, 1.5)
"""With a residual of over that many scales, a second such layer starts from these, which have a wider core."""

EXACT_MISS = 0.005
EXCEPTIONAL_MISS = 0.2
MANY_EXCEPTIONS = 0.05
"""In spreads, the misses of a rule and of an exception to it; and the share of exceptions that needs explaining."""
BLUR = 0.04
"""The values are then blurred by this much of their spread."""

UP_TO_LOCATION = {"bounds", "warp", "location"}
HUBER_SPREADS = 2.0
"""For trees, a residual's loss turns from square to straight about here."""

MANY_CROSSINGS = 3
NO_CROSSINGS = 0.01
"""Numbers of training rows that a flow would be expected to put below zero."""
CLEAR_SKEW = 0.3
"""A greater skew parameter means that the noise leans away from zero."""

PROGRESS = {"started": 0.3, "network": 0.5, "shaped": 0.7}
"""About the share of the work that is done after each stage."""


class Attempt(NamedTuple):
    """What was found from one start. Its log posterior is in the data's own units, so that attempts compare."""

    log_posterior: float
    start: Start
    search: Search
    located: Estimate
    grown: Estimate


def fit_flow(training: Training, family: str | None = None) -> Flow:
    """Fit the flow whose structure is most probable: of any, or "affine", or with that type of spline."""
    kind = training.kinds[training.name]
    columns, recorded = shuffled(training)
    options = links(recorded, kind)
    rng = np.random.default_rng(training.seed)
    values = spread_ties(recorded, options[0], rng)
    deadline = deadline_of(training)
    attempt = _best_attempt(training, options, columns, values, family, deadline)
    if _blind_to_exceptions(attempt):
        values = _blurred(values, options[0], rng)
        attempt = _best_attempt(training, options, columns, values, family, deadline)
    _, start, search, located, grown = attempt
    training.progress(PROGRESS["started"])

    design = Design.of(grown.conditioner.parents, columns, len(values))
    whole = replace(search.problem, design=design, values=start.link.apply(values))
    if design.rows > search.problem.design.rows:
        search = replace(search, problem=whole.head(SEARCH_ROWS))
        located = search.refit(located)
        grown = search.grow(search.refit(grown), RACE_ROUNDS)
    estimate = try_network(search, located, grown, training.seed)
    training.progress(PROGRESS["network"])

    if family is None:
        search, estimate = best_shape(search, located, estimate, start.chain)
    elif family != "affine":
        search, estimate = fixed_spline(search, estimate, start.chain, family)
    training.progress(PROGRESS["shaped"])

    search, estimate = search.carry(estimate, whole)
    if family is None and not simplest(estimate):
        objective = _unexplained(start.chain, search.problem.values, search.outputs(estimate))
        search, estimate = search.try_trees(estimate, objective, training.seed)
    conditioner = _with_bessel_correction(search.finish(estimate, whole), estimate, design.rows)
    flow = Flow(training.noise, conditioner, start.link, start.chain)
    return replace(flow, link=_fenced_link(flow, kind, take(columns, slice(SEARCH_ROWS)), recorded))


def _best_attempt(
    training: Training, options: list[Link], columns: Columns, values: Array, family: str | None, deadline: float
) -> Attempt:
    """Search a little from each start that a rough fit favours."""
    parents = encode(columns, training.kinds)
    wide = 1 + sum(parent.width for parent in parents) > NARROW
    rows = min(WIDE_RACE_ROWS if wide else RACE_ROWS, len(values))
    sample = take(columns, slice(rows))
    slots = AFFINE_SLOTS if family else AFFINE_SLOTS | SHAPING_SLOTS
    attempts = []
    for start in starts(options, Design.of(parents, sample, rows), values, guessing=family is None):
        locate = partial(_located, start, parents, sample, values[:rows], slots, deadline)
        search, located = locate(logs=True)
        if _bends_a_logarithm(located):  # which may then only have stood in for a curve
            plain_search, plain = locate(logs=False)
            if plain_search.log_posterior(plain) > search.log_posterior(located) - LOGARITHM_COST:
                search, located = plain_search, plain
        grown = search.grow(located, RACE_ROUNDS)
        indexed = try_index(search, located, training.seed)
        if indexed is not located:
            grown = search.best(grown, search.grow(indexed, RACE_ROUNDS))
        log_posterior = search.log_posterior(grown) + start.link.log_slope(values[:rows]).sum()
        if wide and (start.link.curved or "bounds" in grown.conditioner.slots):
            log_posterior -= CURVED_HANDICAP * rows
        attempts.append(Attempt(log_posterior, start, search, located, grown))
        if simplest(grown) or search.problem.late:
            break
    return max(attempts, key=lambda attempt: attempt.log_posterior)


def _blind_to_exceptions(attempt: Attempt) -> bool:
    """Whether most rows follow a rule almost exactly, so that all the others pass for outliers and go unexplained."""
    chain = attempt.start.chain
    problem = attempt.search.problem
    outputs = attempt.search.outputs(attempt.grown)
    misses, _ = chain.forward(problem.values, {slot: outputs[slot] for slot in outputs.keys() & UP_TO_LOCATION})
    return bool(np.median(abs(misses)) < EXACT_MISS and np.mean(abs(misses) > EXCEPTIONAL_MISS) > MANY_EXCEPTIONS)


def _blurred(values: Array, link: Link, rng: np.random.Generator) -> Array:
    """With a little noise, which takes none halfway to a bound."""
    room = np.minimum(values - link.low, link.high - values) / 2
    return np.asarray(values + np.clip(BLUR * link.spread * rng.normal(size=len(values)), -room, room))


def _bends_a_logarithm(estimate: Estimate) -> bool:
    parents = estimate.conditioner.parents
    curved = [parents[basis.first] for _, basis in estimate.terms if basis.form in ("curve", "ripple")]
    return any(isinstance(parent, NumericParent) and parent.least is not None for parent in curved)


def _located(
    start: Start,
    parents: tuple[Parent, ...],
    sample: Columns,
    values: Array,
    slots: dict[str, Slot],
    deadline: float,
    logs: bool,
) -> tuple[Search, Estimate]:
    """From a regression on the start's scale."""
    on_scale, _ = start.apply(values)
    line = regress(parents, sample, on_scale, logs=logs)
    weights = {LOCATION: line.weights[None], SCALE: np.log([[line.scale]])}
    for slot, guess in start.guess.items():
        weights[SlotTerm(slot, ONE)] = guess
    if line.robust and "tails" in slots:
        weights[SKEW_AND_TAILS] = np.array(HEAVY_TAILS)[:, None]
        if abs(line.residuals).max() > VERY_HEAVY_RESIDUAL * line.scale:
            # Or else a warp would stand in for the second layer.
            slots = slots | {"heavy": slots["tails"]}
            weights[SlotTerm("heavy", ONE)] = np.array(VERY_HEAVY_TAILS)[:, None]
    search = Search(FitProblem(start.chain, line.design, start.link.apply(values), deadline), slots)
    return search, search.locate(Conditioner(tuple(line.design.parents), weights), {})


def _unexplained(chain: Chain, values: Array, outputs: dict[str, Array]) -> Objective:
    """For trees that add to the location: the pseudo-Huber loss, on which no outlier pulls hard."""
    up_to_scale = {slot: outputs[slot] for slot in outputs.keys() & {*UP_TO_LOCATION, "scale"}}
    standard, _ = chain.forward(values, up_to_scale)
    centre, spread = centre_and_spread(standard)
    scale = np.exp(outputs["scale"])
    residuals = (standard - centre) * scale
    # A fitted scale may owe much to what the trees are about to explain, so it counts only by half.
    unit = spread * np.sqrt(scale * np.median(scale))

    def losses(added: Array) -> Losses:
        miss = (residuals - added) / unit
        root = np.sqrt(1 + (miss / HUBER_SPREADS) ** 2)
        return Losses(HUBER_SPREADS**2 * root[0], -miss / (root * unit), 1 / (root * unit**2))

    return losses


def _with_bessel_correction(conditioner: Conditioner, estimate: Estimate, rows: int) -> Conditioner:
    """Widen the scale, since the fitted rows lie closer to the location than new ones will."""
    places = [place for term, place in estimate.terms.items() if term.slot in ("location", *INNER_SLOTS)]
    freedom = max(rows - sum(estimate.determined[place].sum() for place in places), 1)
    log_scale = conditioner.weights[SCALE] + np.log(rows / freedom) / 2
    return replace(conditioner, weights={**conditioner.weights, SCALE: log_scale})


def _fenced_link(flow: Flow, kind: Kind, sample: Columns, values: Array) -> Link:
    """Keep the flow within the declared bounds, and positive unless the data merely happen to be."""
    link = flow.link
    if link.curved or link.low <= kind.low:
        return link.fenced(values)
    return link.fenced(values, low=_positive_by_nature(flow, sample, len(values)))


def _positive_by_nature(flow: Flow, sample: Columns, rows: int) -> bool:
    """Signs that zero is a bound: the flow would have crossed it, or its noise leans or shrinks away from it."""
    conditioner = flow.conditioner
    noise_at_zero = flow.abduct(np.full(min(rows, SEARCH_ROWS), flow.link.low), sample)
    crossings = ndtr(noise_at_zero).mean() * rows
    leans = SKEW_AND_TAILS in conditioner.weights and conditioner.weights[SKEW_AND_TAILS][0, 0] > CLEAR_SKEW
    warped = "bounds" in conditioner.slots or "warp" in conditioner.slots
    shrinks = conditioner.varies("scale") and crossings < NO_CROSSINGS
    return bool(crossings >= MANY_CROSSINGS or leans or warped or shrinks)
