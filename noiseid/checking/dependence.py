"""Tests of dependence, linear or not: correlations between smooth functions of ranks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from noiseid.model.kind import Array, Columns, blank

DEGREE = 6
"""The most features of a number or an array: polynomials up to this degree, or principal components."""
MOST_LEVELS = 8
"""The most features of a label: one indicator for each of its commonest levels."""
NOISE_FEATURES = 3
"""The features of a noise that are tested: roughly its location, its spread and its skew."""
COMPONENT_ROWS = 256
"""Principal components are found from this many rows."""
FEW_PARENTS = 4
"""Up to this many parents, a pair's interactions take two features of each, and beyond it one."""
MOST_INTERACTING_PARENTS = 12
"""Beyond this many parents, pairs are too many to test."""
ROWS_PER_REGRESSOR = 10
NEGLIGIBLE = 1e-3
"""What a regression leaves of a standardised feature that is a function of the regressors."""
MOST_LEVERAGE = 0.95
"""Keeps one row from inflating a variance without bound."""
NOTABLE_SCORE = 3
"""A correlation with a z-score above this stands out from chance."""


@dataclass(frozen=True)
class TestResult:
    """A statistical test's effect size and p-value."""

    size: float
    p: float
    culprits: tuple[str, ...] = ()
    """The parents with which the effect is strongest."""


UNTESTED = TestResult(np.nan, 1.0)


def polynomials(ranks: Array) -> Array:
    """Legendre's, which for uniform ranks have mean 0 and variance 1, and are uncorrelated."""
    degrees = np.arange(1, DEGREE + 1)
    unscaled = np.polynomial.legendre.legvander(2 * ranks - 1, DEGREE)[:, 1:]
    return np.asarray(unscaled * np.sqrt(2 * degrees + 1))


def empirical_ranks(values: Array) -> Array:
    return np.asarray((rankdata(values) - 0.5) / len(values))


def centred(columns: Array) -> Array:
    return np.asarray(columns - columns.mean(axis=0))


def features(values: Array) -> Array:
    """Standardised, uncorrelated functions of a variable, 0 where it is blank. The first is the simplest."""
    seen = ~blank(values)
    raw = _raw_features(values[seen])
    rows, count = raw.shape
    # Orthogonal to the constant, they have mean 0.
    orthonormal, _ = np.linalg.qr(np.c_[np.ones(rows), raw])
    result = np.zeros((len(values), count))
    result[seen] = orthonormal[:, 1 : 1 + count] * np.sqrt(rows)
    return result


def _raw_features(values: Array) -> Array:
    if values.ndim > 1:
        flat = centred(values.reshape(len(values), -1).astype(float))
        _, _, components = np.linalg.svd(flat[:COMPONENT_ROWS], full_matrices=False)
        return np.asarray(flat @ components[:DEGREE].T)
    if values.dtype == object:
        commonest = Counter(values.tolist()).most_common(MOST_LEVELS + 1)
        levels = [level for level, _ in commonest[:-1]]  # the last is the reference
        return np.asarray(values[:, None] == np.array(levels, object))
    degrees_of_freedom = max(len(np.unique(values)) - 1, 0)
    return polynomials(empirical_ranks(values))[:, :degrees_of_freedom]


def _terms(parents: Columns) -> dict[tuple[str, ...], Array]:
    """The features of each parent, and the interactions of each pair."""
    own = {name: features(values) for name, values in parents.items()}
    terms: dict[tuple[str, ...], Array] = {(name,): each for name, each in own.items()}
    if len(own) > MOST_INTERACTING_PARENTS:
        return terms
    degree = 2 if len(own) <= FEW_PARENTS else 1
    for a, b in combinations(own, 2):
        products = own[a][:, :degree, None] * own[b][:, None, :degree]
        terms[a, b] = products.reshape(len(products), -1)
    return terms


def _correlate(left: Array, right: Array, inflation: Array | float) -> tuple[Array, Array]:
    """For each pair of columns, the mean product and its z-score, whatever the products' own variance."""
    sums = left.T @ right
    variances = (left.T**2 * inflation) @ right**2 + 1e-12  # never 0
    return sums / len(left), sums / np.sqrt(variances)


def bonferroni_p(scores: Array) -> float:
    """The two-sided p-value of the greatest of these z-scores, by Bonferroni's bound."""
    if not scores.size:
        return 1.0
    tail = float(ndtr(-abs(scores).max()))
    return min(1.0, 2 * scores.size * tail)


def dependence(left: Array, parents: Columns, inflation: float) -> TestResult:
    """The greatest correlation of these centred features with any function of the parents."""
    correlations = {}
    scores = {}
    for names, term in _terms(parents).items():
        if left.size and term.size:
            correlations[names], scores[names] = _correlate(left, centred(term), inflation)
    if not scores:
        return UNTESTED
    worst = max(scores, key=lambda names: abs(scores[names]).max())
    size = float(abs(correlations[worst]).max())
    return TestResult(size, bonferroni_p(np.hstack(list(scores.values()))), worst)


def conditional_dependence(noise: Array, parents: Columns, others: Columns) -> dict[str, TestResult]:
    """Test a noise against each of the other variables' features, given the parents.

    Both sides are first regressed on the parents, as in Shah and Peters' generalised covariance measure.
    A slightly wrong mechanism then does not pass for dependence on whatever goes with the parents.
    """
    terms = _terms(parents)
    basis = _regression_basis(terms, len(noise))
    leverage = (basis**2).sum(axis=1)
    inflation = 1 / (1 - np.minimum(leverage, MOST_LEVERAGE))

    def residuals(columns: Array) -> Array:
        return np.asarray(columns - basis @ (basis.T @ columns))

    own = features(noise)[:, :NOISE_FEATURES]
    # An effect whose sign turns with a parent shows only in the noise times that parent.
    products = [own[:, :1] * terms[name,][:, :1] for name in list(parents)[:FEW_PARENTS]]
    left = residuals(np.hstack([own, *products]))
    left /= np.maximum(left.std(axis=0), NEGLIGIBLE)

    results = {}
    for name, other in others.items():
        right = residuals(other)
        right = right[:, (right**2).mean(axis=0) > NEGLIGIBLE]
        correlations, scores = _correlate(left, right / right.std(axis=0), inflation)
        results[name] = TestResult(_multiple_correlation(correlations, scores), bonferroni_p(scores))
    return results


def _regression_basis(terms: dict[tuple[str, ...], Array], rows: int) -> Array:
    """An orthonormal basis for a constant, and for as many of the simplest terms as the rows can bear."""
    candidates = []
    for names, term in terms.items():
        for position, column in enumerate(term.T):
            complexity = position + 2 * len(names)
            candidates.append((complexity, column))
    candidates.sort(key=lambda candidate: candidate[0])
    simplest = [column for _, column in candidates[: rows // ROWS_PER_REGRESSOR]]
    design = np.column_stack([np.ones(rows), *simplest])
    basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    independent = singular_values > 1e-8 * singular_values[0]
    return np.asarray(basis[:, independent])


def _multiple_correlation(correlations: Array, scores: Array) -> float:
    """The greatest, of one of the noise's features with all of another variable's."""
    # Only what stands out from chance counts, so that more features are no advantage.
    notable = correlations * (abs(scores) > NOTABLE_SCORE)
    size = np.linalg.norm(notable, axis=1).max(initial=0)
    if size == 0:
        size = abs(correlations).max(initial=0)
    return min(1.0, float(size))
