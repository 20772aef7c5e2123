"""Unordered variables: the level whose score plus Gumbel noise is greatest."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noiseid.fitting.conditioner import LOCATION, Conditioner, Fitted
from noiseid.fitting.encoding import MAIN, Block, Design, encode, level_values
from noiseid.fitting.optimiser import deadline, shuffled
from noiseid.fitting.proposals import MOST_WEIGHTS, blocks, promise
from noiseid.fitting.selection import RECHECK
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.law import Law
from noiseid.model.mechanism import Sampler, State, Training, Uniforms

PENALTY = 0.05
"""Keeps an effect finite when a parent rules a level out."""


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
        chunks = self.conditioner.design(inputs, len(noise)).chunks()
        best = [(noise[rows] + self.conditioner(chunk)["location"].T).argmax(axis=1) for rows, chunk in chunks]
        return np.asarray(level_values(Kind("categorical", self.levels))[np.concatenate(best)])

    def abduct(self, value: Array, inputs: Columns) -> Sampler:
        seen, rows = positions(self.levels, value), np.arange(len(value))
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
        chances = softmax(self.conditioner.at(inputs, len(value)))[seen, np.arange(len(value))]
        return np.where(seen >= 0, np.log(chances), -np.inf)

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
    np.exp(np.maximum(chances, -600, out=chances), out=chances)
    chances /= chances.sum(axis=0)
    return chances


def fit_gumbel(training: Training, flexible: bool) -> GumbelMax:
    """Fit the scores. They are linear unless `flexible` lets the data ask for curves and products."""
    levels, stop = training.kinds[training.name].levels, deadline(training)
    columns, values = shuffled(training)
    seen, design = positions(levels, values), Design.of(encode(columns, training.kinds), columns, len(values))
    start = np.zeros((len(levels), design.width))
    start[:, 0] = np.log(np.bincount(seen, minlength=len(levels)) + 0.5)
    conditioner, penalties = Conditioner(tuple(design.parents), {LOCATION: start - start.mean(axis=0)}), {}
    penalties[MAIN], sample = PENALTY, design.head(RECHECK)
    for round_ in range(4):
        conditioner = _optimise(conditioner, penalties, sample, seen, stop)
        if not flexible or round_ == 3 or time.monotonic() > stop:
            break
        if not (found := _promising(conditioner, design.head(RECHECK // 4), seen)):
            break
        penalties |= found
        zeros = {("location", b): np.zeros((len(levels), len(design.head(1)[b]))) for b in found}
        conditioner = replace(conditioner, weights={**conditioner.weights, **zeros})
    if design.rows > RECHECK:
        conditioner = _optimise(conditioner, penalties, design, seen, stop, steps=15)
    return GumbelMax(training.noise, conditioner, levels)


def _optimise(
    conditioner: Conditioner,
    penalties: Mapping[Block, float],
    design: Design,
    seen: Array,
    stop: float,
    steps: int = 200,
) -> Conditioner:
    """Use L-BFGS, since levels times features are too many weights for a full curvature matrix."""
    from scipy.optimize import minimize  # slow to import, and few models need it

    def features(chunk: Design) -> Array:
        return np.concatenate([chunk[block] for block in penalties])

    widths = [len(design.head(1)[block]) for block in penalties]
    ridge, start = np.repeat([*penalties.values()], widths), np.hstack([*conditioner.weights.values()])
    kept = [(rows, features(chunk)) for rows, chunk in design.head(RECHECK).chunks()]
    # Whiten by one curvature for the features and one figure for each level.
    gram = sum(each @ each.T for _, each in kept) * max(design.rows / RECHECK, 1)
    strengths, axes = np.linalg.eigh(gram / np.sqrt(ridge * ridge[:, None]))
    shares = (np.bincount(seen, minlength=len(start))[:, None] + 1) / len(seen)
    axes, scales = axes.T / np.sqrt(ridge), (1 + np.maximum(strengths, 0) * shares / 2) ** -0.5

    def unpack(flat: Array) -> Array:
        return np.asarray(start + (flat.reshape(start.shape) * scales) @ axes)

    def objective(flat: Array) -> tuple[float, Array]:
        weights = unpack(flat)
        loss, slope = (ridge * weights**2).sum() / 2, ridge * weights
        for rows, each in kept if design.rows <= RECHECK else ((r, features(c)) for r, c in design.chunks()):
            chances, own = softmax(weights @ each), (seen[rows], np.arange(each.shape[1]))
            loss -= np.log(chances[own]).sum()
            chances[own] -= 1
            slope += chances @ each.T
        return loss, (slope @ axes.T * scales).ravel()

    def watch(_: Array) -> None:
        if time.monotonic() > stop:
            raise StopIteration

    options = {"maxiter": steps, "ftol": 0.02 / design.rows}
    found = minimize(objective, 0 * start.ravel(), jac=True, method="L-BFGS-B", callback=watch, options=options)
    parts = np.split(unpack(found.x), np.cumsum(widths)[:-1], axis=1)
    return replace(conditioner, weights=dict(zip(conditioner.weights, map(np.array, parts), strict=True)))


def _promising(conditioner: Conditioner, design: Design, seen: Array) -> dict[Block, float]:
    """Up to three blocks that would raise the evidence, each with its penalty. Levels are scored apart."""
    chances = softmax(conditioner(design)["location"])
    common = np.argsort(-chances.sum(axis=1))[:12]
    residuals = chances[common] - (seen[: design.rows] == common[:, None])
    present = np.concatenate([design[block] for _, block in conditioner.weights])
    offered = dict.fromkeys(
        block for each in residuals[:3] for block in blocks(design, ("curve", "product"), each, most=3)
    )
    gains = {}
    for block in offered:
        if ("location", block) not in conditioner.weights and len(design[block]) <= MOST_WEIGHTS // 4:
            fresh = design[block] - np.linalg.lstsq(present @ present.T, present @ design[block].T)[0].T @ present
            curvatures = np.array([(fresh * p * (1 - p)) @ fresh.T for p in chances[common]])
            gains[block] = promise(residuals @ fresh.T, curvatures)
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:3]
    return {block: gains[block][1] for block in best if gains[block][0] > max(6, gains[best[0]][0] / 4)}
