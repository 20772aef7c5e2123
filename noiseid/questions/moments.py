"""Figures of an output's law, one for each row that an outcome answers."""

from __future__ import annotations

import numpy as np

from noiseid.inference.outcome import Outcome
from noiseid.inference.particles import runs
from noiseid.model.intervals import divide, interior
from noiseid.model.kind import Array
from noiseid.model.law import STANDARD_NORMAL
from noiseid.model.numbers import TOLERANCE, floats
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import Expr


def expectation(outcome: Outcome, values: Array) -> Array:
    """Of a value that is given for each atom."""
    return np.asarray(np.add.reduceat((values.T * outcome.weight).T, outcome.starts))


def variance(outcome: Outcome, label: str) -> Array:
    values = outcome.values[label]
    _, counts = runs(outcome.row)
    centred = values - np.repeat(expectation(outcome, values), counts, axis=0)
    return expectation(outcome, centred**2 + outcome.variances.get(label, 0))


def quantile(outcome: Outcome, label: str, share: float) -> Array:
    """The least value whose cumulative probability reaches the share."""
    values = outcome.values[label]
    starts, counts = runs(outcome.row)
    order = np.lexsort(np.broadcast_arrays(floats(values).T, outcome.row)).T
    # Each row's weights sum to 1, so its atoms start where the running total reaches its number.
    running = np.cumsum(floats(outcome.weight)[order], axis=0)
    short = running.T - np.repeat(np.arange(len(starts)), counts) < share - TOLERANCE
    index = starts + np.minimum(np.add.reduceat(short.astype(int), starts, axis=-1), counts - 1)
    result = np.take_along_axis(values, np.take_along_axis(order, index.T, axis=0), axis=0)
    if label not in outcome.variances:
        return result
    sd = np.sqrt(floats(outcome.variances[label]))[starts]
    return np.asarray(floats(result) + np.where(sd > 0, STANDARD_NORMAL.quantile(np.array(share)), 0) * sd)


def probability(outcome: Outcome, label: str, event: Expr, breakpoints: tuple[Expr, ...]) -> Array:
    """Of an event about one output, which is named in it by its label and is constant between the breakpoints."""
    values = outcome.values[label]
    holds = evaluate(event, {label: values}, outcome.weight.dtype == object) != 0
    if label not in outcome.variances:
        return expectation(outcome, holds)
    cuts = np.array([[evaluate(breakpoint, {})[0] for breakpoint in breakpoints]])
    _, low, high = divide(np.array([-np.inf]), np.array([np.inf]), cuts)
    within = evaluate(event, {label: interior(low, high)}) != 0
    certain = outcome.variances[label] == 0
    mean = floats(values)[:, None]
    sd = np.sqrt(floats(np.where(certain, 1, outcome.variances[label])))[:, None]
    mass = STANDARD_NORMAL.call("cdf", (high - mean) / sd) - STANDARD_NORMAL.call("cdf", (low - mean) / sd)
    return expectation(outcome, np.where(certain, holds, (mass * within).sum(axis=1)))
