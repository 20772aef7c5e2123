"""Pictures of an answer, and the page that gathers it with its plan and checks."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from noiseid.api.intervals import LEVEL, REFITS, estimate
from noiseid.api.plans import plan
from noiseid.api.refitting import Question, training_columns
from noiseid.api.scm import ModelLike, as_scm
from noiseid.checking.check import check
from noiseid.data.rows import Names, Unit, variables
from noiseid.inference.batch import Outcome
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.kind import Array
from noiseid.model.mechanism import Backend
from noiseid.model.numbers import floats
from noiseid.planning.reasons import Reasons
from noiseid.symbolic.actions import Interventions
from noiseid.views.images import compare_images
from noiseid.views.page import Page, page

if TYPE_CHECKING:
    from noiseid.views.charts import Chart

MOST_GROUPS, MOST_IMAGES = 4, 6


def plot_distributions(
    model: ModelLike, evidence: Any, *, do: Interventions, targets: Names = None, by: Names = None, hidden: Names = None
) -> Chart:
    """The rows' factual values against their counterfactual ones, for each target and each value of `by`.

    By default the groups are those of the intervened variable, if there is one and it has few levels.
    """
    question = Question(model, evidence, do, targets, hidden)
    return _distributions(question, _grouping(question) if by is None else by)


def _grouping(question: Question) -> str | None:
    name, *others = list(question.asked.worlds[1]) or [""]
    seen = name in question.rows.keys and name not in variables(question.scm.model, question.hidden, "hide")
    return name if seen and not others and 0 < len(question.scm.model.kind(name).levels) <= MOST_GROUPS else None


def _distributions(question: Question, by: Names) -> Chart:
    from noiseid.views import charts  # it needs the extra "plot"

    groups, targets = question.groups(by), question.scalar_targets()
    if len(groups) > 2 * MOST_GROUPS:
        raise NoiseIdError(f"{by} has {len(groups)} values, and a picture has room for {2 * MOST_GROUPS}. Merge some.")

    def sample(outcome: Outcome, name: str, rows: Array) -> charts.Weighted:
        atoms = rows[outcome.row]
        values, weights = outcome.values[name][atoms], floats(outcome.weight[atoms])
        if isinstance(values[0], str):
            return values, weights
        if name not in outcome.variances:
            return floats(values), weights
        draws = np.random.default_rng(0).normal(size=(1 + 20_000 // len(values), len(values)))
        spread = floats(values) + draws * np.sqrt(floats(outcome.variances[name][atoms]))
        return spread.ravel(), np.tile(weights / len(draws), len(draws))

    before, after = question.law(factual=True).outcome, question.law().outcome
    samples = {n: {g: (sample(before, n, rows), sample(after, n, rows)) for g, rows in groups.items()} for n in targets}
    return charts.distributions(samples, {name for name in targets if not np.any(before.variances.get(name, 0))})


def plot_response(
    model: ModelLike,
    unit: Any,
    *,
    vary: Any,
    values: Iterable[Any] | None = None,
    targets: Names = None,
    data: Any = None,
    seed: int = 0,
) -> Chart:
    """One unit's targets, had `vary` been set to each of the values: by default its levels or its training range.

    With the training `data`, it also shows estimation error.
    """
    from noiseid.views import charts  # it needs the extra "plot"

    scm = as_scm(model)
    name, seen = scm.model.variable(vary, "vary"), Question(scm, unit, [vary], targets, None)
    if not isinstance(seen.rows, Unit):
        raise NoiseIdError("A response is that of one unit: give a dict, or one row as table.iloc[0].")
    if data is not None:
        seen.complete(data, None, seed)
    spans = [fit.ranges[name] for fit in seen.scm.model.fits.values() if name in fit.ranges]
    default = seen.scm.model.kind(name).levels or (np.linspace(*spans[0], 41) if spans else ())
    if not (listed := list(default if values is None else values)):
        raise NoiseIdError(f"Give the values of {name} to try, as in values=range(10).")
    grid = np.array(listed, object) if isinstance(listed[0], str) else np.sort(np.array(listed, float))
    copies = {each: np.repeat(seen.rows.column(each), len(grid), axis=0) for each in scm.model.parents}
    result = estimate(Question(seen.scm, copies, {name: grid}, targets, None), data, seed=seed)
    actual = copies[name][0] if name in seen.rows.values else None
    return charts.response(name, grid, result.units, result.outside.to_numpy(), actual, result.level)


def report(
    model: ModelLike,
    evidence: Any,
    *,
    do: Interventions,
    targets: Names = None,
    data: Any = None,
    by: Names = None,
    hidden: Names = None,
    backend: str | Backend | None = None,
    seed: int = 0,
) -> Page:
    """One page with the question, the answer and its intervals, the plan, the checks and the assumptions.

    `data` are the training rows, by default the evidence. The page says so if they did not train the model,
    and then has no intervals for estimation error.
    """
    question, notes = Question(model, evidence, do, targets, hidden), []
    unit = isinstance(question.rows, Unit)
    rows = evidence if data is None else data
    if data is not None or not unit:
        question.complete(rows, backend, seed)
    scm, training = question.scm, None
    scalars = [name for name in question.asked.targets if not scm.model.kind(name).shape]
    part = Question(scm, evidence, do, scalars or targets, hidden)
    if fitted := [name for name in part.needed() if name in scm.model.fits]:
        try:
            training_columns(scm.projection.model, fitted, rows)
            training = rows
        except NoiseIdError as error:
            why = "It takes the training rows." if unit and data is None else error
            notes.append(f"Estimation error is not shown. {why}")
            warn(notes[-1])
    result, pictures, checked, diagnostics = None, [], None, None
    by = _grouping(question) if by is None else by
    if scalars:
        result = estimate(part, training, by, LEVEL, REFITS, backend, seed)
        if blank := result.caveats.blank.sum():
            notes.append(f"{blank:,} of the rows cannot be answered, and are left out.")
        if not unit or not all(map(part.law().certain, scalars)):
            pictures.append(_distributions(part, by))
    if shaped := [name for name in question.asked.targets if name not in scalars]:
        laws = question.law(factual=True), question.law()
        for name in shaped:
            with suppress(NoiseIdError):  # a vector makes no image
                pictures.append(compare_images(*(law.mean(name)[:MOST_IMAGES] for law in laws)))
    try:
        checked = check(scm, rows, do=do, targets=targets, hidden=hidden, backend=backend, seed=seed)
    except NoiseIdError as error:
        notes.append(f"The model was not checked. {error}")
    with suppress(NoiseIdError):
        diagnostics = checked and checked.plot()
    needs = plan(scm, do=do, targets=targets, hidden=hidden, evidence=getattr(question.rows, "given", None))
    seen = (f"{name} = {value}" for name, value in getattr(question.rows, "values", {}).items() if not np.ndim(value))
    return page(
        question=Reasons(needs).question(),
        given=f"For the unit with {listing(seen, 30)}." if unit else f"For each of {question.rows.rows:,} rows.",
        result=result,
        pictures=pictures,
        notes=notes,
        needs=needs,
        check=checked,
        diagnostics=diagnostics,
        assumptions=scm._assumptions(question.needed()),
        model=str(scm),
    )
