"""Tests of dependence, linear or not: correlations between smooth functions of ranks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from noiseid.model.kind import Array, Columns, blank

DEGREE, MOST_LEVELS = 6, 8


@dataclass(frozen=True)
class Departure:
    """How large a departure is, and the chance of one as marked if there is none."""

    size: float
    p: float
    culprits: tuple[str, ...] = ()


def polynomials(ranks: Array, degree: int = DEGREE) -> Array:
    """Legendre's, which for uniform ranks have mean 0 and variance 1, and are uncorrelated."""
    return np.polynomial.legendre.legvander(2 * ranks - 1, degree)[:, 1:] * np.sqrt(2 * np.arange(1, degree + 1) + 1)


def empirical_ranks(values: Array) -> Array:
    return np.asarray((rankdata(values) - 0.5) / len(values))


def features(values: Array) -> Array:
    """Standardised, uncorrelated functions of a variable, 0 where it is blank. The first is the simplest."""
    seen = ~blank(values)
    present = values[seen]
    if values.ndim > 1:  # the principal components
        flat = present.reshape(len(present), -1).astype(float)
        flat -= flat.mean(axis=0)
        raw = flat @ np.linalg.svd(flat[:256], full_matrices=False)[2][:DEGREE].T
    elif values.dtype == object:
        common = Counter(present.tolist()).most_common(MOST_LEVELS + 1)[:-1]
        raw = present[:, None] == np.array([level for level, _ in common], object)
    else:
        raw = polynomials(empirical_ranks(present))[:, : max(len(np.unique(present)) - 1, 0)]
    result = np.zeros((len(values), raw.shape[1]))
    result[seen] = np.linalg.qr(np.c_[np.ones(len(raw)), raw])[0][:, 1 : 1 + raw.shape[1]] * np.sqrt(len(raw))
    return result


def terms(parents: Columns) -> dict[tuple[str, ...], Array]:
    """The features of each parent, and of pairs of them."""
    own = {name: features(values) for name, values in parents.items()}
    found: dict[tuple[str, ...], Array] = {(name,): each for name, each in own.items()}
    for a, b in combinations(own, 2) if len(own) <= 12 else ():
        depth = 2 if len(own) <= 4 else 1
        found[a, b] = (own[a][:, :depth, None] * own[b][:, None, :depth]).reshape(len(own[a]), -1)
    return found


def correlate(left: Array, right: Array, inflation: Array | float = 1.0) -> tuple[Array, Array]:
    """For each pair of columns, the mean product and its z-score, whatever the products' own variance."""
    sums = left.T @ right
    return sums / len(left), sums / np.sqrt((left.T**2 * inflation) @ right**2 + 1e-12)


def chance(scores: Array) -> float:
    """The p-value of the greatest z-score, by Bonferroni's bound."""
    return min(1.0, 2 * scores.size * float(ndtr(-abs(scores).max()))) if scores.size else 1.0


def dependence(left: Array, parents: Columns, inflation: float) -> Departure:
    """The greatest correlation of these centred features with any function of the parents."""
    found = {names: correlate(left, each - each.mean(axis=0), inflation) for names, each in terms(parents).items()}
    if not (found := {names: pair for names, pair in found.items() if pair[0].size}):
        return Departure(np.nan, 1.0)
    worst = max(found, key=lambda names: abs(found[names][1]).max())
    scores = np.hstack([pair[1] for pair in found.values()])
    return Departure(float(abs(found[worst][0]).max()), chance(scores), worst)


def beyond(ranks: Array, parents: Columns, others: Columns) -> dict[str, Departure]:
    """Test a noise against each of the other variables' features, given the parents.

    Both sides are first regressed on the parents, as in Shah and Peters' generalised covariance measure.
    A slightly wrong mechanism then does not pass for dependence on whatever goes with the parents.
    """
    blocks = terms(parents)
    ranked = [(i + 2 * len(names), column) for names, each in blocks.items() for i, column in enumerate(each.T)]
    simplest = sorted(ranked, key=lambda pair: pair[0])[: len(ranks) // 10]
    design = np.column_stack([np.ones(len(ranks)), *(column for _, column in simplest)])
    basis, strengths, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, strengths > 1e-8 * strengths[0]]
    noise = features(ranks)[:, :3]
    # An effect whose sign turns with a parent shows only in the noise times that parent.
    noise = np.hstack([noise, *(noise[:, :1] * blocks[name,][:, :1] for name in list(parents)[:4])])
    noise -= basis @ (basis.T @ noise)
    noise /= np.maximum(noise.std(axis=0), 1e-3)
    inflation, tests = 1 / np.maximum(1 - (basis**2).sum(axis=1), 0.05), {}
    for name, other in others.items():
        rest = other - basis @ (basis.T @ other)
        rest = rest[:, (rest**2).mean(axis=0) > 1e-3]  # the others are functions of the parents
        means, scores = correlate(noise, rest / rest.std(axis=0), inflation)
        # Only what stands out from chance counts towards the size, so that more features are no advantage.
        size = np.linalg.norm(means * (abs(scores) > 3), axis=1).max(initial=0) or abs(means).max(initial=0)
        tests[name] = Departure(min(1.0, float(size)), chance(scores))
    return tests
