"""The page that gathers an answer with its plan and checks. A part that is refused gives way to a note."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from noiseid.checking.check import check
from noiseid.checking.findings import Check
from noiseid.data.forms import Data, Evidence
from noiseid.model.confounding import Projection
from noiseid.model.errors import NoiseIdError, listing, warn
from noiseid.model.mechanism import Backend
from noiseid.model.model import Name
from noiseid.model.query import Query
from noiseid.planning.reasons import in_words
from noiseid.questions.distribution import in_arrays
from noiseid.questions.intervals import Intervals, estimate, numeric, strata
from noiseid.questions.pictures import default_grouping, distributions
from noiseid.questions.question import Question, Wording, assumptions
from noiseid.questions.refitting import Refits, behind
from noiseid.symbolic import language
from noiseid.views.images import compare_images
from noiseid.views.page import Page, page
from noiseid.views.picture import Picture

MOST_IMAGES = 6
MOST_VALUES = 30
"""Of one unit, that the page lists."""


def report(
    projection: Projection,
    evidence: Evidence,
    wording: Wording,
    data: Data | None,
    by: Name,
    backend: str | Backend | None,
    seed: int,
) -> Page:
    if data is None and numeric(projection, evidence, wording).rows.unit is None:
        data = evidence
    question = numeric(projection, evidence, wording, data, backend, seed)
    parts = _Parts(evidence, data, backend, seed)
    shaped = [name for name in question.query.targets if question.model.kind(name).shape]
    scalars = [name for name in question.query.targets if name not in shaped]
    result = parts.answer(question.asking(Query.of(question.query.world, scalars)), by) if scalars else None
    if shaped:
        parts.images(question, shaped)
    checked, diagnostics = parts.checks(question, wording)
    return page(
        question=in_words(question.query),
        given=_given(question),
        result=result,
        pictures=parts.pictures,
        notes=parts.notes,
        needs=question.needs,
        check=checked,
        diagnostics=diagnostics,
        assumptions=assumptions(question.projection, behind(question)),
        model=language.write(question.projection.declared),
    )


def _given(question: Question) -> str:
    unit = question.rows.unit
    if unit is None:
        return f"For each of {question.rows.count:,} rows."
    values = (f"{name} = {value}" for name, value in unit.items() if not np.ndim(value))
    return f"For the unit with {listing(values, MOST_VALUES)}."


@dataclass
class _Parts:
    evidence: Evidence
    data: Data | None
    backend: str | Backend | None
    seed: int
    notes: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def answer(self, question: Question, by: Name) -> Intervals:
        by = default_grouping(question) if by is None else by
        result = estimate(question, strata(question, self.evidence, by), self._refits(question), self.seed)
        if blank := result.caveats.blank.sum():
            self.notes.append(f"{blank:,} of the rows cannot be answered, and are left out.")
        if question.rows.unit is None or in_arrays(question).outcome.uncertain:
            self.pictures.append(distributions(question, self.evidence, by))
        return result

    def _refits(self, question: Question) -> Refits | None:
        if question.model.fits.keys().isdisjoint(behind(question)):
            return None
        why = "It takes the training rows."
        if self.data is not None:
            try:
                return Refits.of(question, self.data, self.backend)
            except NoiseIdError as error:
                why = str(error)
        self.notes.append(f"Estimation error is not shown. {why}")
        warn(self.notes[-1])
        return None

    def images(self, question: Question, names: list[str]) -> None:
        laws = in_arrays(question.factual), in_arrays(question)
        for name in names:
            before, after = (np.asarray(law.mean(name))[:MOST_IMAGES] for law in laws)
            with suppress(NoiseIdError):  # a vector makes no image
                self.pictures.append(compare_images(before, after))

    def checks(self, question: Question, wording: Wording) -> tuple[Check | None, Picture | None]:
        rows = self.evidence if self.data is None else self.data
        try:
            checked = check(question.projection.declared, rows, *wording, self.backend, self.seed)
        except NoiseIdError as error:
            self.notes.append(f"The model was not checked. {error}")
            return None, None
        has_ranks = any(diagnosis.ranks is not None for diagnosis in checked.diagnoses.values())
        return checked, checked.plot() if has_ranks else None
