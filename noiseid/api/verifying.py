"""Checks of the theorems, of one model, and of a backend."""

from __future__ import annotations

from noiseid.api.scm import ModelLike, as_scm
from noiseid.checking.conformance import conformance
from noiseid.checking.verdicts import Report
from noiseid.fitting.backends import find
from noiseid.model.errors import NoiseIdError
from noiseid.model.mechanism import Backend
from noiseid.model.model import Names
from noiseid.questions.question import Wording
from noiseid.symbolic.actions import Interventions
from noiseid.theorems.verification import on_a_model, on_random_models

MODELS = 300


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

    Args:
        model: A model or a bare graph. With none, random models are tried.
        do: The interventions; by default, one on each of the first eight causes in turn.
        targets: The variables that the question is about.
        evidence: The observed variables, or one unit's values, which are then judged against the whole model.
        hidden: Variables that are not observed.
        models: How many random models each claim is tried on.
        seed: Fixes the random models and units.

    Returns:
        A verdict on each claim, with a counterexample for any that fails.

    Assumes:
        A claim that holds was tried only as the report says. Examples can find a fault, and cannot rule one out.

    >>> import noiseid as ni
    >>> verify(ni.SCM.parse("X := e_X; Y := 2*X + e_Y"), do="X = 2").passed
    True
    """
    if model is not None:
        return on_a_model(as_scm(model).projection, Wording(do, targets, hidden), evidence, seed)
    if any(part is not None for part in (do, targets, evidence, hidden)):
        raise NoiseIdError("A question needs a model. Give one, or leave the question out to try random models.")
    return on_random_models(models, seed)


def check_backend(backend: str | Backend, *, seed: int = 0, time_budget: float | None = None) -> Report:
    """Fit each kind of variable that a backend accepts, and check the laws that the engine relies on.

    Args:
        backend: The backend, or the name under which it is installed.
        seed: Fixes the data and the fits.
        time_budget: Seconds for each fit. With one, fits are not expected to repeat.

    Returns:
        A verdict on each law.

    Assumes:
        The data are small and simple, so a backend that passes is sound, but may still fit real data badly.

    >>> check_backend("linear").passed
    True
    """
    return conformance(find(backend) if isinstance(backend, str) else backend, seed, time_budget)
