"""Start a rival to a location from the weights with which its own features mimic that."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from noiseid.fitting.conditioner import SlotTerm
from noiseid.fitting.encoding import Basis
from noiseid.model.kind import Array

MIMIC_RIDGE_SHARE = 1e-4
MIMIC_RIDGE = 1e-6
"""The regression's ridge is that share of the Gram diagonal, plus this."""
LEAST_VARIANCE = 1e-2
"""Added to the mean square of a rival's first weights, which sets their prior."""


def mimic(bases: Mapping[Basis, Array], wanted: Array) -> tuple[dict[SlotTerm, Array], float]:
    """The location's weights on these features, by a ridge regression; and its sum of squared errors."""
    features = np.concatenate(list(bases.values()))
    gram = features @ features.T
    ridge = np.diag(MIMIC_RIDGE_SHARE * gram.diagonal() + MIMIC_RIDGE)
    weights = np.linalg.solve(gram + ridge, features @ wanted)
    parts = np.split(weights, np.cumsum([len(each) for each in bases.values()])[:-1])
    terms = {SlotTerm("location", basis): part[None] for basis, part in zip(bases, parts, strict=True)}
    return terms, float(np.square(wanted - weights @ features).sum())


def first_penalty(weights: Array) -> float:
    return float(1 / (np.mean(weights**2) + LEAST_VARIANCE))
