"""Boost trees with LightGBM on what a fit leaves unexplained, for as long as held-out rows gain.

Each fold gets trees of its own, and the forest is their mean. So every row also has a prediction by trees that
never saw it, from which the rest of the mechanism learns how much noise is left.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from noiseid.fitting.encoding import Design, NominalParent
from noiseid.fitting.forest import MOST_LEAVES, Forest, Splits, split_values
from noiseid.model.kind import Array

if TYPE_CHECKING:
    import lightgbm

FOLDS = 4
FEWEST_ROWS = 100
MOST_TREES = 240
"""For each fold, over all outputs, if there are few."""
FEWEST_ROUNDS = 60
PILOT_ROUNDS = 25
"""After these, the parents that the trees may split on are chosen."""
SIGNAL_SHARE = 0.3
"""Of the trees' response to a parent. At half it is as good to do without; but later rounds add to it."""
MOST_OUTPUTS = 12
PATIENCE = 8
"""Boosting stops after this many rounds with no gain, and a fifth of those so far."""
LEAST_GAIN = 2
LEAST_GAIN_PER_ROW = 0.001
"""Trees must raise the held-out log-likelihood by the sum of these."""
ROWS_PER_LEAF = 100
"""A tree has a leaf for this many rows, within limits."""
FEWEST_LEAVES = 6
PRIOR_ROWS = 10
"""A leaf's value is shrunk as if by this many rows that ask for none."""
SETTINGS = {
    "objective": "none",
    "learning_rate": 0.15,
    "feature_fraction_bynode": 0.5,
    "min_data_in_leaf": 8,
    "max_bin": 255,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}


class Losses(NamedTuple):
    """Each row's loss, and its first two derivatives in each output, which are of shape (outputs, rows)."""

    loss: Array
    slope: Array
    curvature: Array


Objective = Callable[[Array], Losses]
"""From what the trees add to the outputs."""


class Boosted(NamedTuple):
    forest: Forest
    held_out: Array
    """What the trees that did not see a row add to its outputs."""


def least_gain(rows: int) -> float:
    return LEAST_GAIN + LEAST_GAIN_PER_ROW * rows


def halved(scores: Array) -> Array:
    """Scores halfway to their mean. Trees that start from these relearn the rest, so the sum averages two learners."""
    return np.asarray((scores + scores.mean(axis=1, keepdims=True)) / 2)


def boost(design: Design, start: Array, objective: Objective, seed: int, deadline: float) -> Boosted | None:
    """Trees to add to the outputs `start`, unless they gain too little."""
    outputs, rows = start.shape
    if rows < FEWEST_ROWS or outputs > MOST_OUTPUTS or not design.parents or time.monotonic() > deadline:
        return None
    orders = _level_orders(design, start[0])
    features = split_values(orders, design.read).T
    pilot = _Run(features, outputs, objective, seed)
    if not pilot.gains(PILOT_ROUNDS, deadline):
        return None

    # Splits on a parent that has nothing to add would only blur each unit's response to it.
    useful = pilot.useful_parents()
    run = pilot if useful.all() else _Run(features * useful, outputs, objective, seed)
    if not run.gains(max(MOST_TREES // outputs, FEWEST_ROUNDS), deadline):
        return None
    texts = [fold.booster.model_to_string(run.best_round) for fold in run.folds]
    return Boosted(_forest(texts, orders, outputs), run.held_out)


class _Run:
    """All the folds, boosted in step."""

    def __init__(self, features: Array, outputs: int, objective: Objective, seed: int) -> None:
        import lightgbm  # slow to import, and a saved model does without it

        rows, parents = features.shape
        self.features = features
        self.objective = objective
        self.rng = np.random.default_rng(seed)
        self.losses: list[float] = []
        """Of all rows while held out, before each round."""
        self.best_round = 0
        self.held_out = np.zeros((outputs, rows))
        settings = SETTINGS | {
            "num_class": outputs,
            "num_leaves": int(np.clip(rows // ROWS_PER_LEAF, FEWEST_LEAVES, MOST_LEAVES)),
            "lambda_l2": PRIOR_ROWS * float(objective(self.held_out).curvature.mean()),
            "seed": seed % 2**31,
        }
        dataset = lightgbm.Dataset(features, np.zeros(rows), params=settings).construct()
        self.folds = []
        if any(dataset.feature_num_bin(parent) for parent in range(parents)):  # or else nothing can be split
            fold_of = self.rng.permutation(rows) % FOLDS
            self.folds = [_Fold(lightgbm.Booster(settings, dataset), fold_of == k, objective) for k in range(FOLDS)]

    def gains(self, rounds: int, deadline: float) -> bool:
        """Boost for up to this many rounds in all, and say whether the best of them gains enough."""
        for this_round in range(len(self.losses), rounds):
            for fold in self.folds:
                fold.add_trees()
            self.losses.append(sum(fold.loss for fold in self.folds))
            if self.losses[-1] < self.losses[self.best_round]:
                self.best_round = this_round
                self.held_out = np.sum([fold.added for fold in self.folds], axis=0)
            if this_round - self.best_round > PATIENCE + self.best_round / 5 or time.monotonic() > deadline:
                break
        return self.losses[0] - self.losses[self.best_round] > least_gain(len(self.features))

    def useful_parents(self) -> Array:
        """Those for which the trees' response does more good than harm, on the held-out rows.

        Shuffling a parent moves each prediction. A response that is all signal then adds the whole quadratic loss of
        that move, and one that is all noise adds none.
        """
        loss, _, curvature = self.objective(self.held_out)
        useful = np.zeros(self.features.shape[1], bool)
        splits = sum(fold.booster.feature_importance(iteration=self.best_round) for fold in self.folds)
        for parent in np.flatnonzero(splits):
            shuffled = self.features.copy()
            self.rng.shuffle(shuffled[:, parent])
            moved = np.zeros_like(self.held_out)
            for fold in self.folds:
                moved[:, fold.held] = fold.predict(shuffled[fold.held], self.best_round)
            whole = (curvature * (moved - self.held_out) ** 2).sum() / 2
            useful[parent] = (self.objective(moved).loss - loss).sum() > SIGNAL_SHARE * whole
        return useful


def _level_orders(design: Design, scores: Array) -> list[Array]:
    """Levels go in the order of their mean scores, so that one split parts those that are unlike."""
    orders = []
    for parent, read in zip(design.parents, design.read, strict=True):
        if isinstance(parent, NominalParent):
            levels = len(parent.levels)
            totals = np.bincount(read, scores - scores.mean(), levels)
            means = totals / np.maximum(np.bincount(read, minlength=levels), 1)
            orders.append(means.argsort().argsort())
        else:
            orders.append(np.zeros(0, int))
    return orders


class _Fold:
    """A booster that is shown every row, but no gradient of those that are held out."""

    def __init__(self, booster: lightgbm.Booster, held: Array, objective: Objective) -> None:
        self.booster = booster
        self.held = held
        self.objective = objective
        self.loss = 0.0
        self.added = np.zeros(0)
        """With `loss`, of the held-out rows before the last round."""

    def add_trees(self) -> None:
        self.booster.update(fobj=self._derivatives)

    def predict(self, features: Array, rounds: int) -> Array:
        return np.atleast_2d(np.transpose(self.booster.predict(features, num_iteration=rounds, num_threads=1)))

    def _derivatives(self, predictions: Array, _: lightgbm.Dataset) -> tuple[Array, Array]:
        added = np.atleast_2d(predictions.T)
        loss, slope, curvature = self.objective(added)
        self.loss = float(loss[self.held].sum())
        self.added = added * self.held
        return (slope * ~self.held).T.squeeze(), (curvature * ~self.held).T.squeeze()


def _forest(texts: Sequence[str], orders: Sequence[Array], outputs: int) -> Forest:
    """The mean of some models in LightGBM's text format, whose trees take the outputs in turn."""

    def field(name: str, dtype: type) -> Array:
        """A row for each tree, padded with zeros."""
        lines = [line.split() for text in texts for line in re.findall(rf"\n{name}=(.*)", text)]
        in_turn: Array = np.array([line + ["0"] * (MOST_LEAVES - len(line)) for line in lines], dtype)
        return in_turn.reshape(-1, outputs, MOST_LEAVES).swapaxes(0, 1).reshape(in_turn.shape)

    # A child that is a leaf is written as its complement, and one that is a split comes after its parent.
    children = np.array([field("left_child", int), field("right_child", int)])
    sides = np.where(children < 0, 1 << np.maximum(~children, 0), 0)
    trees = np.arange(children.shape[1])
    for node in reversed(range(MOST_LEAVES)):
        child = children[:, :, node]
        under_child = sides[:, trees, np.maximum(child, 0)].sum(axis=0)
        sides[:, :, node] += np.where(child > 0, under_child, 0)

    real = children[0] != 0
    left, right = sides[:, real].astype(np.uint32)
    parents = field("split_feature", np.int32)[real]
    splits = Splits(real.nonzero()[0].astype(np.int32), parents, field("threshold", float)[real], left, right)
    leaves = field("leaf_value", float)[:, : real.sum(axis=1).max() + 1]
    return Forest(orders, splits, leaves.reshape(outputs, -1, leaves.shape[1]) / len(texts))
