"""Action and prediction: the one pass over a network, whichever solver did the abduction. It keeps these rules.

- An observed value is one of its variable's levels, and within the bounds declared for its equation.
- A value whose inputs did not change is copied, bit for bit.
- An intervention gives values of its variable's shape, and labels in its spelling.
- No value that the evidence allows is undefined, or beyond its variable's declared bounds or levels.
- A row that takes a fitted mechanism outside its training data is noted.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noiseid.inference.batch import Batch
from noiseid.inference.belief import Belief
from noiseid.inference.outcome import Attempt
from noiseid.inference.outside import Watch
from noiseid.model.errors import NoiseIdError
from noiseid.model.kind import Array, Kind, anywhere, blank, some
from noiseid.model.numbers import ROUNDING, close, floats
from noiseid.model.query import Ref
from noiseid.symbolic.actions import level


def predict(belief: Belief) -> Attempt:
    """The outputs' law in each row that the belief does not give up on."""
    network, table = belief.network, belief.table
    breaches = Breaches(belief)
    watch = Watch(belief)
    for ref in network.nodes:
        if ref in network.evidence:
            _check_evidence(belief, ref)
            belief.observe(ref)
        elif not belief.prepare(ref):
            watch.look(ref, belief.changed(ref))
        elif len(table):
            changed = _compute(belief, ref)
            if some(changed):
                watch.look(ref, breaches.check(ref, changed))
        if not len(table):
            break
        belief.passed(ref)
    breaches.settle()
    return Attempt([belief.outcome()] if len(table) else [], belief.left)


def _check_evidence(belief: Belief, ref: Ref) -> None:
    """Labels, and one unit's exact levels, were checked as they were read."""
    batch = belief.batch
    kind = batch.kind(ref)
    given = batch.given[ref]
    if kind.levels and not kind.labelled and not batch.exact:
        unknown = np.flatnonzero(~np.isin(given, kind.levels))
    elif kind.bounded and ref.name in batch.model.stated:
        unknown = np.flatnonzero(np.logical_or(*_beyond(kind, given, given)))
    else:
        return
    if len(unknown):
        because = f": it is {kind}, which kinds= or the model's text can change"
        belief.refuse(ref, batch.impossible(ref, unknown[0], because), unknown)


def _beyond(kind: Kind, low: Array, high: Array) -> tuple[Array, Array]:
    """Which spans reach below the kind's bounds, and which above, by more than rounding."""
    slack = ROUNDING * max(abs(end) for end in (1, kind.low, kind.high) if math.isfinite(end))
    return anywhere(floats(low) < kind.low - slack), anywhere(floats(high) > kind.high + slack)


def _off_levels(kind: Kind, values: Array) -> Array:
    """Which numbers are none that a discrete kind has."""
    numbers = floats(values)
    if kind.levels:
        fits = close(numbers[:, None], np.array(kind.levels, float)).any(axis=1)
    else:
        fits = close(numbers, abs(numbers.round()))
    return np.asarray(~fits & ~np.isnan(numbers))


def _compute(belief: Belief, ref: Ref) -> Array:
    """Give the node its value in every particle. Returns those in which it was evaluated, and not copied."""
    table = belief.table
    node = belief.network.nodes[ref]
    factual = Ref(ref.name)
    copyable = node.original and not ref.factual and factual in table
    changed = belief.changed(ref) if copyable else np.ones(len(table), bool)
    count = int(np.count_nonzero(changed))
    if count == 0:
        values = table[factual]
    elif count == len(table):
        values = _column(belief.batch, ref, belief.evaluate(ref, slice(None)), count)
    else:
        fresh = _column(belief.batch, ref, belief.evaluate(ref, changed), count)
        values = table[factual].astype(np.result_type(fresh, table[factual]))
        values[changed] = fresh
    if copyable and ref not in belief.network.twins and values.ndim == 1:
        # A rewritten equation's inputs do not show whether it changed, so its value has to.
        values = np.where(close(values, table[factual], 0.0, ROUNDING), table[factual], values)
    table.values[ref] = values
    return changed


def _column(batch: Batch, ref: Ref, values: Array, count: int) -> Array:
    """A rule's result with a value for each particle, in the variable's own terms."""
    kind = batch.kind(ref)
    if len(values) != count:
        values = np.broadcast_to(values, (count, *values.shape[1:]))
    if kind.shape and values.shape[1:] != kind.shape:
        raise NoiseIdError(f"The intervention on {ref.name} must give values of the shape {kind.shape}.")
    labelled = values.dtype == object and _labels(values)
    if not labelled and (batch.exact or values.dtype == object):
        values = values.astype(object if batch.exact else float)
    intervened = ref.world is not None and not batch.network.nodes[ref].original
    if intervened and (labelled or kind.levels):
        return _respelt(batch, ref, values)
    return values


def _labels(values: Array) -> bool:
    """Whether the first value that is defined is a label."""
    return isinstance(next((value for value in values.flat if value == value), None), str)


def _respelt(batch: Batch, ref: Ref, values: Array) -> Array:
    """Refuses a value that the variable cannot take."""
    spelling = {value: level(batch.model, ref.name, value) for value in set(values[~blank(values)].tolist())}
    if all(old == new for old, new in spelling.items()):
        return values
    return np.array([spelling.get(value, value) for value in values.tolist()], object)


class Breach(NamedTuple):
    """The particles in which a node broke a rule."""

    ref: Ref
    rows: Array
    beyond: Array | None
    """The values that left the bounds; None if they were undefined."""

    def error(self, batch: Batch, row: int) -> NoiseIdError:
        name = self.ref.name
        where = batch.where(batch.ids[row])
        if self.beyond is None:
            return NoiseIdError(
                f"{name} would be undefined{where}: its equation leaves its domain or overflows, as log(-1), 1/0 and "
                "a probability of 2 do. Check the intervention."
            )
        could = "can, even with no action, be" if self.ref.factual else "would be"
        return NoiseIdError(
            f"{name} {could} {self.beyond[self.rows == row][0]}{where}, but it is {batch.kind(self.ref)}. "
            "Clip its equation with Min and Max, or widen the bounds."
        )


class Breaches:
    """Evidence that is still to come may rule a particle out, so its breach counts only if it lasts to the end."""

    def __init__(self, belief: Belief) -> None:
        self.belief = belief
        self.pending: list[Breach] = []

    def check(self, ref: Ref, changed: Array) -> Array:
        """Look at the node's new values. Returns `changed`, less any particles that had to go."""
        belief, table = self.belief, self.belief.table
        values = table[ref]
        undefined = anywhere(~np.isfinite(values)) if values.dtype == float else blank(values)
        if some(undefined):
            changed = changed[self._undefined(ref, undefined)]
        kind = belief.batch.kind(ref)
        numbered = kind.discrete and not kind.labelled and not kind.inferred and belief.network.nodes[ref].original
        if (kind.bounded or numbered) and ref.name in belief.batch.model.stated:
            low, high = belief.span(ref)
            below, above = _beyond(kind, low, high)
            if numbered:
                below |= _off_levels(kind, low)
            beyond = changed & (below | above)
            if some(beyond):
                worst = np.where(below, low.T, high.T).T
                self._defer(Breach(ref, table.row[beyond], worst[beyond]), beyond)
        return changed

    def _undefined(self, ref: Ref, undefined: Array) -> Array:
        """Returns which particles stay."""
        table = self.belief.table
        breach = Breach(ref, table.row[undefined], None)
        # A factual value may be read by the evidence that is to come, so no other can stand in for it.
        if ref.factual or table.alone() or undefined.all():
            staying = ~np.isin(table.row, breach.rows)
            self._refuse(breach, np.unique(breach.rows))
            return np.asarray(staying)
        self._defer(breach, undefined)
        stand_ins = np.where(undefined, undefined.argmin(), np.arange(len(table)))
        table.values[ref] = table[ref][stand_ins]
        return np.ones(len(table), bool)

    def _defer(self, breach: Breach, particles: Array) -> None:
        table = self.belief.table
        self.pending.append(breach)
        table.breach[particles & (table.breach == 0)] = len(self.pending)

    def settle(self) -> None:
        """Refuse the rows in which a particle with a breach has lasted."""
        table = self.belief.table
        for number, breach in enumerate(self.pending, 1):
            rows = np.unique(table.row[table.breach == number])
            if len(rows):
                self._refuse(breach, rows)

    def _refuse(self, breach: Breach, rows: Array) -> None:
        # An earlier breach in that row is the root of this one.
        table = self.belief.table
        earlier = table.breach[table.row == rows[0]]
        cause = self.pending[earlier.min() - 1] if earlier.all() else breach
        self.belief.refuse(cause.ref, cause.error(self.belief.batch, rows[0]), rows)
