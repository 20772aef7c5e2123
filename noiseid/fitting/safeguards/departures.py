"""Where the training rows depart from a fitted mechanism: in the law of their noise, or in their mean."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from noiseid.fitting.encoding import nominal
from noiseid.fitting.normal import TINY, truncated_quantile
from noiseid.fitting.safeguards.rising import Span, predict_at
from noiseid.model.distinct import positions
from noiseid.model.kind import Array, take
from noiseid.model.mechanism import Mechanism, Training

FEWEST_IN_GROUP = 30
"""The rows that it takes for a group to have a law of its own."""
FEWEST_IN_LEVEL = 15
"""The same for a level of the only parent."""
MOST_BINS = 6
BIN_ROWS = 250
"""A continuous parent is cut into at most that many bins, of at least this many rows."""
SIMULATED_VALUES = 32_768
MOST_DRAWS_PER_ROW = 8
"""About that many values are drawn to find a mechanism's means, but at most this many for one row."""
LEAST_GAP = 0.01
"""A smaller Kolmogorov distance does not matter, however many rows show it."""
LEAST_CORRELATION = 0.01
"""The same for a departure in mean, as a share of the variable's standard deviation."""
KOLMOGOROV_IN_BIN = 1.7
KOLMOGOROV_IN_LEVEL = 1.15
"""The bounds on Kolmogorov's statistic. A level's own effect was fitted, so chance leaves less of a gap there."""
STUDENT = 2.6
"""The bound on a mean's departure, in standard errors."""
STUDENT_WIDENING = 3
"""That bound rises by one standard error for this much in the log of the number of tests."""
WARY = 1.3
"""Widens that bound for a single level, whose skew can make its own spread misleading."""
RARE = 0.005
"""The chance below which an extreme value is a departure."""
REACH = 0.25
"""How far a level's usual unit may land beyond the data, as a share of their range."""
BARELY = 1.01
"""The most that a departure in the extremes scores. Any other is mended first, since it may be the cause."""
GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples, modulo 1, fill the unit interval evenly however many are taken."""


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

    @property
    def by_level(self) -> bool:
        return self.parent is not None and not self.binned


def stratify(training: Training, design_effect: float) -> list[Strata]:
    """The ways to group the rows, with small groups left out. `design_effect` rows count as one."""
    rows = len(training.values)
    found = []
    if rows >= FEWEST_IN_GROUP * design_effect:
        found.append(Strata(None, [0.0], [np.arange(rows)]))
    for name in training.parents:
        group_by = _by_level if training.kinds[name].levels else _by_bin
        strata = group_by(training, name, design_effect)
        if strata:
            found.append(strata)
    return found


def _by_level(training: Training, parent: str, design_effect: float) -> Strata | None:
    column = training.parents[parent]
    kind = training.kinds[parent]
    fewest = FEWEST_IN_LEVEL if len(training.parents) == 1 else FEWEST_IN_GROUP
    members = _members(positions(kind.levels, column), fewest * design_effect)
    if not members or len(members[0]) == len(column):
        return None
    members.sort(key=lambda rows: column[rows[0]])
    levels = [column[rows[:1]].item() for rows in members]
    return Strata(parent, levels, members, ordered=not nominal(kind))


def _by_bin(training: Training, parent: str, design_effect: float) -> Strata | None:
    """Bins of about equal size. Equal values stay together."""
    column = training.parents[parent]
    bins = max(int(min(len(column) / design_effect / BIN_ROWS, MOST_BINS)), 2)
    _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    midranks = (np.cumsum(counts) - counts / 2) / len(column)
    group = (midranks * bins).astype(int)[which]
    members = _members(group, FEWEST_IN_GROUP * design_effect)
    if len(members) < 2:
        return None
    return Strata(parent, [float(np.median(column[rows])) for rows in members], members, ordered=True, binned=True)


def _members(group: Array, fewest: float) -> list[Array]:
    """The rows of each group that has enough of them."""
    ends = np.cumsum(np.bincount(group))
    members = np.split(np.argsort(group, kind="stable"), ends[:-1])
    return [rows for rows in members if len(rows) >= fewest]


def sorted_noises(spans: Span, rows: Array) -> Array:
    """These rows' noises, sorted. Those that are only known to lie in an interval are spread evenly over it."""
    low = spans[0][rows]
    high = spans[1][rows]
    wide = np.flatnonzero(low < high)
    if len(wide):
        wide = wide[np.lexsort([high[wide], low[wide]])]
        shares = (0.5 + GOLDEN * np.arange(len(wide))) % 1
        low[wide] = truncated_quantile(low[wide], high[wide], shares)
    return np.sort(low)


def simulate(mechanism: Mechanism, training: Training) -> Array:
    """Fresh values for each row's parents, of shape (draws, rows). The noises are stratified."""
    rows = len(training.values)
    draws = min(max(SIMULATED_VALUES // rows, 1), MOST_DRAWS_PER_ROW)
    rng = np.random.default_rng(training.seed)
    # Each draw has its own band of ranks, which the rows share out in a random order.
    places = rng.permuted(np.tile(np.arange(rows), (draws, 1)), axis=1)
    ranks = (np.arange(draws)[:, None] + (places + 0.5) / rows) / draws
    parents = take(training.parents, np.tile(np.arange(rows), draws))
    return predict_at(mechanism, parents, ndtri(ranks.ravel())).reshape(draws, rows)


@dataclass(frozen=True)
class Examiner:
    """Scores a departure as a multiple of what chance allows, so that a score over 1 is a failure."""

    training: Training
    design_effect: float = 1
    """How many rows make one independent observation."""

    @cached_property
    def strata(self) -> list[Strata]:
        return stratify(self.training, self.design_effect)

    @cached_property
    def _log_tests(self) -> float:
        """The more groups are tested, the further one of them departs by chance."""
        tests = sum(len(strata.members) - 1 for strata in self.strata)
        return math.log(max(tests, 1))

    def scores(self, mechanism: Mechanism, spans: Span, check_law: bool) -> Array:
        """The worst departure in each of the strata, for rows with these noises: in mean, and maybe in law."""
        kind = self.training.kinds[self.training.name]
        found = [[0.0] * len(self.strata)]
        if check_law:
            found.append([self._law(strata, spans) for strata in self.strata])
        if check_law and not kind.levels and any(strata.by_level for strata in self.strata):
            extremes = self._extremes(mechanism)
            found.append([self._reach(strata, extremes) for strata in self.strata])
        if not kind.labelled and kind.type != "categorical":
            residuals = self._residuals(mechanism)
            found.append([self._mean(strata, residuals) for strata in self.strata])
            found.append([self._level_means(strata, residuals) for strata in self.strata])
        return np.asarray(np.nanmax(found, axis=0))

    def by_only_parent(self, strata: Strata) -> bool:
        """Whether these are the levels of the only parent.

        The data's quantiles are then the whole truth, and even a few rows may ask for them. With other parents a
        level's extremes are known only through the fit, and it takes more rows to show that the levels differ.
        """
        return strata.by_level and len(self.training.parents) == 1

    def _law(self, strata: Strata, spans: Span) -> float:
        """The worst group's Kolmogorov distance between its noise and the standard normal, or its extremes."""
        for_one_test = KOLMOGOROV_IN_BIN if strata.binned else KOLMOGOROV_IN_LEVEL
        bound = math.sqrt(for_one_test**2 + self._log_tests / 2)  # Bonferroni's correction
        scores = []
        for rows in strata.members:
            noise = sorted_noises(spans, rows)
            ranks = (np.arange(len(rows)) + 0.5) / len(rows)
            gap = abs(ndtr(noise) - ranks).max()
            allowed = max(bound * math.sqrt(self.design_effect / len(rows)), LEAST_GAP)
            scores.append(gap / allowed)
            if self.by_only_parent(strata):
                scores.append(self._outliers(noise))
        return float(max(scores))

    def _outliers(self, noise: Array) -> float:
        """Whether a level's least or greatest noise is too far out, or not far enough, for its number of rows."""
        log_all_within = len(noise) / self.design_effect * log_ndtr([-noise[0], noise[-1]])
        log_any_beyond = np.log(-np.expm1(log_all_within) + TINY)
        rarest = min(log_all_within.min(), log_any_beyond.min())
        return min(float(rarest / (math.log(RARE) - self._log_tests)), BARELY)

    def _reach(self, strata: Strata, extremes: Array) -> float:
        """Whether a level's usual unit would land far beyond all the data, with the most extreme noise to expect."""
        if not strata.by_level:
            return 0.0
        values = self.training.values
        usual = np.array([np.median(extremes[:, rows], axis=1) for rows in strata.members])
        beyond = abs(usual - np.clip(usual, values.min(), values.max())).max()
        return min(float(beyond / (REACH * np.ptp(values))), BARELY)

    def _extremes(self, mechanism: Mechanism) -> Array:
        """Each row's value at the least and the greatest noise that so many rows would have."""
        rows = len(self.training.values)
        least = ndtri(0.5 * self.design_effect / rows)
        return np.array([predict_at(mechanism, self.training.parents, np.full(rows, end)) for end in (least, -least)])

    def _residuals(self, mechanism: Mechanism) -> Array:
        """Each row's value less the mechanism's mean for its parents."""
        return np.asarray(self.training.values - simulate(mechanism, self.training).mean(axis=0))

    def worst_effect(self, mechanism: Mechanism) -> float:
        """The score of the parent whose mean effect the mechanism misses most."""
        residuals = self._residuals(mechanism)
        return max((self._mean(strata, residuals) for strata in self.strata if strata.parent), default=0.0)

    def _mean(self, strata: Strata, residuals: Array) -> float:
        """How far the residuals differ by level, or have a trend over the groups; with no parent, differ from 0."""
        if strata.parent is None:
            return self._offset(residuals)
        centred = residuals - residuals.mean()
        scores = [0.0]
        trend = np.zeros(len(residuals))
        for number, rows in enumerate(strata.members):
            trend[rows] = number
            if strata.by_level:
                indicator = np.bincount(rows, minlength=len(residuals))
                scores.append(self._contrast(centred, indicator))
        if strata.ordered and trend.any():
            scores.append(self._contrast(centred, trend))
        return max(scores)

    def _level_means(self, strata: Strata, residuals: Array) -> float:
        """Whether a level is lent large values that it never has. Its own spread then makes that plain."""
        if not self.by_only_parent(strata):
            return 0.0
        worst = max(self._offset(residuals[rows]) for rows in strata.members)
        return min(worst / WARY, BARELY)

    @cached_property
    def _student_bound(self) -> float:
        return (STUDENT + self._log_tests / STUDENT_WIDENING) * math.sqrt(self.design_effect)

    @cached_property
    def _negligible(self) -> float:
        return LEAST_CORRELATION * float(self.training.values.std())

    def _offset(self, residuals: Array) -> float:
        """A t-test that the residuals' mean is zero."""
        chance = self._student_bound * residuals.std() / math.sqrt(len(residuals))
        return float(abs(residuals.mean()) / max(chance, self._negligible))

    def _contrast(self, residuals: Array, feature: Array) -> float:
        """A score test that the residuals are uncorrelated with the feature."""
        feature = (feature - feature.mean()) / feature.std()
        # One outlier inflates the robust variance as much as it moves the mean. A group that merely lacks
        # the rare large values of the others is within the pooled one.
        robust = np.square(feature * residuals).mean()
        pooled = np.square(residuals).mean()
        chance = self._student_bound * math.sqrt(max(robust, pooled) / len(residuals))
        return float(abs(np.mean(feature * residuals)) / max(chance, self._negligible))
