"""What `verify` does: the claims on random models, or on a user's model for one question or several."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from noiseid.checking.verdicts import FAILED, HOLDS, UNDECIDED, VACUOUS, Judgement, Report
from noiseid.model.confounding import Projection
from noiseid.model.errors import NoiseIdError, NoiseIdWarning, listing, whole
from noiseid.model.model import Model, Names
from noiseid.planning.reasons import in_words
from noiseid.questions.needs import requisites
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions
from noiseid.theorems.derivation import steps
from noiseid.theorems.evidence import possible
from noiseid.theorems.inspection import Inspection
from noiseid.theorems.product import engine, planner
from noiseid.views.progress import progress

MAX_QUESTIONS = 8
BEST_TO_WORST = (VACUOUS, HOLDS, UNDECIDED, FAILED)


def on_random_models(models: int, seed: int) -> Report:
    from noiseid.theorems.search import printed_theorem_2, search  # it loads hypothesis

    models = whole("models", models, 1)
    with progress() as show:
        findings = search(planner, engine, models, seed, progress=lambda share: show("Verifying", share)).findings
    return Report((*findings[:2], printed_theorem_2(), *findings[2:]))


def on_a_model(projection: Projection, wording: Wording, evidence: Names, seed: int) -> Report:
    model = projection.declared
    questions = [wording._replace(do=do) for do in _interventions(model, wording.do)]
    plans = [requisites(projection, question, evidence) for question in questions]
    for name, action in plans[0].query.world.actions.items():
        if np.ndim(action.value) > len(model.kind(name).shape):
            raise NoiseIdError(f"verify draws its own units, so give {name} one value and not one for each row.")
    inspections = [Inspection(plan, seed) for plan in plans]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NoiseIdWarning)  # drawn units may well lie outside the training data
        findings = _merged(inspections)
    if isinstance(evidence, Mapping):
        findings.append(possible(plans[0], seed))
    report = Report(tuple(findings))
    if len(plans) > 1 or not inspections[0].exact:
        return report
    derivation, latex = steps(inspections[0].symbolic_plan, plans[0].unit if report.passed else {})
    return replace(report, derivation=derivation, latex=latex)


def _interventions(model: Model, do: Interventions) -> list[Interventions]:
    """With none given and no default, one on each of the first causes."""
    if do is not None or model.exposures:
        return [do]
    causes = [name for name in model.depth if model.children[name] and name not in model.latent]
    return [[name] for name in causes[:MAX_QUESTIONS] or list(model.parents)[:1]]


def _merged(inspections: list[Inspection]) -> list[Judgement]:
    """For each claim, its worst verdict over the questions."""
    if len(inspections) == 1:
        return list(inspections[0].findings())
    by_claim = defaultdict(list)
    for inspection in inspections:
        question = in_words(inspection.plan.query)
        for finding in inspection.findings():
            detail = f"{question}\n{finding.detail}" if finding.detail else ""
            by_claim[finding.claim].append(finding._replace(detail=detail))
    merged = []
    for findings in by_claim.values():
        worst = max(findings, key=lambda finding: BEST_TO_WORST.index(finding.verdict))
        if worst.verdict != VACUOUS:
            alike = [finding for finding in findings if finding.verdict == worst.verdict]
            methods = dict.fromkeys(finding.method.partition(":")[0] for finding in alike)
            worst = worst._replace(method=f"{len(alike)} of {len(inspections)} questions: {listing(methods)}")
        merged.append(worst)
    return merged
