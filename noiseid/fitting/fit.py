"""Fit each variable on its parents, one at a time or side by side."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from noiseid.fitting.backends import find
from noiseid.fitting.encoding import MAIN, Design, encode
from noiseid.fitting.kinds import infer
from noiseid.fitting.schedule import run
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.kind import Array, Columns, Kind, blank, literal
from noiseid.model.mechanism import Backend, Fit, State, Training
from noiseid.model.model import Model
from noiseid.model.support import summarise

FEWEST_ROWS = 5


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
    fitter = find(backend) if isinstance(backend, str) else backend
    label = backend if isinstance(backend, str) else getattr(backend, "name", type(backend).__name__)
    used = dict.fromkeys(name for child, above in parents.items() for name in (*above, child))
    kinds = {name: infer(name, columns[name], model.kinds.get(name)) for name in used}
    kinds |= {name: replace(kinds[name], inferred=True) for name in used if name not in model.kinds}
    trainings = [_training(model, name, above, columns, kinds, seed) for name, above in parents.items()]
    supports = {training.name: summarise(training.parents, training.kinds) for training in trainings}
    for training in trainings:
        _warn_if_collinear(training, supports[training.name])
    mechanisms = run(fitter, trainings, time_budget, progress)
    fits = {t.name: Fit(label, len(t.values), _ranges(t.parents), supports[t.name], span(t.values)) for t in trainings}
    return replace(
        model,
        mechanisms={**model.mechanisms, **mechanisms},
        kinds={**model.kinds, **kinds},
        fits={**model.fits, **fits},
    )


def _training(
    model: Model, name: str, above: tuple[str, ...], columns: Columns, kinds: Mapping[str, Kind], seed: int
) -> Training:
    """What one mechanism learns from. Nothing in it depends on the other mechanisms or on any order."""
    family = [name, *sorted(above)]
    complete = ~np.any([blank(columns[member]) for member in family], axis=0)
    if complete.sum() < FEWEST_ROWS:
        raise NoiseIdError(
            f"Cannot fit {name}: only {complete.sum()} rows have {listing(family)}, "
            f"and it takes at least {FEWEST_ROWS}."
        )
    data = {member: columns[member] if complete.all() else columns[member][complete] for member in family}
    for member, values in data.items():
        _require_variety(name, member, values, kinds[member])
    own_seed = zlib.crc32(f"{seed} {name}".encode())
    own_kinds = {member: kinds[member] for member in family}
    return Training(name, model.own_noise(name), data.pop(name), data, own_kinds, own_seed)


def _require_variety(name: str, member: str, values: Array, kind: Kind) -> None:
    if values.ndim == 1 and (values == values[0]).all():
        lost = "how it varies" if member == name else f"its effect on {name}"
        raise NoiseIdError(
            f"{member} is constant ({literal(values[0])}) in the {len(values):,} rows that train {name}, so "
            f"{lost} cannot be learnt. Add rows in which it differs, or give {name} an equation."
        )
    if member != name and (kind.labelled or kind.type == "categorical"):
        seen = set(values.tolist())
        if unseen := [literal(level) for level in kind.levels if level not in seen]:
            warn(
                f"No row that trains {name} has {member} = {listing(unseen, joint='or')}. "
                f"For such a unit, {name} is answered as for an average level of {member}."
            )


def _warn_if_collinear(training: Training, support: State) -> None:
    nearly = {parent for bond in support.get("bonds", ()) for parent in bond["names"]}
    if tied := sorted(nearly | _exactly_collinear(training.parents, training.kinds)):
        warn(
            f"{listing(tied)} determine one another in the rows that train {training.name}. They are collinear, so "
            "their effects cannot be told apart. Trust only answers in which they change together as in the data."
        )


def _exactly_collinear(parents: Columns, kinds: Mapping[str, Kind]) -> set[str]:
    """Among parents of any kind, labels too."""
    scalars = {parent: values for parent, values in parents.items() if values.ndim == 1}
    if len(scalars) < 2:
        return set()
    design = Design.of(encoded := encode(scalars, kinds), scalars, len(next(iter(scalars.values()))))
    if design.width > 500 or design.width > design.rows / 2:  # rare levels coincide by chance
        return set()
    # With the constant, each parent with levels is dependent in itself, unless one level is left out.
    owners = np.repeat(["", *scalars], [1, *(parent.width for parent in encoded)])
    kept = np.flatnonzero(np.r_[True, owners[1:] != owners[:-1]] | np.r_[owners[:-1] == owners[1:], False])
    gram = sum(chunk[MAIN][kept] @ chunk[MAIN][kept].T for _, chunk in design.chunks())
    sizes = np.sqrt(np.diagonal(gram))
    strengths, axes = np.linalg.eigh(gram / np.outer(sizes, sizes))
    shares = np.square(axes[:, strengths < 1e-10]).sum(axis=1)
    return {parent for parent in scalars if shares[owners[kept] == parent].sum() > 1e-6}


def span(values: Array) -> tuple[float, ...]:
    return () if values.dtype == object or values.ndim > 2 else (float(values.min()), float(values.max()))


def _ranges(parents: Columns) -> dict[str, tuple[float, float]]:
    return {name: (ends[0], ends[1]) for name, values in parents.items() if (ends := span(values))}
