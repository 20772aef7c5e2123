"""Fitting a mechanism again on part of its rows: for held-out likelihoods, and for estimation error."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from noiseid.fitting.kinds import infer
from noiseid.fitting.repeats import originals
from noiseid.fitting.trainings import complete_training
from noiseid.model.kind import Array, Columns, Kind
from noiseid.model.mechanism import Backend, Mechanism, Training
from noiseid.model.model import Model

FOLDS = 4


def family(model: Model, name: str, parents: tuple[str, ...], columns: Columns, seed: int) -> tuple[Training, Array]:
    """A variable with its parents, in the rows that are complete for them; and a mask of those rows.

    The kinds are the model's, checked against the columns, or else inferred from them.
    """
    kinds = {member: infer(member, columns[member], model.kinds.get(member)) for member in (name, *sorted(parents))}
    return complete_training(model, name, parents, columns, kinds, seed)


def _deal(source: Array, parts: int, rng: np.random.Generator) -> Array:
    """A random part for each row. Copies of a row go with it, or each part would have seen it."""
    distinct, which = np.unique(source, return_inverse=True)
    return np.asarray(rng.permutation(len(distinct))[which] % parts)


def _log_probs(mechanism: Mechanism, unseen: Training) -> Array:
    return mechanism.log_prob(unseen.values, unseen.parents)


def held_out(backend: Backend, training: Training, figure: Callable[[Mechanism, Training], Any] = _log_probs) -> Array:
    """Each row's figure, by default its log-likelihood, under a fit that did not see it: cross-validation."""
    source = originals({**training.parents, training.name: training.values}, training.kinds)
    folds = _deal(source, FOLDS, np.random.default_rng(training.seed))
    figures = np.empty(len(folds))
    for fold in range(FOLDS):
        mechanism = backend.fit(training.part(folds != fold))
        figures[folds == fold] = figure(mechanism, training.part(folds == fold))
    return figures


def halves(
    model: Model, columns: Columns, backends: Mapping[str, Backend], seed: int
) -> Iterator[dict[str, Mechanism]]:
    """The mechanisms as fitted on one random half of the rows after another, with their structure chosen afresh.

    A fit on half the rows differs from the fit on all by about as much as that differs from the truth.
    A bootstrap would cost twice as much, and its repeated rows would mislead the choice of structure.
    """
    families = {name: family(model, name, model.parents[name], columns, seed) for name in backends}
    kinds: dict[str, Kind] = {}
    for training, _ in families.values():
        kinds.update(training.kinds)
    source = originals({name: columns[name] for name in sorted(kinds)}, kinds)
    rng = np.random.default_rng(seed)
    while True:
        chosen = _deal(source, 2, rng) == 0
        half_seed = int(rng.integers(2**32))
        mechanisms = {}
        for name, (training, complete) in families.items():
            half = replace(training.part(chosen[complete]), seed=half_seed)
            mechanisms[name] = backends[name].fit(half)
        yield mechanisms
