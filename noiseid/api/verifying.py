"""Checks of the theorems, of one model, and of a backend."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from noiseid.api.scm import SCM, ModelLike, as_scm
from noiseid.checking.conformance import conformance
from noiseid.checking.verdicts import FAILED, HOLDS, UNDECIDED, VACUOUS, Judgement, Report
from noiseid.fitting.backends import find
from noiseid.model.errors import NoiseIdError, NoiseIdWarning, listing
from noiseid.model.mechanism import Backend
from noiseid.model.model import Names
from noiseid.planning.reasons import in_words
from noiseid.questions.needs import requisites
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions
from noiseid.theorems.derivation import steps
from noiseid.theorems.evidence import possible
from noiseid.theorems.inspection import Inspection
from noiseid.theorems.oracle import Answer
from noiseid.theorems.statements import Needs, needs
from noiseid.views.progress import progress

if TYPE_CHECKING:
    from noiseid.theorems.problem import Problem

MODELS = 300
MAX_QUESTIONS = 8

_parse = lru_cache(maxsize=1)(SCM.parse)


def planner(problem: Problem) -> list[Needs]:
    return needs(requisites(_parse(problem.text).projection, Wording(problem.do, problem.targets), problem.evidence))


def engine(problem: Problem, targets: tuple[str, ...]) -> Answer:
    return Answer.of(_parse(problem.text).distribution(problem.evidence, do=problem.do, targets=targets).outcome)


def verify(
    model: ModelLike | None = None,
    *,
    do: Interventions = None,
    targets: Names = None,
    evidence: Names = None,
    hidden: Names = None,
    models: int = MODELS,
    seed: int = 0,
) -> Report:
    """Check the theorems, the planner and the engine against an oracle that abducts everything.

    With no model it tries that many random `models`. With one, it checks the question, or else an
    intervention on each of the first eight causes; and evidence with values, against the whole model.

    >>> verify(SCM.parse("X := e_X; Y := 2*X + e_Y"), do="X = 2").passed
    True
    """
    if model is None:
        if any(part is not None for part in (do, targets, evidence, hidden)):
            raise NoiseIdError("A question needs a model. Give one, or leave the question out to try random models.")
        return _random(models, seed)
    scm = as_scm(model)
    questions = [do]
    if do is None and not scm.model.exposures:
        causes = [name for name in scm.model.depth if scm.model.children[name] and name not in scm.model.latent]
        questions = [[name] for name in causes[:MAX_QUESTIONS] or list(scm.model.parents)[:1]]
    plans = [requisites(scm.projection, Wording(each, targets, hidden), evidence) for each in questions]
    for name, action in plans[0].query.world.actions.items():
        if np.ndim(action.value) > len(scm.model.kind(name).shape):
            raise NoiseIdError(f"verify draws its own units, so give {name} one value and not one for each row.")
    inspections = [Inspection(each, seed) for each in plans]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NoiseIdWarning)  # drawn units may well lie outside the training data
        findings = _merged(inspections)
    if isinstance(evidence, Mapping):
        findings.append(possible(plans[0], seed))
    report = Report(tuple(findings))
    if plans[1:] or not inspections[0].exact:
        return report
    derivation, latex = steps(inspections[0].symbolic_plan, plans[0].unit if report.passed else {})
    return replace(report, derivation=derivation, latex=latex)


def _random(models: int, seed: int) -> Report:
    from noiseid.theorems.search import printed_theorem_2, search  # it loads hypothesis

    if models < 1:
        raise NoiseIdError(f"models must be 1 or more, and is {models}.")
    with progress() as show:
        findings = search(planner, engine, models, seed, progress=lambda share: show("Verifying", share)).findings
    return Report((*findings[:2], printed_theorem_2(), *findings[2:]))


def _merged(inspections: list[Inspection]) -> list[Judgement]:
    """For each claim, its worst verdict over the questions."""
    if not inspections[1:]:
        return list(inspections[0].findings())
    claims, merged = defaultdict(list), []
    for inspection in inspections:
        for finding in inspection.findings():
            question = in_words(inspection.plan.query)
            claims[finding.claim].append(finding._replace(detail=finding.detail and f"{question}\n{finding.detail}"))
    for findings in claims.values():
        worst = max(findings, key=lambda f: (f.verdict == FAILED, f.verdict == UNDECIDED, f.verdict == HOLDS))
        alike = [finding for finding in findings if finding.verdict == worst.verdict]
        methods = dict.fromkeys(finding.method.partition(":")[0] for finding in alike)
        method = f"{len(alike)} of {len(inspections)} questions: {listing(methods)}"
        merged.append(worst if worst.verdict == VACUOUS else worst._replace(method=method))
    return merged


def check_backend(backend: str | Backend, *, seed: int = 0, time_budget: float | None = None) -> Report:
    """Fit each kind of variable that the backend accepts, and check the laws that the engine relies on.

    `time_budget` is in seconds for each fit. With one, fits are not expected to repeat.
    """
    return conformance(find(backend) if isinstance(backend, str) else backend, seed, time_budget)
