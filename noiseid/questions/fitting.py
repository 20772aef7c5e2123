"""Fitting just the mechanisms that a question needs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from noiseid.data.forms import Data, Evidence, table
from noiseid.data.rows import Arrays
from noiseid.fitting.fit import fit_mechanisms
from noiseid.model.confounding import project
from noiseid.model.errors import NoiseIdError, warn
from noiseid.model.kind import Kind
from noiseid.model.mechanism import Backend
from noiseid.model.model import Model, Names
from noiseid.planning.identification import require_identified
from noiseid.questions.question import Question, Wording
from noiseid.symbolic.actions import scalar
from noiseid.symbolic.queries import query
from noiseid.views.progress import progress

StatedKind = Kind | str | Sequence[Any]
"""A kind, a kind's name, or an ordered variable's levels."""


@dataclass(frozen=True)
class Trainer:
    """Training rows, and how to fit on them."""

    rows: Arrays
    backend: str | Backend
    seed: int

    def prepared(self, model: Model, hidden: Names) -> Model:
        """A hidden variable that the rows lack too can never be fitted, so it is latent."""
        never = set(model.variables(hidden, "hide")) - self.rows.keys.keys() - model.mechanisms.keys()
        return replace(model, latent=model.latent | never) if never else model

    def supply(
        self, model: Model, required: Collection[str], for_blanks: Collection[str], time_budget: float | None = None
    ) -> Model:
        """Add these mechanisms. Where one for blanks cannot be fitted, its rows will be left blank and counted."""
        share = None if time_budget is None else time_budget / (len(required) + len(for_blanks))
        if required:
            model = self._add(model, required, share and share * len(required))
        for name in for_blanks:
            with suppress(NoiseIdError):
                model = self._add(model, [name], share)
        return model

    def _add(self, model: Model, names: Collection[str], time_budget: float | None) -> Model:
        """Fit these variables on their observable parents, if such a fit is their mechanism."""
        projection = project(model)
        projection.check_fit(names)
        parents = {name: projection.model.parents[name] for name in names}
        used = dict.fromkeys(member for name in names for member in (*parents[name], name))
        columns = self.rows.columns(used)
        typed = {name: self.rows.declared(name) for name in used if name not in model.kinds}
        if stated := {name: kind for name, kind in typed.items() if kind}:
            model = replace(model, kinds={**model.kinds, **stated})
        with progress() as show:
            return fit_mechanisms(
                model,
                columns,
                parents,
                self.backend,
                seed=self.seed,
                time_budget=time_budget,
                progress=lambda name, share: show(f"Fitting {name}", share),
            )

    def put(self, model: Model, evidence: Evidence, wording: Wording, factual_too: bool = False) -> Question:
        """The question, to a model that has been given what it lacked."""
        model = self.prepared(model, wording.hidden)
        question = wording.put(project(model), evidence)
        required = question.needs.missing
        for_blanks = question.missing_for_blanks
        if factual_too:
            required = model.ordered({*required, *question.factual.needs.missing})
            for_blanks = model.ordered({*for_blanks, *question.factual.missing_for_blanks}.difference(required))
        if not required and not for_blanks:
            return question
        return wording.put(project(self.supply(model, required, for_blanks)), evidence)


def fit(
    model: Model,
    data: Data,
    wording: Wording,
    backend: str | Backend,
    seed: int,
    kinds: Mapping[Any, StatedKind],
    refit: bool,
    time_budget: float | None,
    names: list[str] | None,
) -> Model:
    if not isinstance(kinds, Mapping) or not isinstance(time_budget or 0, int | float):
        raise NoiseIdError("kinds must map variables to kinds, and time_budget must be a number of seconds.")
    stated = _new_kinds(model, kinds)
    if stated:
        model = replace(model, kinds={**model.kinds, **stated})
    trainer = Trainer(table(model, data, names), backend, seed)
    model = trainer.prepared(model, wording.hidden)
    start = model.without(model.mechanisms) if refit else model

    question = None
    if wording.do is None and wording.targets is None:
        required = start.ordered(start.parents.keys() - start.latent - start.mechanisms.keys())
        for_blanks = []
    else:
        projection = project(start)
        observed = trainer.rows.observed(start.latent.union(start.variables(wording.hidden, "hide")))
        question = Question(projection, query(start, wording.do, wording.targets), trainer.rows, observed)
        required = question.needs.missing
        for_blanks = question.missing_for_blanks

    kept = model.without([*required, *for_blanks])
    if clashing := sorted(stated.keys() & kept.trained):
        raise NoiseIdError(
            f"A mechanism was fitted with another kind for {clashing[0]}. Fit it again, with refit=True."
        )
    if not required and not for_blanks:
        warn("There is nothing to fit: the model has every mechanism that is needed. refit=True replaces them.")
        return model
    fitted = trainer.supply(kept, required, for_blanks, time_budget)
    if question and _never_certain(question, fitted):
        require_identified(question.projection, question.needs, by_evidence=False)
    return fitted


def _never_certain(question: Question, fitted: Model) -> bool:
    """Whether a needed variable is hidden or discrete, so that its noise stays open."""
    needs = question.needs
    return any(name not in needs.columns or fitted.kind(name).discrete for name in needs.mechanisms)


def _new_kinds(model: Model, kinds: Mapping[Any, StatedKind]) -> dict[str, Kind]:
    """Those that the model does not already hold."""
    stated = {model.variable(name, "set the kind of"): _kind(given) for name, given in kinds.items()}
    return {name: kind for name, kind in stated.items() if not _fills_in(model.kinds.get(name), kind)}


def _kind(given: StatedKind) -> Kind:
    if isinstance(given, str):
        return Kind(given)
    kind = given if isinstance(given, Kind) else Kind("ordered", tuple(given))
    return replace(kind, levels=tuple(each if isinstance(each, str) else float(scalar(each)) for each in kind.levels))


def _fills_in(held: Kind | None, stated: Kind) -> bool:
    """Whether the kind that a model holds is the stated one, with what that leaves open filled in."""
    return held is not None and held == replace(
        held,
        type=stated.type,
        levels=stated.levels or held.levels,
        low=held.low if stated.low == -math.inf else stated.low,
        high=held.high if stated.high == math.inf else stated.high,
    )
