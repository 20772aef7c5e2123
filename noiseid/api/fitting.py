"""Fitting just the mechanisms that a question needs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from noiseid.api.questions import query
from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.data.rows import Arrays, Names, table, variables
from noiseid.fitting.fit import fit_mechanisms
from noiseid.inference.caveats import Caveats
from noiseid.inference.solving import plans
from noiseid.model.errors import NoiseIdError, warn
from noiseid.model.kind import Kind
from noiseid.model.mechanism import Backend
from noiseid.model.model import Model
from noiseid.model.projection import project
from noiseid.planning.bayes_ball import Observed
from noiseid.planning.plan import Plan
from noiseid.symbolic.actions import Interventions, scalar
from noiseid.views.progress import progress


def fit(
    model: ModelLike,
    data: Any,
    do: Interventions = None,
    targets: Names = None,
    backend: str | Backend = "flows",
    seed: int = 0,
    *,
    hidden: Names = None,
    kinds: Mapping[Any, Any] | None = None,
    refit: bool = False,
    time_budget: float | None = None,
    names: list[str] | None = None,
) -> SCM:
    """A new SCM with the mechanisms added that the question needs and the model lacks; with no question, all.

    They include those that it takes to answer the rows of `data` that have blanks.
    `hidden` names variables that the queries will not observe. `kinds` maps a variable to a `Kind`, a kind's
    name, or its levels in order. `refit` replaces the mechanisms that are there, `time_budget` is in
    seconds, and `names` heads the columns of a file that has no header.
    """
    if not isinstance(kinds or {}, Mapping) or not isinstance(time_budget or 0, int | float):
        raise NoiseIdError("kinds must map variables to kinds, and time_budget must be a number of seconds.")
    base = as_scm(model).model
    stated = {name: kind for name, kind in _kinds(base, kinds or {}).items() if not _same(kind, base.kinds.get(name))}
    base = replace(base, kinds={**base.kinds, **stated}) if stated else base
    rows, unseen = table(base, data, names), variables(base, hidden, "hide")
    base = with_absent_latent(base, rows, unseen)
    start = without(base, base.mechanisms) if refit else base
    projection, plan = project(start), None
    needed: Collection[str] = start.parents.keys() - start.latent
    if do is not None or targets is not None:
        plan = Plan(projection.model, query(start, do, targets), Observed(start.latent.union(unseen), all_but=True))
        needed = plan.mechanisms
    missing = [name for name in start.ordered(needed) if name not in start.mechanisms]
    spare = _for_blanks(plan, rows, unseen) if plan else []
    kept = without(base, [*missing, *spare])
    for name in sorted(stated.keys() & _fitted_on(kept)):
        raise NoiseIdError(f"A mechanism was fitted with another kind for {name}. Fit it again, with refit=True.")
    if not missing and not spare:
        warn("There is nothing to fit: the model has every mechanism that is needed. refit=True replaces them.")
        return SCM(base)
    share = time_budget and time_budget / (len(missing) + len(spare))
    fitted = add(kept, rows, missing, backend, seed, share and share * len(missing))
    for name in spare:
        with suppress(NoiseIdError):  # then the rows that need it are left blank, and counted
            fitted = add(fitted, rows, [name], backend, seed, share)
    if plan and (plan.mechanisms - plan.columns or any(fitted.kind(name).discrete for name in plan.mechanisms)):
        projection.check_joint(plan.mechanisms, lambda name: False)
    return SCM(fitted)


def _for_blanks(plan: Plan, rows: Arrays, hidden: Collection[str]) -> list[str]:
    """The further mechanisms that it would take to answer the table's rows that have blanks."""
    model = plan.model
    if not plan.columns <= rows.keys.keys():
        return []
    rows.prefetch(plan.columns)
    evidence = rows.evidence(hidden)
    groups = plans(model, plan.query, evidence, {evidence.observed: plan}, Caveats(rows.rows, forgiving=True))
    needed = {name for each, _ in groups for name in each.mechanisms}
    return model.ordered(needed - plan.mechanisms - model.mechanisms.keys())


def add(
    model: Model,
    rows: Arrays,
    names: Collection[str],
    backend: str | Backend,
    seed: int,
    time_budget: float | None = None,
) -> Model:
    """Fit these variables on their observable parents, if such a fit is their mechanism."""
    projection = project(model)
    if latent := sorted(model.latent.intersection(names)):
        raise NoiseIdError(f"The question needs the mechanism of {latent[0]}, which is latent. Give it an equation.")
    projection.check_fit(names)
    parents = {name: projection.model.parents[name] for name in names}
    used = dict.fromkeys(each for name in names for each in (*parents[name], name))
    rows.prefetch(used)
    columns = {name: rows.column(name) for name in used}
    if stated := {name: kind for name in used if name not in model.kinds and (kind := rows.declared(name))}:
        model = replace(model, kinds={**model.kinds, **stated})
    with progress() as show:
        return fit_mechanisms(
            model, columns, parents, backend, seed=seed, time_budget=time_budget,
            progress=lambda name, share: show(f"Fitting {name}", share),
        )  # fmt: skip


def with_absent_latent(model: Model, rows: Arrays, hidden: Names) -> Model:
    """A hidden variable that the data lack too can never be fitted, so it is latent."""
    never = set(variables(model, hidden, "hide")) - rows.keys.keys() - model.mechanisms.keys()
    return replace(model, latent=model.latent | never) if never else model


def without(model: Model, names: Collection[str]) -> Model:
    """The model less these mechanisms and the kinds inferred for them. A noise that they shared stays, as `<->`."""
    if not (gone := model.mechanisms.keys() & names):
        return model
    shared = {pair for pair in model.sharing if not gone.isdisjoint(pair)}
    rest = replace(
        model,
        mechanisms={name: each for name, each in model.mechanisms.items() if name not in gone},
        fits={name: each for name, each in model.fits.items() if name not in gone},
        confounded=model.confounded | shared,
    )
    used = _fitted_on(rest)
    return replace(rest, kinds={name: kind for name, kind in model.kinds.items() if not kind.inferred or name in used})


def _fitted_on(model: Model) -> set[str]:
    return {each for name in model.fits for each in (name, *model.mechanisms[name].parents)}


def _same(stated: Kind, held: Kind | None) -> bool:
    """Whether the kind that a model holds is this one, with what it leaves open filled in."""
    return held is not None and held == replace(
        held,
        type=stated.type,
        levels=stated.levels or held.levels,
        low=held.low if stated.low == -math.inf else stated.low,
        high=held.high if stated.high == math.inf else stated.high,
    )


def _kinds(model: Model, kinds: Mapping[Any, Any]) -> dict[str, Kind]:
    def kind(given: Any) -> Kind:
        whole = Kind(given) if isinstance(given, str) else given if isinstance(given, Kind) else Kind("ordered", given)
        return replace(whole, levels=tuple(x if isinstance(x, str) else float(scalar(x)) for x in whole.levels))

    return {model.variable(name, "set the kind of"): kind(given) for name, given in kinds.items()}
