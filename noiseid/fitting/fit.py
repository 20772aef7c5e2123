"""Fit each variable on its parents, one at a time or side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from noiseid.fitting.backends import find
from noiseid.fitting.encoding import MAIN, Design, encode
from noiseid.fitting.kinds import infer
from noiseid.fitting.schedule import run_fits
from noiseid.fitting.trainings import complete_training, variable_seed
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.kind import Array, Columns, Kind, literal
from noiseid.model.mechanism import Backend, Fit, State, Training
from noiseid.model.model import Model
from noiseid.model.support import summarise

FEWEST_TRAINING_ROWS = 5
MOST_COLLINEAR_FEATURES = 500
"""With more features than this, exact collinearity is not sought."""
NULL_EIGENVALUE = 1e-10
"""Below this, an eigenvalue of the features' normalised Gram matrix is zero but for rounding."""
NULL_LOADING = 1e-6
"""The least share of the null space that makes a parent one of the collinear ones."""


def fit_mechanisms(
    model: Model,
    columns: Columns,
    parents: Mapping[str, tuple[str, ...]],
    backend: str | Backend = "flows",
    *,
    seed: int = 0,
    time_budget: float | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> Model:
    """Add a mechanism for each key of `parents`, fitted on the rows that are complete for it."""
    if isinstance(backend, str):
        label = backend
        backend = find(label)
    else:
        label = getattr(backend, "name", type(backend).__name__)
    kinds = _kinds(model, columns, parents)

    trainings = []
    for name, own_parents in parents.items():
        training, _ = complete_training(model, name, own_parents, columns, kinds, variable_seed(seed, name))
        _require_learnable(training)
        trainings.append(training)

    supports = {training.name: summarise(training.parents, training.kinds) for training in trainings}
    for training in trainings:
        _warn_if_collinear(training, supports[training.name])

    mechanisms = run_fits(backend, trainings, time_budget, progress)
    fits = {}
    for training in trainings:
        rows = len(training.values)
        ranges = _ranges(training.parents)
        fits[training.name] = Fit(label, rows, ranges, supports[training.name], span(training.values))
    return replace(
        model,
        mechanisms={**model.mechanisms, **mechanisms},
        kinds={**model.kinds, **kinds},
        fits={**model.fits, **fits},
    )


def _kinds(model: Model, columns: Columns, parents: Mapping[str, tuple[str, ...]]) -> dict[str, Kind]:
    """The kind of each variable that is fitted, and of each of their parents."""
    kinds = {}
    for child, own_parents in parents.items():
        for name in (*own_parents, child):
            if name in kinds:
                continue
            kinds[name] = infer(name, columns[name], model.kinds.get(name))
            if name not in model.kinds:
                kinds[name] = replace(kinds[name], inferred=True)
    return kinds


def _require_learnable(training: Training) -> None:
    rows = len(training.values)
    if rows < FEWEST_TRAINING_ROWS:
        raise NoiseIdError(
            f"Cannot fit {training.name}: only {rows} rows have {listing([training.name, *training.parents])}, "
            f"and it takes at least {FEWEST_TRAINING_ROWS}."
        )
    _require_variety(training.name, training.name, training.values)
    for parent, values in training.parents.items():
        _require_variety(training.name, parent, values)
        _warn_if_levels_are_unseen(training.name, parent, values, training.kinds[parent])


def _require_variety(name: str, member: str, values: Array) -> None:
    if values.ndim == 1 and (values == values[0]).all():
        lost = "how it varies" if member == name else f"its effect on {name}"
        raise NoiseIdError(
            f"{member} is constant ({literal(values[0])}) in the {len(values):,} rows that train {name}, so "
            f"{lost} cannot be learnt. Add rows in which it differs, or give {name} an equation."
        )


def _warn_if_levels_are_unseen(name: str, parent: str, values: Array, kind: Kind) -> None:
    if not kind.labelled and kind.type != "categorical":
        return
    seen = set(values.tolist())
    unseen = [literal(level) for level in kind.levels if level not in seen]
    if unseen:
        warn(
            f"No row that trains {name} has {parent} = {listing(unseen, joint='or')}. "
            f"For such a unit, {name} is answered as for an average level of {parent}."
        )


def _warn_if_collinear(training: Training, support: State) -> None:
    collinear = _exactly_collinear(training)
    for bond in support.get("bonds", ()):
        collinear.update(bond["names"])
    if collinear:
        warn(
            f"{listing(sorted(collinear))} determine one another in the rows that train {training.name}. "
            "They are collinear, so their effects cannot be told apart. "
            "Trust only answers in which they change together as in the data."
        )


def _exactly_collinear(training: Training) -> set[str]:
    """Among parents of any kind, labels too."""
    scalars = {parent: values for parent, values in training.parents.items() if values.ndim == 1}
    if len(scalars) < 2:
        return set()
    design = Design.of(encode(scalars, training.kinds), scalars, len(training.values))
    if design.width > min(MOST_COLLINEAR_FEATURES, design.rows / 2):  # rare levels coincide by chance
        return set()

    widths = [parent.width for parent in design.parents]
    owners = np.repeat(["", *scalars], [1, *widths])
    # A parent's indicators are dependent among themselves, so the last of several is left out.
    continues = owners[1:] == owners[:-1]
    kept = np.flatnonzero(np.r_[True, ~continues] | np.r_[continues, False])

    gram = np.zeros((len(kept), len(kept)))
    for _, chunk in design.chunks():
        features = chunk[MAIN][kept]
        gram += features @ features.T
    norms = np.sqrt(np.diagonal(gram))
    eigenvalues, axes = np.linalg.eigh(gram / np.outer(norms, norms))
    loadings = np.square(axes[:, eigenvalues < NULL_EIGENVALUE]).sum(axis=1)
    return {parent for parent in scalars if loadings[owners[kept] == parent].sum() > NULL_LOADING}


def span(values: Array) -> tuple[float, ...]:
    """The least and the greatest value of numbers or vectors. Labels and images have none."""
    if values.dtype == object or values.ndim > 2:
        return ()
    return float(values.min()), float(values.max())


def _ranges(parents: Columns) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, values in parents.items():
        ends = span(values)
        if ends:
            ranges[name] = (ends[0], ends[1])
    return ranges
