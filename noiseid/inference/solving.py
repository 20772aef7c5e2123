"""From evidence to an outcome: plan for each pattern of blanks, then use the most exact solver that applies."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from noiseid.inference.batch import Batch, Outcome
from noiseid.inference.caveats import Caveats
from noiseid.inference.engine import Enumeration
from noiseid.inference.formulas import derive
from noiseid.inference.gaussian import condition
from noiseid.inference.noises import TooMany
from noiseid.model import measure
from noiseid.model.errors import Lawless, NoiseIdError, listing
from noiseid.model.kind import Array, blank
from noiseid.model.model import Model
from noiseid.model.projection import Projection
from noiseid.model.query import Query
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.network import variable
from noiseid.planning.plan import Plan
from noiseid.symbolic.equation import Equation
from noiseid.symbolic.evaluation import evaluate
from noiseid.symbolic.expressions import names

CELLS = 2**22
"""Rows are answered in batches of about this many values."""
STATES = {"unit": 100_000, "table": 2_000}
"""The most joint states that are enumerated for one row; past that it is sampled."""
DRAWS = {"unit": 20_000, "table": 200, "shaped": 32}
PROBE_DRAWS = 16
"""Enough to show that an answer is uncertain."""


Odd = tuple[NoiseIdError, Array]
"""What is wrong with the first of some cells whose values their variable cannot take, and the rows of them all."""


@dataclass(frozen=True)
class Evidence:
    rows: int
    observed: Observed
    column: Callable[[str], Array]
    """A variable's values, in floats or labels."""
    unit: Mapping[str, Any] | None = None
    """For one unit, its values as they were given."""
    where: Callable[[int], str] = field(default=lambda row: "")
    odd: Callable[[str], Odd | None] = field(default=lambda name: None)
    """For a column that has been read, the cells that were blanked in it."""


class Solution(NamedTuple):
    outcome: Outcome
    """It lacks the rows that are left blank."""
    groups: list[tuple[Plan, Array]]
    """The plans, each with the rows that it served."""
    caveats: Caveats


def plans(
    model: Model, query: Query, evidence: Evidence, known: dict[Observed, Plan], caveats: Caveats
) -> Iterator[tuple[Plan, Array]]:
    """A plan for each group of rows. A blank is unobserved, which may bring further columns into play."""
    groups = [(evidence.observed, np.arange(evidence.rows))]
    for observed, ids in groups:
        if evidence.unit and len(model.mechanisms) > len(model.fits):  # its values may shrink the equations
            plan = Plan(model, query, observed, evidence.unit)
        else:
            plan = known.setdefault(observed, Plan(model, query, observed))
        read = sorted(plan.columns) if evidence.unit is None else []
        try:
            blanks = {name: blank(evidence.column(name)) for name in read}
        except NoiseIdError as error:
            caveats.refuse(error, ids, forgivable=observed != evidence.observed)
            continue
        for fault, odd in filter(None, map(evidence.odd, read)):
            if (lost := np.isin(ids, odd)).any():
                caveats.refuse(fault, ids[lost])
                ids = ids[~lost]
        gaps = {name: missing[ids] for name, missing in blanks.items() if missing.any()}
        if not any(map(np.any, gaps.values())):
            yield plan, ids
            continue
        table = np.column_stack(list(gaps.values()))
        incomplete = table.any(axis=1)
        if not incomplete.all():
            yield plan, ids[~incomplete]
        patterns, which = np.unique(table[incomplete], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            hidden = {name for name, missing in zip(gaps, pattern, strict=True) if missing}
            groups.append((observed.without(hidden), ids[incomplete][which == number]))


def solve(
    projection: Projection,
    query: Query,
    evidence: Evidence,
    draws: int | None = None,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
    known: dict[Observed, Plan] | None = None,
    watching: bool = True,
) -> Solution:
    """The outputs' law in each row.

    `draws=0` is for a caller that wants only certain answers: the first row that is not certain ends the sampling.
    `known` keeps this query's plans for the next call. On a fitted model, a table's row that cannot be answered is
    left blank; the caller has to announce the caveats.
    """
    model, parts, done = projection.model, list[Outcome](), 0
    caveats = Caveats(evidence.rows, forgiving=bool(model.fits) and evidence.unit is None, watching=watching)
    projection.check_query(query)
    groups = list(plans(model, query, evidence, {} if known is None else known, caveats))
    # What goes wrong only because a row has blanks need not cost the other rows.
    optional = [caveats.forgiving and plan.observed != evidence.observed for plan, _ in groups]
    check_mechanisms([group for group, spared in zip(groups, optional, strict=True) if not spared], evidence.where)
    for (plan, ids), spared in zip(groups, optional, strict=True):
        network = plan.network
        width = max((math.prod(model.kind(name).shape) for name in plan.mechanisms | plan.columns), default=1)
        form = "shaped" if width > 1 else "table" if evidence.unit is None else "unit"
        step = max(1, CELLS // max(width, len(network.nodes), 128))
        count = DRAWS[form] if draws is None else draws or PROBE_DRAWS * spared
        for start in range(0, len(ids), step):
            chunk = ids[start : start + step]
            try:
                check_mechanisms([(plan, chunk)], evidence.where)
                rows = batch(plan, evidence, chunk, caveats)
                parts += _solve_batch(projection, plan, evidence, rows, STATES.get(form, 64), count, seed)
            except NoiseIdError as error:
                caveats.refuse(error, chunk, forgivable=spared)
            done += len(chunk)
            progress(done / evidence.rows)
    empty = {
        name: np.zeros(0, object if model.kind(name).labelled else float)
        for name in (*query.targets, *query.quantities)
    }
    return Solution(Outcome.join(parts or [Outcome.certain(np.zeros(0, int), empty, False)]), groups, caveats)


def _solve_batch(
    projection: Projection, plan: Plan, evidence: Evidence, rows: Batch, states: int, draws: int, seed: int
) -> list[Outcome]:
    try:
        found = list(_solve(rows, states, draws, seed))
    except Lawless as error:
        blanks = sorted(plan.observed.names - evidence.observed.names)
        gaps = f"There is no value for {listing(blanks, 5)}{evidence.where(rows.ids[0])}. " if blanks else ""
        raise NoiseIdError(f"{gaps}{error}") from None
    if projection.confounded and any(len(part.doubtful(label)) for part in found for label in part.values):
        projection.check_joint(plan.mechanisms, plan.observed)
    return found


class MissingMechanisms(NoiseIdError):
    names: list[str]


def check_mechanisms(groups: list[tuple[Plan, Array]], where: Callable[[int], str] | None = None) -> None:
    lacking = [(plan, ids) for plan, ids in groups if not plan.mechanisms <= plan.model.mechanisms.keys()]
    if not lacking:
        return
    plan, ids = lacking[0]
    model = plan.model
    missing = model.ordered({name for plan, _ in lacking for name in plan.mechanisms} - model.mechanisms.keys())
    hidden = [name for name in plan.network.hidden if name not in model.latent and where]
    why = (
        f", as {listing(hidden)} {'are' if hidden[1:] else 'is'} unobserved{where(ids[0])}" if hidden and where else ""
    )
    error = MissingMechanisms(
        f"This question needs the mechanism of {listing(missing)}, which the model lacks{why}. Add what it needs "
        f"with ni.fit(model, data, do=..., targets=...{f', hidden={hidden}' if hidden else ''}), or every "
        "mechanism with ni.fit(model, data)."
    )
    error.names = missing
    raise error


def batch(plan: Plan, evidence: Evidence, ids: Array, caveats: Caveats | None = None) -> Batch:
    model, network = plan.model, plan.network
    for at, value in network.settings.items():
        if value is None:
            raise NoiseIdError(f'An answer needs a value for {variable(at)}, as in do="{variable(at)} = 1".')
    values = dict(network.settings)
    if evidence.unit is None:
        values |= {name: evidence.column(name) for name in network.columns}
    else:
        values |= {
            name: evidence.unit[name] if name in evidence.unit else evidence.column(name) for name in network.columns
        }
    rules = [node.rule for node in network.nodes.values()]
    symbols = any(getattr(value, "free_symbols", None) for value in values.values())
    exact = (
        evidence.unit is not None
        and not any(isinstance(value, np.ndarray) for value in values.values())
        and all(isinstance(n.rule, Equation) and n.name not in model.fits for n in network.nodes.values() if n.original)
        and (
            symbols
            or any(isinstance(rule, Equation) and rule.params for rule in rules)
            or not any(isinstance(value, float) for value in values.values())
        )
    )
    if symbols and not exact:
        raise NoiseIdError("Symbols need one unit, given as a dict, and a model of equations. Or use formula().")
    rows = slice(ids[0], ids[-1] + 1) if ids[-1] - ids[0] + 1 == len(ids) else ids
    given = {
        at: value[rows]
        if isinstance(value, np.ndarray)
        else np.full(len(ids), value, object if exact or isinstance(value, str) else float)
        for at, value in values.items()
    }
    return Batch(model, network, ids, given, exact, evidence.where, caveats or Caveats())


def _solve(batch: Batch, states: int, draws: int, seed: int) -> Iterator[Outcome]:
    engine = Enumeration(batch, min(states, STATES["table"]) if batch.exact else states)
    try:
        outcome = engine.run()
        # Fractions are slow, so floats first show whether many states will be enough.
        if batch.exact and engine.crowded and Enumeration(batch.in_floats(), states).run():
            outcome = (engine := Enumeration(batch, states)).run()
    except TooMany:
        for half in batch[: len(batch) // 2], batch[len(batch) // 2 :]:
            yield from _solve(half, states, draws, seed)
        return
    if outcome is not None:
        yield outcome
    if not engine.left.any():
        return
    rest = batch[engine.left]
    if (outcome := condition(rest) or _cancelled(rest, seed)) is not None:
        yield outcome
        return
    from noiseid.inference.sampling import sample  # it loads pandas

    if not draws:  # a few draws for one row show the uncertainty, or that the evidence is impossible
        for probe in sample(rest[:1].in_floats(), PROBE_DRAWS, seed, needed=1):
            if any(len(probe.doubtful(label)) for label in probe.values):
                yield probe
                return
    yield from sample(rest.in_floats(), draws or PROBE_DRAWS, seed)


def _cancelled(batch: Batch, seed: int) -> Outcome | None:
    """The answer, if every noise that the evidence leaves open cancels from it."""
    try:
        found = derive(batch.network)
    except NoiseIdError:
        return None
    laws = batch.network.laws
    fixed = {noise: form for noise, form in found.noises.items() if laws.keys().isdisjoint(names(form))}
    values, noises = (
        {at: np.broadcast_to(evaluate(form, batch.given, batch.exact), len(batch)) for at, form in forms.items()}
        for forms in (found.outputs, fixed)
    )
    if any((blank(column) | (column == np.inf) | (column == -np.inf)).any() for column in values.values()):
        return None
    # A formula cannot tell that the noises take values which their laws allow. Where it is not plain, draws can.
    plain = {noise for noise, column in noises.items() if measure.within(laws[noise], column).all()}
    bounded = (
        law.finite or (measure.bounds(law)[0] != -np.inf and noise not in plain) for noise, law in laws.items() if law
    )
    if all(laws.values()) and any(bounded):
        from noiseid.inference.sampling import sample

        list(sample(batch.in_floats(), PROBE_DRAWS, seed, needed=1))
    return Outcome.certain(batch.ids, values, batch.exact)
