"""Unordered variables: the level whose score plus Gumbel noise is greatest."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noiseid.fitting.conditioner import LOCATION, Conditioner, Fitted, SlotTerm
from noiseid.fitting.encoding import MAIN, Basis, Design, encode, level_values
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.law import Law
from noiseid.model.mechanism import Sampler, State, Training, Uniforms
from noiseid_regression.boosting import Losses, boost, halved, least_gain
from noiseid_regression.candidates import candidate_bases
from noiseid_regression.optimiser import deadline_of, shuffled
from noiseid_regression.proposals import score_test
from noiseid_regression.selection import RECHECK_ROWS
from noiseid_regression.threshold import PSEUDO_COUNT, main_penalty

LEAST_LOG_ODDS = -600
"""Of a level against the likeliest one, so that no probability underflows."""

LBFGS_STEPS = 200
LBFGS_FINAL_STEPS = 15
"""That many on up to RECHECK_ROWS, and then this many on all the rows."""
LBFGS_TOLERANCE = 0.02
"""About the gain in log-likelihood at which it stops."""

GROWTH_ROUNDS = 3
BASES_PER_ROUND = 3
SCORED_ROWS = 8_192
SCORED_LEVELS = 12
"""Score tests read that many rows, and this many of the commonest levels."""
SCREENED_LEVELS = 3
PAIRS_PER_LEVEL = 3
"""That many of the commonest levels each put up this many pairs of parents for a test."""
MOST_BASIS_FEATURES = 30
LEAST_BASIS_GAIN = 6
BEST_GAIN_RATIO = 4
"""A basis is added if it should gain that much, and the best one under this many times as much."""


@dataclass(frozen=True)
class GumbelMax(Fitted):
    """Multinomial logistic regression as a mechanism, with one noise for each level."""

    TAG = "GumbelMax"

    levels: tuple[str | float, ...]

    @cached_property
    def noises(self) -> Mapping[str, Law]:
        return {self.noise: Law("Gumbel", (0, 1), (len(self.levels),))}

    @property
    def assumption(self) -> str:
        return "its Gumbel draws, one for each level"

    def predict(self, inputs: Columns) -> Array:
        noise = inputs[self.noise]
        winners = []
        for rows, chunk in self.conditioner.design(inputs, len(noise)).chunks():
            scores = self.conditioner(chunk)["location"].T
            winners.append((noise[rows] + scores).argmax(axis=1))
        values = level_values(Kind("categorical", self.levels))
        return np.asarray(values[np.concatenate(winners)])

    def abduct(self, value: Array, inputs: Columns) -> Sampler:
        seen = positions(self.levels, value)
        rows = np.arange(len(value))
        chances = softmax(self.conditioner.at(inputs, len(value))).T

        def sample(uniforms: Uniforms) -> Array:
            # As a race of exponential clocks: the winner's time does not depend on who won, and since
            # clocks have no memory, each loser's time is the winner's plus a fresh one.
            clocks = -np.log(uniforms(len(self.levels)))
            winning = np.where(seen >= 0, clocks[rows, seen], np.nan)
            clocks[rows, seen] = 0
            clocks += chances * winning[:, None]
            return np.asarray(-np.log(clocks))

        return sample

    def log_prob(self, value: Array, inputs: Columns) -> Array:
        seen = positions(self.levels, value)
        chances = softmax(self.conditioner.at(inputs, len(value)))
        return np.where(seen >= 0, np.log(chances[seen, np.arange(len(value))]), -np.inf)

    def state(self) -> State:
        return {**super().state(), "levels": list(self.levels)}

    @classmethod
    def load(cls, state: State) -> GumbelMax:
        return cls(*cls.common(state), tuple(state["levels"]))

    def __str__(self) -> str:
        return f"Gumbel-max over {len(self.levels)} logit scores: {self.conditioner.describe('location')}"


def softmax(scores: Array) -> Array:
    """Each level's probability, along the first axis; never quite zero."""
    chances: Array = scores - scores.max(axis=0)
    np.maximum(chances, LEAST_LOG_ODDS, out=chances)
    np.exp(chances, out=chances)
    chances /= chances.sum(axis=0)
    return chances


def fit_gumbel(training: Training, flexible: bool) -> GumbelMax:
    """Fit the scores. They are linear unless `flexible` lets the data ask for curves, products and trees."""
    levels = training.kinds[training.name].levels
    columns, values = shuffled(training)
    design = Design.of(encode(columns, training.kinds), columns, len(values))
    whole = _Rows(design, positions(levels, values), deadline_of(training))
    sample = whole._replace(design=design.head(RECHECK_ROWS), seen=whole.seen[:RECHECK_ROWS])

    start = np.zeros((len(levels), design.width))
    start[:, 0] = np.log(np.bincount(whole.seen, minlength=len(levels)) + PSEUDO_COUNT)
    conditioner = Conditioner(tuple(design.parents), {LOCATION: start - start.mean(axis=0)})
    penalties = {MAIN: main_penalty(len(columns))}
    fit = _optimise(conditioner, penalties, sample)
    if flexible:
        fit = _with_trees(_grown(fit, sample), sample, training.seed)
    if design.rows > RECHECK_ROWS and fit.conditioner.forest is None:
        fit = _optimise(fit.conditioner, fit.penalties, whole, LBFGS_FINAL_STEPS)
    return GumbelMax(training.noise, fit.conditioner, levels)


class _Rows(NamedTuple):
    design: Design
    seen: Array
    """The position of each row's level."""
    deadline: float
    offsets: Array | None = None
    """What is added to each row's scores."""


class _Fit(NamedTuple):
    conditioner: Conditioner
    penalties: Mapping[Basis, float]
    log_marginal_likelihood: float


def _grown(fit: _Fit, rows: _Rows) -> _Fit:
    for _ in range(GROWTH_ROUNDS):
        if time.monotonic() > rows.deadline:
            break
        added = _best_additions(fit.conditioner, rows.design.head(SCORED_ROWS), rows.seen)
        if not added:
            break
        weights = dict(fit.conditioner.weights)
        for basis in added:
            weights[SlotTerm("location", basis)] = np.zeros((len(weights[LOCATION]), len(rows.design.head(1)[basis])))
        fit = _optimise(replace(fit.conditioner, weights=weights), {**fit.penalties, **added}, rows)
    return fit


def _with_trees(fit: _Fit, rows: _Rows, seed: int) -> _Fit:
    """With boosted trees, if it gains once it allows for what they predict out of fold."""
    scores = fit.conditioner(rows.design)["location"]
    start = halved(scores)
    observed = (rows.seen, np.arange(rows.design.rows))

    def losses(added: Array) -> Losses:
        chances = softmax(start + added)
        slope = chances.copy()
        slope[observed] -= 1
        return Losses(-np.log(chances[observed]), slope, chances * (1 - chances))

    boosted = boost(rows.design, scores, losses, seed, rows.deadline)
    if boosted is None:
        return fit
    rival = _optimise(fit.conditioner, fit.penalties, rows._replace(offsets=boosted.held_out))
    if rival.log_marginal_likelihood < fit.log_marginal_likelihood + least_gain(rows.design.rows):
        return fit
    return rival._replace(conditioner=replace(rival.conditioner, forest=boosted.forest))


class _Objective:
    """The penalised loss of a multinomial logit, in whitened coordinates whose origin is the weights `start`."""

    def __init__(self, start: Array, ridge: Array, bases: list[Basis], rows: _Rows) -> None:
        design, seen, _, offsets = rows
        self.offsets = offsets
        self.start = start
        self.ridge = ridge
        self.bases = bases
        self.design = design
        self.seen = seen
        self.sample = list(self._features(design.head(RECHECK_ROWS)))

        # The curvature is taken for a product: one matrix for the features, and one figure for each level.
        gram = sum(features @ features.T for _, features in self.sample) * max(design.rows / RECHECK_ROWS, 1)
        eigenvalues, axes = np.linalg.eigh(gram / np.sqrt(ridge * ridge[:, None]))
        shares = (np.bincount(seen, minlength=len(start))[:, None] + 1) / len(seen)
        self.axes = axes.T / np.sqrt(ridge)
        self.scales = (1 + np.maximum(eigenvalues, 0) * shares / 2) ** -0.5

    def _features(self, design: Design) -> Iterable[tuple[slice, Array]]:
        for rows, chunk in design.chunks():
            yield rows, np.concatenate([chunk[basis] for basis in self.bases])

    def weights(self, whitened: Array) -> Array:
        return np.asarray(self.start + (whitened.reshape(self.start.shape) * self.scales) @ self.axes)

    def __call__(self, whitened: Array) -> tuple[float, Array]:
        """The loss and its gradient."""
        weights = self.weights(whitened)
        loss = (self.ridge * weights**2).sum() / 2
        gradient = self.ridge * weights
        chunks = self.sample if self.design.rows <= RECHECK_ROWS else self._features(self.design)
        for rows, features in chunks:
            scores = weights @ features
            chances = softmax(scores if self.offsets is None else scores + self.offsets[:, rows])
            observed = (self.seen[rows], np.arange(features.shape[1]))
            loss -= np.log(chances[observed]).sum()
            chances[observed] -= 1
            gradient += chances @ features.T
        return loss, (gradient @ self.axes.T * self.scales).ravel()


def _optimise(
    conditioner: Conditioner,
    penalties: Mapping[Basis, float],
    rows: _Rows,
    steps: int = LBFGS_STEPS,
) -> _Fit:
    """Use L-BFGS, since levels times features are too many weights for a full curvature matrix."""
    from scipy.optimize import minimize  # slow to import, and few models need it

    bases = [term.basis for term in conditioner.weights]
    widths = [weights.shape[1] for weights in conditioner.weights.values()]
    ridge = np.repeat([penalties[basis] for basis in bases], widths)
    ridge[0] = main_penalty(0)  # a rare level's constant is large, however many the parents
    start = np.hstack(list(conditioner.weights.values()))
    objective = _Objective(start, ridge, bases, rows)

    def stop_if_late(_: Array) -> None:
        if time.monotonic() > rows.deadline:
            raise StopIteration

    options = {"maxiter": steps, "ftol": LBFGS_TOLERANCE / rows.design.rows}
    origin = np.zeros(start.size)
    found = minimize(objective, origin, jac=True, method="L-BFGS-B", callback=stop_if_late, options=options)
    parts = np.split(objective.weights(found.x), np.cumsum(widths)[:-1], axis=1)
    weights = {term: np.array(part) for term, part in zip(conditioner.weights, parts, strict=True)}
    return _Fit(replace(conditioner, weights=weights), penalties, np.log(objective.scales).sum() - found.fun)


def _best_additions(conditioner: Conditioner, design: Design, seen: Array) -> dict[Basis, float]:
    """A few bases that would raise the marginal likelihood, each with its penalty. Levels are scored apart."""
    chances = softmax(conditioner(design)["location"])
    common = np.argsort(-chances.sum(axis=1))[:SCORED_LEVELS]
    residuals = chances[common] - (seen[: design.rows] == common[:, None])
    candidates = []
    for level_residuals in residuals[:SCREENED_LEVELS]:
        candidates += candidate_bases(design, ("curve", "product"), level_residuals, PAIRS_PER_LEVEL)

    present = np.concatenate([design[term.basis] for term in conditioner.weights])
    proposals = {}
    for basis in dict.fromkeys(candidates):
        if SlotTerm("location", basis) in conditioner.weights or len(design[basis]) > MOST_BASIS_FEATURES:
            continue
        # Only what the present features cannot mimic is new.
        mimicry, *_ = np.linalg.lstsq(present @ present.T, present @ design[basis].T)
        new = design[basis] - mimicry.T @ present
        curvatures = np.array([(new * chance * (1 - chance)) @ new.T for chance in chances[common]])
        proposals[basis] = score_test(residuals @ new.T, curvatures)
    if not proposals:
        return {}

    best = sorted(proposals, key=proposals.__getitem__, reverse=True)[:BASES_PER_ROUND]
    least_gain = max(LEAST_BASIS_GAIN, proposals[best[0]].gain / BEST_GAIN_RATIO)
    return {basis: proposals[basis].penalty for basis in best if proposals[basis].gain > least_gain}
