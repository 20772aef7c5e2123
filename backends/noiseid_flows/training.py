"""Choose a flow's structure and fit it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noiseid.fitting.conditioner import LOCATION, SCALE, Conditioner, SlotTerm
from noiseid.fitting.encoding import ONE, Design, Parent, encode
from noiseid.fitting.link import Link, links
from noiseid.fitting.safeguards.ties import spread_ties
from noiseid.model.kind import Array, Columns, Kind, take
from noiseid.model.mechanism import Training
from noiseid_flows.flow import Chain, Flow
from noiseid_flows.layers import LinearSpline, QuadraticSpline
from noiseid_flows.starts import Start, histogram_gain, starts, with_spline
from noiseid_regression.optimiser import Estimate, FitProblem, deadline_of, shuffled
from noiseid_regression.proposals import BENDS, Slot
from noiseid_regression.regression import regress
from noiseid_regression.selection import SEARCH_ROWS, Search

AFFINE_SLOTS = {
    "location": Slot(1, BENDS, penalty=1e-6),
    "scale": Slot(1, ("line", "curve", "product", "network"), penalty=1e-2),
}
"""Every flow has these. Their penalties are only there to keep the weights finite."""
SHAPING_SLOTS = {
    "bounds": Slot(2, (), penalty=0.05, optional=True),
    "warp": Slot(3, ("one",), penalty=0.5, optional=True),
    "tails": Slot(3, ("one",), penalty=0.7, optional=True),
}
"""A flow of no fixed family may have these. Their penalties draw the warp and the tails towards the identity."""
VARYING_TAILS = replace(SHAPING_SLOTS["tails"], forms=("one", "line", "curve", "network"))
TAILS = SlotTerm("tails", ONE)

HEAVY_TAILS = (0.0, -1.0, 0.0)
"""The parameters from which the tails start if the regression found them heavy."""
VERY_HEAVY_RESIDUAL = 100
VERY_HEAVY_TAILS = (0.0, -1.0, 1.5)
"""With a residual of over that many scales, a second such layer starts from these, which have a wider core."""

SPLINE_SIZES = {"quadratic": QuadraticSpline.size, "linear": LinearSpline.size}
SPLINE_PENALTY = 1.5
SPLINE_GAIN = 25
"""A spline is tried if a histogram of the noise would gain this much in log-likelihood."""
SPLINE_STEPS = 25
"""The optimiser's steps for a new spline."""

MANY_CROSSINGS = 3
NO_CROSSINGS = 0.01
"""Numbers of training rows that a flow would be expected to put below zero."""
CLEAR_SKEW = 0.3
"""A greater skew parameter means that the noise leans away from zero."""

PROGRESS = {"grown": 0.3, "network": 0.5, "shaped": 0.7}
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
    deadline = deadline_of(training)
    kind = training.kinds[training.name]
    columns, recorded = shuffled(training)
    options = links(recorded, kind)
    values = spread_ties(recorded, options[0], np.random.default_rng(training.seed))
    parents = encode(columns, training.kinds)
    sample = take(columns, slice(SEARCH_ROWS))

    best = _best_attempt(options, parents, sample, values, family, deadline)
    training.progress(PROGRESS["grown"])
    search = best.search
    estimate = search.try_network(best.located, best.grown, training.seed)
    training.progress(PROGRESS["network"])
    if family != "affine":
        search, estimate = _shape(search, estimate, best.start.chain, family)
    training.progress(PROGRESS["shaped"])

    design = Design.of(estimate.conditioner.parents, columns, len(values))
    whole = replace(search.problem, design=design, values=best.start.link.apply(values))
    conditioner = _with_bessel_correction(search.finish(estimate, whole), design)
    flow = Flow(training.noise, conditioner, best.start.link, best.start.chain)
    return replace(flow, link=_fenced_link(flow, kind, sample, recorded))


def _best_attempt(
    options: list[Link],
    parents: tuple[Parent, ...],
    sample: Columns,
    values: Array,
    family: str | None,
    deadline: float,
) -> Attempt:
    """Search from each start that a rough fit favours. `sample` holds the parents of the first values."""
    slots = AFFINE_SLOTS if family else AFFINE_SLOTS | SHAPING_SLOTS
    sample_values = values[:SEARCH_ROWS]
    design = Design.of(parents, sample, len(sample_values))
    attempts = []
    for start in starts(options, design, values, guessing=family is None):
        attempt = _attempt(start, parents, sample, sample_values, slots, deadline)
        attempts.append(attempt)
        simplest = attempt.grown.terms.keys() == {LOCATION, SCALE}
        if simplest or attempt.search.problem.late:
            break
    return max(attempts, key=lambda attempt: attempt.log_posterior)


def _attempt(
    start: Start, parents: tuple[Parent, ...], sample: Columns, values: Array, slots: dict[str, Slot], deadline: float
) -> Attempt:
    on_scale, _ = start.apply(values)
    line = regress(parents, sample, on_scale)
    weights = {LOCATION: line.weights[None], SCALE: np.log([[line.scale]])}
    for slot, guess in start.guess.items():
        weights[SlotTerm(slot, ONE)] = guess
    if line.robust and "tails" in slots:
        weights[TAILS] = np.array(HEAVY_TAILS)[:, None]
        if abs(line.residuals).max() > VERY_HEAVY_RESIDUAL * line.scale:
            # Or else a warp would stand in for the second layer.
            slots = slots | {"heavy": slots["tails"]}
            weights[SlotTerm("heavy", ONE)] = np.array(VERY_HEAVY_TAILS)[:, None]

    search = Search(FitProblem(start.chain, line.design, start.link.apply(values), deadline), slots)
    located = search.locate(Conditioner(tuple(line.design.parents), weights))
    grown = search.grow(located)
    log_posterior = search.log_posterior(grown) + start.link.log_slope(values).sum()
    return Attempt(log_posterior, start, search, located, grown)


def _shape(search: Search, estimate: Estimate, chain: Chain, family: str | None) -> tuple[Search, Estimate]:
    """Let the noise's shape depend on the parents, and give it a spline if it needs one or must have one."""
    spline = family or "quadratic"
    spline_slot = Slot(SPLINE_SIZES[spline], ("line",), SPLINE_PENALTY, optional=family is None)
    search = replace(search, slots={**search.slots, spline: spline_slot})
    if family is not None:
        return search, _fit_spline(search, estimate, chain, spline) or estimate

    search = replace(search, slots={**search.slots, "tails": VARYING_TAILS})
    shaped = search.only("tails").grow(estimate)
    if shaped is not estimate:
        estimate = search.grow(shaped)
    noise, _ = chain.forward(search.problem.values, estimate.conditioner(search.problem.design))
    if histogram_gain(noise) > SPLINE_GAIN:
        rival = _fit_spline(search, estimate, chain, spline)
        if rival:
            estimate = search.best(estimate, rival)
    return search, estimate


def _fit_spline(search: Search, estimate: Estimate, chain: Chain, spline: str) -> Estimate | None:
    """Fit and grow the flow with a spline in the place of its skew and tails."""
    outputs = estimate.conditioner(search.problem.design)
    outputs.pop("tails", None)
    residuals, _ = chain.forward(search.problem.values, outputs)
    start = with_spline(estimate.conditioner, residuals, spline, SPLINE_SIZES[spline])
    fitted = search.fit(start, estimate.penalties, SPLINE_STEPS)
    return search.grow(fitted) if fitted else None


def _with_bessel_correction(conditioner: Conditioner, design: Design) -> Conditioner:
    """Widen the scale, since the fitted rows lie closer to the location than new ones will."""
    freedom = max(design.rows - design.width, 1)
    log_scale = conditioner.weights[SCALE] + np.log(design.rows / freedom) / 2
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
    leans = TAILS in conditioner.weights and conditioner.weights[TAILS][0, 0] > CLEAR_SKEW
    warped = "bounds" in conditioner.slots or "warp" in conditioner.slots
    shrinks = conditioner.varies("scale") and crossings < NO_CROSSINGS
    return bool(crossings >= MANY_CROSSINGS or leans or warped or shrinks)
