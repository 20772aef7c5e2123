"""Choose a flow's structure and fit it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noiseid.fitting.conditioner import LOCATION, Conditioner
from noiseid.fitting.encoding import ONE, Design, Parent, encode
from noiseid.fitting.link import links
from noiseid.fitting.optimiser import Estimate, Problem, deadline, shuffled
from noiseid.fitting.proposals import BENDS, Slot
from noiseid.fitting.regression import regress
from noiseid.fitting.selection import SAMPLE, Search
from noiseid.fitting.ties import spread_ties
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Training
from noiseid_flows.flow import Chain, Flow
from noiseid_flows.layers import LinearSpline, QuadraticSpline
from noiseid_flows.starts import Start, misfit, starts, with_spline

AFFINE = {"location": Slot(1, BENDS, 1e-6), "scale": Slot(1, ("line", "curve", "product", "network"), 1e-2)}
SHAPING = {
    "bounds": Slot(2, (), 0.05, optional=True),
    "warp": Slot(3, ("one",), 0.5, optional=True),
    "tails": Slot(3, ("one",), 0.7, optional=True),
}
SPLINES = {"quadratic": QuadraticSpline.size, "linear": LinearSpline.size}


class Attempt(NamedTuple):
    """What was found from one start. Its worth is in the data's own units, so that attempts compare."""

    worth: float
    start: Start
    search: Search
    located: Estimate
    grown: Estimate


def fit_flow(training: Training, family: str | None = None) -> Flow:
    """Fit the flow with the best evidence: of any structure, or "affine", or with that type of spline."""
    kind, stop, (columns, raw) = training.kinds[training.name], deadline(training), shuffled(training)
    options, parents = links(raw, kind), encode(columns, training.kinds)
    values = spread_ties(raw, options[0], np.random.default_rng(training.seed))
    sample, slots = {name: each[:SAMPLE] for name, each in columns.items()}, AFFINE if family else AFFINE | SHAPING
    attempts = []
    for start in starts(options, Design.of(parents, sample, len(raw[:SAMPLE])), values, not family):
        attempts.append(_attempt(start, parents, sample, values[:SAMPLE], slots, stop))
        if len(attempts[-1].grown.spans) == 2 or attempts[-1].search.problem.late:  # nothing is simpler
            break
    training.progress(0.3)
    _, start, search, located, grown = max(attempts, key=lambda attempt: attempt.worth)
    estimate = search.challenge(located, grown, training.seed)
    training.progress(0.5)
    if family != "affine":
        search, estimate = _shape(search, estimate, start.chain, family)
    training.progress(0.7)
    design = Design.of(estimate.conditioner.parents, columns, len(values))
    conditioner = search.finish(estimate, replace(search.problem, design=design, values=start.link.apply(values)))
    # Fitted rows lie closer to the location than new ones will: Bessel's correction.
    widened = conditioner.weights["scale", ONE] + np.log(len(raw) / max(len(raw) - design.width, 1)) / 2
    conditioner = replace(conditioner, weights={**conditioner.weights, ("scale", ONE): widened})
    return _bounded(Flow(training.noise, conditioner, start.link, start.chain), kind, sample, raw)


def _attempt(
    start: Start, parents: tuple[Parent, ...], sample: Columns, values: Array, slots: dict[str, Slot], stop: float
) -> Attempt:
    line = regress(parents, sample, start.apply(values)[0])
    weights = {LOCATION: line.weights[None], ("scale", ONE): np.log([[line.scale]])}
    weights |= {(slot, ONE): guess for slot, guess in start.guess.items()}
    if line.robust and "tails" in slots:
        weights["tails", ONE] = np.array([[0.0], [-1], [0]])
        if abs(line.residuals).max() > 100 * line.scale:  # or else a warp would stand in for the second layer
            slots, weights["heavy", ONE] = slots | {"heavy": slots["tails"]}, np.array([[0.0], [-1], [1.5]])
    search = Search(Problem(start.chain, line.design, start.link.apply(values), stop), slots)
    located = search.locate(Conditioner(tuple(line.design.parents), weights))
    grown = search.grow(located)
    return Attempt(search.worth(grown) + start.link.log_slope(values).sum(), start, search, located, grown)


def _shape(search: Search, estimate: Estimate, chain: Chain, family: str | None) -> tuple[Search, Estimate]:
    """Let the noise's shape depend on the parents, and give it a spline if it needs one or must have one."""
    spline = family or "quadratic"
    slots = {spline: Slot(SPLINES[spline], ("line",), 1.5, optional=not family)}
    if not family:
        slots["tails"] = replace(SHAPING["tails"], reach=("one", "line", "curve", "network"))
    search = replace(search, slots={**search.slots, **slots})
    if not family:
        shaped = search.only("tails").grow(estimate)
        estimate = estimate if shaped is estimate else search.grow(shaped)
    context = chain.context(estimate.conditioner(search.problem.design))
    if family or misfit(chain.forward(search.problem.values, context)[0].numpy()) > 25:
        plain = {slot: each for slot, each in context.items() if slot != "tails"}
        residuals = chain.forward(search.problem.values, plain)[0].numpy()
        start = with_spline(estimate.conditioner, residuals, spline, SPLINES[spline])
        if rival := search.fit(start, estimate.penalties, steps=25):
            estimate = search.best(None if family else estimate, search.grow(rival))
    return search, estimate


def _bounded(flow: Flow, kind: Kind, sample: Columns, values: Array) -> Flow:
    """Keep the flow within the declared bounds, and positive unless the data merely happen to be."""
    link, weights, floored = flow.link, flow.conditioner.weights, True
    if link.low > kind.low and not link.curved:
        # Signs that zero is a bound: the flow would have crossed it, or its noise leans or shrinks away from it.
        crossings = ndtr(flow.abduct(np.full(len(values[:SAMPLE]), link.low), sample)).mean() * len(values)
        leans = ("tails", ONE) in weights and weights["tails", ONE][0, 0] > 0.3
        warped = ("bounds", ONE) in weights or ("warp", ONE) in weights
        floored = crossings >= 3 or leans or warped or (flow.conditioner.varies("scale") and crossings < 0.01)
    return replace(flow, link=link.fenced(values, floored))
