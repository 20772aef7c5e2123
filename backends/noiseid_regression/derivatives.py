"""Carry a likelihood's derivatives from a conditioner's outputs to its weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from noiseid.fitting.conditioner import NETWORK, Conditioner, ForwardPass, SlotTerm
from noiseid.fitting.encoding import IndexedDesign
from noiseid.model.kind import Array

Derivatives = dict[str, Array]
"""For each slot an array of shape (outputs, 3, rows): the gradient of each row's loss, and two vectors
whose outer products add up to its curvature. A second vector that is zero may be left out."""

INDEX_STEP = 1e-6
"""For a finite difference in the index."""


def backpropagate(conditioner: Conditioner, forward: ForwardPass, derivatives: Derivatives) -> Derivatives:
    """The likelihood's derivatives, with those in the inner slots beside them."""
    derivatives = _rotated(derivatives)
    if forward.activation_slopes is not None:
        gains = conditioner.weights[SlotTerm("location", NETWORK)].T * forward.activation_slopes
        derivatives["hidden"] = derivatives["location"] * gains[:, None]
    if isinstance(forward.design, IndexedDesign):
        design = forward.design
        moved = IndexedDesign(design.plain, design.read[-1] + INDEX_STEP)
        by_index = np.zeros((1, 3, design.rows))
        for (slot, basis), weights in conditioner.weights.items():
            if len(conditioner.parents) in basis.parents:
                gains = weights @ (moved[basis] - design[basis]) / INDEX_STEP
                by_index[0, : derivatives[slot].shape[1]] += (derivatives[slot] * gains[:, None]).sum(axis=0)
        derivatives["index"] = by_index
    return derivatives


def _rotated(derivatives: Derivatives) -> Derivatives:
    """Turn each row's two vectors so that the location, which has most of the weights, needs only the first."""
    ((slope, first, second),) = derivatives["location"]
    if not second.any():
        return {**derivatives, "location": derivatives["location"][:, :2]}
    length = np.sqrt(first**2 + second**2)
    cos = np.divide(first, length, out=np.ones_like(length), where=length > 0)
    sin = np.divide(second, length, out=np.zeros_like(length), where=length > 0)
    rotated = {"location": np.array([[slope, length]])}
    for slot, parts in derivatives.items():
        if slot != "location":
            own, a, b = parts.swapaxes(0, 1)
            rotated[slot] = np.stack([own, cos * a + sin * b, cos * b - sin * a], axis=1)
    return rotated


class Moments(NamedTuple):
    """Of the loss in some weights."""

    gradient: Array
    curvature: Array


def moments(terms: Iterable[SlotTerm], derivatives: Derivatives, forward: ForwardPass) -> Moments:
    """In the weights of these terms, one after another. The curvature is Gauss and Newton's."""
    pairs = [(derivatives[slot], forward.features(basis)) for slot, basis in terms]
    gradient = np.concatenate([(parts[:, 0] @ features.T).ravel() for parts, features in pairs])
    curvature = _gram([(parts[:, 1], features) for parts, features in pairs])
    seconds = [(parts[:, 2], features) for parts, features in pairs if parts.shape[1] == 3]
    if seconds:
        sizes = [len(parts) * len(features) for parts, features in pairs]
        places = np.repeat([parts.shape[1] == 3 for parts, _ in pairs], sizes).nonzero()[0]
        curvature[places[:, None], places] += _gram(seconds)
    return Moments(gradient, curvature)


def _gram(pairs: list[tuple[Array, Array]]) -> Array:
    """Of all products of an output's vector and a feature, within each pair."""
    rows = pairs[0][1].shape[1]
    matrix = np.empty((sum(len(vectors) * len(features) for vectors, features in pairs), rows))
    start = 0
    for vectors, features in pairs:
        stop = start + len(vectors) * len(features)
        np.multiply(vectors[:, None], features, out=matrix[start:stop].reshape(len(vectors), len(features), rows))
        start = stop
    return np.asarray(matrix @ matrix.T)
