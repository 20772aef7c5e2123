"""The rows, grouped by which variables they have. A blank is unobserved, which may bring further columns into play."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from noiseid.data.rows import Rows
from noiseid.model.errors import NoiseIdError, listing
from noiseid.model.kind import Array, Columns, blank, some
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.requisites import Requisites


class Group(NamedTuple):
    needs: Requisites
    ids: Array
    """The rows' positions in the evidence."""
    blanks: frozenset[str] = frozenset()
    """The variables that are unobserved in these rows alone."""
    fault: NoiseIdError | None = None
    """Why the rows cannot be read, if they cannot."""
    expendable: bool = False
    """Whether what goes wrong for these rows need not cost the others."""


def grouped(rows: Rows, whole: Requisites, plan: Callable[[Observed], Requisites]) -> Iterator[Group]:
    """`whole` is the plan for a row with no blanks, and `plan` makes the others."""
    rows.load(whole.columns)
    queue = [Group(whole, np.arange(rows.count))]
    for group in queue:
        names = sorted(group.needs.columns)
        if rows.unit is not None and rows.unit.keys() >= set(names):
            yield group
            continue
        try:
            rows.load(names)
            read = {name: rows.read(name) for name in names}
        except NoiseIdError as error:
            yield group._replace(fault=error)
            continue
        ids = group.ids
        for _, misfits in read.values():
            if misfits and some(lost := np.isin(ids, misfits.rows)):
                yield group._replace(ids=ids[lost], fault=misfits.error, expendable=True)
                ids = ids[~lost]
        for blanks, alike in _patterns({name: values for name, (values, _) in read.items()}, ids):
            if blanks:
                needs = plan(group.needs.observed.without(blanks))
                queue.append(Group(needs, alike, group.blanks | blanks, expendable=True))
            else:
                yield group._replace(ids=alike)


def _patterns(columns: Columns, ids: Array) -> Iterator[tuple[frozenset[str], Array]]:
    """Each set of columns that is blank in some of these rows, with those rows."""
    masks = {name: blank(values) for name, values in columns.items()}
    gaps = {name: mask[ids] for name, mask in masks.items() if some(mask)}
    if not gaps or not len(ids):
        yield frozenset(), ids
        return
    table = np.column_stack(list(gaps.values()))
    incomplete = table.any(axis=1)
    if not incomplete.all():
        yield frozenset(), ids[~incomplete]
    patterns, which = np.unique(table[incomplete], axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        yield frozenset(name for name, gap in zip(gaps, pattern, strict=True) if gap), ids[incomplete][which == number]


def lacking(needs: Requisites, where: str | None) -> NoiseIdError:
    """For a plan whose mechanisms the model lacks. `where` names the row whose evidence it is for, if it has any."""
    hidden = [name for name in needs.network.hidden if name not in needs.model.latent and where is not None]
    why = hiding = ""
    if hidden:
        why = f", as {listing(hidden)} {'are' if hidden[1:] else 'is'} unobserved{where}"
        hiding = f", hidden={hidden}"
    return NoiseIdError(
        f"This question needs the mechanism of {listing(needs.missing)}, which the model lacks{why}. Add what it "
        f"needs with ni.fit(model, data, do=..., targets=...{hiding}), or every mechanism with ni.fit(model, data)."
    )
