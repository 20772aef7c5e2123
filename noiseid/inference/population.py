"""The lower rungs of the ladder: drawing units, scoring them, and reading off all their noises."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noiseid.inference.batch import Batch
from noiseid.inference.sampling import Sampling
from noiseid.model import measure
from noiseid.model.kind import Array, Columns, blank
from noiseid.model.mechanism import Mechanism, Pieces
from noiseid.model.model import Model
from noiseid.model.numbers import close
from noiseid.symbolic import laws as laws_


class _Independent(Sampling):
    def uniforms(self, count: int) -> Array:
        return np.maximum(self.rng.random((len(self.table), count)), 1e-16)


def draw(batch: Batch, seed: int | None) -> Columns:
    """One independent unit for each row of a batch with no evidence."""
    outcome = _Independent(batch, 1, int(np.random.default_rng(seed).integers(2**62))).run()
    return {name: np.array(column) for name, column in outcome.values.items()} if outcome else {}


def _complete(model: Model, name: str, column: Callable[[str], Array]) -> tuple[Array, Array, Columns]:
    """The rows in which a variable and its parents are all observed, and their values there."""
    columns = {each: column(each) for each in (name, *model.parents[name])}
    rows = ~np.logical_or.reduce([blank(values) for values in columns.values()])
    inputs = {each: values[rows] for each, values in columns.items()}
    return rows, inputs.pop(name), inputs


def log_probs(model: Model, name: str, column: Callable[[str], Array]) -> Array:
    """A variable's log-density, or log-probability, given its parents. NaN where any of them is blank."""
    rows, value, inputs = _complete(model, name, column)
    result = np.full(len(rows), np.nan)
    if rows.any():
        result[rows] = model.mechanisms[name].log_prob(value, inputs)
    return result


def noises(model: Model, name: str, column: Callable[[str], Array]) -> Array:
    """A variable's noise. NaN where the row leaves it open, or no noise fits."""
    mechanism: Mechanism = model.mechanisms[name]
    rows, value, inputs = _complete(model, name, column)
    if len(mechanism.noises) != 1 or not rows.any():
        return np.full(len(rows), np.nan)
    ((noise, law),) = mechanism.noises.items()
    found = np.full(len(value), np.nan)
    if law and law.finite:
        atoms = laws_.support(law)[0]
        trials = (mechanism.predict({**inputs, noise: np.full(len(value), atom, atoms.dtype)}) for atom in atoms)
        fits = np.array([close(trial, value) for trial in trials])
        found = np.where(fits.sum(axis=0) == 1, atoms[fits.argmax(axis=0)], np.nan)
    elif isinstance(result := mechanism.abduct(value, inputs), Pieces):
        lone = (np.bincount(result.rows)[result.rows] == 1) & (result.low == result.high)
        found[result.rows[lone]] = result.low[lone]
    elif isinstance(result, np.ndarray):
        found = result
    if law and not law.finite:
        found = np.where(measure.within(law, found), found.T, np.nan).T
        found = law.call("cdf", found) if law.ranked else found
    whole = np.full((len(rows), *found.shape[1:]), np.nan, found.dtype)
    whole[rows] = found
    return whole
