"""A model against data: its mechanisms, its graph, and whether the rows are possible at all."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from noiseid.checking.battery import FEWEST_TO_TEST, Battery
from noiseid.checking.findings import Check
from noiseid.data.forms import Evidence, wrap
from noiseid.data.rows import Rows
from noiseid.fitting.repeats import originals
from noiseid.inference.possible import contradictions
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, take
from noiseid.model.mechanism import Backend
from noiseid.model.model import Model, Names
from noiseid.model.query import Query
from noiseid.planning.bayes_ball import all_but
from noiseid.planning.requisites import Requisites
from noiseid.symbolic.actions import Interventions
from noiseid.symbolic.queries import query
from noiseid.views.progress import progress

MOST_TO_TEST = 10_000


def check(
    model: Model,
    data: Evidence,
    do: Interventions,
    targets: Names,
    hidden: Names,
    backend: str | Backend | None,
    seed: int,
    names: list[str] | None = None,
) -> Check:
    model.require_numbers()
    rows = wrap(model, data, names)
    unseen = frozenset(model.variables(hidden, "hide"))
    model = replace(model, latent=model.latent | (unseen - rows.keys.keys()))
    observable = project(model).model
    asked = None if do is None and targets is None else query(observable, do, targets)
    needed = _mechanisms_to_test(observable, asked, unseen)

    notes: list[str] = []
    columns = _readable(model, rows, {each for name in needed for each in (name, *observable.parents[name])}, notes)
    impossible = [str(error) for error in contradictions(model, columns, rows.count, rows.where)]
    if rows.count < FEWEST_TO_TEST:
        if not rows.count or not model.stated:
            raise NoiseIdError(f"A check takes at least {FEWEST_TO_TEST} rows, and the data have {rows.count}.")
        return Check(
            rows.count, {}, [], 0, impossible, [f"Statistical tests take {FEWEST_TO_TEST} rows: none was run."]
        )

    sample = take(columns, _rows_to_test(model, columns, seed, notes))
    typed = {name: kind for name in columns if (kind := rows.declared(name))}
    model = replace(model, kinds={**typed, **model.kinds})
    with progress() as show:
        return Battery(model, sample, backend, seed, notes, show).run(needed, asked, rows.count, impossible)


def _mechanisms_to_test(model: Model, asked: Query | None, hidden: Collection[str]) -> set[str]:
    """Those of the question; or with none those that the model has; or for a bare graph, all that have parents."""
    if asked:
        return set(Requisites(model, asked, all_but(model, hidden)).mechanisms - model.latent)
    return set(model.mechanisms or (name for name, parents in model.parents.items() if parents)) - model.latent


def _readable(model: Model, rows: Rows, required: Collection[str], notes: list[str]) -> dict[str, Array]:
    """All the columns that can be read. Only the required ones have to be."""
    wanted = [name for name in model.parents if name not in model.latent]
    rows.load([name for name in wanted if name in required])
    columns = {}
    for name in wanted:
        try:
            columns[name] = rows.column(name)
        except NoiseIdError:
            if name in required:
                raise
    if lacking := [name for name in wanted if name not in columns]:
        notes.append(f"Taken as unobserved, for want of a readable column: {listing(lacking)}.")
    return columns


def _rows_to_test(model: Model, columns: Columns, seed: int, notes: list[str]) -> Array:
    sources = originals(columns, {name: model.kind(name) for name in columns})
    chosen = np.unique(sources)
    if len(chosen) < len(sources):
        notes.append(f"The rows are copies of {len(chosen):,}, and the statistical tests count each of those once.")
    if len(chosen) > MOST_TO_TEST:
        notes.append(f"The statistical tests read a random {MOST_TO_TEST:,} of the rows.")
        chosen = np.random.default_rng(seed).choice(chosen, MOST_TO_TEST, replace=False)
    return chosen
