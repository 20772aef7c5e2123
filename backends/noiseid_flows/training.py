"""Choose a flow's structure and fit it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from noiseid.fitting.conditioner import LOCATION, Conditioner
from noiseid.fitting.encoding import MAIN, ONE, Design, Parent, encode
from noiseid.fitting.link import Link, links
from noiseid.fitting.optimiser import Estimate, Problem, deadline, shuffled
from noiseid.fitting.regression import least_squares, regress
from noiseid.fitting.selection import BENDS, SAMPLE, Search, Slot, blocks
from noiseid.model.kind import Array, Columns
from noiseid.model.mechanism import Training
from noiseid_flows.flow import Chain, Flow
from noiseid_flows.layers import BINS, BOUND, LinearSpline, QuadraticSpline

AFFINE = {"location": Slot(1, BENDS, 1e-6), "scale": Slot(1, ("line", *BENDS), 1e-2)}
SHAPING = {
    "bounds": Slot(2, (), 0.05, optional=True),
    "warp": Slot(2, ("one",), 2.0, optional=True),
    "tails": Slot(3, ("one", "line", "curve", "network"), 0.7, optional=True),
    "quadratic": Slot(QuadraticSpline.size, ("line",), 1.5, optional=True),
}
GAPS = np.array([(low, high) for low in (-4, -1.5, 4) for high in (-4, -1.5, 4)][:-1], float)
"""The bounds' parameters to try first."""


@dataclass(frozen=True)
class Attempt:
    """A structure found under one link."""

    link: Link
    search: Search
    estimate: Estimate
    log_slope: float

    @property
    def worth(self) -> float:
        return self.search.worth(self.estimate) + self.log_slope


def fit_flow(training: Training, family: str | None = None) -> Flow:
    """Fit the flow with the best evidence: of any structure, or "affine", or with that type of spline."""
    kind, stop, (columns, raw) = training.kinds[training.name], deadline(training), shuffled(training)
    options = links(raw, kind)
    values = spread_ties(raw, options[0], np.random.default_rng(training.seed))
    parents, sample = encode(columns, training.kinds), {name: each[:SAMPLE] for name, each in columns.items()}
    slots = AFFINE if family else AFFINE | SHAPING
    attempts: list[Attempt] = []
    for link, chain, gaps in _starts(options, parents, sample, values, "bounds" in slots):
        linked = link.apply(values[:SAMPLE])
        weights = {} if gaps is None else {("bounds", ONE): gaps[:, None]}
        line = regress(parents, sample, _warp(chain, linked, gaps)[0])
        weights |= {LOCATION: line.weights[None], ("scale", ONE): np.log([[line.scale]])}
        if line.robust and "tails" in slots:
            weights["tails", ONE] = np.array([[0], [-1], [0.0]])
        search = Search(Problem(chain, line.design, linked, stop), slots)
        estimate = search.grow(search.start(Conditioner(tuple(line.design.parents), weights)))
        attempts.append(Attempt(link, search, estimate, link.log_slope(values[:SAMPLE]).sum()))
        if len(estimate.spans) == 2 or search.problem.late:
            break
    training.progress(0.3)
    best = max(attempts, key=lambda attempt: attempt.worth)
    link, search = best.link, best.search
    estimate = search.challenge(best.estimate, training.seed)
    training.progress(0.6)
    if family in ("quadratic", "linear"):
        size = QuadraticSpline.size if family == "quadratic" else LinearSpline.size
        search = replace(search, slots={**slots, family: Slot(size, ("line",), 1.5)})
        estimate = search.grow(_spline(search, estimate, family) or estimate)
    elif not family and _misfit(_noise(search, estimate)) > 25:
        rival = _spline(search, estimate, "quadratic")
        estimate = search.best(estimate, rival and search.grow(rival))
    training.progress(0.8)
    design = Design.of(estimate.conditioner.parents, columns, len(values))
    conditioner = search.finish(estimate, replace(search.problem, design=design, values=link.apply(values)))
    flow = Flow(training.noise, conditioner, link, search.problem.likelihood)
    return _bounded(flow, training)


def spread_ties(values: Array, link: Link, rng: np.random.Generator) -> Array:
    """Spread equal values evenly around their place, as widely as their number needs, so no density spikes."""
    order = np.argsort(values, kind="stable")
    distinct, first, counts = np.unique(values[order], return_index=True, return_counts=True)
    dust = 1e-7 * link.spread * rng.uniform(-1, 1, len(values))  # an exact relation has no best scale either
    room = np.minimum(values - link.low, link.high - values)
    if len(distinct) < len(values):
        widths = np.maximum(np.diff(distinct).min(), 2.5 * link.spread * (counts - 1) / len(values))
        places = (np.arange(len(values)) - np.repeat(first - 0.5, counts)) / np.repeat(counts, counts) - 0.5
        mixed = np.lexsort((rng.random(len(values)), values))
        dust[mixed] += places * np.minimum(np.repeat(widths, counts), room[mixed])
    return np.asarray(values + np.clip(dust, -room / 2, room / 2))


def _warp(chain: Chain, linked: Array, gaps: Array | None) -> tuple[Array, float]:
    warped, log_slope = chain.forward(
        linked, {} if gaps is None else chain.context({"bounds": gaps[:, None]})
    )
    return warped.numpy(), float(log_slope.sum())


def _starts(
    options: list[Link], parents: tuple[Parent, ...], sample: Columns, values: Array, learn_bounds: bool
) -> Iterator[tuple[Link, Chain, Array | None]]:
    """The scales on which to look, likeliest first: the plain one, and any on which a rough fit is better."""
    chains = [Chain(*link.apply(np.array([values.min(), values.max()])).tolist()) for link in options]
    starts = [(link, chain, None) for link, chain in zip(options, chains, strict=True)]
    starts += [(options[0], chains[0], gaps) for gaps in GAPS if learn_bounds]
    values = values[:SAMPLE]
    warped, scores = map(np.array, zip(*(_warp(c, k.apply(values), g) for k, c, g in starts), strict=True))
    design = Design.of(parents, sample, len(values))
    features = design[MAIN]
    for block in blocks(design, BENDS, warped[0] - warped[0].mean()):
        if len(features) + len(design[block]) < min(len(values) / 10, 100):
            features = np.concatenate([features, design[block]])
    misses = warped - least_squares(features @ features.T, features @ warped.T).T @ features
    scores += [link.log_slope(values).sum() - (0 if gaps is None else 6) for link, _, gaps in starts]
    scores -= len(values) * np.log(misses.std(axis=1) + 1e-9)
    scores[0] += 2
    kept = {0, len(options) - 1, int(scores.argmax())}
    return (starts[i] for i in sorted(kept, key=lambda i: -scores[i]) if scores[i] >= scores[0])


def _noise(search: Search, estimate: Estimate, without: str = "") -> Array:
    chain, outputs = search.problem.likelihood, estimate.conditioner(search.problem.design)
    outputs.pop(without, None)
    return chain.forward(search.problem.values, chain.context(outputs))[0].numpy()


def _misfit(noise: Array, cells: int = 24) -> float:
    """What the log-likelihood would gain from a histogram of the noise, beyond what chance gives."""
    counts = np.bincount((ndtr(noise) * (cells - 1e-9)).astype(int), minlength=cells) + 1e-9
    return float(counts @ np.log(counts * cells / len(noise))) - cells / 2


def _spline(search: Search, estimate: Estimate, slot: str) -> Estimate | None:
    """A rival whose noise passes through a spline, which starts on the residuals' own quantiles."""
    residuals = np.sort(_noise(search, estimate, without="tails"))
    centre, spread = residuals.mean(), 1.0 if search.slots.keys() == {*AFFINE, slot} else residuals.std()
    normal = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    x, y = (
        np.r_[-BOUND, np.clip(each, -BOUND, BOUND), BOUND] for each in ((residuals - centre) / spread, normal)
    )
    # Knots at equal distances along the quantile plot fall both into modes and into the gaps between them.
    way = x + y
    inner = np.linspace(*np.quantile(way, [0.01, 0.99]), BINS - 1)
    xs, ys = (np.diff(np.r_[-BOUND, np.interp(inner, way, each), BOUND]) + 0.05 for each in (x, y))
    slopes = np.log(ys / xs)
    raw = np.r_[
        np.log(xs) - np.log(xs).mean(), np.log(ys) - np.log(ys).mean(), (slopes[1:] + slopes[:-1]) / 2
    ]
    weights = {term: each for term, each in estimate.conditioner.weights.items() if term[0] != "tails"}
    weights[slot, ONE] = np.r_[raw, np.zeros(search.slots[slot].size - len(raw))][:, None]
    weights["scale", ONE] = weights["scale", ONE] + math.log(spread)
    shift = np.zeros_like(weights[LOCATION])
    shift[0, 0] = centre * math.exp(weights["scale", ONE].item()) / spread
    weights[LOCATION] = weights[LOCATION] + shift
    return search.fit(replace(estimate.conditioner, weights=weights), estimate.penalties, steps=25)


def _bounded(flow: Flow, training: Training) -> Flow:
    """Keep the flow within the declared bounds, and positive unless the data merely happen to be."""
    link, kind, values = flow.link, training.kinds[training.name], training.values
    margins = [values.min() - link.low, link.high - values.max()]
    if link.low > kind.low and not link.curved:
        sample = {name: column[:SAMPLE] for name, column in training.parents.items()}
        crossings = ndtr(flow.abduct(np.zeros(len(values[:SAMPLE])), sample)).mean() * len(values)
        slots = {slot for slot, _ in flow.conditioner.weights}
        skew = flow.conditioner.weights.get(("tails", ONE), np.zeros((1, 1)))[0, 0]
        if (
            crossings < 3
            and skew > -0.3
            and not slots & {"bounds", "warp"}
            and not flow.conditioner.varies("scale")
        ):
            margins[0] = 0
    below, above = (float(margin) if math.isfinite(margin) else 0.0 for margin in margins)
    return replace(flow, link=replace(link, margins=(below, above)))
