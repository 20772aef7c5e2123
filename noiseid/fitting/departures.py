"""Where the training rows depart from a fitted mechanism: in the law of their noise, or in their mean."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from noiseid.fitting.encoding import nominal
from noiseid.fitting.normal import between
from noiseid.fitting.rising import Span, run
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, take
from noiseid.model.mechanism import Mechanism, Training

FEWEST_ROWS, FEWEST_ALONE = 30, 15
"""That have a law of their own: in any group, and in a level of the only parent."""
BINS, BIN_ROWS = 6, 250
"""A continuous parent is cut into at most that many bins, of at least that many rows."""
DRAWS = 32_768
"""About this many values are drawn to find a mechanism's means."""
LEAST_GAP, LEAST_CORRELATION = 0.01, 0.01
"""Smaller departures in law and in mean do not matter, however many rows show them."""
KOLMOGOROV = {"levels": 1.15, "bins": 1.7}
"""The bound on Kolmogorov's statistic. A level's own effect was fitted, so chance leaves less of a gap there."""
STUDENT = 2.6
"""The bound on a mean's departure, in standard errors."""
WARY = 1.3
"""Widens that bound for a single level, whose skew can make its own spread misleading."""
RARE = 0.005
"""The chance below which an extreme value is a departure."""
REACH = 0.25
"""As a share of the data's range."""
BARELY = 1.01
"""The most that a departure in the extremes scores. Any other is mended first, since it may be the cause."""
GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Strata:
    """The training rows, grouped by one parent; with no parent, all in one group."""

    parent: str | None
    centres: list[str | float]
    """Each group's level, or the median of its bin."""
    members: list[Array]
    ordered: bool = False
    """Whether the parent is a number, so that a value can lie between two centres."""
    binned: bool = False


def stratify(training: Training, repeats: float) -> list[Strata]:
    """The ways to group the rows, with small groups left out. `repeats` rows count as one."""
    rows = len(training.values)
    found = [Strata(None, [0.0], [np.arange(rows)])] if rows >= FEWEST_ROWS * repeats else []
    for name, column in training.parents.items():
        kind = training.kinds[name]
        if kind.levels:
            group = positions(kind.levels, column)
        else:
            bins = int(min(rows / repeats / BIN_ROWS, BINS))
            group = _bins(column, max(bins, 2))
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        fewest = FEWEST_ALONE if kind.levels and len(training.parents) == 1 else FEWEST_ROWS
        members = [each for each in members if len(each) >= fewest * repeats]
        if len(members) < (1 if kind.levels else 2) or len(members[0]) == rows:
            continue
        if kind.levels:
            members.sort(key=lambda each: column[each[0]])
            found.append(Strata(name, [column[each[:1]].item() for each in members], members, not nominal(kind)))
        else:
            found.append(Strata(name, [float(np.median(column[each])) for each in members], members, True, True))
    return found


def _bins(column: Array, count: int) -> Array:
    """Bins of about equal size. Equal values stay together."""
    _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    middles = (np.cumsum(counts) - counts / 2) / len(column)
    return np.asarray((middles * count).astype(int)[which])


def noises(spans: Span, rows: Array) -> Array:
    """These rows' noises, sorted. Those that are only known to lie in an interval are spread evenly over it."""
    low, high = spans[0][rows], spans[1][rows]
    if (wide := np.flatnonzero(low < high)).size:
        wide = wide[np.lexsort([high[wide], low[wide]])]
        low[wide] = between(low[wide], high[wide], (0.5 + GOLDEN * np.arange(len(wide))) % 1)
    return np.sort(low)


def draws(mechanism: Mechanism, training: Training) -> Array:
    """Fresh values for each row's parents, of shape (draws, rows). The noises are stratified."""
    rows = len(training.values)
    count = min(max(DRAWS // rows, 1), 8)
    rng = np.random.default_rng(training.seed)
    ranks = np.arange(count)[:, None] + (rng.permuted(np.tile(np.arange(rows), (count, 1)), axis=1) + 0.5) / rows
    parents = take(training.parents, np.tile(np.arange(rows), count))
    return run(mechanism, parents, ndtri(ranks.ravel() / count)).reshape(count, rows)


@dataclass(frozen=True)
class Examiner:
    """Scores a departure as a multiple of what chance allows, so that a score over 1 is a failure."""

    training: Training
    repeats: float = 1
    """How many rows make one independent observation."""

    @cached_property
    def strata(self) -> list[Strata]:
        return stratify(self.training, self.repeats)

    @cached_property
    def _log_tests(self) -> float:
        """The more groups are tested, the further one of them departs by chance."""
        return math.log(max(sum(len(each.members) - 1 for each in self.strata), 1))

    def scores(self, mechanism: Mechanism, spans: Span, law: bool) -> Array:
        """The worst departure in each of the strata. `spans` are the rows' noises; without `law`, only means count."""
        kind = self.training.kinds[self.training.name]
        found = [[0.0] * len(self.strata)]
        if law:
            found.append([self._law(strata, spans) for strata in self.strata])
        if law and not kind.levels:
            extremes = self._extremes(mechanism)
            found.append([self._reach(strata, extremes) for strata in self.strata])
        if not kind.labelled and kind.type != "categorical":
            residuals = self._residuals(mechanism)
            found.append([self._mean(strata, residuals) for strata in self.strata])
            found.append([self._level_means(strata, residuals) for strata in self.strata])
        return np.asarray(np.nanmax(found, axis=0))

    def alone(self, strata: Strata) -> bool:
        """Whether these are the levels of the only parent.

        The data's quantiles are then the whole truth, and even a few rows may ask for them. With other parents a
        level's extremes are known only through the fit, and it takes evidence that the levels differ.
        """
        return strata.parent is not None and not strata.binned and len(self.training.parents) == 1

    def _law(self, strata: Strata, spans: Span) -> float:
        """The worst group's Kolmogorov distance between its noise and the standard normal, or its extremes."""
        bound = math.sqrt(KOLMOGOROV["bins" if strata.binned else "levels"] ** 2 + self._log_tests / 2)
        scores = []
        for rows in strata.members:
            noise = noises(spans, rows)
            gap = abs(ndtr(noise) - (np.arange(len(rows)) + 0.5) / len(rows)).max()
            scores.append(gap / max(bound * math.sqrt(self.repeats / len(rows)), LEAST_GAP))
            if self.alone(strata):
                scores.append(self._outliers(noise))
        return float(max(scores))

    def _outliers(self, noise: Array) -> float:
        """Whether a level's least or greatest noise is too far out, or not far enough, for its number of rows."""
        all_within = len(noise) / self.repeats * log_ndtr([-noise[0], noise[-1]])
        rarest = min(all_within.min(), np.log(-np.expm1(all_within) + 1e-300).min())
        return min(float(rarest / (math.log(RARE) - self._log_tests)), BARELY)

    def _reach(self, strata: Strata, extremes: Array) -> float:
        """Whether a level's usual unit would land far beyond all the data, with the most extreme noise to expect."""
        if strata.parent is None or strata.binned:
            return 0.0
        values = self.training.values
        usual = np.array([np.median(extremes[:, rows], axis=1) for rows in strata.members])
        beyond = abs(usual - np.clip(usual, values.min(), values.max())).max()
        return min(float(beyond / (REACH * np.ptp(values))), BARELY)

    def _extremes(self, mechanism: Mechanism) -> Array:
        """Each row's value at the least and the greatest noise that so many rows would have."""
        rows = len(self.training.values)
        if all(strata.parent is None or strata.binned for strata in self.strata):
            return np.zeros((2, rows))
        edge = ndtri(0.5 * self.repeats / rows)
        return np.array([run(mechanism, self.training.parents, np.full(rows, end)) for end in (edge, -edge)])

    def _residuals(self, mechanism: Mechanism) -> Array:
        """Each row's value less the mechanism's mean for its parents."""
        return np.asarray(self.training.values - draws(mechanism, self.training).mean(axis=0))

    def worst_effect(self, mechanism: Mechanism) -> float:
        """The score of the parent whose mean effect the mechanism misses most."""
        residuals = self._residuals(mechanism)
        return max((self._mean(strata, residuals) for strata in self.strata if strata.parent), default=0.0)

    def _mean(self, strata: Strata, residuals: Array) -> float:
        """How far the residuals differ by level, or have a trend over the groups; with no parent, differ from 0."""
        if strata.parent is None:
            return self._offset(residuals)
        centred, scores = residuals - residuals.mean(), [0.0]
        trend = np.zeros(len(residuals))
        for number, rows in enumerate(strata.members):
            trend[rows] = number
            if not strata.binned:
                scores.append(self._contrast(centred, np.bincount(rows, minlength=len(residuals))))
        if strata.ordered and trend.any():
            scores.append(self._contrast(centred, trend))
        return max(scores)

    def _level_means(self, strata: Strata, residuals: Array) -> float:
        """Whether a level is lent large values that it never has. Its own spread then makes that plain."""
        if not self.alone(strata):
            return 0.0
        return min(max(self._offset(residuals[rows]) for rows in strata.members) / WARY, BARELY)

    @cached_property
    def _student(self) -> float:
        return (STUDENT + self._log_tests / 3) * math.sqrt(self.repeats)

    @cached_property
    def _slight(self) -> float:
        return LEAST_CORRELATION * float(self.training.values.std())

    def _offset(self, residuals: Array) -> float:
        chance = self._student * residuals.std() / math.sqrt(len(residuals))
        return float(abs(residuals.mean()) / max(chance, self._slight))

    def _contrast(self, residuals: Array, feature: Array) -> float:
        feature = (feature - feature.mean()) / feature.std()
        # One stray row inflates the first variance as much as it moves the mean. A group that merely lacks
        # the rare large values of the others is within the second.
        unequal, pooled = np.square(feature * residuals).mean(), np.square(residuals).mean()
        chance = self._student * math.sqrt(max(unequal, pooled) / len(residuals))
        return float(abs(np.mean(feature * residuals)) / max(chance, self._slight))
